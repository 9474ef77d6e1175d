//! One service's share of a dispatcher: a task that claims what it has room for, and delivers it.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, mpsc},
    time::{Instant, sleep_until, timeout},
};
use tracing::{info, warn};

use super::{
    breaker::Breaker,
    delivery::{Delivery, Event, Health, Job},
    hints::Hints,
    reporter::{Origin, Outcome},
    shared::{CLAIMS_AT_ONCE, Shared},
    slots::{Kind, Next, Slots},
};
use crate::model::{ClaimRequest, InstanceId, Service};

/// How long a delivery counts as fresh: see [`Shared::fresh_calls`]. It is longer than a busy host takes to work through
/// that many, or each slow answer would let in more calls and slow it further.
const FRESH: Duration = Duration::from_millis(50);
/// How soon a full host is asked again whether it has room.
const NO_ROOM: Duration = Duration::from_millis(2);
/// More suspects than this are left to the store, which hands them out again.
const WAITING_SUSPECTS: usize = 1000;

/// What a lane's claims and deliveries need.
pub(super) struct Line {
    pub(super) service: Arc<Service>,
    pub(super) hints: Arc<Hints>,
    pub(super) shared: Arc<Shared>,
    pub(super) outcomes: mpsc::Sender<Outcome>,
    /// Suspects are sent one at a time (I8). They wait for this, and need no slot.
    pub(super) suspects_turn: Mutex<()>,
}

struct Claimed {
    kind: Kind,
    limit: usize,
    jobs: Vec<Job>,
    delivery: Arc<dyn Delivery>,
    fresh: Option<OwnedSemaphorePermit>,
}

/// What a delivery or a probe occupied.
enum Occupied {
    Command,
    Wake(InstanceId),
    Suspect(InstanceId),
    Probe,
}

/// With what the host's answer showed, and its message.
type Ended = (Occupied, Health, String);

struct Lane<'a> {
    line: &'a Line,
    slots: Slots,
    breaker: Breaker,
    claims: FuturesUnordered<BoxFuture<'a, Claimed>>,
    calls: FuturesUnordered<BoxFuture<'a, Ended>>,
    /// The instances whose wake is in flight, so that none is sent twice at once.
    waking: HashSet<InstanceId>,
    suspects: usize,
    /// When to probe if the service is down. `None` while a probe is in flight.
    probe_at: Option<Instant>,
}

impl Line {
    /// Works until the drain has begun and every claim has its outcome.
    pub(super) async fn run(self) {
        let (setup, now) = (&self.shared.setup, Instant::now());
        let mut lane = Lane {
            line: &self,
            slots: Slots::new(&setup.settings, now),
            breaker: Breaker::default(),
            claims: FuturesUnordered::new(),
            calls: FuturesUnordered::new(),
            waking: HashSet::new(),
            suspects: 0,
            probe_at: Some(now),
        };
        let mut stop = pin!(setup.stop.cancelled());
        let mut draining = false;
        loop {
            let alarm = if draining { None } else { lane.start_what_is_due() };
            tokio::select! {
                biased;
                () = &mut stop, if !draining => draining = true,
                Some(claimed) = lane.claims.next() => lane.start_deliveries(claimed),
                Some(ended) = lane.calls.next() => {
                    // All that are ready, so that the next claim sees every slot that they free.
                    lane.finish(ended);
                    while let Some(Some(ended)) = lane.calls.next().now_or_never() {
                        lane.finish(ended);
                    }
                }
                () = self.hints.changed.notified(), if !draining => {}
                () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
                else => return,
            }
        }
    }

    /// A claim that fails counts as empty, so the next poll tries again.
    async fn claim(&self, kind: Kind, request: ClaimRequest, delivery: Arc<dyn Delivery>) -> Claimed {
        let Shared { setup, claims, fresh_calls, .. } = &*self.shared;
        let (control, limit) = (&setup.providers.control, request.limit);
        let turn = async { (fresh_calls.clone().acquire_many_owned(limit as u32).await.ok(), claims.acquire().await) };
        let Some((fresh, _turn)) = setup.stop.run_until_cancelled(turn).await else {
            return Claimed { kind, limit, jobs: Vec::new(), delivery, fresh: None };
        };
        // The claim itself is never dropped, which would leave its commands locked.
        let jobs = match kind {
            Kind::Commands => {
                control.claim(&request).await.map(|claims| claims.into_iter().map(Job::Command).collect())
            }
            Kind::Wakes => {
                control.claim_wakes(&self.service, limit).await.map(|due| due.into_iter().map(Job::Wake).collect())
            }
        };
        Claimed { kind, limit, jobs: setup.watch.noted("claim work", jobs).unwrap_or_default(), delivery, fresh }
    }

    /// Its slot stays taken until the reporter has room, so claims stop while the store cannot take reports.
    async fn deliver(
        &self,
        job: Job,
        delivery: Arc<dyn Delivery>,
        fresh: Option<OwnedSemaphorePermit>,
    ) -> (Health, String) {
        let (setup, started) = (&self.shared.setup, Instant::now());
        let call = || async {
            let mut call = delivery.deliver(&job);
            let quick = timeout(FRESH, &mut call).await;
            drop(fresh);
            match quick {
                Ok(delivered) => delivered,
                Err(_) => call.await,
            }
        };
        // The drain may have begun while the claim was in flight.
        let delivered = if setup.stop.is_cancelled() { None } else { setup.abandon.run_until_cancelled(call()).await };
        match &job {
            Job::Command(_) => delivery.observe(Event::Took(started.elapsed())),
            Job::Wake(wake) if wake.attempt == 1 => delivery.observe(Event::Lag(wake.lag)),
            Job::Wake(_) => {}
        }
        let shown = delivered.as_ref().map_or((Health::Unknown, String::new()), |it| match it.health {
            Health::Down => (it.health, it.failure.message.clone()),
            health => (health, String::new()),
        });
        let origin = Origin { service: self.service.clone(), hints: self.hints.clone(), delivery };
        if let Some(outcome) = Outcome::of(job, delivered, &setup.settings, origin) {
            let _reporter_has_gone = self.outcomes.send(outcome).await;
        }
        shown
    }
}

impl Lane<'_> {
    /// Returns when there will be more to start.
    fn start_what_is_due(&mut self) -> Option<Instant> {
        let (line, now) = (self.line, Instant::now());
        let (setup, mut known) = (&line.shared.setup, line.hints.known.lock());
        let Some(delivery) = known.delivery().cloned() else {
            self.breaker = Breaker::default();
            line.shared.down.send_if_modified(|down| down.remove(&*line.service));
            return None;
        };
        let is_down = self.breaker.is_down();
        if is_down && self.probe_at.take_if(|at| *at <= now).is_some() {
            let delivery = delivery.clone();
            self.calls.push(Box::pin(async move {
                let health = setup.stop.run_until_cancelled(delivery.probe()).await;
                (Occupied::Probe, health.unwrap_or(Health::Unknown), String::new())
            }));
        }
        let probe_at = self.probe_at.filter(|_| is_down);
        while self.claims.len() < CLAIMS_AT_ONCE {
            let room = delivery.room();
            let wanted_at = |kind| match kind {
                Kind::Wakes if room == 0 => known.wakes_at.map(|at| at.max(now + NO_ROOM)),
                Kind::Commands => known.cursor.ready_at(now),
                Kind::Wakes => known.wakes_at.filter(|_| !is_down),
            };
            let (kind, limit) = match self.slots.next(wanted_at, now) {
                Next::Claim(Kind::Wakes, free) => {
                    self.slots.release(Kind::Wakes, free.saturating_sub(room));
                    (Kind::Wakes, free.min(room))
                }
                Next::Claim(kind, limit) => (kind, limit),
                Next::Wait(until) => return until.into_iter().chain(probe_at).min(),
            };
            let mut request = ClaimRequest {
                service: line.service.clone(),
                after: Default::default(),
                retries_until: is_down.then(|| known.cursor.highest()),
                limit,
                lock_for: setup.settings.lock_timeout,
                max_attempts: setup.settings.max_attempts,
                machine: setup.machine.clone(),
            };
            match kind {
                Kind::Commands => request.after = known.cursor.start(now),
                Kind::Wakes => known.wakes_at = None,
            }
            self.claims.push(Box::pin(line.claim(kind, request, delivery.clone())));
        }
        probe_at
    }

    fn start_deliveries(&mut self, Claimed { kind, limit, jobs, delivery, mut fresh }: Claimed) {
        let (line, is_full, mut unused) = (self.line, jobs.len() >= limit, limit);
        let last = jobs.iter().filter_map(|job| if let Job::Command(claim) = job { Some(claim.command) } else { None });
        match kind {
            Kind::Commands => line.hints.known.lock().cursor.advance(last.max(), is_full),
            Kind::Wakes if is_full => line.hints.known.lock().expect_wakes(Instant::now()),
            Kind::Wakes => line.shared.look_ahead.notify_one(),
        }
        for job in jobs {
            let occupied = match &job {
                Job::Command(_) => Occupied::Command,
                Job::Wake(wake) if wake.suspect && self.suspects >= WAITING_SUSPECTS => continue,
                Job::Wake(wake) if !self.waking.insert(wake.instance) => continue,
                Job::Wake(wake) if wake.suspect => Occupied::Suspect(wake.instance),
                Job::Wake(wake) => Occupied::Wake(wake.instance),
            };
            let is_suspect = matches!(occupied, Occupied::Suspect(_));
            self.suspects += usize::from(is_suspect);
            unused -= usize::from(!is_suspect);
            let (delivery, fresh) =
                (delivery.clone(), fresh.as_mut().filter(|_| !is_suspect).and_then(|all| all.split(1)));
            self.calls.push(Box::pin(async move {
                let _turn = if is_suspect { Some(line.suspects_turn.lock().await) } else { None };
                let (health, message) = line.deliver(job, delivery, fresh).await;
                (occupied, health, message)
            }));
        }
        self.slots.release(kind, unused);
    }

    fn finish(&mut self, (occupied, health, message): Ended) {
        let Line { service, shared, hints, .. } = self.line;
        match occupied {
            Occupied::Command => self.slots.release(Kind::Commands, 1),
            Occupied::Wake(instance) => {
                self.waking.remove(&instance);
                self.slots.release(Kind::Wakes, 1);
            }
            Occupied::Suspect(instance) => {
                self.waking.remove(&instance);
                self.suspects -= 1;
            }
            Occupied::Probe => self.probe_at = Some(Instant::now() + shared.setup.settings.poll_interval),
        }
        if !self.breaker.record(health) {
            return;
        }
        if self.breaker.is_down() {
            warn!(%service, "the service is down, so its new commands wait: {message}");
            shared.down.send_modify(|down| _ = down.insert(Service::clone(service)));
        } else {
            info!(%service, "the service is up again");
            shared.down.send_modify(|down| _ = down.remove(&**service));
            hints.known.lock().cursor.rewind();
        }
    }
}
