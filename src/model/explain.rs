//! Says in a sentence what an instance, or its command, is waiting for.

use chrono::SecondsFormat;
use serde::Serialize;

use super::{
    Command, CommandState, DaemonInfo, ErrorEntry, Failure, Instance, Operation, OwnerId, Request, Result, Status,
    Timestamp,
};
use crate::suggest::did_you_mean;

/// The lock on an instance.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct LockInfo {
    /// Who holds it.
    pub owner: OwnerId,
    /// The holder's machine.
    pub machine: String,
    /// When it was taken.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub since: Timestamp,
    /// When the holder's lease ends, unless renewed.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub expires_at: Timestamp,
    /// Whether the lease still runs.
    pub live: bool,
}

/// How waking an instance is getting on (I7).
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct WakeInfo {
    /// When its timer, unfinished work or first posted message is due.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub due_at: Timestamp,
    /// When a daemon will next send `run`.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub next_at: Timestamp,
    /// How often `run` has been sent since it last saved.
    pub attempts: u32,
    /// The last failure of a `run`, or of a step that asked to be tried again.
    pub failure: Option<Failure>,
}

/// An instance with all that the store knows about it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Detail {
    /// The instance.
    #[serde(flatten)]
    pub instance: Instance,
    /// Its lock.
    pub lock: Option<LockInfo>,
    /// Its command.
    pub command: Option<Command>,
    /// Its entry in the error log.
    pub error: Option<ErrorEntry>,
    /// Its next wake.
    pub wake: Option<WakeInfo>,
    /// How many posted messages are in its line.
    pub waiting_messages: u64,
    /// How many of its children have not finished.
    pub running_children: u64,
    /// The most times in a row that one of its steps has asked to be tried again.
    pub retries: u32,
    /// Whether a host that is alive pulls its service's work.
    #[serde(skip)]
    pub pulled: bool,
    /// The store's time when this was read.
    #[serde(skip)]
    pub now: Timestamp,
}

/// An instance as `show` gives it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Explained {
    /// What the store knows.
    #[serde(flatten)]
    pub detail: Detail,
    /// What it is waiting for.
    pub why: String,
}

impl Request {
    /// Whether the store would accept the request for an instance as it was read.
    pub fn rehearse(&self, Detail { instance, command, error, .. }: &Detail) -> Result<()> {
        match self.action {
            Operation::Command(_) => self.admit(instance.id, instance.status, command.as_ref()),
            Operation::Retry => {
                Self::admit_retry(instance.id, command.as_ref(), error.as_ref().filter(|error| error.gave_up))?;
                self.admit(instance.id, instance.status, None)
            }
            Operation::Withdraw => Self::admit_withdrawal(instance.id, command.clone()).map(drop),
            Operation::Delete => Ok(()),
            Operation::Patch | Operation::Rewind | Operation::Move => Err(self.not_a_command()),
        }
    }
}

impl Detail {
    /// Adds the explanation, given the daemons that are alive.
    pub fn explain(self, daemons: &[DaemonInfo]) -> Explained {
        let mut why = match &self.command {
            Some(command) => format!("Its {} {}.", command.action, self.command_waits(command, daemons)),
            None => format!("It {}.", self.instance_waits(daemons)),
        };
        match self.waiting_messages {
            _ if self.instance.status.is_finished() => {}
            0 => {}
            1 => why += " 1 posted message is in its inbox.",
            count => why += &format!(" {count} posted messages are in its inbox."),
        }
        if let Some(ErrorEntry { action, code, message, gave_up: true, .. }) = &self.error {
            why += &format!(" Its last {action} failed ({code}: {message}); retry queues it again.");
        }
        Explained { detail: self, why }
    }

    fn command_waits(&self, command: &Command, daemons: &[DaemonInfo]) -> String {
        let next = command
            .next_attempt_at
            .filter(|next| *next > self.now)
            .map(|next| format!("; the next attempt is at {}", time(next)));
        let next = next.unwrap_or_default();
        let failed = self
            .error
            .as_ref()
            .map(|error| format!("attempt {} failed ({}: {})", error.attempts, error.code, error.message));
        match (self.obstacle(daemons), &self.lock, &command.deferred, failed) {
            (Some(obstacle), _, _, Some(failed)) => format!("waits because {obstacle}; {failed}{next}"),
            (Some(obstacle), ..) => format!("waits because {obstacle}"),
            (_, Some(lock), ..) if lock.live && command.state != CommandState::Queued => {
                format!("waits for the lock held by a host on {} since {}", lock.machine, time(lock.since))
            }
            _ if command.state == CommandState::Locked => {
                format!("is being delivered to its host (attempt {})", command.attempts)
            }
            (_, _, Some(Failure { code, message }), _) => {
                format!("waits because the host answered {code} ({message}){next}")
            }
            (_, _, _, Some(failed)) => format!("waits for a retry: {failed}{next}"),
            _ if self.pulled => "is queued and waits its turn with a pulling host".to_owned(),
            _ => "is queued and waits its turn with a daemon".to_owned(),
        }
    }

    fn instance_waits(&self, daemons: &[DaemonInfo]) -> String {
        let instance = &self.instance;
        let reason = instance.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let fault = instance.fault.as_ref().map(|fault| format!(" ({}: {})", fault.code, fault.message));
        match (instance.status, &self.lock, &self.wake) {
            (status, ..) if status.is_finished() => format!("is {status}{reason} and waits for nothing"),
            (Status::Suspended, ..) => {
                let fault = fault.map(|fault| format!(", has faulted{fault},")).unwrap_or_default();
                format!("is suspended{reason}{fault} and waits for an operator to resume it")
            }
            (Status::Faulted, ..) => {
                format!("is faulted{} and waits for an operator to resume it", fault.unwrap_or_default())
            }
            (status, Some(lock), _) if lock.live => {
                let doing = if status == Status::Active { "is running".to_owned() } else { self.idle_waits() };
                format!("{doing}, under a lock held by a host on {} since {}", lock.machine, time(lock.since))
            }
            (_, _, Some(wake)) if wake.due_at <= self.now || wake.failure.is_some() => self.wake_waits(wake, daemons),
            (Status::Active, ..) => "has work to do and waits for a daemon to wake it".to_owned(),
            (_, _, wake) => match self.obstacle(daemons).filter(|_| wake.is_some()) {
                Some(obstacle) => format!("{}, which cannot fire while {obstacle}", self.idle_waits()),
                None => self.idle_waits(),
            },
        }
    }

    fn idle_waits(&self) -> String {
        let awaited = &self.instance.waiting_for;
        let message =
            if awaited.is_empty() { "a message".to_owned() } else { format!("a message ({})", awaited.join(", ")) };
        let message = match self.running_children {
            0 => message,
            1 => format!("its running child, for {message}"),
            count => format!("its {count} running children, for {message}"),
        };
        match self.instance.next_timer() {
            // No message ends a procedure's sleep.
            Some((name, due)) if name.starts_with("sleep:") && awaited.is_empty() && self.running_children == 0 => {
                format!("waits for its timer \"{name}\" at {}", time(due))
            }
            Some((name, due)) => format!("waits for {message} or for its timer \"{name}\" at {}", time(due)),
            None => format!("waits for {message}"),
        }
    }

    fn wake_waits(&self, wake: &WakeInfo, daemons: &[DaemonInfo]) -> String {
        let work = match self.instance.next_timer().filter(|(_, due)| *due == wake.due_at) {
            Some((name, due)) => format!("has the timer \"{name}\" due at {}", time(due)),
            None if self.waiting_messages > 0 => "has a posted message to handle".to_owned(),
            None => "has work to do".to_owned(),
        };
        let orphaned =
            self.lock.as_ref().map(|lock| format!("; its host on {} stopped renewing its lease", lock.machine));
        let failed =
            wake.failure.as_ref().map(|Failure { code, message }| format!("; the last try failed ({code}: {message})"));
        let waits = match self.obstacle(daemons) {
            Some(obstacle) => format!("waits because {obstacle}"),
            None if wake.next_at > self.now => format!("waits for a retry at {}", time(wake.next_at)),
            None if self.pulled => "waits for a pulling host to have room".to_owned(),
            None => "waits for a daemon to wake it".to_owned(),
        };
        format!("{work} and {waits}{}{}", orphaned.unwrap_or_default(), failed.unwrap_or_default())
    }

    /// What keeps every daemon from calling the instance's host.
    fn obstacle(&self, daemons: &[DaemonInfo]) -> Option<String> {
        if self.pulled {
            return None;
        }
        let service = self.instance.service();
        let mut serving = daemons.iter().filter(|daemon| daemon.serves(&service.site)).peekable();
        if serving.peek().is_some() {
            return serving
                .all(|daemon| daemon.down.contains(&service))
                .then(|| format!("the service {service} is down"));
        }
        let hint = match daemons {
            [] => "; no daemon is running".to_owned(),
            _ => did_you_mean(&service.site, daemons.iter().flat_map(|daemon| &daemon.sites).map(String::as_str)),
        };
        let hint = hint.strip_prefix("; ").map(|hint| format!(" ({hint})")).unwrap_or_default();
        Some(format!("site \"{}\" is not served by any daemon{hint}", service.site))
    }
}

fn time(time: Timestamp) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
