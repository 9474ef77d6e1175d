//! Counts and logs what came of calls to hosts, once the store has said so, and plans their retries.

use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Dispatcher, lanes::LaneId, reporter::Written};
use crate::{
    daemon::answer::NOT_APPLIED,
    model::{Claim, Failure, Report, Reported, Verdict},
};

impl Dispatcher {
    pub(super) fn on_reported(&mut self, written: &Written) {
        self.reporter.written();
        for (report, reported) in &written.reports {
            let Some(lane) = self.lanes.id_of(&report.claim.service) else { continue };
            let outcome = outcome(&report.verdict, *reported);
            self.lanes[lane].metrics(&self.context.metrics).attempt(outcome);
            if *reported == Reported::Recorded && report.verdict != Verdict::GiveBack {
                self.on_failed(lane, report);
            } else {
                let Claim { command, instance, action, service, .. } = &report.claim;
                debug!(%command, %instance, %service, "{action} {outcome}");
            }
        }
        for (lane, (wake, failure)) in &written.failed_wakes {
            debug!(instance = %wake.instance, code = %failure.code, "run failed: {}", failure.message);
            self.warn_if_not_applied(*lane, failure);
        }
    }

    fn on_failed(&mut self, lane: LaneId, Report { claim, verdict }: &Report) {
        let Claim { command, instance, action, attempt, service, .. } = claim;
        let failure = match verdict {
            Verdict::GiveUp(failure) => {
                warn!(%command, %instance, %service, attempt, code = %failure.code, "gave up on {action}: {}", failure.message);
                failure
            }
            Verdict::Retry(failure, delay) | Verdict::Defer(failure, delay) => {
                debug!(%command, %instance, %service, attempt, code = %failure.code, "{action} failed: {}", failure.message);
                // The delay runs from when the store learnt of it, so only now is its end known.
                self.lanes[lane].cursor.include_at(*command, Instant::now() + *delay);
                failure
            }
            Verdict::GiveBack => return,
        };
        if matches!(verdict, Verdict::Defer(..)) {
            self.lanes[lane].cursor.note_deferral();
        }
        self.warn_if_not_applied(lane, failure);
    }

    /// This failure is nearly always a mistake in the set-up, which no retry mends and the server's own log hides.
    fn warn_if_not_applied(&mut self, lane: LaneId, failure: &Failure) {
        if failure.code == NOT_APPLIED {
            let lane = &mut self.lanes[lane];
            lane.metrics(&self.context.metrics).not_applied();
            self.not_applied.complain(format_args!("{NOT_APPLIED} at {}: {}", lane.service, failure.message));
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
