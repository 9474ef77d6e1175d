//! What the health checks and the metrics remember.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use crate::model::FarmStatus;

/// However often they are asked for, the checks reach the store once in this time.
const KEPT_FOR: Duration = Duration::from_secs(1);

/// The store's latest answers to the checks.
pub(super) struct Checks {
    pub(super) answers: Cache<(), bool>,
    pub(super) farm: Cache<(), Option<Arc<FarmStatus>>>,
}

impl Default for Checks {
    fn default() -> Self {
        Self {
            answers: Cache::builder().time_to_live(KEPT_FOR).build(),
            farm: Cache::builder().time_to_live(KEPT_FOR).build(),
        }
    }
}
