//! What ties a child to its parent.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Action, InstanceId, Json, Status};

/// What happens to a running child when its parent finishes or is deleted.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum OnParentEnd {
    /// It is canceled.
    #[default]
    Cancel,
    /// It is terminated.
    Terminate,
    /// It runs on.
    Leave,
}

impl OnParentEnd {
    /// The actor of the commands that end children.
    pub const ACTOR: &str = "wfms";
    /// Their reason.
    pub const REASON: &str = "its parent has ended";

    /// The command that the child gets.
    pub fn action(self) -> Option<Action> {
        match self {
            Self::Cancel => Some(Action::Cancel),
            Self::Terminate => Some(Action::Terminate),
            Self::Leave => None,
        }
    }
}

/// How a child ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub enum Ending {
    /// It did its work.
    Completed,
    /// It was canceled.
    Canceled,
    /// It was terminated.
    Terminated,
    /// An operator deleted it before it had finished.
    Deleted,
    /// It never started: it rejected its first message, or its key was taken. The result has the `code` and `message`.
    Rejected,
}

impl Ending {
    /// `None` for a status that is not finished.
    pub fn of(status: Status) -> Option<Self> {
        match status {
            Status::Completed => Some(Self::Completed),
            Status::Canceled => Some(Self::Canceled),
            Status::Terminated => Some(Self::Terminated),
            _ => None,
        }
    }
}

/// A child that has ended, as its parent is told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Child {
    /// Its id. A child that was never created may have none.
    pub id: Option<InstanceId>,
    /// Its workflow.
    pub workflow: String,
    /// Its first key.
    pub key: Option<String>,
    /// How it ended.
    pub status: Ending,
    /// Its result, or null.
    pub result: Json,
}

impl Child {
    /// Reads the result.
    pub fn result<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.result.text())
    }
}
