//! Takes in what the dispatcher's jobs have found.

use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, lanes::LaneId, reporter::Written};
use crate::{
    daemon::answer::Answer,
    model::{Claim, KnownService, RetrySchedule, Service, Verdict, Wake},
};

/// The end of a job. A call has no `answer` if the drain's time ran out first.
pub(super) enum Event {
    /// `None` if the store did not answer.
    Services(Option<Vec<KnownService>>),
    Due(Vec<(Service, Duration)>),
    Claimed {
        lane: LaneId,
        limit: usize,
        claims: Vec<Claim>,
    },
    ClaimedWakes {
        lane: LaneId,
        limit: usize,
        wakes: Vec<Wake>,
    },
    Delivered {
        lane: LaneId,
        claim: Claim,
        answer: Option<Answer>,
        started: Instant,
    },
    Woken {
        lane: LaneId,
        wake: Wake,
        answer: Option<Answer>,
    },
    Probed {
        lane: LaneId,
        answer: Answer,
    },
    Reported(Written),
}

impl Dispatcher {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Services(services) => self.on_services(services),
            Event::Due(due) => self.on_due(&due),
            Event::Claimed { lane, limit, claims } => self.on_claimed(lane, limit, claims),
            Event::ClaimedWakes { lane, limit, wakes } => self.on_claimed_wakes(lane, limit, wakes),
            Event::Delivered { lane, claim, answer, started } => {
                self.pacer.answered(started);
                self.on_delivered(lane, claim, answer, started.elapsed());
            }
            Event::Woken { lane, wake, answer } => self.on_woken(lane, wake, answer),
            Event::Probed { lane, answer } => {
                self.lanes[lane].probing = false;
                self.lanes.record(lane, &answer);
            }
            Event::Reported(written) => self.on_reported(&written),
        }
    }

    fn on_services(&mut self, services: Option<Vec<KnownService>>) {
        self.service_poll.answered();
        if let Some(services) = services
            && self.lanes.update(&services, &self.context.settings.dispatch, Instant::now())
        {
            self.timer_poll.hurry();
        }
    }

    fn on_due(&mut self, due: &[(Service, Duration)]) {
        self.timer_poll.answered();
        let now = Instant::now();
        for (service, wait) in due {
            match self.lanes.id_of(service) {
                Some(lane) => self.lanes[lane].expect_wakes(now + *wait),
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
        let verdict = answer.map_or(Verdict::GiveBack, |answer| {
            self.lanes.record(lane, &answer);
            schedule.verdict(claim.attempt, answer.failure)
        });
        self.lanes[lane].metrics(&self.context.metrics).took(took);
        self.reporter.add(claim.report(verdict));
    }

    fn on_woken(&mut self, lane: LaneId, wake: Wake, answer: Option<Answer>) {
        self.calls -= 1;
        self.lanes[lane].woken(&wake);
        let Some(answer) = answer else { return };
        self.lanes.record(lane, &answer);
        // Checking every 2xx would cost a call to the store. An instance that has not run comes again in a second.
        if !answer.is_success() || wake.attempt > 1 {
            self.reporter.add_failed_wake(lane, wake, answer.failure);
        }
    }
}
