//! Lets a request wait: only so many at once, only so long, and not past a shutdown.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

use super::{
    limits::{LOCK_WAIT, WAITERS},
    refusal::{Answer, Limit},
    shared::Shared,
};
use crate::model::{Code, Error, Span};

/// How long to wait, and a place among the waiting requests if that is any time at all.
pub(super) fn admit(shared: &Shared, wait: Option<Span>) -> Answer<(Duration, Option<SemaphorePermit<'_>>)> {
    let Some(Span(wait)) = wait.filter(|wait| !wait.0.is_zero()) else { return Ok((Duration::ZERO, None)) };
    if wait > LOCK_WAIT {
        return Err(Error::invalid(format!("wait may be at most {}", humantime::format_duration(LOCK_WAIT))).into());
    }
    let crowded =
        |_| Limit::Waiters.refuse(Code::Unavailable, format!("{WAITERS} requests are waiting already; try again"));
    Ok((wait, Some(shared.waiters().try_acquire().map_err(crowded)?)))
}
