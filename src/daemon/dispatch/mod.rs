//! Delivers commands and wakes instances.
//!
//! One task owns all the state, so nothing here takes a lock. Whatever waits, a store call or a host's answer, is a job
//! that ends in an [`Event`]. The loop starts the jobs whose time has come ([`jobs`]) and takes in their events
//! ([`events`]). At most two claims and one report are in flight.

mod breaker;
mod cursor;
mod events;
mod jobs;
mod lane;
mod lanes;
mod outcomes;
mod pacer;
mod poll;
mod reporter;

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{broadcast::error::RecvError, watch},
    time::{Instant, sleep_until},
};

pub(super) use self::lanes::Coverage;
use self::{events::Event, lanes::Lanes, pacer::Pacer, poll::Poll, reporter::Reporter};
use super::{
    context::{Context, Outage},
    sites::Sites,
};
use crate::model::{Signal, Topic};

/// How often the store is asked for timers. It keeps them within 250 ms of their time.
const TIMER_POLL: Duration = Duration::from_millis(150);

pub(super) struct Dispatcher {
    context: Arc<Context>,
    sites: watch::Receiver<Sites>,
    machine: Arc<str>,
    lanes: Lanes,
    pacer: Pacer,
    reporter: Reporter,
    service_poll: Poll,
    timer_poll: Poll,
    jobs: FuturesUnordered<BoxFuture<'static, Event>>,
    /// The claims in flight. They set the pace, so each is sent before the calls of the one before.
    claiming: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Commands and wakes in flight.
    calls: usize,
    draining: bool,
    /// Keeps the warnings of servers that answer without doing anything to a few lines of the log.
    not_applied: Outage,
}

impl Dispatcher {
    pub fn new(context: Arc<Context>, mut sites: watch::Receiver<Sites>) -> Self {
        let lanes = Lanes::new(sites.borrow_and_update().clone());
        Self {
            machine: context.settings.machine.as_str().into(),
            lanes,
            pacer: Pacer::new(context.settings.dispatch.concurrency, Instant::now()),
            reporter: Reporter::default(),
            service_poll: Poll::every(context.settings.dispatch.poll_interval),
            timer_poll: Poll::every(TIMER_POLL),
            jobs: FuturesUnordered::new(),
            claiming: FuturesUnordered::new(),
            calls: 0,
            draining: false,
            not_applied: Outage::default(),
            context,
            sites,
        }
    }

    /// Follows the sites that are served and the services that are down. It closes when the dispatcher ends.
    pub fn coverage(&self) -> watch::Receiver<Coverage> {
        self.lanes.coverage.subscribe()
    }

    /// Works until the drain has begun and every claim is reported.
    pub async fn run(mut self) {
        let mut signals = self.context.providers.store.signals(Topic::Queue);
        let mut listening = true;
        let mut stop = pin!(self.context.stop.clone().cancelled_owned());
        let mut alarm = pin!(sleep_until(Instant::now()));
        while !self.is_drained() {
            let next = self.start_jobs(Instant::now());
            // An alarm that is too early costs one idle round, which is cheaper than moving it after every answer.
            if let Some(next) = next.filter(|&next| alarm.is_elapsed() || next < alarm.deadline()) {
                alarm.as_mut().reset(next);
            }
            tokio::select! {
                biased;
                () = &mut stop, if !self.draining => self.draining = true,
                Some(event) = self.claiming.next() => self.handle(event),
                signal = signals.recv(), if listening => match signal {
                    Ok(signal) => self.on_signal(signal),
                    Err(RecvError::Lagged(_)) => self.on_signal(Signal::Missed),
                    Err(RecvError::Closed) => listening = false,
                },
                Ok(()) = self.sites.changed() => {
                    self.lanes.set_sites(self.sites.borrow_and_update().clone());
                    self.service_poll.hurry();
                }
                Some(event) = self.jobs.next() => self.handle_all(event),
                () = &mut alarm, if next.is_some() => {}
            }
        }
    }

    /// Takes in every event that is ready, so that the next claim sees all the slots that they free.
    fn handle_all(&mut self, first: Event) {
        self.handle(first);
        while let Some(Some(event)) = self.jobs.next().now_or_never() {
            self.handle(event);
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        if let Signal::Queued(service, first) = signal
            && let Some(lane) = self.lanes.signaled(service)
        {
            lane.cursor.include(first);
        } else {
            self.service_poll.hurry();
        }
    }

    /// A claim in flight is waited for: dropping it would leave its commands locked.
    fn is_drained(&self) -> bool {
        self.draining && self.claiming.is_empty() && self.calls == 0 && self.reporter.is_idle()
    }
}
