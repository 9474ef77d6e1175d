//! What operators read from a store.

use std::time::Duration;

use async_trait::async_trait;

use crate::model::{
    Activity, Code, Command, CommandId, DaemonInfo, Detail, ErrorEntry, Farm, Field, Filter, Group, HistoryEntry,
    Instance, InstanceId, Page, PageRequest, Result, Timestamp,
};

/// Reads. None of them changes anything or takes a lock.
#[async_trait]
pub trait Query: Send + Sync {
    /// The store's time. Also the cheapest way to see whether the store answers.
    async fn now(&self) -> Result<Timestamp>;

    /// Instances without their state, newest first.
    async fn list(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>>;

    /// The same with state and remembered replies. A page ends early rather than grow past a few megabytes.
    async fn export(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>>;

    /// Groups, largest first, at most `limit` of them. Without fields there is exactly one.
    async fn count(&self, filter: &Filter, by: &[Field], limit: Option<usize>) -> Result<Vec<Group>>;

    /// One instance, or `not-found`.
    async fn get(&self, id: InstanceId, with_state: bool) -> Result<Detail>;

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

    /// The commands in the queue, oldest first.
    async fn queue(&self, page: PageRequest) -> Result<Page<Command>>;

    /// The error log, latest attempt first.
    async fn errors(&self, page: PageRequest) -> Result<Page<ErrorEntry>>;

    /// Ended commands, of one instance or of all, last ended first.
    async fn history(&self, instance: Option<InstanceId>, page: PageRequest) -> Result<Page<HistoryEntry>>;

    /// Those of the given commands that have ended, in any order.
    async fn outcomes(&self, commands: &[(InstanceId, CommandId)]) -> Result<Vec<HistoryEntry>>;

    /// Commands ended in each `step` from `since` on, in order. Stretches without any are left out.
    async fn activity(&self, since: Timestamp, step: Duration) -> Result<Vec<Activity>>;

    /// The daemons that are alive.
    async fn daemons(&self) -> Result<Vec<DaemonInfo>>;

    /// Daemons, hosts and waiting work. This reads the whole queue.
    async fn farm(&self) -> Result<Farm>;
}
