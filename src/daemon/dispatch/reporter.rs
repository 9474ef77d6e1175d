//! Gathers what became of calls, and writes it to the store a batch at a time.

use std::time::Duration;

use backon::Retryable;
use tokio::time::Instant;

use super::lanes::LaneId;
use crate::{
    daemon::context::{Context, STORE_BACKOFF},
    model::{Error, Failure, Report, Reported, Result, Wake},
};

/// How long a report waits for others.
const GATHER: Duration = Duration::from_millis(50);
/// A batch this large is written without waiting.
const BATCH: usize = 2000;
/// With this many unwritten, claims stop until the store has caught up.
const BACKLOG: usize = 2 * BATCH;

#[derive(Default)]
pub(super) struct Batch {
    reports: Vec<Report>,
    failed_wakes: Vec<(Wake, Failure)>,
    /// The lane of each failed wake.
    wake_lanes: Vec<LaneId>,
}

/// What the store made of a batch.
pub(super) struct Written {
    pub reports: Vec<(Report, Reported)>,
    /// Only those whose instance has not run since.
    pub failed_wakes: Vec<(LaneId, (Wake, Failure))>,
}

impl Batch {
    fn len(&self) -> usize {
        self.reports.len() + self.failed_wakes.len()
    }

    /// Writes the batch, waiting out an outage. After any other error its claims run out and are delivered again.
    pub async fn write(self, context: &Context) -> Written {
        let (control, machine) = (&context.providers.control, &context.settings.machine);
        let (mut reported, mut unrun) = Default::default();
        if !self.reports.is_empty() {
            reported = persist(context, "report deliveries", || control.report(machine, &self.reports)).await;
        }
        if !self.failed_wakes.is_empty() {
            unrun = persist(context, "report failed wakes", || control.report_wakes(&self.failed_wakes)).await;
        }
        let wakes = self.wake_lanes.into_iter().zip(self.failed_wakes);
        Written {
            reports: self.reports.into_iter().zip(reported).collect(),
            failed_wakes: wakes.filter(|(_, (wake, _))| unrun.contains(&wake.instance)).collect(),
        }
    }
}

async fn persist<T: Default, F: Future<Output = Result<T>>>(
    context: &Context,
    purpose: &str,
    write: impl Fn() -> F,
) -> T {
    let attempt = || async { context.noted(purpose, write().await) };
    attempt.retry(STORE_BACKOFF).when(Error::is_transient).await.unwrap_or_default()
}

#[derive(Default)]
pub(super) struct Reporter {
    gathered: Batch,
    /// When the oldest of them came.
    since: Option<Instant>,
    writing: bool,
}

impl Reporter {
    pub fn add(&mut self, report: Report) {
        self.since.get_or_insert_with(Instant::now);
        self.gathered.reports.push(report);
    }

    pub fn add_failed_wake(&mut self, lane: LaneId, wake: Wake, failure: Failure) {
        self.since.get_or_insert_with(Instant::now);
        self.gathered.failed_wakes.push((wake, failure));
        self.gathered.wake_lanes.push(lane);
    }

    pub fn is_full(&self) -> bool {
        self.gathered.len() >= BACKLOG
    }

    pub fn is_idle(&self) -> bool {
        self.since.is_none() && !self.writing
    }

    /// When the next batch is to be written.
    pub fn ready_at(&self) -> Option<Instant> {
        let since = self.since.filter(|_| !self.writing)?;
        Some(if self.gathered.len() >= BATCH { since } else { since + GATHER })
    }

    /// The next batch, if its time has come. No other follows until [`Reporter::written`].
    pub fn take(&mut self, now: Instant) -> Option<Batch> {
        self.ready_at().filter(|&at| at <= now)?;
        (self.since, self.writing) = (None, true);
        Some(std::mem::take(&mut self.gathered))
    }

    pub fn written(&mut self) {
        self.writing = false;
    }
}
