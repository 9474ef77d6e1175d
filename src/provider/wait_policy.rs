//! How long, and at what intervals, a taker asks for a lock that somebody else holds.

use std::time::Duration;

use crate::{model::Purpose, settings::OnLocked};

const BASIC_INTERVAL: Duration = Duration::from_secs(1);
const AGGRESSIVE_FIRST: Duration = Duration::from_millis(10);
const AGGRESSIVE_CAP: Duration = Duration::from_secs(2);
/// How long a control request waits for a lock, whatever the policy (I5).
const CONTROL_WAIT: Duration = Duration::from_secs(1);

/// A lock policy, and the time that is left for it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WaitPolicy {
    pub(crate) on_locked: OnLocked,
    pub(crate) lock_wait: Duration,
}

impl WaitPolicy {
    pub(crate) fn for_purpose(self, purpose: &Purpose) -> Self {
        match purpose {
            Purpose::Message { .. } => self,
            Purpose::Control => Self { on_locked: OnLocked::AggressiveRetry, lock_wait: CONTROL_WAIT },
            // The holder fires the timers of what it holds (I7).
            Purpose::Run => Self { on_locked: OnLocked::NoRetry, ..self },
        }
    }

    /// The pause after failed attempt number `attempt`, from 0, or `None` if that is the last.
    pub(crate) fn pause(self, attempt: u32, waited: Duration) -> Option<Duration> {
        let interval = match self.on_locked {
            OnLocked::NoRetry => return None,
            OnLocked::BasicRetry => BASIC_INTERVAL,
            OnLocked::AggressiveRetry => {
                (AGGRESSIVE_FIRST * (1 << attempt.min(8))).min(AGGRESSIVE_CAP).mul_f64(0.5 + fastrand::f64() / 2.0)
            }
        };
        self.lock_wait.checked_sub(waited).filter(|left| !left.is_zero()).map(|left| interval.min(left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(on_locked: OnLocked, attempt: u32, waited_ms: u64) -> Option<u128> {
        let wait_policy = WaitPolicy { on_locked, lock_wait: Duration::from_secs(30) };
        wait_policy.pause(attempt, Duration::from_millis(waited_ms)).map(|pause| pause.as_millis())
    }

    #[test]
    fn each_policy_keeps_its_schedule_until_the_wait_ends() {
        assert_eq!(pause(OnLocked::NoRetry, 0, 0), None);
        assert_eq!(pause(OnLocked::BasicRetry, 7, 7000), Some(1000));
        assert_eq!(pause(OnLocked::BasicRetry, 29, 29_900), Some(100));
        assert_eq!(pause(OnLocked::BasicRetry, 30, 30_000), None);
        assert!((5..=10).contains(&pause(OnLocked::AggressiveRetry, 0, 0).unwrap()));
        assert!((1000..=2000).contains(&pause(OnLocked::AggressiveRetry, 40, 0).unwrap()));
    }
}
