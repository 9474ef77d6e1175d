//! Starts the dispatcher's jobs: polls, claims, calls to hosts and reports.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Dispatcher, TIMER_POLL, events::Event, lane::Turn, lanes::LaneId};
use crate::{
    daemon::context::Context,
    model::{Claim, ClaimRequest, Verdict, Wake},
};

/// The store works on one claim while the commands of the other are sent. A third gains nothing.
const CLAIMS_AT_ONCE: usize = 2;

impl Dispatcher {
    /// Starts all that is due, and returns when there will be more to start.
    pub(super) fn start_jobs(&mut self, now: Instant) -> Option<Instant> {
        if let Some(batch) = self.reporter.take(now) {
            self.start(|context| async move { Event::Reported(batch.write(&context).await) });
        }
        if self.draining {
            return self.reporter.ready_at();
        }
        while self.may_claim()
            && self.pacer.ready_at(now) <= now
            && let Some((lane, turn)) = self.lanes.take_turn(now)
        {
            match turn {
                Turn::Commands(limit) => self.claim(lane, limit, now),
                Turn::Wakes(limit) => self.claim_wakes(lane, limit),
                Turn::Suspect(wake) => self.wake(lane, wake),
            }
        }
        self.poll(now);
        let turn =
            self.may_claim().then(|| self.lanes.ready_at(now)).flatten().map(|at| at.max(self.pacer.ready_at(now)));
        let polls = [self.service_poll.ready_at(), self.timer_poll.ready_at()];
        [turn, self.reporter.ready_at()].into_iter().chain(polls).flatten().min()
    }

    fn may_claim(&self) -> bool {
        self.claiming.len() < CLAIMS_AT_ONCE && !self.reporter.is_full()
    }

    fn start<F: Future<Output = Event> + Send + 'static>(&mut self, job: impl FnOnce(Arc<Context>) -> F) {
        self.jobs.push(Box::pin(job(self.context.clone())));
    }

    fn start_claim<F: Future<Output = Event> + Send + 'static>(&mut self, job: impl FnOnce(Arc<Context>) -> F) {
        self.claiming.push(Box::pin(job(self.context.clone())));
    }

    fn poll(&mut self, now: Instant) {
        if self.service_poll.start(now) {
            self.start(|context| async move {
                let services = context.noted("list the services", context.providers.control.services().await);
                Event::Services(services.ok())
            });
            self.probe();
        }
        if self.timer_poll.start(now) {
            self.start(|context| async move {
                let due = context.noted("look for timers", context.providers.control.due(TIMER_POLL).await);
                Event::Due(due.unwrap_or_default())
            });
        }
    }

    fn probe(&mut self) {
        for (id, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.breaker.is_down() && !lane.probing) {
            let Some(endpoint) = lane.endpoint.clone() else { continue };
            lane.probing = true;
            self.jobs.push(Box::pin(async move { Event::Probed { lane: id, answer: endpoint.probe().await } }));
        }
    }

    /// A claim that fails counts as empty, so the next poll tries again.
    fn claim(&mut self, id: LaneId, limit: usize, now: Instant) {
        let (lane, settings) = (&mut self.lanes[id], &self.context.settings.dispatch);
        lane.claiming_commands += limit;
        let request = ClaimRequest {
            service: lane.service.clone(),
            after: lane.cursor.start(now),
            retries_until: lane.breaker.is_down().then(|| lane.cursor.highest()),
            limit,
            lock_for: settings.lock_timeout,
            max_attempts: settings.max_attempts,
            machine: self.machine.clone(),
        };
        self.start_claim(|context| async move {
            let claims = context.noted("claim commands", context.providers.control.claim(&request).await);
            Event::Claimed { lane: id, limit, claims: claims.unwrap_or_default() }
        });
    }

    fn claim_wakes(&mut self, lane: LaneId, limit: usize) {
        let service = self.lanes[lane].service.clone();
        self.lanes[lane].claiming_wakes += limit;
        self.start_claim(|context| async move {
            let wakes = context.providers.control.claim_wakes(&service, limit).await;
            let wakes = context.noted("claim runnable instances", wakes).unwrap_or_default();
            Event::ClaimedWakes { lane, limit, wakes }
        });
    }

    pub(super) fn deliver(&mut self, lane: LaneId, claim: Claim) {
        // A drain or a reload may have begun while the claim was in flight.
        let Some(endpoint) = self.lanes[lane].endpoint.clone().filter(|_| !self.draining) else {
            return self.reporter.add(claim.report(Verdict::GiveBack));
        };
        self.lanes[lane].commands += 1;
        self.calls += 1;
        let started = Instant::now();
        self.pacer.called(started);
        self.start(|context| async move {
            let answer = context.abandon.run_until_cancelled(endpoint.deliver(&claim)).await;
            Event::Delivered { lane, claim, answer, started }
        });
    }

    /// Sends a wake that its lane has admitted.
    pub(super) fn wake(&mut self, lane: LaneId, wake: Wake) {
        let Some(endpoint) = self.lanes[lane].endpoint.clone() else { return self.lanes[lane].woken(&wake) };
        if wake.attempt == 1 {
            self.context.metrics.timer_lag(wake.lag);
        }
        self.calls += 1;
        self.start(|context| async move {
            let answer = context.abandon.run_until_cancelled(endpoint.wake(&wake)).await;
            Event::Woken { lane, wake, answer }
        });
    }
}
