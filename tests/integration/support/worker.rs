//! Does in the store what a host does when it is prompted, for instances of any workflow.

use std::time::Duration;

use tokio::sync::OnceCell;
use wfms::model::{InstanceId, OwnerId, Result, Status};
use wfms::provider::Providers;
use wfms::provider::protocol::{Attempt, Changes, Decision, Held, LockRequest, Owner, Purpose, Target};

use super::Database;

/// Its steps do nothing but succeed and leave the instance idle.
pub struct Worker {
    store: Providers,
    /// Registered at the first prompt, so that the farm has no host until one is needed.
    owner: OnceCell<OwnerId>,
}

impl Worker {
    pub async fn of(db: &Database) -> Self {
        Self { store: db.open().await, owner: OnceCell::new() }
    }

    /// Locks, decides and saves. It waits for a lock that is held.
    pub async fn obey(&self, instance: InstanceId, action: &str) -> Result<()> {
        let (store, purpose) = (&self.store.store, if action == "run" { Purpose::Run } else { Purpose::Control });
        let mut held = self.lock(instance, &purpose).await?;
        let save = match held.decide(&purpose, store.find(instance, &purpose).await?, Some(u32::MAX)) {
            Decision::Apply(command) => held.prepare_command(&command),
            Decision::Fault(failure) => held.prepare_fault(&failure),
            Decision::Step(trigger) => {
                held.trigger = Some(trigger);
                held.prepare(Changes { status: Some(Status::Idle), ..Changes::default() })?
            }
            Decision::Nothing | Decision::Replay(_) | Decision::Skip(_) => return store.release(held.lock).await,
            Decision::Refuse(error) => return store.release(held.lock).await.and(Err(error)),
        };
        store.save(&save).await.map(drop)
    }

    async fn lock(&self, instance: InstanceId, purpose: &Purpose) -> Result<Box<Held>> {
        let register = async || {
            let owner = Owner {
                serves: None,
                id: OwnerId::generate(),
                machine: "mock".into(),
                lease: Duration::from_secs(600),
            };
            self.store.store.register_owner(&owner).await.map(|_| owner.id)
        };
        let owner = *self.owner.get_or_try_init(register).await?;
        let request = LockRequest::new(owner, Target::Id(instance), purpose.clone());
        loop {
            match self.store.store.lock(&request).await? {
                Attempt::Taken(held) => return Ok(held),
                Attempt::Busy(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}
