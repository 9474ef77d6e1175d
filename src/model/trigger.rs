//! What makes a step run.

use serde::{Deserialize, Serialize};

use super::{BulkId, CommandId, Incoming, TraceParent};

/// A step that the holder of a lock is to run. The first save under the lock completes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// Handle the message, which may have an id.
    Message(Option<String>),
    /// Handle the posted message that is first in line, which may be the news of a child's end.
    Posted(Incoming),
    /// Fire the timer of this name.
    Timer(String),
    /// Do one piece of unfinished work.
    Run,
    /// Run the cancel handler.
    Cancel {
        /// The command that asks for it.
        command: CommandId,
        /// The operator's reason.
        reason: Option<String>,
        /// The operator.
        actor: Option<String>,
        /// The action on a filter that the command is part of.
        bulk: Option<BulkId>,
        /// The span that asked for it.
        traceparent: Option<TraceParent>,
        /// The command's earlier attempts.
        #[serde(default)]
        retries: u32,
        /// The token of the claim under which a pulling host got it, so that any daemon can report a failure.
        claim: Option<i64>,
    },
}

impl Trigger {
    /// The id that the sender gave the message.
    pub fn message_id(&self) -> Option<&str> {
        match self {
            Self::Message(message_id) | Self::Posted(Incoming { message_id, .. }) => message_id.as_deref(),
            _ => None,
        }
    }

    /// The command that a cancel is for.
    pub fn command(&self) -> Option<CommandId> {
        if let Self::Cancel { command, .. } = self { Some(*command) } else { None }
    }
}
