//! What operators read from a store.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use async_trait::async_trait;

use super::record::{Records, Which};
use crate::model::{
    Activity, AuditEntry, AuditFilter, BulkId, Code, Command, CommandId, Cursor, Detail, ErrorEntry, Field, Filter,
    Group, HistoryEntry, HostInfo, InboxLoad, Instance, InstanceId, Outcome, Page, PageRequest, Result, ServiceLoad,
    Snapshot, StoredEntry, Target, Timestamp,
};

/// How many entries the provided methods read at a time.
const PAGE: usize = 1000;

/// The hosts, and the work that waits for them. [`Farm`](crate::model::Farm) describes the fields.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "each field is documented on `Farm`")]
pub struct Workload {
    pub now: Timestamp,
    pub hosts: Vec<HostInfo>,
    pub services: Vec<ServiceLoad>,
    pub inbox: InboxLoad,
    pub errors: u64,
    pub takeovers: u64,
}

/// How some commands ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outcomes {
    /// Those that had their effect.
    pub applied: u64,
    /// Those that the daemon gave up on.
    pub failed: u64,
    /// Those that were withdrawn, replaced or deleted.
    pub withdrawn: u64,
}

impl Outcomes {
    /// Counts some more.
    pub fn add(&mut self, outcome: Outcome, count: u64) {
        match outcome {
            Outcome::Applied => self.applied += count,
            Outcome::Failed => self.failed += count,
            Outcome::Replaced | Outcome::Withdrawn | Outcome::Deleted => self.withdrawn += count,
        }
    }
}

/// Reads. None of them changes anything or takes a lock.
///
/// The provided methods are built on the others. A large store should replace them with its own.
#[async_trait]
pub trait Query: Send + Sync {
    /// The store's time. Also the cheapest way to see whether the store answers.
    async fn now(&self) -> Result<Timestamp>;

    /// Instances in the order of [`Instance::cursor`], newest first.
    ///
    /// Only `whole` ones have their state, result, inbox and remembered replies. Their page ends early rather than grow past a few
    /// megabytes.
    async fn instances(&self, filter: &Filter, page: PageRequest, whole: bool) -> Result<Page<Instance>>;

    /// Groups, largest first, at most `limit` of them. Without fields there is exactly one.
    async fn count(&self, filter: &Filter, by: &[Field], limit: Option<usize>) -> Result<Vec<Group>>;

    /// One instance with its result, or `not-found`.
    async fn get(&self, id: InstanceId, with_state: bool) -> Result<Detail>;

    /// The commands in the queue, oldest first.
    async fn queue(&self, page: PageRequest) -> Result<Page<Command>>;

    /// The error log, latest attempt first.
    async fn errors(&self, page: PageRequest) -> Result<Page<ErrorEntry>>;

    /// Ended commands, of one instance or of all, last ended first.
    async fn history(&self, instance: Option<InstanceId>, page: PageRequest) -> Result<Page<HistoryEntry>>;

    /// Ended commands and other acts, in the order of [`AuditEntry::cursor`], latest first.
    async fn audit(&self, filter: &AuditFilter, page: PageRequest) -> Result<Page<AuditEntry>>;

    /// An instance's journal, oldest first. A page with inputs and states ends early rather than grow past a few megabytes.
    async fn journal(&self, id: InstanceId, page: PageRequest, with_data: bool) -> Result<Page<StoredEntry>>;

    /// The first of these instances, in order, up to a few megabytes of state but at least one. `None` if it is gone.
    async fn snapshots(&self, ids: &[InstanceId]) -> Result<Vec<Option<Snapshot>>>;

    /// Hosts and waiting work. This reads the whole queue.
    async fn workload(&self) -> Result<Workload>;

    /// Records of one kind.
    async fn records(&self, kind: &str, which: Which<'_>) -> Result<Records>;

    /// Only the places that [`Query::instances`] would list.
    async fn cursors(&self, filter: &Filter, page: PageRequest) -> Result<Page<Cursor>> {
        let Page { items, next } = self.instances(filter, page, false).await?;
        Ok(Page { items: items.iter().map(Instance::cursor).collect(), next })
    }

    /// The instances that a target names, with their results. A key without a site may name several: two are enough.
    ///
    /// Whoever waits for a result calls this again and again.
    async fn named(&self, target: &Target, site: Option<&str>) -> Result<Vec<Instance>> {
        let ids = match target.clone() {
            Target::Id(id) => self.existing(&[id]).await?,
            Target::Key { workflow, key } => {
                let filter = Filter {
                    site: site.map(str::to_owned),
                    workflow: Some(workflow),
                    key: Some(key),
                    ..Filter::default()
                };
                self.cursors(&filter, PageRequest::first(2)).await?.items.into_iter().map(Cursor::instance).collect()
            }
        };
        let mut found = Vec::new();
        for id in ids {
            found.push(self.get(id, false).await?.instance);
        }
        Ok(found)
    }

    /// Those of the given instances that are in the store, in any order.
    async fn existing(&self, ids: &[InstanceId]) -> Result<Vec<InstanceId>> {
        let mut found = Vec::new();
        for &id in ids {
            match self.get(id, false).await {
                Err(error) if error.code == Code::NotFound => {}
                detail => found.push(detail?.instance.id),
            }
        }
        Ok(found)
    }

    /// Those of the given commands that have ended, in any order.
    async fn outcomes(&self, commands: &[(InstanceId, CommandId)]) -> Result<Vec<HistoryEntry>> {
        let mut found = Vec::new();
        for &(instance, command) in commands {
            let keep = |entry: HistoryEntry| found.extend((entry.id == command).then_some(entry));
            read_history(self, Some(instance), Timestamp::MIN_UTC, keep).await?;
        }
        Ok(found)
    }

    /// How those commands of an action on a filter ended that did so within a stretch of time.
    async fn bulk_outcomes(&self, bulk: BulkId, ended: Range<Timestamp>) -> Result<Outcomes> {
        let mut outcomes = Outcomes::default();
        let count = |entry: HistoryEntry| {
            outcomes.add(entry.outcome, (entry.bulk == Some(bulk) && entry.ended_at < ended.end).into());
        };
        read_history(self, None, ended.start, count).await?;
        Ok(outcomes)
    }

    /// Commands ended in each `step` from `since` on, in order. Stretches without any are left out.
    async fn activity(&self, since: Timestamp, step: Duration) -> Result<Vec<Activity>> {
        let step = i64::try_from(step.as_micros()).unwrap_or(i64::MAX).max(1);
        let mut stretches = BTreeMap::<i64, Outcomes>::new();
        let count = |entry: HistoryEntry| {
            let after = entry.ended_at.timestamp_micros() - since.timestamp_micros();
            stretches.entry(after / step * step).or_default().add(entry.outcome, 1);
        };
        read_history(self, None, since, count).await?;
        let activity = stretches.into_iter().map(|(after, Outcomes { applied, failed, .. })| Activity {
            from: since + chrono::TimeDelta::microseconds(after),
            applied,
            failed,
        });
        Ok(activity.filter(|stretch| stretch.applied + stretch.failed > 0).collect())
    }
}

impl dyn Query + '_ {
    /// Instances without their state, newest first.
    pub async fn list(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>> {
        self.instances(filter, page, false).await
    }

    /// The same with state and remembered replies.
    pub async fn export(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>> {
        self.instances(filter, page, true).await
    }

    /// How many instances match.
    pub async fn total(&self, filter: &Filter) -> Result<u64> {
        Ok(self.count(filter, &[], None).await?.iter().map(|group| group.count).sum())
    }
}

/// Hands `each` the entries that ended at or after `since`.
async fn read_history(
    query: &(impl Query + ?Sized),
    instance: Option<InstanceId>,
    since: Timestamp,
    mut each: impl FnMut(HistoryEntry),
) -> Result<()> {
    let mut after = None;
    loop {
        let Page { items, next } = query.history(instance, PageRequest { limit: PAGE, after }).await?;
        after = next.filter(|_| items.last().is_none_or(|oldest| oldest.ended_at >= since));
        items.into_iter().filter(|entry| entry.ended_at >= since).for_each(&mut each);
        if after.is_none() {
            return Ok(());
        }
    }
}
