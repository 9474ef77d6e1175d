//! A host's registration and its lease.

use std::time::Duration;

use serde::Serialize;

use super::{Actor, LockId, OwnerId, Result, Schedule, Service, limits::check_name};

/// One host process's registration.
#[derive(Debug, Clone, PartialEq)]
pub struct Owner {
    /// Made up by the host, so that registering twice is safe.
    pub id: OwnerId,
    /// The machine it runs on.
    pub machine: String,
    /// How long its locks outlive its last renewal.
    pub lease: Duration,
    /// What it runs, if it has said.
    pub serves: Option<Serves>,
}

/// What a host declares when it registers. The store goes on knowing the workflows when the host has gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Serves {
    /// Where it is mounted.
    pub service: Service,
    /// The names of its workflows.
    pub workflows: Vec<String>,
    /// Whether it asks for its work, instead of being called by a daemon.
    pub pulls: bool,
}

impl Serves {
    /// A schedule for one of the host's own workflows is for its own site and path, unless it says otherwise.
    pub(crate) fn declare(&self, mut schedule: Schedule) -> Schedule {
        if self.workflows.contains(&schedule.workflow) && schedule.site.is_none() {
            schedule.site = Some(self.service.site.clone());
            schedule.path.get_or_insert_with(|| self.service.path.clone());
        }
        schedule
    }
}

impl Owner {
    /// Under this name, the schedules that it declares are on record.
    pub(crate) fn actor(&self) -> Actor {
        Actor { name: "host".to_owned(), reason: Some(format!("declared by a host on {}", self.machine)) }
    }

    /// Refuses names that could not be stored.
    pub fn check(&self) -> Result<()> {
        let mut workflows = self.serves.iter().flat_map(|serves| &serves.workflows);
        workflows.try_for_each(|name| check_name("the workflow name", name))?;
        check_name("the machine name", &self.machine)
    }
}

/// The store's answer to a renewal (I3).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Renewal {
    /// The named locks that the owner no longer holds.
    pub lost: Vec<LockId>,
    /// The named locks that somebody waits for.
    pub wanted: Vec<LockId>,
}
