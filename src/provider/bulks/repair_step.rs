//! One step of a repair by filter. An instance that a host is busy with stays in the record until it has been dealt with.

use std::time::{Duration, Instant};

use super::stored::Stored;
use crate::{
    model::{Code, NewBulk, PageRequest, Result, Timestamp},
    provider::{
        control::{BulkStep, Rewritten},
        repairs::{AT_ONCE, Open, Repairs},
    },
};

/// As [`take_up_next`](super::step::take_up_next).
pub(super) async fn repair_next(
    repairs: &Repairs,
    bulk: &NewBulk,
    mut stored: Stored,
    shrink: u32,
    began: Timestamp,
) -> Result<Option<Duration>> {
    let (started, most, value) = (Instant::now(), (AT_ONCE >> shrink).max(1), &mut stored.value);
    let (chunk, pause) = bulk.pace(most);
    let allowed = |taken: u64| bulk.limit.map_or(u64::MAX, |limit| limit.saturating_sub(taken));
    let room = chunk.min(most.saturating_sub(value.open.len())) as u64;
    let limit = allowed(value.progress.taken + value.open.len() as u64).min(room) as usize;
    if limit > 0 && !value.searched {
        let found =
            repairs.query.cursors(&bulk.filter, PageRequest { limit, after: Some(value.position.parse()?) }).await?;
        value.open.extend(found.items.iter().map(|cursor| Open::new(cursor.instance())));
        match found.next {
            Some(next) => value.position = next.to_string(),
            None => value.searched = true,
        }
    }
    let (now, later) = stored.value.open.split_at(stored.value.open.len().min(most));
    let is_over =
        |taken, left: &[Open]| left.is_empty() && later.is_empty() && (stored.value.searched || allowed(taken) == 0);

    let progress = |(results, left): &(Vec<Rewritten>, Vec<Open>)| {
        let mut stored = Stored { next_at: Some(began + pause), ..stored.clone() };
        let progress = &mut stored.value.progress;
        progress.applied += results.iter().filter(|result| **result == Rewritten::Done).count() as u64;
        progress.refused += results.iter().filter(|result| matches!(result, Rewritten::Refused(_))).count() as u64;
        progress.taken = progress.applied + progress.refused;
        match is_over(progress.taken, left) {
            true => (progress.ended_at, progress.total) = (Some(began + started.elapsed()), progress.taken),
            false => progress.total = progress.total.max(progress.taken + 1),
        }
        stored.value.open = [left, later].concat();
        stored.write()
    };
    let step = BulkStep { id: stored.id, filter: &bulk.filter, progress: &progress };
    match repairs.round(&bulk.request, now, began, Some(step)).await {
        Ok((settled, left)) if is_over(stored.value.progress.taken + settled.len() as u64, &left) => Ok(None),
        Ok(_) => Ok(Some(pause.saturating_sub(started.elapsed()))),
        Err(error) if error.code == Code::Busy => Ok(Some(Duration::ZERO)),
        Err(error) => Err(error),
    }
}
