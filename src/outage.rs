//! How a long-running process waits for its store, and tells of failures without flooding the log.

use std::time::{Duration, Instant};

use backon::ExponentialBuilder;
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::model::Result;

/// The waits between tries at a store that does not answer. They never run out.
pub(crate) const STORE_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();

/// Keeps the many failures of one cause to a few lines of the log.
#[derive(Default)]
pub(crate) struct Complaints(Mutex<Complaint>);

#[derive(Default)]
struct Complaint {
    last: Option<Instant>,
    open: bool,
}

impl Complaints {
    const QUIET: Duration = Duration::from_secs(10);

    pub(crate) fn complain(&self, message: std::fmt::Arguments<'_>) {
        let mut complaint = self.0.lock();
        if complaint.last.is_none_or(|last| last.elapsed() >= Self::QUIET) {
            *complaint = Complaint { last: Some(Instant::now()), open: true };
            warn!("{message}");
        }
    }
}

/// Follows the calls to the store that will be made again anyway.
pub(crate) struct StoreWatch {
    complaints: Complaints,
    on_failure: Box<dyn Fn() + Send + Sync>,
}

impl StoreWatch {
    pub(crate) fn new(on_failure: impl Fn() + Send + Sync + 'static) -> Self {
        Self { complaints: Complaints::default(), on_failure: Box::new(on_failure) }
    }

    /// Counts and logs a failure, and the first success after one.
    pub(crate) fn noted<T>(&self, purpose: &str, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) if std::mem::take(&mut self.complaints.0.lock().open) => info!("the store answers again"),
            Ok(_) => {}
            Err(error) => {
                (self.on_failure)();
                self.complaints.complain(format_args!("cannot {purpose}: {error}"));
            }
        }
        result
    }
}
