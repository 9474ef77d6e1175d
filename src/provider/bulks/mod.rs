//! Actions on a filter, on any store. Each is a record with a position in the list of its instances.

mod repair_step;
mod step;
mod stored;

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;

use self::stored::{KIND, Progress, Stored, Value};
use super::{
    control::{Control, Scope},
    query::{Outcomes, Query},
    record::{RecordWrite, Records, Which},
    repairs::Repairs,
};
use crate::model::{
    Act, Actor, Bulk, BulkId, BulkState, Code, Cursor, Error, Json, NewBulk, Operation, Page, PageRequest, Request,
    Result, Timestamp,
};

/// The record whose version is the number of the latest action.
const COUNTER: &str = "counter";
/// How long the others leave a step to whoever began it. If that one is merely slow, only one of them commits, so each
/// further try gets twice the time for a quarter of the instances.
const STEP: Duration = Duration::from_secs(2);
/// How soon those others look again.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// What to do after one step of a bulk action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Advance {
    /// There may be more instances to take up, after this pause.
    Again(Duration),
    /// All have been taken up, or it was stopped. Its commands may still be in the queue.
    Finished,
}

/// Actions on a filter, carried out in short transactions by whoever calls [`Bulks::advance`].
#[derive(Clone)]
pub struct Bulks {
    pub(super) query: Arc<dyn Query>,
    pub(super) control: Arc<dyn Control>,
    pub(super) repairs: Repairs,
    pub(super) by: Arc<Actor>,
}

impl Bulks {
    /// Records the action, [narrowed](NewBulk::narrowed), and counts its instances, without touching any.
    pub async fn start(&self, bulk: &NewBulk) -> Result<Bulk> {
        let bulk = bulk.narrowed()?;
        if bulk.request.action.is_repair() {
            self.repairs.check(&bulk.request).await?;
        }
        let newest = self.query.cursors(&bulk.filter, PageRequest::first(1)).await?.items.pop();
        let position = newest.map_or(Cursor { major: i64::MIN, minor: 0 }, Cursor::successor).to_string();
        let progress = Progress { total: bulk.total_of(self.query.total(&bulk.filter).await?), ..Progress::default() };
        let (id, epoch) = (self.next_id().await?, Timestamp::UNIX_EPOCH);
        let value = Value { position, progress, ..Value::new(&bulk) };
        let stored = Stored { id, version: 0, created_at: epoch, next_at: Some(epoch), value };
        if !self.control.write_record(&stored.write()?).await? {
            return Err(Error::new(Code::Internal, format!("the store has a bulk action {id} already")));
        }
        self.get(id).await
    }

    /// Takes up the next instances, if the rate allows. Any number of callers may do so at once.
    pub async fn advance(&self, id: BulkId) -> Result<Advance> {
        let (mut stored, now) = self.read(id).await?;
        match stored.next_at.map(|next| (next - now).to_std().unwrap_or_default()) {
            None => return Ok(Advance::Finished),
            Some(Duration::ZERO) => stored.next_at = Some(now + STEP * (1 << stored.value.tries.min(4))),
            Some(wait) => return Ok(Advance::Again(wait.min(LOOK_AGAIN))),
        }
        let shrink = 2 * stored.value.tries.min(8);
        stored.value.tries += 1;
        if !self.control.write_record(&RecordWrite { durable: false, ..stored.write()? }).await? {
            return Ok(Advance::Again(Duration::ZERO));
        }
        (stored.version, stored.value.tries) = (stored.version + 1, 0);
        let (bulk, unchanged) = stored.value.asked.read()?;
        let pause = if !unchanged {
            stored.stop(now);
            (!self.control.write_record(&stored.write()?).await?).then_some(Duration::ZERO)
        } else if bulk.request.action.is_repair() {
            repair_step::repair_next(&self.repairs, &bulk, stored, shrink, now).await?
        } else {
            step::take_up_next(&*self.query, &*self.control, &bulk, stored, shrink, now).await?
        };
        Ok(pause.map_or(Advance::Finished, Advance::Again))
    }

    /// The actions that still have instances to take up, oldest first.
    pub async fn unfinished(&self) -> Result<Vec<BulkId>> {
        self.query
            .records(KIND, Which::Scheduled(usize::MAX))
            .await?
            .items
            .iter()
            .rev()
            .map(|record| record.name.parse())
            .collect()
    }

    /// One action and its progress, or `not-found`.
    pub async fn get(&self, id: BulkId) -> Result<Bulk> {
        self.show(self.read(id).await?.0).await
    }

    /// Actions and their progress, newest first.
    pub async fn list(&self, page: PageRequest) -> Result<Page<Bulk>> {
        let below = page.after.map(|after| stored::name(BulkId(after.major)));
        let which = Which::Page { below: below.as_deref(), limit: page.limit.saturating_add(1) };
        let stored = self.query.records(KIND, which).await?.items.iter().map(Stored::read).collect::<Result<_>>()?;
        let Page { items, next } = Page::cut(stored, page.limit, |bulk: &Stored| Cursor { major: bulk.id.0, minor: 0 });
        Ok(Page { items: try_join_all(items.into_iter().map(|stored| self.show(stored))).await?, next })
    }

    /// Takes up no more instances, and withdraws the commands that are not being delivered, in several transactions.
    pub async fn stop(&self, id: BulkId) -> Result<Bulk> {
        if self.get(id).await?.state != BulkState::Done {
            loop {
                let (mut stored, now) = self.read(id).await?;
                let act = Act { bulk: Some(id), ..self.by.act("stop", format!("bulk action {id}")) };
                let act = Some(act).filter(|_| !stored.value.progress.stopped);
                stored.stop(now);
                if self.control.write_record(&RecordWrite { act, ..stored.write()? }).await? {
                    break;
                }
            }
            self.withdraw_commands(id).await?;
        }
        self.get(id).await
    }

    /// Adds the history before `before`, which is about to go, to each action's own counts. Those that are over go too.
    pub(super) async fn forget_history(&self, before: Timestamp) -> Result<()> {
        for record in self.query.records(KIND, Which::ALL).await?.items.iter().filter(|it| it.created_at < before) {
            let mut stored = Stored::read(record)?;
            while !self.count_history(&mut stored, before).await? {
                match self.read(stored.id).await {
                    Err(error) if error.code == Code::NotFound => break,
                    read => stored = read?.0,
                }
            }
        }
        Ok(())
    }

    /// False if somebody else has written the record meanwhile.
    async fn count_history(&self, stored: &mut Stored, before: Timestamp) -> Result<bool> {
        let progress = &mut stored.value.progress;
        let outcomes = self.query.bulk_outcomes(stored.id, progress.uncounted(before)).await?;
        progress.add(outcomes);
        progress.counted_until = Some(before);
        let is_over = progress.ended_at.is_some_and(|ended| ended < before) && progress.ended() >= progress.taken;
        if !is_over && outcomes == Outcomes::default() {
            return Ok(true);
        }
        let write = stored.write()?;
        self.control.write_record(&RecordWrite { value: write.value.filter(|_| !is_over), ..write }).await
    }

    async fn withdraw_commands(&self, id: BulkId) -> Result<()> {
        let (request, mut after) = (Request::new(Operation::Withdraw, "wfms"), None);
        loop {
            let Page { items, next } = self.query.queue(PageRequest { limit: step::CHUNK, after }).await?;
            let own: Vec<_> = items.iter().filter(|it| it.bulk == Some(id)).map(|command| command.instance).collect();
            if !own.is_empty() {
                self.control.execute(&request, &own, Scope::StopOf(id)).await?;
            }
            after = next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn next_id(&self) -> Result<BulkId> {
        loop {
            let last = self.query.records(COUNTER, Which::Named(KIND)).await?.items.pop().map_or(0, |it| it.version);
            let write = RecordWrite { if_version: Some(last), ..RecordWrite::put(COUNTER, KIND, Json::null()) };
            if self.control.write_record(&write).await? {
                return Ok(BulkId(last.cast_signed() + 1));
            }
        }
    }

    /// With the store's time.
    async fn read(&self, id: BulkId) -> Result<(Stored, Timestamp)> {
        let Records { now, items } = self.query.records(KIND, Which::Named(&stored::name(id))).await?;
        let record =
            items.first().ok_or_else(|| Error::new(Code::NotFound, format!("bulk action {id} does not exist")))?;
        Ok((Stored::read(record)?, now))
    }

    async fn show(&self, stored: Stored) -> Result<Bulk> {
        let outcomes = self.query.bulk_outcomes(stored.id, stored.value.progress.uncounted(Timestamp::MAX_UTC)).await?;
        stored.show(outcomes)
    }
}
