//! Keeps a host to `host.max_steps` steps at once.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::model::{Code, Error, Result};

/// A place for each step. They are given in the order in which they are asked for, so that long work takes turns.
pub(super) struct Room {
    places: Semaphore,
    /// How many prompts from outside wait for one.
    wakes_waiting: AtomicUsize,
}

impl Room {
    pub(super) fn new(max_steps: usize) -> Self {
        Self { places: Semaphore::new(max_steps), wakes_waiting: AtomicUsize::new(0) }
    }

    pub(super) fn try_enter(&self) -> Option<SemaphorePermit<'_>> {
        self.places.try_acquire().ok()
    }

    /// The refusal is `locked`, which senders and daemons take for "not yet".
    pub(super) async fn enter(&self, patience: Duration, is_wake: bool) -> Result<SemaphorePermit<'_>> {
        self.wakes_waiting.fetch_add(is_wake.into(), Relaxed);
        let place = tokio::time::timeout(patience, self.places.acquire()).await;
        self.wakes_waiting.fetch_sub(is_wake.into(), Relaxed);
        place
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| Error::new(Code::Locked, "the host runs its host.max_steps steps already"))
    }

    /// How many more instances to take on. One may wait in line, or those with long work would never give it a turn.
    pub(super) fn for_wakes(&self) -> usize {
        if self.wakes_waiting.load(Relaxed) > 0 { 0 } else { self.places.available_permits().max(1) }
    }
}
