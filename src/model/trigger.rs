//! What makes a step run.

use serde::{Deserialize, Serialize};

use super::CommandId;

/// A step that the holder of a lock is to run. The first save under the lock completes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// Handle the message, which may have an id.
    Message(Option<String>),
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
        /// The command's earlier attempts.
        #[serde(default)]
        retries: u32,
    },
}

impl Trigger {
    /// The command that a cancel is for.
    pub fn command(&self) -> Option<CommandId> {
        if let Self::Cancel { command, .. } = self { Some(*command) } else { None }
    }
}
