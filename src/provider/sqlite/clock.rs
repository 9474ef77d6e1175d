//! The store's clock. Everything that shares a SQLite store is on one machine, so that machine's clock serves.

use std::{sync::Arc, time::Duration};

use chrono::{SubsecRound, TimeDelta, Utc};
use parking_lot::Mutex;

use crate::model::Timestamp;

#[derive(Clone, Default)]
pub(super) struct StoreClock {
    ahead: Arc<Mutex<TimeDelta>>,
}

impl StoreClock {
    pub(super) fn now(&self) -> Timestamp {
        Utc::now().checked_add_signed(*self.ahead.lock()).unwrap_or(Timestamp::MAX_UTC).trunc_subsecs(6)
    }

    pub(super) fn advance(&self, by: Duration) {
        let mut ahead = self.ahead.lock();
        *ahead = TimeDelta::from_std(by).ok().and_then(|by| ahead.checked_add(&by)).unwrap_or(TimeDelta::MAX);
    }
}
