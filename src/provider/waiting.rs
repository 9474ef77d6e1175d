//! Waits for a lock that somebody else holds.

use std::time::{Duration, Instant};

use tokio::sync::broadcast::{self, error::RecvError};

use super::{store::Store, wait_policy::WaitPolicy};
use crate::model::{Attempt, InstanceId, LockRequest, Result, Signal, Topic, Waiting};

/// While a lock is kept for another waiter, no place can be marked, so no release would be announced.
const WHILE_KEPT: Duration = Duration::from_millis(20);
/// Added to a waiter's interval, so that its place is still kept when its next attempt arrives.
const ARRIVAL: Duration = Duration::from_millis(250);

pub(crate) async fn wait_for_lock(
    store: &dyn Store,
    mut request: LockRequest,
    wait_policy: WaitPolicy,
) -> Result<Attempt> {
    let started = Instant::now();
    let (mut attempt, mut releases) = (0, None);
    loop {
        let waited = started.elapsed();
        let pause = wait_policy.pause(attempt, waited);
        request.waiting = pause.map(|pause| Waiting::new(&request.purpose, waited, pause + ARRIVAL));
        let busy = match store.lock(&request).await? {
            Attempt::Busy(busy) => busy,
            taken => return Ok(taken),
        };
        let Some(pause) = pause.filter(|_| !busy.is_needless_for(&request.purpose)) else {
            return Ok(Attempt::Busy(busy));
        };
        match &mut releases {
            // Most locks are free, so only a waiter subscribes. It asks again at once, for a release it has missed.
            None => releases = Some(store.signals(Topic::Locks)),
            Some(releases) => {
                let free_in = if busy.owner.is_none() { busy.free_in.min(WHILE_KEPT) } else { busy.free_in };
                let _elapsed = tokio::time::timeout(pause.min(free_in), released(releases, busy.instance)).await;
                attempt += 1;
            }
        }
    }
}

/// Waits for a sign that `instance` may be free.
async fn released(signals: &mut broadcast::Receiver<Signal>, instance: InstanceId) {
    loop {
        match signals.recv().await {
            Ok(Signal::Released(released)) if released == instance => return,
            Ok(Signal::Missed) | Err(RecvError::Lagged(_)) => return,
            Ok(_) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}
