//! What hosts need of a store: leases, locks and saves.

use async_trait::async_trait;
use tokio::sync::broadcast;

use crate::model::{
    Attempt, Clock, Fence, Found, Held, InstanceId, LockId, LockRequest, NewEntry, Owner, OwnerId, Purpose,
    RecentSaves, Renewal, Result, Save, SaveKey, Saved, Signal, Topic, Trigger,
};

/// Leases, locks and saves. Every operation is safe to repeat.
#[async_trait]
pub trait Store: Send + Sync {
    /// Registers a host process and starts its lease. The workflows that it declares become known.
    async fn register_owner(&self, owner: &Owner) -> Result<()>;

    /// Renews a lease, even one that has run out, and frees the owner's locks that are not named and are older than a
    /// lease (I3). A lock is `wanted` also while a posted message is due at its instance. Fails with `not-found` if the owner is not registered.
    async fn renew(&self, owner: OwnerId, locks: &[LockId]) -> Result<Renewal>;

    /// Frees all the owner's locks and forgets it.
    async fn remove_owner(&self, owner: OwnerId) -> Result<()>;

    /// Makes one attempt to lock and load an instance, in any status, as [`LockState::contest`] decides.
    ///
    /// Fails with `not-found` if there is no such instance or owner, and with `lock-lost` while the owner's lease has
    /// run out. An instance of another site than [`LockRequest::site_key`] is not found. A key without a site is
    /// `invalid` if it names an instance in several.
    ///
    /// [`LockState::contest`]: super::protocol::LockState::contest
    async fn lock(&self, request: &LockRequest) -> Result<Attempt>;

    /// Reads the command, the posted message or the remembered reply that bears on `purpose`. Call it under the instance's lock.
    async fn find(&self, instance: InstanceId, purpose: &Purpose) -> Result<Found>;

    /// Records what a lock was granted for, for a holder that does not keep its [`Held`] in memory.
    ///
    /// A cancel also becomes the instance's [`Progress::canceling`](super::protocol::Progress::canceling), and the instance
    /// is not woken until its next save. False, with nothing written, if the lock or that command has gone.
    async fn assign(&self, lock: LockId, trigger: &Trigger) -> Result<bool>;

    /// Reads back what a lock holds, with any posted message. It needs a state only if it has
    /// [`Held::appended_bytes`], and then without the results. `None` once it is released or lost.
    async fn held(&self, lock: LockId) -> Result<Option<Held>>;

    /// Writes durably, and releases the lock unless it is kept (I1, I4).
    ///
    /// An instance with messages in its line is due from [`Save::posts_from`].
    ///
    /// `None` if the lock or the fence is not current. Then, and after `key-taken`, nothing is written.
    async fn write(&self, save: &Save) -> Result<Option<Saved>>;

    /// Appends to the journal, and changes nothing else, if the lock is still held. It need not be durable at once.
    ///
    /// Here and in a save, an entry with the [fingerprint](NewEntry::fingerprint) of the one before is counted in that,
    /// and the oldest go as [`NewEntry::limits_after`] says.
    async fn note(&self, instance: InstanceId, lock: LockId, entry: &NewEntry) -> Result<()>;

    /// What is remembered of an instance's saves and of one of its locks. All that it tells of is durable.
    async fn recent_saves(&self, instance: InstanceId, lock: LockId) -> Result<RecentSaves>;

    /// Releases a lock without saving. A lock that is not held is no error.
    ///
    /// An instance that a lock request created, and that has never been saved, is deleted, and its line routed anew.
    async fn release(&self, lock: LockId) -> Result<()>;

    /// Subscribes to hints that shorten waits. Without them, everything is found by polling.
    fn signals(&self, _topic: Topic) -> broadcast::Receiver<Signal> {
        broadcast::channel(1).1
    }

    /// Closes the connections, so that the process can exit tidily.
    async fn close(&self) {}
}

impl dyn Store + '_ {
    /// [`Store::write`], safe to repeat. It fails with `lock-lost` only if the save has never been made.
    pub async fn save(&self, save: &Save) -> Result<Saved> {
        match self.write(save).await? {
            Some(saved) => Ok(saved),
            None => self.repeat(save.key()).await,
        }
    }

    /// The answer to a save whose lock or fence is no longer current: see [`SaveKey::outcome`].
    pub async fn repeat(&self, key: SaveKey) -> Result<Saved> {
        let asked = std::time::Instant::now();
        let recent = self.recent_saves(key.instance, key.lock).await?;
        key.outcome(&recent)?;
        Ok(Saved {
            fence: Fence(key.fence.0.saturating_add(1)),
            wanted: false,
            waiting_posts: 0,
            clock: Clock::new(recent.now, asked),
        })
    }
}
