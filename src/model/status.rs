//! The statuses of an instance and what each action makes of them.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

use super::{Error, Result, error::parse_word};

/// Where an instance is in its life.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum Status {
    /// Has work to do now.
    Active,
    /// Waits for a message or a timer.
    Idle,
    /// Stopped by an operator.
    Suspended,
    /// Stopped by an unhandled error; it keeps its last saved state.
    Faulted,
    /// Ran to its end.
    Completed,
    /// Ended after its cancel handler ran.
    Canceled,
    /// Ended at once, without a handler.
    Terminated,
}

impl Status {
    /// Every status.
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;
    /// The statuses in which steps run.
    pub const RUNNING: &[Self] = &[Self::Active, Self::Idle];
    /// The statuses that never change again.
    pub const FINISHED: &[Self] = &[Self::Completed, Self::Canceled, Self::Terminated];

    /// Whether steps run in this status.
    pub fn is_running(self) -> bool {
        Self::RUNNING.contains(&self)
    }

    /// Whether this status is final.
    pub fn is_finished(self) -> bool {
        Self::FINISHED.contains(&self)
    }

    /// Whether this status waits for an operator's `resume`.
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Suspended | Self::Faulted)
    }

    /// The status after `action`, or `None` once finished. `resumes_as` is what a stopped instance was before.
    pub fn after(self, action: Action, resumes_as: Option<Self>) -> Option<Self> {
        Some(match action {
            _ if self.is_finished() => return None,
            Action::Suspend => Self::Suspended,
            Action::Resume if self.is_stopped() => resumes_as.unwrap_or(Self::Idle),
            Action::Resume => self,
            Action::Cancel => Self::Canceled,
            Action::Terminate => Self::Terminated,
        })
    }
}

impl TryFrom<String> for Status {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        parse_word("status", &text.to_lowercase().replace("cancelled", "canceled"))
    }
}

/// What a command asks of an instance.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum Action {
    /// Stop running steps until resumed.
    Suspend,
    /// Carry on after a suspend or a fault.
    Resume,
    /// Run the cancel handler, then finish.
    Cancel,
    /// Finish at once, even in the middle of a step.
    Terminate,
}

impl Action {
    /// Every action.
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;
}

impl TryFrom<String> for Action {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        parse_word("action", &text)
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, Status::*, *};

    #[test]
    fn actions_follow_the_transition_table() {
        for (from, row) in [
            (Active, [Suspended, Active, Canceled, Terminated]),
            (Idle, [Suspended, Idle, Canceled, Terminated]),
            (Suspended, [Suspended, Active, Canceled, Terminated]),
            (Faulted, [Suspended, Active, Canceled, Terminated]),
        ] {
            assert_eq!(
                [Suspend, Resume, Cancel, Terminate].map(|action| from.after(action, Some(Active))),
                row.map(Some)
            );
        }
        for finished in Status::FINISHED {
            assert!(Action::ALL.iter().all(|&action| finished.after(action, None).is_none()));
        }
    }
}
