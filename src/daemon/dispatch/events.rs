//! Takes in what the dispatcher's jobs have found.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Dispatcher, lanes::LaneId, reporter::Batch};
use crate::{
    daemon::answer::{Answer, Health},
    model::{Claim, KnownService, Report, RetrySchedule, ServiceId, Verdict, Wake},
};

/// The end of a job. A call has no `answer` if the drain's time ran out first.
pub(super) enum Event {
    Services(Vec<KnownService>),
    Due(Vec<(ServiceId, Duration)>),
    Claimed { lane: LaneId, limit: usize, claims: Vec<Claim> },
    ClaimedWakes { lane: LaneId, limit: usize, wakes: Vec<Wake> },
    Delivered { lane: LaneId, claim: Claim, answer: Option<Answer>, started: Instant },
    Woken { lane: LaneId, wake: Wake, answer: Option<Answer> },
    Probed { lane: LaneId, up: bool },
    Reported(Batch),
}

impl Dispatcher {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Services(services) => self.on_services(&services),
            Event::Due(due) => self.on_due(&due),
            Event::Claimed { lane, limit, claims } => self.on_claimed(lane, limit, claims),
            Event::ClaimedWakes { lane, limit, wakes } => self.on_claimed_wakes(lane, limit, wakes),
            Event::Delivered { lane, claim, answer, started } => {
                self.pacer.answered(started);
                self.on_delivered(lane, claim, answer, started.elapsed());
            }
            Event::Woken { lane, wake, answer } => self.on_woken(lane, &wake, answer),
            Event::Probed { lane, up } => {
                self.lanes[lane].probing = false;
                self.lanes.record(lane, if up { Health::Up } else { Health::Unknown }, None);
            }
            Event::Reported(batch) => self.on_reported(&batch.reports),
        }
    }

    fn on_services(&mut self, services: &[KnownService]) {
        self.service_poll.answered();
        if self.lanes.update(services, &self.context.settings.dispatch, Instant::now()) {
            self.timer_poll.hurry();
        }
    }

    fn on_due(&mut self, due: &[(ServiceId, Duration)]) {
        self.timer_poll.answered();
        let now = Instant::now();
        for &(service, wait) in due {
            match self.lanes.find(service) {
                Some(lane) => lane.expect_wakes(now + wait),
                None => self.service_poll.hurry(),
            }
        }
    }

    fn on_claimed(&mut self, lane: LaneId, limit: usize, claims: Vec<Claim>) {
        self.lanes[lane].claiming_commands -= limit;
        self.lanes[lane].cursor.advance(claims.iter().map(|claim| claim.command).max(), claims.len() >= limit);
        for claim in claims {
            self.deliver(lane, claim);
        }
    }

    fn on_claimed_wakes(&mut self, lane: LaneId, limit: usize, wakes: Vec<Wake>) {
        self.lanes[lane].claiming_wakes -= limit;
        if wakes.len() >= limit {
            self.lanes[lane].expect_wakes(Instant::now());
        }
        for wake in wakes {
            if let Some(wake) = self.lanes[lane].admit(wake) {
                self.wake(lane, wake);
            }
        }
    }

    fn on_delivered(&mut self, lane: LaneId, claim: Claim, answer: Option<Answer>, took: Duration) {
        self.calls -= 1;
        self.lanes[lane].commands -= 1;
        let settings = &self.context.settings.dispatch;
        let schedule = RetrySchedule { max_attempts: settings.max_attempts, first_delay: settings.retry_delay };
        let verdict = answer.map_or(Verdict::GiveBack, |Answer { result, health }| {
            self.lanes.record(lane, health, result.as_ref().err());
            schedule.verdict(claim.attempt, result)
        });
        let report = claim.report(verdict);
        let metrics = self.lanes[lane].metrics.get_or_insert_with(|| self.context.metrics.of(&report.claim.service));
        metrics.attempt(outcome(&report.verdict), took);
        log(&report);
        self.reporter.add(report);
    }

    fn on_woken(&mut self, lane: LaneId, wake: &Wake, answer: Option<Answer>) {
        self.calls -= 1;
        self.lanes[lane].woken(wake);
        let Some(Answer { result, health }) = answer else { return };
        self.lanes.record(lane, health, result.as_ref().err());
        if let Err(failure) = result {
            debug!(instance = %wake.instance, code = %failure.code, "run failed: {}", failure.message);
            self.reporter.add_failed_wake(wake.instance, failure);
        }
    }

    /// A retry's delay runs from when the store learnt of it, so only now is its time known.
    fn on_reported(&mut self, reports: &[Report]) {
        self.reporter.written();
        let now = Instant::now();
        for Report { claim, verdict } in reports {
            if let Verdict::Retry(_, delay) | Verdict::Defer(_, delay) = verdict
                && let Some(lane) = self.lanes.find(claim.service_id)
            {
                lane.cursor.include_at(claim.command, now + *delay);
                if matches!(verdict, Verdict::Defer(..)) {
                    lane.cursor.note_deferral();
                }
            }
        }
    }
}

fn outcome(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Applied => "applied",
        Verdict::Retry(..) => "retried",
        Verdict::GiveUp(_) => "failed",
        Verdict::Defer(..) => "deferred",
        Verdict::GiveBack => "given_back",
    }
}

fn log(Report { claim, verdict }: &Report) {
    let Claim { command, instance, action, attempt, service, .. } = claim;
    match verdict {
        Verdict::GiveUp(failure) => {
            warn!(%command, %instance, %service, attempt, code = %failure.code, "gave up on {action}: {}", failure.message);
        }
        Verdict::Retry(failure, _) | Verdict::Defer(failure, _) => {
            debug!(%command, %instance, %service, attempt, code = %failure.code, "{action} failed: {}", failure.message);
        }
        Verdict::Applied | Verdict::GiveBack => debug!(%command, %instance, %service, "{action} {}", outcome(verdict)),
    }
}
