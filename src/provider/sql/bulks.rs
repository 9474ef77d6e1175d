//! The provider of actions on a filter. Each step takes up the next instances and moves the recorded position.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    SqlStore, counts,
    db::{Database, Mode, Row, Transaction, arguments, decode, json},
    enqueue::{self, Locked},
    filter::Selection,
    listing, operate,
};
use crate::{
    model::{
        Bulk, BulkId, BulkState, Code, Cursor, Error, Filter, InstanceId, NewBulk, Operation, Page, PageRequest, Rate,
        Receipt, Request, Result, Status, Timestamp,
    },
    provider::{Advance, Bulks},
};

/// The most instances in one transaction.
const CHUNK: usize = 2000;
/// How long the others leave a step to whoever began it. If that one is merely slow, only one of them commits.
const STEP: Duration = Duration::from_secs(2);
/// How soon those others look again.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

const PROGRESS: &str = "SELECT id, asked, created_at, ended_at IS NOT NULL, stopped, total, taken, refused,
                               applied + (SELECT count(*) FROM history WHERE bulk_id = bulks.id AND outcome = 'applied'),
                               failed + (SELECT count(*) FROM history WHERE bulk_id = bulks.id AND outcome = 'failed'),
                               withdrawn + (SELECT count(*) FROM history
                                            WHERE bulk_id = bulks.id AND outcome IN ('replaced', 'withdrawn', 'deleted'))
                        FROM bulks";

/// A [`NewBulk`] as it is stored.
#[derive(Serialize, Deserialize)]
struct Asked {
    action: Operation,
    actor: String,
    reason: Option<String>,
    force: bool,
    filter: Vec<(String, String)>,
    /// Whether quotes in the filter are quotes. Release 0.1 took them literally.
    #[serde(default)]
    quotes: bool,
    limit: Option<u64>,
    rate: Option<Rate>,
}

fn write_asked(bulk: &NewBulk) -> String {
    let Request { action, actor, reason, force } = bulk.request.clone();
    let filter = bulk.filter.to_pairs().into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    json(&Asked { action, actor, reason, force, filter, quotes: true, limit: bulk.limit, rate: bulk.rate })
}

/// With whether its filter still means what it meant when it was stored.
fn read_asked(row: &mut Row) -> Result<(NewBulk, bool)> {
    let Asked { action, actor, reason, force, filter, quotes, limit, rate } = row.take_json()?;
    // Ages were turned into times before the filter was stored.
    let (filter, unchanged) =
        if quotes { (Filter::parse(filter, Timestamp::UNIX_EPOCH)?, true) } else { Filter::read_literal(&filter)? };
    Ok((NewBulk { request: Request { action, actor, reason, force }, filter, limit, rate }, unchanged))
}

fn unknown(id: BulkId) -> Error {
    Error::new(Code::NotFound, format!("bulk action {id} does not exist"))
}

#[async_trait]
impl Bulks for SqlStore {
    async fn start(&self, bulk: &NewBulk) -> Result<Bulk> {
        let bulk = bulk.narrowed()?;
        let newest = next_places(&self.db, &bulk.filter, PageRequest::first(1)).await?.items.pop();
        let position =
            newest.map_or(Cursor { major: i64::MIN, minor: 0 }, |newest| match newest.minor.checked_add(1) {
                Some(minor) => Cursor { minor, ..newest },
                None => Cursor { major: newest.major + 1, minor: 0 },
            });
        let matching: u64 =
            counts::count(&self.db, &bulk.filter, &[], None).await?.iter().map(|group| group.count).sum();
        let total = bulk.total_of(matching);
        let statement = "INSERT INTO bulks (asked, position, total, created_at, next_at) VALUES ($1, $2, $3, clock(), 0) RETURNING id";
        let values = arguments().bind(write_asked(&bulk)).bind(position.to_string()).bind(total);
        Bulks::get(self, self.db.fetch(Mode::Write, statement, values).await?.remove(0).take()?).await
    }

    async fn advance(&self, id: BulkId) -> Result<Advance> {
        let statement =
            "UPDATE bulks SET next_at = clock() + $2 WHERE id = $1 AND ended_at IS NULL AND next_at <= clock()
                         RETURNING asked, position, taken, clock()";
        match self.db.fetch(Mode::Relaxed, statement, arguments().bind(id).bind(STEP)).await?.pop() {
            Some(mut turn) => step(&self.db, id, &mut turn).await,
            None => {
                let statement = "SELECT CASE WHEN ended_at IS NULL THEN next_at - clock() END FROM bulks WHERE id = $1";
                let mut row = self
                    .db
                    .fetch(Mode::Read, statement, arguments().bind(id))
                    .await?
                    .pop()
                    .ok_or_else(|| unknown(id))?;
                Ok(row
                    .take::<Option<Duration>>()?
                    .map_or(Advance::Finished, |wait| Advance::Again(wait.min(LOOK_AGAIN))))
            }
        }
    }

    async fn unfinished(&self) -> Result<Vec<BulkId>> {
        decode(
            self.db.fetch(Mode::Read, "SELECT id FROM bulks WHERE ended_at IS NULL ORDER BY id", arguments()).await?,
            |row| row.take(),
        )
    }

    async fn get(&self, id: BulkId) -> Result<Bulk> {
        let rows = self.db.fetch(Mode::Scan, &format!("{PROGRESS} WHERE id = $1"), arguments().bind(id)).await?;
        decode::<_, Vec<_>>(rows, progress)?.pop().ok_or_else(|| unknown(id))
    }

    async fn list(&self, page: PageRequest) -> Result<Page<Bulk>> {
        let range =
            arguments().bind(page.after.map_or(i64::MAX, |after| after.major)).bind(page.limit.saturating_add(1));
        let rows =
            self.db.fetch(Mode::Scan, &format!("{PROGRESS} WHERE id < $1 ORDER BY id DESC LIMIT $2"), range).await?;
        Ok(Page::cut(decode(rows, progress)?, page.limit, |bulk: &Bulk| Cursor { major: bulk.id.0, minor: 0 }))
    }

    async fn stop(&self, id: BulkId) -> Result<Bulk> {
        if Bulks::get(self, id).await?.state != BulkState::Done {
            let statement = "UPDATE bulks SET stopped = 1, ended_at = coalesce(ended_at, clock()) WHERE id = $1";
            self.db.fetch(Mode::Write, statement, arguments().bind(id)).await?;
            withdraw_commands(&self.db, id).await?;
        }
        Bulks::get(self, id).await
    }
}

async fn next_places(db: &Database, filter: &Filter, page: PageRequest) -> Result<Page<Cursor>> {
    let mut transaction = db.begin(Mode::Scan).await?;
    let places = listing::places(&mut transaction, filter, page).await?;
    transaction.commit().await?;
    Ok(places)
}

/// The search for the next instances may be long, so it is done before the transaction that writes.
async fn step(db: &Database, id: BulkId, turn: &mut Row) -> Result<Advance> {
    let ((bulk, unchanged), position, taken, began): (_, String, u64, Timestamp) =
        (read_asked(turn)?, turn.take()?, turn.take()?, turn.take()?);
    if !unchanged {
        let statement = "UPDATE bulks SET stopped = 1, ended_at = coalesce(ended_at, clock()) WHERE id = $1";
        return db.fetch(Mode::Write, statement, arguments().bind(id)).await.map(|_| Advance::Finished);
    }
    let (chunk, pause) = bulk.rate.map_or((CHUNK, Duration::ZERO), Rate::pace);
    let allowed = bulk.limit.map_or(u64::MAX, |limit| limit.saturating_sub(taken));
    let page = PageRequest { limit: allowed.min(chunk as u64) as usize, after: Some(position.parse()?) };
    let places = next_places(db, &bulk.filter, page).await?;
    let mut instances: Vec<_> = places.items.iter().map(listing::instance_at).collect();

    let mut transaction = db.begin(Mode::Write).await?;
    let statement = "SELECT 1 FROM bulks WHERE id = $1 AND position = $2 AND ended_at IS NULL FOR UPDATE";
    if transaction.fetch_one(statement, arguments().bind(id).bind(&position)).await?.is_none() {
        return Ok(Advance::Again(Duration::ZERO));
    }
    let locked = enqueue::lock_instances(&mut transaction, &instances).await?;
    keep_matching(&mut transaction, &bulk.filter, &mut instances, &locked).await?;
    let next = places.next.filter(|_| (instances.len() as u64) < allowed);
    let (results, signals) = operate::operate(&mut transaction, &bulk.request, &instances, &locked, Some(id)).await?;
    let refused = results.iter().filter(|result| result.is_err()).count();
    let done_here = results.iter().flatten().filter(|receipt| !matches!(receipt, Receipt::Queued { .. })).count();
    let statement = "UPDATE bulks
                     SET position = coalesce($2, position), next_at = $3, taken = taken + $4, refused = refused + $5, applied = applied + $6,
                         ended_at = CASE WHEN $2 IS NULL THEN clock() END,
                         total = CASE WHEN $2 IS NULL THEN taken + $4 ELSE greatest(total, taken + $4 + 1) END
                     WHERE id = $1 RETURNING next_at - fresh_clock()";
    let moved = arguments().bind(id).bind(next.map(|next| next.to_string())).bind(began + pause);
    let wait = transaction
        .fetch(statement, moved.bind(results.len()).bind(refused).bind(done_here))
        .await?
        .remove(0)
        .take::<Duration>()?;
    transaction.commit().await?;
    db.signal(signals).await;
    Ok(if next.is_some() { Advance::Again(wait) } else { Advance::Finished })
}

/// Drops the instances that have stopped matching since the search. Their locks keep the others as they are.
async fn keep_matching(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    instances: &mut Vec<InstanceId>,
    locked: &Locked,
) -> Result<()> {
    let wanted = |(status, _): &(Status, _)| filter.status.is_empty() || filter.status.contains(status);
    instances.retain(|instance| locked.get(instance).is_some_and(wanted));
    let selection = Selection::of(transaction, filter).await?;
    if !selection.tests.is_empty() {
        let (tables, condition) = (selection.tables, selection.condition_for(&[], None));
        let statement = format!(
            "SELECT b.id FROM batch b WHERE (SELECT 1 FROM {tables} WHERE instances.id = b.id AND {condition}) IS NOT NULL"
        );
        let rows = transaction.fetch(&statement, selection.arguments.ids(instances.iter().copied())).await?;
        let matching: HashSet<InstanceId> = decode(rows, |row| row.take())?;
        instances.retain(|instance| matching.contains(instance));
    }
    Ok(())
}

async fn withdraw_commands(db: &Database, id: BulkId) -> Result<()> {
    let mut after = InstanceId(uuid::Uuid::nil());
    let mut sign = ">=";
    loop {
        let statement = format!(
            "SELECT instance_id FROM commands WHERE bulk_id = $1 AND instance_id {sign} $2 ORDER BY instance_id LIMIT $3"
        );
        let instances: Vec<InstanceId> =
            decode(db.fetch(Mode::Scan, &statement, arguments().bind(id).bind(after).bind(CHUNK)).await?, |row| {
                row.take()
            })?;
        let Some(&last) = instances.last() else { return Ok(()) };
        (after, sign) = (last, ">");
        let mut transaction = db.begin(Mode::Write).await?;
        enqueue::lock_instances(&mut transaction, &instances).await?;
        operate::withdraw(&mut transaction, &instances, Some(id)).await?;
        transaction.commit().await?;
    }
}

fn progress(row: &mut Row) -> Result<Bulk> {
    let (id, asked, created_at) = (row.take()?, read_asked(row)?.0, row.take()?);
    let (all_taken, stopped, total, taken): (bool, bool, u64, u64) =
        (row.take()?, row.take()?, row.take()?, row.take()?);
    let (refused, applied, failed, mut withdrawn): (u64, u64, u64, u64) =
        (row.take()?, row.take()?, row.take()?, row.take()?);
    if stopped {
        withdrawn += total.saturating_sub(taken);
    }
    let left = total.saturating_sub(refused + applied + failed + withdrawn);
    let state = match (stopped, all_taken && left == 0) {
        (true, _) => BulkState::Stopped,
        (false, true) => BulkState::Done,
        (false, false) => BulkState::Running,
    };
    Ok(Bulk { id, asked, state, created_at, total, applied, failed, refused, withdrawn, left })
}
