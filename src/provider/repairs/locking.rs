//! Gets the locks of instances that hosts are busy with, for the moment of their repair.

use std::{collections::HashSet, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use crate::{
    model::{Attempt, InstanceId, LockId, LockRequest, Owner, OwnerId, Purpose, Result, Target},
    provider::{store::Store, wait_policy::WaitPolicy, waiting::wait_for_lock},
    settings::OnLocked,
};

/// It is not renewed, so it has to outlast a round.
const LEASE: Duration = Duration::from_secs(20);
const FOR_THE_FIRST: Duration = Duration::from_secs(1);
/// An instance that has been got must not stand still for the others.
const FOR_THE_OTHERS: Duration = Duration::from_millis(50);

/// The locks that were got in time. [`Store::remove_owner`] frees them, and any that were granted too late.
pub(super) async fn lock_some(store: &dyn Store, owner: OwnerId, ids: &[InstanceId]) -> Result<HashSet<LockId>> {
    let machine = whoami::hostname().unwrap_or_else(|_| "localhost".to_owned());
    store.register_owner(&Owner { id: owner, machine, lease: LEASE, serves: None }).await?;
    let policy = WaitPolicy { on_locked: OnLocked::AggressiveRetry, lock_wait: LEASE };
    let request = |&id: &InstanceId| LockRequest::new(owner, Target::Id(id), Purpose::Message { id: None });
    let mut attempts: FuturesUnordered<_> = ids.iter().map(|id| wait_for_lock(store, request(id), policy)).collect();
    let (mut locks, mut deadline) = (HashSet::new(), Instant::now() + FOR_THE_FIRST);
    while let Ok(Some(attempt)) = timeout_at(deadline, attempts.next()).await {
        match attempt {
            Ok(Attempt::Taken(held)) => {
                locks.insert(held.lock);
                deadline = deadline.min(Instant::now() + FOR_THE_OTHERS);
            }
            Err(error) if error.is_transient() => return Err(error),
            // The reading that follows shows that it is gone, or still somebody else's.
            _ => {}
        }
    }
    Ok(locks)
}
