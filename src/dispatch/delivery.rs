//! The replaceable part of dispatching: how a job reaches a host.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::model::{Claim, Failure, Service, Wake};

/// The code of a success after which the store shows that nothing was done.
pub(crate) const NOT_APPLIED: &str = "not-applied";

/// Something for a host to do.
#[derive(Debug, PartialEq)]
pub(crate) enum Job {
    /// Apply the instance's command.
    Command(Claim),
    /// Run what is due.
    Wake(Wake),
}

/// What a delivery shows of its service as a whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    /// A host answered, if only with a refusal.
    Up,
    /// There was no connection, or a gateway had no host to pass the call to.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Down,
    /// The call ran out of time, which one slow instance is enough for.
    Unknown,
}

/// What came of a delivery.
pub(crate) struct Delivered {
    /// Whether the host claims to have done the job. Only the store can say that it has (Q5).
    pub(crate) claims_success: bool,
    /// What went wrong, unless the store shows that the job was done.
    pub(crate) failure: Failure,
    pub(crate) health: Health,
}

/// Something to measure.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) enum Event {
    /// A command's attempt ended in this way, according to the store.
    Attempt(&'static str),
    /// A host took this long over a command.
    Took(Duration),
    /// An instance was first woken this late.
    Lag(Duration),
    /// A host claimed success and had done nothing.
    NotApplied,
}

/// The way to one service's hosts.
#[async_trait]
pub(crate) trait Delivery: Send + Sync {
    /// Ends when the host has answered. Dropping it abandons the job.
    async fn deliver(&self, job: &Job) -> Delivered;

    /// Asks whether a service that is down has come back.
    async fn probe(&self) -> Health;

    /// How many more wakes the hosts have room for, if that is known. Commands are delivered regardless.
    fn room(&self) -> usize {
        usize::MAX
    }

    fn observe(&self, _event: Event) {}
}

/// Which services can be reached, and how.
pub(crate) trait Routes: Clone + Send + Sync + 'static {
    /// Whether deliveries are calls to control endpoints, which a host that pulls need not have.
    const PUSHES: bool;

    /// `None` for a service whose work is left to others (Q9).
    fn delivery(&self, service: &Arc<Service>) -> Option<Arc<dyn Delivery>>;
}
