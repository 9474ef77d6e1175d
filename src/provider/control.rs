//! What operators and daemons need of a store: the command queue and the waking of instances.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;
use uuid::Uuid;

use crate::model::{
    Claim, ClaimRequest, DaemonInfo, Failure, InstanceId, KnownService, Receipt, Report, Reported, Request, Result,
    Service, Wake,
};

/// The command queue (Q1 to Q10) and the search for runnable instances (I7).
#[async_trait]
pub trait Control: Send + Sync {
    /// Enqueues, retries, withdraws or deletes, with one result per instance, in their order.
    ///
    /// One instance's refusal does not hold up the others. Pass a few thousand at most: it is one transaction.
    async fn operate(&self, request: &Request, instances: &[InstanceId]) -> Result<Vec<Result<Receipt>>>;

    /// Every service, and its newest command.
    async fn services(&self) -> Result<Vec<KnownService>>;

    /// Claims commands, oldest first. Fewer than the limit means that no more are free beyond the cursor.
    async fn claim(&self, request: &ClaimRequest) -> Result<Vec<Claim>>;

    /// Carries out the verdicts on claims, with one result per report, in their order.
    ///
    /// A report changes nothing if its claim is no longer current (Q4). Usually a save has applied its command.
    async fn report(&self, machine: &str, reports: &[Report]) -> Result<Vec<Reported>>;

    /// For each service with an instance to wake within `horizon`: how long until then, or zero.
    async fn due(&self, horizon: Duration) -> Result<Vec<(Service, Duration)>>;

    /// Takes up to `limit` runnable instances, longest due first. Each is handed out again after
    /// [`doubling_backoff`](crate::model::doubling_backoff) unless it saves meanwhile, so success needs no report.
    async fn claim_wakes(&self, service: &Service, limit: usize) -> Result<Vec<Wake>>;

    /// Records why `run` failed, for `show`, and returns the instances for which it did: those that have not been saved
    /// since their wake. After `locked`, the backoff starts afresh.
    async fn report_wakes(&self, failures: &[(Wake, Failure)]) -> Result<HashSet<InstanceId>>;

    /// Says that a daemon is alive, and what it serves.
    async fn heartbeat(&self, daemon: &DaemonInfo) -> Result<()>;

    /// Says that a daemon has stopped.
    async fn remove_daemon(&self, daemon: Uuid) -> Result<()>;
}
