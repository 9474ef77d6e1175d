//! What the dispatcher and the reporter tell a lane.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{cursor::Cursor, delivery::Delivery};

/// What is known of one service.
#[derive(Default)]
pub(super) struct Known {
    /// `None` while it is not served here.
    pub(super) delivery: Option<Arc<dyn Delivery>>,
    /// Its hosts all pull, and this dispatcher is not one of theirs.
    pub(super) is_left_to_pullers: bool,
    pub(super) cursor: Cursor,
    /// From when an instance may be runnable.
    pub(super) wakes_at: Option<Instant>,
}

impl Known {
    pub(super) fn expect_wakes(&mut self, at: Instant) {
        self.wakes_at = Some(self.wakes_at.map_or(at, |other| other.min(at)));
    }

    pub(super) fn delivery(&self) -> Option<&Arc<dyn Delivery>> {
        self.delivery.as_ref().filter(|_| !self.is_left_to_pullers)
    }

    pub(super) fn has_work(&self) -> bool {
        self.delivery().is_some() && (self.wakes_at.is_some() || self.cursor.ready_at(Instant::now()).is_some())
    }
}

#[derive(Default)]
pub(super) struct Hints {
    pub(super) known: Mutex<Known>,
    pub(super) changed: Notify,
}

impl Hints {
    pub(super) fn tell(&self, change: impl FnOnce(&mut Known)) {
        change(&mut self.known.lock());
        self.changed.notify_one();
    }
}
