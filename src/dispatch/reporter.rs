//! Gathers what came of deliveries, writes it to the store a batch at a time, and plans the retries.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::{debug, warn};

use super::{
    delivery::{Delivered, Delivery, Event, Job, NOT_APPLIED},
    hints::Hints,
    shared::Shared,
};
use crate::{
    model::{Claim, Error, Failure, Report, Reported, Result, RetrySchedule, Service, Verdict, Wake},
    outage::{Complaints, STORE_BACKOFF},
    settings::DispatchSettings,
};

/// How long a report waits for others.
const GATHER: Duration = Duration::from_millis(50);
/// A batch this large is written without waiting.
const BATCH: usize = 2000;
/// With this many unwritten, deliveries wait for the store to catch up.
pub(super) const BACKLOG: usize = 2 * BATCH;

/// Something for the store to know, and the lane that it came from.
pub(super) enum Outcome {
    Command(Report, Origin),
    FailedWake((Wake, Failure), Origin),
}

pub(super) struct Origin {
    pub(super) service: Arc<Service>,
    pub(super) hints: Arc<Hints>,
    pub(super) delivery: Arc<dyn Delivery>,
}

impl From<&DispatchSettings> for RetrySchedule {
    fn from(settings: &DispatchSettings) -> Self {
        Self { max_attempts: settings.max_attempts, first_delay: settings.retry_delay }
    }
}

impl Outcome {
    /// `delivered` is `None` for a job that the drain cut short.
    pub(super) fn of(
        job: Job,
        delivered: Option<Delivered>,
        settings: &DispatchSettings,
        origin: Origin,
    ) -> Option<Self> {
        match job {
            Job::Command(claim) => {
                let schedule = RetrySchedule::from(settings);
                let verdict = delivered.map_or(Verdict::GiveBack, |it| schedule.verdict(claim.attempt, it.failure));
                Some(Self::Command(claim.report(verdict), origin))
            }
            // Checking every success would cost a call to the store. An instance that has not run comes again in a second.
            Job::Wake(wake) => {
                let failure = delivered.filter(|it| !it.claims_success || wake.attempt > 1)?.failure;
                Some(Self::FailedWake((wake, failure), origin))
            }
        }
    }
}

pub(super) struct Reporter {
    pub(super) shared: Arc<Shared>,
    /// Keeps the warnings of servers that answer without doing anything to a few lines of the log.
    pub(super) not_applied: Complaints,
}

impl Reporter {
    /// Ends when every lane has, and all is written.
    pub(super) async fn run(self, mut outcomes: mpsc::Receiver<Outcome>) {
        let mut batch = Vec::new();
        while outcomes.recv_many(&mut batch, BATCH).await > 0 {
            if batch.len() < BATCH && !outcomes.is_closed() {
                sleep(GATHER).await;
                batch.extend(std::iter::from_fn(|| outcomes.try_recv().ok()).take(BATCH));
            }
            let (mut commands, mut wakes): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) = Default::default();
            for outcome in batch.drain(..) {
                match outcome {
                    Outcome::Command(report, origin) => commands.extend([(report, origin)]),
                    Outcome::FailedWake(failed, origin) => wakes.extend([(failed, origin)]),
                }
            }
            self.report_commands(&commands.0, &commands.1).await;
            self.report_wakes(&wakes.0, &wakes.1).await;
        }
    }

    async fn report_commands(&self, reports: &[Report], origins: &[Origin]) {
        let setup = &self.shared.setup;
        let results = self.persist(reports, |reports| setup.providers.control.report(&setup.machine, reports)).await;
        for ((report, origin), reported) in reports.iter().zip(origins).zip(results) {
            let Claim { command, instance, action, attempt, service, .. } = &report.claim;
            let outcome = outcome(&report.verdict, reported);
            origin.delivery.observe(Event::Attempt(outcome));
            match &report.verdict {
                Verdict::GiveUp(failure) if reported == Reported::Recorded => {
                    warn!(%command, %instance, %service, attempt, code = %failure.code, "gave up on {action}: {}", failure.message);
                    self.warn_if_not_applied(origin, failure);
                }
                Verdict::Retry(failure, delay) | Verdict::Defer(failure, delay) if reported == Reported::Recorded => {
                    debug!(%command, %instance, %service, attempt, code = %failure.code, "{action} failed: {}", failure.message);
                    origin.hints.tell(|known| {
                        // The delay runs from when the store learnt of it, so only now is its end known.
                        known.cursor.include_at(*command, Instant::now() + *delay);
                        if matches!(report.verdict, Verdict::Defer(..)) {
                            known.cursor.note_deferral();
                        }
                    });
                    self.warn_if_not_applied(origin, failure);
                }
                _ => debug!(%command, %instance, %service, "{action} {outcome}"),
            }
        }
    }

    async fn report_wakes(&self, failures: &[(Wake, Failure)], origins: &[Origin]) {
        let unrun = self.persist(failures, |failures| self.shared.setup.providers.control.report_wakes(failures)).await;
        for ((wake, failure), origin) in
            failures.iter().zip(origins).filter(|((wake, _), _)| unrun.contains(&wake.instance))
        {
            debug!(instance = %wake.instance, code = %failure.code, "run failed: {}", failure.message);
            self.warn_if_not_applied(origin, failure);
        }
    }

    /// Waits out an outage. After any other error the claims run out, and their jobs are delivered again.
    async fn persist<'a, I, T: Default, F: Future<Output = Result<T>>>(
        &self,
        items: &'a [I],
        write: impl Fn(&'a [I]) -> F,
    ) -> T {
        if items.is_empty() {
            return T::default();
        }
        let attempt = || async { self.shared.setup.watch.noted("report deliveries", write(items).await) };
        attempt.retry(STORE_BACKOFF).when(Error::is_transient).await.unwrap_or_default()
    }

    /// This failure is nearly always a mistake in the set-up, which no retry mends and the server's own log hides.
    fn warn_if_not_applied(&self, origin: &Origin, failure: &Failure) {
        if failure.code == NOT_APPLIED {
            origin.delivery.observe(Event::NotApplied);
            self.not_applied.complain(format_args!("{NOT_APPLIED} at {}: {}", origin.service, failure.message));
        }
    }
}

fn outcome(verdict: &Verdict, reported: Reported) -> &'static str {
    match (reported, verdict) {
        (Reported::Applied, _) => "applied",
        (Reported::Superseded, _) => "superseded",
        (Reported::Recorded, Verdict::Retry(..)) => "retried",
        (Reported::Recorded, Verdict::GiveUp(_)) => "failed",
        (Reported::Recorded, Verdict::Defer(..)) => "deferred",
        (Reported::Recorded, Verdict::GiveBack) => "given_back",
    }
}
