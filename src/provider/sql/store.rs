//! The store provider.

use async_trait::async_trait;
use tokio::sync::broadcast;

use super::{cancels, contest, deletes, grouping::GROUPED_BYTES, logs, owners, provider::SqlStore, saves};
use crate::{
    model::{
        Attempt, Found, Held, InstanceId, LockId, LockRequest, NewEntry, Owner, OwnerId, Purpose, RecentSaves, Renewal,
        Result, Save, Saved, Signal, Topic, Trigger,
    },
    provider::Store,
};

/// A contest is undecided only if the instance or the taker's lease goes away in the middle of it.
const CONTESTS: usize = 5;

#[async_trait]
impl Store for SqlStore {
    async fn register_owner(&self, owner: &Owner) -> Result<()> {
        owners::register(&self.db, owner).await
    }

    async fn renew(&self, owner: OwnerId, locks: &[LockId]) -> Result<Renewal> {
        owners::renew(&self.db, owner, locks).await
    }

    async fn remove_owner(&self, owner: OwnerId) -> Result<()> {
        owners::remove(&self.db, owner).await
    }

    async fn lock(&self, request: &LockRequest) -> Result<Attempt> {
        request.check()?;
        for _ in 0..CONTESTS {
            if let Some(held) = self.takes.call(request.clone()).await? {
                return Ok(Attempt::Taken(held));
            }
            if let Some(attempt) = contest::contest(&self.db, request).await? {
                return Ok(attempt);
            }
        }
        Err(request.target.not_found())
    }

    async fn find(&self, instance: InstanceId, purpose: &Purpose) -> Result<Found> {
        Ok(match purpose {
            Purpose::Control => Found { command: logs::command_of(&self.db, instance).await?, ..Found::default() },
            Purpose::Message { id: Some(id) } => {
                Found { reply: self.replies.call((instance, id.clone())).await?, ..Found::default() }
            }
            Purpose::Message { id: None } => Found::default(),
            Purpose::Run => self.first_posts.call(instance).await?,
        })
    }

    async fn assign(&self, lock: LockId, trigger: &Trigger) -> Result<bool> {
        cancels::assign(&self.db, lock, trigger).await
    }

    async fn held(&self, lock: LockId) -> Result<Option<Held>> {
        self.holdings.call(lock).await
    }

    async fn write(&self, save: &Save) -> Result<Option<Saved>> {
        let instance = save.instance.id;
        let texts = save.instance.state.iter().chain(save.reply.iter().map(|reply| &reply.reply));
        let texts = texts.chain(&save.instance.result).chain(save.posts.iter().map(|post| &post.message));
        let texts = texts.chain(save.entry.iter().flat_map(|entry| &entry.input));
        let texts = texts.chain(save.appends.iter().map(|appended| &appended.results));
        let written = match texts.map(|json| json.text().len()).sum::<usize>() {
            _ if save.abandons => deletes::abandon(&self.db, save).await?,
            ..=GROUPED_BYTES => self.saves.call(save.clone()).await?,
            _ => saves::save(&self.db, std::slice::from_ref(save)).await?.pop().flatten(),
        };
        let released = written.is_some_and(|saved| saved.wanted) && !save.keep_lock;
        self.db.signals.send(released.then_some(Signal::Released(instance))).await;
        Ok(written)
    }

    async fn note(&self, instance: InstanceId, lock: LockId, entry: &NewEntry) -> Result<()> {
        self.notes.call((instance, lock, entry.clone())).await
    }

    async fn recent_saves(&self, instance: InstanceId, lock: LockId) -> Result<RecentSaves> {
        saves::recent(&self.db, instance, lock).await
    }

    async fn release(&self, lock: LockId) -> Result<()> {
        let wanted = self.releases.call(lock).await?;
        self.db.signals.send(wanted.map(Signal::Released)).await;
        Ok(())
    }

    fn signals(&self, topic: Topic) -> broadcast::Receiver<Signal> {
        self.db.signals.subscribe(topic)
    }

    async fn close(&self) {
        self.db.close().await;
    }
}
