//! A daemon's side of the queue: claims, their verdicts, and the retry schedules.

use std::{sync::Arc, time::Duration};

use super::{Action, Code, CommandId, Failure, InstanceId, Service, Timestamp, TraceParent};

/// Asks for the oldest commands of one service that are free to be delivered (Q2).
#[derive(Debug, Clone)]
pub struct ClaimRequest {
    /// Whose commands. It is named in full, since a restored backup may have given its id to another service.
    pub service: Arc<Service>,
    /// Only commands above this id. Ids commit out of order, so start again from zero at every poll.
    pub after: CommandId,
    /// For a service that is down: only commands that were handed out before, up to this id.
    pub retries_until: Option<CommandId>,
    /// The most commands to claim.
    pub limit: usize,
    /// How long they stay locked (Q4).
    pub lock_for: Duration,
    /// A command whose last attempt was abandoned is ended rather than handed out.
    pub max_attempts: u32,
    /// The claiming daemon's machine, for the error log.
    pub machine: Arc<str>,
}

/// The right to deliver one command, until its lock runs out.
#[derive(Debug, PartialEq)]
pub struct Claim {
    /// The command.
    pub command: CommandId,
    /// Its instance.
    pub instance: InstanceId,
    /// What it asks.
    pub action: Action,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The operator's reason.
    pub reason: Option<String>,
    /// The span that asked for it.
    pub traceparent: Option<TraceParent>,
    /// The property bag.
    pub service: Arc<Service>,
    /// Tells this claim from later ones of the same command.
    pub token: i64,
}

impl Claim {
    /// Turns the claim into its report, so that it cannot be reported twice.
    pub fn report(self, verdict: Verdict) -> Report {
        Report { claim: self, verdict }
    }
}

/// What became of a claim.
#[derive(Debug, PartialEq)]
pub struct Report {
    /// The claim.
    pub claim: Claim,
    /// What to do with its command.
    pub verdict: Verdict,
}

/// What to do with a claimed command if it is still in the queue. Only a host's save can end it as `applied` (Q5).
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Log the failure and hand it out again after the delay.
    Retry(Failure, Duration),
    /// Log the failure and end it as `failed`.
    GiveUp(Failure),
    /// The host said "not yet": return the attempt, and hand it out again after the delay.
    Defer(Failure, Duration),
    /// The daemon is draining: return the attempt, and let anybody claim it at once.
    GiveBack,
}

/// What the store made of a report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reported {
    /// A host's save had applied the command, so the verdict does not count.
    Applied,
    /// The verdict has been carried out.
    Recorded,
    /// The command had ended some other way, or the claim was no longer current (Q4).
    Superseded,
}

/// How often, and how far apart, a command is tried (Q6).
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RetrySchedule {
    /// The attempts that a command gets.
    pub max_attempts: u32,
    /// The wait after the first; each later one is four times as long.
    pub first_delay: Duration,
}

impl RetrySchedule {
    const LONGEST_DELAY: Duration = Duration::from_secs(3600);

    /// The wait after failed attempt number `attempt`, with up to a tenth added so that retries spread out.
    pub fn delay(self, attempt: u32) -> Duration {
        let grown = self.first_delay.saturating_mul(4u32.saturating_pow(attempt.saturating_sub(1)));
        grown.min(Self::LONGEST_DELAY.max(self.first_delay)).mul_f64(1.0 + fastrand::f64() / 10.0)
    }

    /// Judges attempt number `attempt`, given what went wrong if the command turns out not to be applied.
    pub fn verdict(self, attempt: u32, failure: Failure) -> Verdict {
        if failure.is(Code::Locked) || failure.is(Code::TooNew) {
            Verdict::Defer(failure, self.delay(1))
        } else if failure.is(Code::Finished) || failure.is(Code::UndoFailed) || attempt >= self.max_attempts {
            Verdict::GiveUp(failure)
        } else {
            Verdict::Retry(failure, self.delay(attempt))
        }
    }
}

/// The wait after `failures` earlier tries at waking an instance or at one of its steps: 1 s, doubling up to 60 s.
pub fn doubling_backoff(failures: u32) -> Duration {
    Duration::from_secs((1 << failures.min(6)).min(60))
}

/// A runnable instance that this daemon should send `run` to (I7).
#[derive(Debug, Clone, PartialEq)]
pub struct Wake {
    /// The instance.
    pub instance: InstanceId,
    /// How many times `run` has been sent since it last saved, this time included.
    pub attempt: u32,
    /// When its work fell due.
    pub due_at: Timestamp,
    /// How late this wake is, by the store's clock.
    pub lag: Duration,
    /// When it was last saved, by which a report tells whether it has run since.
    pub saved_at: Timestamp,
    /// Whether it may be what takes its host down, and so should not be sent along with other suspects (I8).
    pub suspect: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: RetrySchedule = RetrySchedule { max_attempts: 5, first_delay: Duration::from_secs(1) };

    fn failed(code: &str) -> Failure {
        Failure::new(code, "")
    }

    #[test]
    fn q6_five_attempts_are_1_4_16_and_64_seconds_apart() {
        for (attempt, seconds) in [(1, 1.0), (2, 4.0), (3, 16.0), (4, 64.0)] {
            let Verdict::Retry(_, delay) = DEFAULT.verdict(attempt, failed("http-500")) else { panic!("no retry") };
            assert!((seconds..=seconds * 1.1).contains(&delay.as_secs_f64()), "{delay:?}");
        }
        assert!(matches!(DEFAULT.verdict(5, failed("http-500")), Verdict::GiveUp(_)));
    }

    #[test]
    fn q6_not_yet_costs_no_attempt_and_finished_ends_at_once() {
        assert!(matches!(DEFAULT.verdict(5, failed("locked")), Verdict::Defer(..)));
        assert!(matches!(DEFAULT.verdict(5, failed("too-new")), Verdict::Defer(..)));
        assert!(matches!(DEFAULT.verdict(1, failed("finished")), Verdict::GiveUp(_)));
    }

    #[test]
    fn i7_wakes_back_off_from_a_second_to_a_minute() {
        assert_eq!([0, 1, 5, 6, u32::MAX].map(|failures| doubling_backoff(failures).as_secs()), [1, 2, 32, 60, 60]);
    }
}
