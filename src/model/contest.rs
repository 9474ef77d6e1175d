//! Who gets a lock that several want.

use std::time::Duration;

use super::{Action, LockId, LockRequest, Purpose, Waiting, lock::is_suspect};

/// What a store knows about an instance's lock when somebody asks for it.
#[derive(Debug, Clone, Default)]
pub struct LockState {
    /// The lock on it, if any.
    pub lock: Option<LockId>,
    /// What is left of the holder's lease. `None` if it has run out or the owner is gone.
    pub lease_left: Option<Duration>,
    /// Whether the holder promised to run it alone.
    pub alone: bool,
    /// The first waiter, while its place is kept. `hold` is what is left.
    pub waiter: Option<(LockId, Waiting)>,
    /// The instance's command.
    pub command: Option<Action>,
    /// The host deaths that count against it.
    pub crashes: u32,
}

/// Who gets a lock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Contest {
    /// The taker has it already.
    Same,
    /// The taker gets it, and any old lock is void. The instance's crash count becomes `crashes`.
    Take {
        /// The new crash count.
        crashes: u32,
    },
    /// The taker does not get it.
    Refuse {
        /// Whether the taker becomes, or stays, the first waiter. If not, it loses any place that it has.
        mark: bool,
        /// When it is worth asking again at the latest.
        free_in: Duration,
    },
}

impl LockState {
    /// Decides an attempt to lock (I1, I3, I5, I8).
    pub fn contest(&self, request: &LockRequest) -> Contest {
        if self.lock == Some(request.lock) {
            return Contest::Same;
        }
        let control = request.purpose == Purpose::Control;
        if control && self.command == Some(Action::Terminate) {
            return Contest::Take { crashes: self.crashes };
        }
        let rival = self.waiter.filter(|(waiter, _)| *waiter != request.lock).map(|(_, waiting)| waiting);
        if let Some(free_in) = self.lease_left.or(rival.map(|rival| rival.hold)) {
            let first = request.waiting.is_some_and(|own| rival.is_none_or(|rival| own.waited > rival.waited));
            // A prompt for a command that is not there must not disturb the holder (I4).
            let mark = first && self.lease_left.is_some() && (!control || self.command.is_some());
            return Contest::Refuse { mark, free_in };
        }
        Contest::Take { crashes: self.crashes_after_takeover() }
    }

    /// A suspect is blamed only for a death during a lone run; otherwise its neighbour may be the cause.
    pub fn crashes_after_takeover(&self) -> u32 {
        self.crashes + u32::from(self.lock.is_some() && (self.alone || !is_suspect(self.crashes)))
    }

    /// Whether whoever takes the lock next must run the instance alone.
    pub fn next_run_is_suspect(&self) -> bool {
        is_suspect(self.crashes_after_takeover())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{InstanceId, OwnerId, Target};

    const SECOND: Duration = Duration::from_secs(1);

    fn waiting(purpose: Purpose, waited: Duration) -> LockRequest {
        let waiting = Some(Waiting::new(&purpose, waited, SECOND));
        LockRequest { waiting, ..LockRequest::new(OwnerId::generate(), Target::Id(InstanceId::generate()), purpose) }
    }

    #[test]
    fn i5_a_command_goes_before_a_message_that_has_waited_longer() {
        let (message, command) =
            (waiting(Purpose::Message { id: None }, 30 * SECOND), waiting(Purpose::Control, Duration::ZERO));
        for (first, asker, mark) in [(&message, &command, true), (&command, &message, false)] {
            let state = LockState {
                lock: Some(LockId::generate()),
                lease_left: Some(SECOND),
                waiter: first.waiting.map(|waiting| (first.lock, waiting)),
                command: Some(Action::Suspend),
                ..LockState::default()
            };
            assert_eq!(state.contest(asker), Contest::Refuse { mark, free_in: SECOND });
        }
    }
}
