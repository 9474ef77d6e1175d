//! What operators and daemons change in a store: the command queue, wakes, imports, retention and records.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;

use super::record::RecordWrite;
use crate::model::{
    BulkId, Claim, ClaimRequest, Error, Failure, Filter, InstanceId, KnownService, NewInstance, Receipt, Report,
    Reported, Request, Result, Rewrite, Service, Timestamp, Wake,
};

/// What an operation is part of.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Nothing: the instances were named.
    Named,
    /// An action on a filter.
    Bulk(BulkStep<'a>),
    /// The stop of this action on a filter. A withdrawal treats any other's command as absent.
    StopOf(BulkId),
}

/// One transaction of an action on a filter.
pub struct BulkStep<'a, Results: ?Sized = [Result<Receipt>]> {
    /// The action, which its commands name.
    pub id: BulkId,
    /// Instances that no longer match this are left out, and get no result.
    pub filter: &'a Filter,
    /// Gives the write that records the results. If its version is not current, nothing is done and the error is `busy`.
    pub progress: &'a (dyn Fn(&Results) -> Result<RecordWrite> + Sync),
}

impl<Results: ?Sized> Clone for BulkStep<'_, Results> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Results: ?Sized> Copy for BulkStep<'_, Results> {}

/// What became of the repair of one instance.
#[derive(Debug, Clone, PartialEq)]
pub enum Rewritten {
    /// It is written.
    Done,
    /// It is not, and that is on record.
    Refused(Error),
    /// The instance has changed, or been locked by somebody else, since it was read.
    Stale,
    /// It does not match the action's filter any more.
    Unmatched,
}

/// What became of one imported instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Imported {
    /// It is now in the store.
    Created(InstanceId),
    /// The store already had an instance with this id, and kept it.
    Exists(InstanceId),
}

/// What is old enough to be deleted (I12).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Purge {
    /// Finished instances whose last save was before this, unless their parent has not finished.
    pub finished_before: Option<Timestamp>,
    /// History entries and acts from before this.
    pub history_before: Option<Timestamp>,
    /// Message ids that were handled before this, but for each instance's last [`limits::REPLIES`](crate::model::limits::REPLIES).
    pub message_ids_before: Option<Timestamp>,
    /// Dead letters that became one before this.
    pub dead_letters_before: Option<Timestamp>,
}

/// The command queue (Q1 to Q10), the search for runnable instances (I7), and all other writes that need no lock.
#[async_trait]
pub trait Control: Send + Sync {
    /// Enqueues, retries, withdraws or deletes, with one result per instance, in their order.
    ///
    /// Each retry, withdrawal and delete is recorded as an [act](Request::act), but for the withdrawals of a stop.
    /// One instance's refusal does not hold up the others. Pass a few thousand at most: it is one transaction.
    async fn execute(
        &self,
        request: &Request,
        instances: &[InstanceId],
        scope: Scope<'_>,
    ) -> Result<Vec<Result<Receipt>>>;

    /// Writes repairs, and records each that is done or refused as an [act](Request::act), in one transaction.
    ///
    /// A save counts if its fence and [`Rewrite::seen_at`] are current, and the instance is free or under the save's lock.
    /// One that would give the instance another's key is refused. A move takes along the instance's command and the
    /// messages addressed to it, and a service forgets a workflow of which it has no unfinished instance and no host left.
    async fn rewrite(
        &self,
        request: &Request,
        repairs: &[(InstanceId, Result<Rewrite>)],
        step: Option<BulkStep<'_, [(InstanceId, Rewritten)]>>,
    ) -> Result<Vec<(InstanceId, Rewritten)>>;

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
    /// [`doubling_backoff`](super::protocol::doubling_backoff) unless it saves meanwhile, so success needs no report.
    async fn claim_wakes(&self, service: &Service, limit: usize) -> Result<Vec<Wake>>;

    /// Records why `run` failed, for `show`, and returns the instances for which it did: those that have not been saved
    /// since their wake. After `locked`, the backoff starts afresh.
    async fn report_wakes(&self, failures: &[(Wake, Failure)]) -> Result<HashSet<InstanceId>>;

    /// Inserts instances, never overwriting, with one result for each, in their order.
    ///
    /// An instance that is invalid, or whose key is taken, is refused alone. Pass a few thousand at most.
    async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>>;

    /// Deletes some of what is old enough, and says how many things went.
    ///
    /// Once that is zero, it has also deleted expired records, and instances that a dead host created and never saved.
    async fn purge(&self, purge: Purge) -> Result<u64>;

    /// Writes or deletes a record. False, with nothing changed, if its version differs or there is nothing to delete.
    async fn write_record(&self, write: &RecordWrite) -> Result<bool>;

    /// Brings the schema up to date, and says whether there was anything to do, now or, on the first call, when the
    /// store was opened. Any number of processes may call it at once (F11).
    async fn migrate(&self) -> Result<bool> {
        Ok(false)
    }
}

impl dyn Control + '_ {
    /// [`Control::execute`] for instances that were named.
    pub async fn operate(&self, request: &Request, instances: &[InstanceId]) -> Result<Vec<Result<Receipt>>> {
        self.execute(request, instances, Scope::Named).await
    }
}
