//! What operators ask for, and the records that it leaves: the queue, the error log and the history.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{
    Action, BulkId, Code, CommandId, Cursor, Error, Failure, Filter, InstanceId, Repair, Result, Status, Timestamp,
    TraceParent, VirtualPath, error::unknown_word, limits,
};

/// Something an operator does to instances.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum Operation {
    /// Queue a command (Q3).
    Command(Action),
    /// Delete the instance at once (Q1).
    Delete,
    /// Queue again the command that the daemon gave up on.
    Retry,
    /// Take back the command, unless it is being delivered.
    Withdraw,
    /// Change the state.
    Patch,
    /// Go back to an entry of the journal.
    Rewind,
    /// Give it another path or workflow name.
    Move,
}

impl Operation {
    /// Every operation.
    pub const ALL: [Self; 10] = [
        Self::Command(Action::Suspend),
        Self::Command(Action::Resume),
        Self::Command(Action::Cancel),
        Self::Command(Action::Terminate),
        Self::Delete,
        Self::Retry,
        Self::Withdraw,
        Self::Patch,
        Self::Rewind,
        Self::Move,
    ];

    /// Whether it is a patch, a rewind or a move, which need a [`Repair`].
    pub fn is_repair(self) -> bool {
        matches!(self, Self::Patch | Self::Rewind | Self::Move)
    }

    /// Leaves out of `filter` the instances that have nothing to retry or withdraw.
    pub fn narrow(self, mut filter: Filter) -> Filter {
        filter.failed |= self == Self::Retry;
        filter.queued |= self == Self::Withdraw;
        filter
    }
}

impl From<Operation> for &str {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Command(action) => action.into(),
            Operation::Delete => "delete",
            Operation::Retry => "retry",
            Operation::Withdraw => "withdraw",
            Operation::Patch => "patch",
            Operation::Rewind => "rewind",
            Operation::Move => "move",
        }
    }
}

impl FromStr for Operation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|&operation| text.eq_ignore_ascii_case(operation.into()));
        found.ok_or_else(|| unknown_word("action", text, &Self::ALL.map(<&str>::from)))
    }
}

impl TryFrom<String> for Operation {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl std::fmt::Display for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str((*self).into())
    }
}

/// An operation, with who asked for it and why.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Request {
    /// What to do.
    pub action: Operation,
    /// Who asked: the CLI's user or the token's name.
    pub actor: String,
    /// Why.
    pub reason: Option<String>,
    /// Lets a terminate replace a command that is being delivered.
    pub force: bool,
    /// What a patch, a rewind or a move does. Absent for those who may not see state.
    #[serde(rename = "with", skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// The span that asked for it.
    #[serde(skip)]
    pub traceparent: Option<TraceParent>,
}

impl Repair {
    /// Which of the three it is, or why it is none.
    pub fn operation(&self) -> Result<Operation> {
        let patches = usize::from(self.merge.is_some()) + usize::from(self.jq.is_some());
        let rewinds = [self.to.is_some(), self.before.is_some(), self.before_bulk.is_some()];
        let moves = self.to_path.is_some() || self.to_workflow.is_some();
        self.merge.iter().try_for_each(|patch| limits::check_message("the patch", patch))?;
        self.jq.iter().try_for_each(|program| limits::check_text("the jq program", program, limits::PROGRAM_BYTES))?;
        self.to_workflow.iter().try_for_each(|name| limits::check_name("the workflow name", name.trim()))?;
        self.to_path.iter().try_for_each(VirtualPath::check)?;
        match (patches, rewinds.into_iter().filter(|given| *given).count(), moves, self.resume) {
            _ if self.jq.as_ref().is_some_and(|program| program.trim().is_empty()) => {
                Err(Error::invalid("the jq program is empty"))
            }
            (1, 0, false, _) => Ok(Operation::Patch),
            (0, 1, false, false) => Ok(Operation::Rewind),
            (0, 0, true, false) => Ok(Operation::Move),
            _ => Err(Error::invalid(
                "a patch takes merge or jq, and may take resume; a rewind takes to, before or before_bulk; \
                 a move takes to_path, to_workflow or both",
            )),
        }
    }
}

impl Request {
    /// A request without a reason or force, in the application's current span.
    pub fn new(action: impl Into<Operation>, actor: &str) -> Self {
        let (action, traceparent) = (action.into(), TraceParent::current());
        Self { action, actor: actor.to_owned(), reason: None, force: false, repair: None, traceparent }
    }

    /// The same for a patch, a rewind or a move.
    pub fn repair(repair: Repair, actor: &str) -> Result<Self> {
        let request = Self::new(repair.operation()?, actor);
        Ok(Self { repair: Some(repair), ..request })
    }

    /// Refuses what is past a limit or makes no sense.
    pub fn check(&self) -> Result<()> {
        if self.force && self.action != Operation::Command(Action::Terminate) {
            return Err(Error::invalid(format!("only terminate can be forced, not {}", self.action)));
        }
        if self.action.is_repair() || self.repair.is_some() {
            let described = self.repair.clone().unwrap_or_default().operation()?;
            if described != self.action {
                return Err(Error::invalid(format!(
                    "the action is {}, but what it comes with is a {described}",
                    self.action
                )));
            }
        }
        limits::check_name("the actor", &self.actor)?;
        limits::check_reason(self.reason.as_deref())
    }

    /// The refusal of a repair where only the other operations will do.
    pub fn not_a_command(&self) -> Error {
        Error::invalid(format!("a {} is a repair, not a command", self.action))
    }

    /// Whether a new command may join the queue, in place of `existing` if there is one (Q3, Q6).
    pub fn admit(&self, instance: InstanceId, status: Status, existing: Option<&Command>) -> Result<()> {
        match existing {
            _ if status.is_finished() => {
                Err(Error::new(Code::Finished, format!("instance {instance} is already {status}")))
            }
            Some(command) if command.state != CommandState::Queued && !self.force => Err(command.busy()),
            _ => Ok(()),
        }
    }

    /// What a retry queues again: `failed`, the command that the daemon gave up on. [`Request::admit`] applies too.
    pub fn admit_retry<T>(instance: InstanceId, existing: Option<&Command>, failed: Option<T>) -> Result<T> {
        match (existing, failed) {
            (Some(command), _) if command.state != CommandState::Queued => Err(command.busy()),
            (None, Some(failed)) => Ok(failed),
            _ => Err(Error::new(Code::NotFound, format!("instance {instance} has no failed command"))),
        }
    }

    /// The command that a withdrawal takes back.
    pub fn admit_withdrawal(instance: InstanceId, existing: Option<Command>) -> Result<Command> {
        match existing {
            None => Err(Error::new(Code::NotFound, format!("instance {instance} has no command in the queue"))),
            Some(command) if command.state == CommandState::Locked => Err(command.busy()),
            Some(command) => Ok(command),
        }
    }
}

impl From<Action> for Operation {
    fn from(action: Action) -> Self {
        Self::Command(action)
    }
}

/// What an operation did to one instance.
#[derive(Debug, Clone, PartialEq)]
pub enum Receipt {
    /// A command joined the queue.
    Queued {
        /// The new command.
        command: Command,
        /// The command whose place it took.
        replaced: Option<Command>,
    },
    /// This command was taken back.
    Withdrawn(Command),
    /// The instance is gone.
    Deleted,
}

/// A command that has joined the queue.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Accepted {
    /// The new command.
    #[serde(flatten)]
    pub command: Command,
    /// The command whose place it took.
    pub replaced: Option<Command>,
}

/// Where a command is on its way to the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum CommandState {
    /// Never handed to a daemon.
    Queued,
    /// Claimed by a daemon.
    Locked,
    /// Handed out before, and waiting for its next attempt.
    Pending,
}

impl CommandState {
    /// The state of a command that may be handed out again from `next_attempt_at`, if it has ever been.
    pub fn of(next_attempt_at: Option<Timestamp>, is_claimed: bool, now: Timestamp) -> Self {
        match next_attempt_at {
            None => Self::Queued,
            Some(end) if is_claimed && end > now => Self::Locked,
            Some(_) => Self::Pending,
        }
    }
}

/// A command in the queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Command {
    /// Its id.
    pub id: CommandId,
    /// The instance it is for.
    pub instance: InstanceId,
    /// What it asks.
    pub action: Action,
    /// Where it is on its way.
    pub state: CommandState,
    /// The attempts used so far.
    pub attempts: u32,
    /// Who asked.
    pub actor: String,
    /// Why.
    pub reason: Option<String>,
    /// The action on a filter that it is part of.
    pub bulk: Option<BulkId>,
    /// When it joined the queue.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub queued_at: Timestamp,
    /// When its claim or retry delay ends.
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub next_attempt_at: Option<Timestamp>,
    /// The host's "not yet", if that was the last answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deferred: Option<Failure>,
    /// The span that asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<TraceParent>,
}

impl Command {
    /// The refusal that this command causes while it is being delivered.
    pub fn busy(&self) -> Error {
        let Self { id, instance, action, state, .. } = self;
        Error::new(
            Code::Busy,
            format!(
                "instance {instance} has a {action} (command {id}) that is {state}; wait for it to end, or use terminate with force"
            ),
        )
    }
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum Outcome {
    /// It had its effect.
    Applied,
    /// The daemon gave up.
    Failed,
    /// A newer command took its place.
    Replaced,
    /// An operator took it back.
    Withdrawn,
    /// Its instance was deleted.
    Deleted,
}

/// A command that has ended (Q10).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct HistoryEntry {
    /// The command's id.
    pub id: CommandId,
    /// The instance it was for.
    pub instance: InstanceId,
    /// What it asked.
    pub action: Action,
    /// How it ended.
    pub outcome: Outcome,
    /// Who asked.
    pub actor: String,
    /// Why.
    pub reason: Option<String>,
    /// The action on a filter that it was part of.
    pub bulk: Option<BulkId>,
    /// When it joined the queue.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub queued_at: Timestamp,
    /// When it ended.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub ended_at: Timestamp,
}

impl HistoryEntry {
    /// Its place in the history.
    pub fn cursor(&self) -> Cursor {
        Cursor { major: self.ended_at.timestamp_micros(), minor: self.id.0.unsigned_abs().into() }
    }
}

/// The last failed attempt at an instance's command (Q7).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct ErrorEntry {
    /// The instance.
    pub instance: InstanceId,
    /// The command.
    pub command: CommandId,
    /// What the command asked.
    pub action: Action,
    /// The host's code, or `http-STATUS`, `unreachable`, `timeout` or `abandoned`.
    pub code: String,
    /// What went wrong.
    pub message: String,
    /// When the attempt failed.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub last_attempt_at: Timestamp,
    /// The machine of the daemon that recorded it.
    pub machine: String,
    /// The attempts used.
    pub attempts: u32,
    /// Whether the command has been removed from the queue.
    pub gave_up: bool,
}
