//! Finds out from signals and polls which services have work, and tells their lanes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast::error::RecvError, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    delivery::Routes,
    hints::{Hints, Known},
    lane::Line,
    posting,
    reporter::{self, Outcome, Reporter},
    shared::{Setup, Shared},
};
use crate::model::{KnownService, Service, ServiceId, Signal, Topic};

/// How often the store is asked for runnable instances. Each poll looks twice as far ahead.
const WAKE_POLL: Duration = Signal::HORIZON.checked_div(2).unwrap();
/// The least time between two such polls.
const WAKE_POLL_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Dispatcher<R> {
    shared: Arc<Shared>,
    routes: watch::Receiver<R>,
    lanes: Mutex<Lanes>,
    /// Asks for the list of services before its time.
    list_again: Notify,
}

#[derive(Default)]
struct Lanes {
    /// With whether the lane's task has been started, which it is when there is first something to do.
    by_service: HashMap<Arc<Service>, (Arc<Hints>, bool)>,
    /// As of the last poll. A restored backup may number the services anew, so nothing but a signal goes by this.
    by_id: HashMap<ServiceId, Arc<Service>>,
    tasks: JoinSet<()>,
}

impl<R: Routes> Dispatcher<R> {
    pub(crate) fn new(setup: Setup, routes: watch::Receiver<R>) -> Self {
        Self { shared: Shared::new(setup), routes, lanes: Mutex::default(), list_again: Notify::new() }
    }

    /// Follows the services that are down. It closes when the dispatcher has ended.
    #[cfg(feature = "cli")]
    pub(crate) fn down(&self) -> watch::Receiver<BTreeSet<Service>> {
        self.shared.down.subscribe()
    }

    /// Works until the drain has begun and every claim is reported. It panics if a lane does.
    pub(crate) async fn run(self) {
        let (outcomes, reports) = mpsc::channel(reporter::BACKLOG);
        let reporter = Reporter { shared: self.shared.clone(), not_applied: Default::default() };
        let dispatching = async {
            let finding = async {
                tokio::join!(
                    self.listen(&outcomes),
                    self.poll_services(&outcomes),
                    self.poll_wakes(&outcomes),
                    posting::route(&self.shared),
                    posting::fire_schedules(&self.shared)
                )
            };
            self.shared.setup.stop.run_until_cancelled(finding).await;
            drop(outcomes);
            let tasks = std::mem::take(&mut self.lanes.lock().tasks);
            tasks.join_all().await;
        };
        tokio::join!(dispatching, reporter.run(reports));
    }

    async fn listen(&self, outcomes: &mpsc::Sender<Outcome>) {
        let mut signals = self.shared.setup.providers.store.signals(Topic::Queue);
        loop {
            let tell = |id, change: &dyn Fn(&mut Known)| {
                let service = self.lanes.lock().by_id.get(&id).cloned();
                service.is_some_and(|service| self.tell(&service, outcomes, change))
            };
            let is_told = match signals.recv().await {
                Ok(Signal::Queued(id, first)) => tell(id, &|known| known.cursor.include(first)),
                Ok(Signal::Due(id, millis)) => {
                    tell(id, &|known| known.expect_wakes(Instant::now() + Duration::from_millis(millis)))
                }
                Ok(Signal::Posted) => {
                    self.shared.posted.notify_one();
                    true
                }
                Ok(_) | Err(RecvError::Lagged(_)) => {
                    self.shared.posted.notify_one();
                    false
                }
                Err(RecvError::Closed) => return,
            };
            if !is_told {
                self.list_again.notify_one();
                self.shared.look_ahead.notify_one();
            }
        }
    }

    async fn poll_services(&self, outcomes: &mpsc::Sender<Outcome>) {
        let (setup, mut routes) = (&self.shared.setup, self.routes.clone());
        loop {
            if let Ok(services) = setup.watch.noted("list the services", setup.providers.control.services().await) {
                self.update(&services, outcomes);
            }
            if let Some(Err(error)) = self.lanes.lock().tasks.try_join_next() {
                panic!("a lane has ended: {error}");
            }
            tokio::select! {
                () = sleep(setup.settings.poll_interval) => {}
                () = self.list_again.notified() => {}
                Ok(()) = routes.changed() => self.reroute(&routes.borrow_and_update()),
            }
        }
    }

    async fn poll_wakes(&self, outcomes: &mpsc::Sender<Outcome>) {
        let setup = &self.shared.setup;
        loop {
            let asked = Instant::now();
            let due = setup.watch.noted("look for timers", setup.providers.control.due(Signal::HORIZON).await);
            for (service, wait) in due.unwrap_or_default() {
                if !self.tell(&service, outcomes, &|known| known.expect_wakes(Instant::now() + wait)) {
                    self.list_again.notify_one();
                }
            }
            // With many services the poll is slow, and must not take more than a share of the store's time.
            let pause = (asked.elapsed() * 10).clamp(WAKE_POLL_PAUSE, WAKE_POLL);
            sleep(pause).await;
            let _time_is_up = timeout(WAKE_POLL - pause, self.shared.look_ahead.notified()).await;
        }
    }

    /// False if the service is not known yet.
    fn tell(&self, service: &Service, outcomes: &mpsc::Sender<Outcome>, change: &dyn Fn(&mut Known)) -> bool {
        let Lanes { by_service, tasks, .. } = &mut *self.lanes.lock();
        let Some((hints, is_started)) = by_service.get_mut(service) else { return false };
        hints.tell(change);
        if !*is_started && hints.known.lock().has_work() {
            *is_started = true;
            let (service, hints) = (Arc::new(service.clone()), hints.clone());
            let (shared, outcomes) = (self.shared.clone(), outcomes.clone());
            tasks.spawn(Line { service, hints, shared, outcomes, suspects_turn: Default::default() }.run());
        }
        true
    }

    fn update(&self, services: &[KnownService], outcomes: &mpsc::Sender<Outcome>) {
        let mut lanes = self.lanes.lock();
        let before =
            std::mem::replace(&mut lanes.by_id, services.iter().map(|it| (it.id, it.service.clone())).collect());
        let listed: BTreeSet<_> = services.iter().map(|known| &known.service).collect();
        // A service that a restored backup does not have would be probed, and shown as down, for ever.
        for gone in before.values().filter(|service| !listed.contains(service)) {
            lanes.by_service.remove(gone).inspect(|(hints, _)| hints.tell(|known| known.delivery = None));
        }
        for KnownService { service, only_pulled, .. } in services {
            lanes.by_service.entry(service.clone()).or_insert_with(|| {
                let hints = Hints::default();
                let (delivery, is_left_to_pullers) =
                    (self.routes.borrow().delivery(service), R::PUSHES && *only_pulled);
                *hints.known.lock() = Known { delivery, is_left_to_pullers, ..Known::default() };
                self.shared.look_ahead.notify_one();
                (Arc::new(hints), false)
            });
        }
        drop(lanes);
        for KnownService { service, newest_command, only_pulled, .. } in services {
            self.tell(service, outcomes, &|known| {
                known.is_left_to_pullers = R::PUSHES && *only_pulled;
                known.cursor.note_newest(*newest_command);
            });
        }
    }

    /// Later jobs go by the new routes. Deliveries in flight end where they are.
    fn reroute(&self, routes: &R) {
        for (service, (hints, _)) in &self.lanes.lock().by_service {
            hints.tell(|known| known.delivery = routes.delivery(service));
        }
    }
}
