//! How much one service may have in flight, and whether commands or wakes get the next claim. No I/O.

use std::time::Duration;

use tokio::time::Instant;

use crate::settings::DispatchSettings;

/// How long after a claim the next waits for a whole batch of free slots, before it makes do with fewer.
const LINGER: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Commands,
    Wakes,
}

/// What a lane should do next.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// Claim at most this many, for which slots have been taken.
    Claim(Kind, usize),
    /// Nothing until then, or until something changes.
    Wait(Option<Instant>),
}

pub(super) struct Slots {
    total: usize,
    batch_size: usize,
    /// By [`Kind`], claims in flight included.
    used: [usize; 2],
    /// Who goes first when both are ready.
    first: Kind,
    linger_until: Instant,
}

impl Slots {
    pub(super) fn new(settings: &DispatchSettings, now: Instant) -> Self {
        let (total, batch_size) = (settings.concurrency, settings.batch_size);
        Self { total, batch_size, used: [0; 2], first: Kind::Commands, linger_until: now }
    }

    /// `wanted_at` says from when the store may have work of each kind.
    pub(super) fn next(&mut self, wanted_at: impl Fn(Kind) -> Option<Instant>, now: Instant) -> Next {
        let other = |kind| if kind == Kind::Commands { Kind::Wakes } else { Kind::Commands };
        let ready = [self.first, other(self.first)].map(|kind| Some((kind, self.with_room(kind, wanted_at(kind)?)?)));
        let Some((kind, _)) = ready.into_iter().flatten().find(|&(_, at)| at <= now) else {
            return Next::Wait(ready.into_iter().flatten().map(|(_, at)| at).min());
        };
        let limit = if kind == Kind::Commands { self.free(kind).min(self.batch_size) } else { self.free(kind) };
        self.used[kind as usize] += limit;
        (self.first, self.linger_until) = (other(kind), now + LINGER);
        Next::Claim(kind, limit)
    }

    pub(super) fn release(&mut self, kind: Kind, count: usize) {
        self.used[kind as usize] -= count;
    }

    /// A wake lasts as long as its step, so a quarter of the slots is kept for commands such as terminate.
    fn wake_slots(&self) -> usize {
        (self.total * 3 / 4).max(1)
    }

    fn free(&self, kind: Kind) -> usize {
        let free = self.total - self.used.iter().sum::<usize>();
        if kind == Kind::Wakes { free.min(self.wake_slots() - self.used[kind as usize]) } else { free }
    }

    /// Both kinds wait for the same number of slots, or the one that needs fewer would take every turn.
    fn with_room(&self, kind: Kind, wanted_at: Instant) -> Option<Instant> {
        match self.free(kind) {
            0 => None,
            free if free >= self.batch_size.min(self.wake_slots()) => Some(wanted_at),
            _ => Some(wanted_at.max(self.linger_until)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, Next::*, *};

    fn slots(concurrency: usize, now: Instant) -> Slots {
        Slots::new(&DispatchSettings { concurrency, ..DispatchSettings::default() }, now)
    }

    #[test]
    fn q8_a_lane_waits_briefly_for_a_whole_batch_and_then_takes_what_is_free() {
        let now = Instant::now();
        let (mut slots, commands) = (slots(23, now), |kind| (kind == Commands).then_some(now));
        assert_eq!(
            [(); 3].map(|()| slots.next(commands, now)),
            [Claim(Commands, 10), Claim(Commands, 10), Wait(Some(now + LINGER))]
        );
        assert_eq!([(); 2].map(|()| slots.next(commands, now + LINGER)), [Claim(Commands, 3), Wait(None)]);
    }

    #[test]
    fn commands_and_wakes_take_turns_and_wakes_leave_slots_free() {
        let now = Instant::now();
        let mut slots = slots(4, now);
        for (kind, limit) in [(Commands, 4), (Wakes, 3), (Commands, 4)] {
            assert_eq!(slots.next(|_| Some(now), now), Claim(kind, limit));
            slots.release(kind, limit);
        }
    }

    #[test]
    fn q8_a_claim_in_flight_keeps_its_slots_but_none_of_the_wakes_share() {
        let now = Instant::now();
        let mut slots = slots(64, now);
        let turns = [now, now, now + LINGER].map(|at| slots.next(|_| Some(now), at));
        assert_eq!(turns, [Claim(Commands, 10), Claim(Wakes, 48), Claim(Commands, 6)]);
    }
}
