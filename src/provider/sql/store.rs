//! The store provider.

use async_trait::async_trait;
use tokio::sync::broadcast;

use super::{
    SqlStore, cancels, contest,
    db::{Mode, arguments},
    owners, saves,
};
use crate::{
    model::{
        Attempt, Found, Held, InstanceId, LockId, LockRequest, Owner, OwnerId, Purpose, RecentSaves, Renewal, Result,
        Save, Saved, Signal, Task, Topic,
    },
    provider::Store,
};

/// A larger save goes alone, so that it neither holds up small ones nor makes a group huge.
const GROUPED_BYTES: usize = 128 << 10;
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

    async fn stop_waiting(&self, instance: InstanceId, lock: LockId) -> Result<()> {
        let statement = "UPDATE instances SET waiter = NULL WHERE id = $1 AND waiter = $2 RETURNING id";
        let cleared = self.db.fetch(Mode::Relaxed, statement, arguments().bind(instance).bind(lock)).await?;
        // The next in line can now take the place.
        self.db.signal((!cleared.is_empty()).then_some(Signal::Released(instance))).await;
        Ok(())
    }

    async fn find(&self, instance: InstanceId, purpose: &Purpose) -> Result<Found> {
        Ok(match purpose {
            Purpose::Control => Found { command: self.commands.call(instance).await?, reply: None },
            Purpose::Message { id: Some(id) } => {
                Found { command: None, reply: self.replies.call((instance, id.clone())).await? }
            }
            Purpose::Message { id: None } | Purpose::Run => Found::default(),
        })
    }

    async fn assign(&self, lock: LockId, task: &Task) -> Result<bool> {
        cancels::assign(&self.db, lock, task).await
    }

    async fn held(&self, lock: LockId) -> Result<Option<Held>> {
        self.holdings.call(lock).await
    }

    async fn write(&self, save: &Save) -> Result<Option<Saved>> {
        let instance = save.instance.id;
        let texts = save.instance.state.iter().chain(save.reply.iter().map(|reply| &reply.reply));
        let written = match texts.map(|json| json.text().len()).sum::<usize>() {
            ..=GROUPED_BYTES => self.saves.call(save.clone()).await?,
            _ => saves::save(&self.db, std::slice::from_ref(save)).await?.pop().flatten(),
        };
        let released = written.is_some_and(|saved| saved.wanted) && !save.keep_lock;
        self.db.signal(released.then_some(Signal::Released(instance))).await;
        Ok(written)
    }

    async fn recent_saves(&self, instance: InstanceId, lock: LockId) -> Result<RecentSaves> {
        saves::recent(&self.db, instance, lock).await
    }

    async fn release(&self, lock: LockId) -> Result<()> {
        let wanted = self.releases.call(lock).await?;
        self.db.signal(wanted.map(Signal::Released)).await;
        Ok(())
    }

    fn signals(&self, topic: Topic) -> broadcast::Receiver<Signal> {
        self.db.subscribe(topic)
    }
}
