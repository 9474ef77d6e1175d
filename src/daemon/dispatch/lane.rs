//! One service's share of a daemon: its delivery slots, and what it should claim next. No I/O.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{breaker::Breaker, cursor::Cursor};
use crate::{
    daemon::endpoint::Endpoint,
    metrics::{Metrics, ServiceMetrics},
    model::{InstanceId, Service, Wake},
    settings::DispatchSettings,
};

/// How long after a claim the next waits for a whole batch of free slots, before it makes do with fewer.
const LINGER: Duration = Duration::from_millis(5);
/// More suspects than this are left to the store, which hands them out again.
const WAITING_SUSPECTS: usize = 1000;

/// What a lane does with its turn.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    /// Claims at most this many commands.
    Commands(usize),
    /// Claims at most this many runnable instances.
    Wakes(usize),
    /// Sends `run` for the suspect that has waited longest (I8).
    Suspect(Wake),
}

pub(super) struct Lane {
    pub service: Arc<Service>,
    /// `None` for a site that this daemon does not serve (Q9).
    pub endpoint: Option<Arc<Endpoint>>,
    pub cursor: Cursor,
    pub breaker: Breaker,
    pub probing: bool,
    /// Made at the first call, since only so many services get labels of their own.
    metrics: Option<ServiceMetrics>,
    /// Commands in flight.
    pub commands: usize,
    /// The slots kept for claims in flight.
    pub claiming_commands: usize,
    pub claiming_wakes: usize,
    /// From when an instance may be runnable.
    wakes_at: Option<Instant>,
    /// The instances whose `run` is in flight.
    waking: HashSet<InstanceId>,
    suspects: VecDeque<Wake>,
    suspect_in_flight: bool,
    /// Who goes first when both commands and wakes wait.
    wakes_first: bool,
    linger_until: Instant,
    batch_size: usize,
    slots: usize,
}

impl Lane {
    pub fn new(service: Arc<Service>, settings: &DispatchSettings, now: Instant) -> Self {
        Self {
            service,
            endpoint: None,
            cursor: Cursor::default(),
            breaker: Breaker::default(),
            probing: false,
            metrics: None,
            commands: 0,
            claiming_commands: 0,
            claiming_wakes: 0,
            wakes_at: None,
            waking: HashSet::new(),
            suspects: VecDeque::new(),
            suspect_in_flight: false,
            wakes_first: false,
            linger_until: now,
            batch_size: settings.batch_size,
            slots: settings.concurrency,
        }
    }

    pub fn metrics(&mut self, all: &Metrics) -> &ServiceMetrics {
        self.metrics.get_or_insert_with(|| all.of(&self.service))
    }

    /// From when it wants a turn. `None` if only an answer, a signal or a poll can change that.
    pub fn ready_at(&self, now: Instant) -> Option<Instant> {
        self.endpoint.as_ref()?;
        let suspect = self.may_send_suspect().then_some(now);
        [suspect, self.commands_ready_at(now), self.wakes_ready_at()].into_iter().flatten().min()
    }

    /// Takes its turn, if it is ready. The caller counts the slots of a claim for as long as it is in flight.
    pub fn take_turn(&mut self, now: Instant) -> Option<Turn> {
        self.endpoint.as_ref()?;
        if self.may_send_suspect() {
            let wake = self.suspects.pop_front()?;
            self.waking.insert(wake.instance);
            self.suspect_in_flight = true;
            return Some(Turn::Suspect(wake));
        }
        let [commands, wakes] =
            [self.commands_ready_at(now), self.wakes_ready_at()].map(|at| at.is_some_and(|at| at <= now));
        let turn = if wakes && (self.wakes_first || !commands) {
            self.wakes_at = None;
            Turn::Wakes(self.free_for_wakes())
        } else if commands {
            Turn::Commands(self.free().min(self.batch_size))
        } else {
            return None;
        };
        self.wakes_first = matches!(turn, Turn::Commands(_));
        self.linger_until = now + LINGER;
        Some(turn)
    }

    pub fn expect_wakes(&mut self, at: Instant) {
        self.wakes_at = Some(self.wakes_at.map_or(at, |other| other.min(at)));
    }

    /// Takes in a claimed wake, and returns it if it is to be sent now.
    pub fn admit(&mut self, wake: Wake) -> Option<Wake> {
        if !wake.suspect {
            return self.waking.insert(wake.instance).then_some(wake);
        }
        let known = self.waking.contains(&wake.instance) || self.suspects.iter().any(|it| it.instance == wake.instance);
        if !known && self.suspects.len() < WAITING_SUSPECTS {
            self.suspects.push_back(wake);
        }
        None
    }

    /// Frees the slot of a wake that has been answered.
    pub fn woken(&mut self, wake: &Wake) {
        self.waking.remove(&wake.instance);
        self.suspect_in_flight &= !wake.suspect;
    }

    fn free(&self) -> usize {
        self.slots.saturating_sub(self.commands + self.claiming_commands + self.waking.len() + self.claiming_wakes)
    }

    /// A `run` lasts as long as its step, so a quarter of the slots is kept for commands such as terminate.
    fn wake_slots(&self) -> usize {
        (self.slots * 3 / 4).max(1)
    }

    fn free_for_wakes(&self) -> usize {
        if self.breaker.is_down() {
            0
        } else {
            self.free().min(self.wake_slots().saturating_sub(self.waking.len() + self.claiming_wakes))
        }
    }

    fn may_send_suspect(&self) -> bool {
        !self.suspects.is_empty() && !self.suspect_in_flight && self.free_for_wakes() > 0
    }

    fn commands_ready_at(&self, now: Instant) -> Option<Instant> {
        self.with_room(self.cursor.ready_at(now)?, self.free())
    }

    fn wakes_ready_at(&self) -> Option<Instant> {
        self.with_room(self.wakes_at?, self.free_for_wakes())
    }

    /// Commands and wakes wait for the same number of slots, or the one that needs fewer would take every turn.
    fn with_room(&self, wanted_at: Instant, free: usize) -> Option<Instant> {
        match free {
            0 => None,
            _ if free >= self.batch_size.min(self.wake_slots()) => Some(wanted_at),
            _ => Some(wanted_at.max(self.linger_until)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        daemon::{answer::Health, sites::SiteClient},
        model::Timestamp,
        settings::Site,
    };

    fn lane(concurrency: usize, now: Instant) -> Lane {
        let service = Arc::new(Service::new("shop", "/orders").unwrap());
        let mut lane =
            Lane::new(service.clone(), &DispatchSettings { concurrency, ..DispatchSettings::default() }, now);
        let site = SiteClient::new(&Site::new("shop", "http://shop".parse().unwrap()), LINGER).unwrap();
        lane.endpoint = Some(Arc::new(Endpoint::new(Arc::new(site), service)));
        lane
    }

    fn wake(suspect: bool) -> Wake {
        Wake {
            instance: InstanceId::generate(),
            attempt: 1,
            due_at: Timestamp::default(),
            lag: Duration::ZERO,
            saved_at: Timestamp::default(),
            suspect,
        }
    }

    #[test]
    fn q8_a_lane_waits_briefly_for_a_whole_batch_and_then_takes_what_is_free() {
        let now = Instant::now();
        let mut lane = lane(64, now);
        lane.cursor.rewind();
        assert_eq!(lane.take_turn(now), Some(Turn::Commands(10)));
        lane.commands = 61;
        assert_eq!((lane.take_turn(now), lane.ready_at(now)), (None, Some(now + LINGER)));
        assert_eq!(lane.take_turn(now + LINGER), Some(Turn::Commands(3)));
        lane.commands = 64;
        assert_eq!(lane.ready_at(now), None);
    }

    #[test]
    fn commands_and_wakes_take_turns_and_wakes_leave_slots_free() {
        let now = Instant::now();
        let mut lane = lane(4, now);
        lane.cursor.rewind();
        lane.expect_wakes(now);
        let turns = [(); 3].map(|()| lane.take_turn(now).unwrap());
        assert_eq!(turns, [Turn::Commands(4), Turn::Wakes(3), Turn::Commands(4)]);
    }

    #[test]
    fn q8_a_claim_in_flight_keeps_its_slots_but_none_of_the_wakes_share() {
        let now = Instant::now();
        let mut lane = lane(64, now);
        lane.claiming_commands = 10;
        lane.expect_wakes(now);
        assert_eq!(lane.take_turn(now), Some(Turn::Wakes(48)));
        lane.claiming_wakes = 48;
        lane.cursor.rewind();
        assert_eq!(lane.take_turn(now + LINGER), Some(Turn::Commands(6)));
    }

    #[test]
    fn i8_suspects_are_sent_one_at_a_time_and_nothing_is_sent_twice_at_once() {
        let now = Instant::now();
        let mut lane = lane(64, now);
        let (first, second, innocent) = (wake(true), wake(true), wake(false));
        for suspect in [&first, &second, &second] {
            assert_eq!(lane.admit(suspect.clone()), None);
        }
        assert_eq!([(); 2].map(|()| lane.admit(innocent.clone()).is_some()), [true, false]);
        for suspect in [first, second] {
            assert_eq!(lane.take_turn(now), Some(Turn::Suspect(suspect.clone())));
            assert_eq!(lane.take_turn(now), None);
            lane.woken(&suspect);
        }
        assert_eq!(lane.take_turn(now), None);
    }

    #[test]
    fn a_service_that_is_down_gets_no_wakes() {
        let now = Instant::now();
        let mut lane = lane(64, now);
        lane.expect_wakes(now);
        lane.admit(wake(true));
        while !lane.breaker.record(Health::Down) {}
        assert_eq!(lane.ready_at(now), None);
    }
}
