//! One step of an action on a filter: it takes up the next instances and moves the position, in one transaction.

use std::time::{Duration, Instant};

use super::stored::Stored;
use crate::{
    model::{Code, NewBulk, PageRequest, Receipt, Result, Timestamp},
    provider::{
        control::{BulkStep, Control, Scope},
        query::Query,
    },
};

/// The most instances in one transaction.
pub(super) const CHUNK: usize = 2000;

/// Returns the pause before the next step, if there may be one. `began` is the store's time. The number of instances is
/// halved `shrink` times.
pub(super) async fn take_up_next(
    query: &dyn Query,
    control: &dyn Control,
    bulk: &NewBulk,
    stored: Stored,
    shrink: u32,
    began: Timestamp,
) -> Result<Option<Duration>> {
    let (started, (chunk, pause)) = (Instant::now(), bulk.pace((CHUNK >> shrink).max(1)));
    let allowed = bulk.limit.map_or(u64::MAX, |limit| limit.saturating_sub(stored.value.progress.taken));
    // The search may be long, so it is done before the transaction that writes.
    let page = PageRequest { limit: allowed.min(chunk as u64) as usize, after: Some(stored.value.position.parse()?) };
    let found = query.cursors(&bulk.filter, page).await?;
    let next_after = |results: &[Result<Receipt>]| found.next.filter(|_| (results.len() as u64) < allowed);

    let progress = |results: &[Result<Receipt>]| {
        let mut stored = Stored { next_at: Some(began + pause), ..stored.clone() };
        let progress = &mut stored.value.progress;
        progress.taken += results.len() as u64;
        progress.refused += results.iter().filter(|result| result.is_err()).count() as u64;
        progress.applied += results.iter().flatten().filter(|it| !matches!(it, Receipt::Queued { .. })).count() as u64;
        match next_after(results) {
            Some(next) => {
                (stored.value.position, progress.total) = (next.to_string(), progress.total.max(progress.taken + 1))
            }
            None => (progress.ended_at, progress.total) = (Some(began + started.elapsed()), progress.taken),
        }
        stored.write()
    };
    let instances: Vec<_> = found.items.iter().map(|cursor| cursor.instance()).collect();
    let step = BulkStep { id: stored.id, filter: &bulk.filter, progress: &progress };
    match control.execute(&bulk.request, &instances, Scope::Bulk(step)).await {
        Ok(results) => Ok(next_after(&results).map(|_| pause.saturating_sub(started.elapsed()))),
        Err(error) if error.code == Code::Busy => Ok(Some(Duration::ZERO)),
        Err(error) => Err(error),
    }
}
