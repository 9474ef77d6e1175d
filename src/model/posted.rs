//! A message in the inbox.

use chrono::SecondsFormat;
use serde::{Deserialize, Serialize};

use super::{Cursor, Failure, InstanceId, Json, OnParentEnd, PostId, Status, Timestamp, TraceParent, VirtualPath};

/// What a posted message is for.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum PostKind {
    /// For an instance that exists.
    #[default]
    Message,
    /// It creates its instance if need be.
    Start,
    /// It creates a child, whose key must be free.
    Spawn,
    /// It tells a parent that a child has ended. The message is a [`Child`](super::Child).
    ChildEnd,
}

/// Where a posted message stands.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum PostState {
    /// Its instance has yet to be looked up.
    Accepted,
    /// Its time has not come.
    Delayed,
    /// Its instance does not exist yet.
    Unmatched,
    /// It is in line at its instance.
    Waiting,
    /// It is first in line, and its step asked to be tried again.
    Retrying,
    /// It is first in line, and its step faulted the instance.
    Faulted,
    /// It is a dead letter.
    Dead,
    /// It has been handled, and is kept a moment for a sender that waits.
    Answered,
}

impl PostState {
    /// Whether it counts among the messages that wait at an instance.
    pub fn is_in_line(self) -> bool {
        matches!(self, Self::Waiting | Self::Retrying | Self::Faulted)
    }
}

/// Whom a posted message is for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Destination {
    /// The instance, once it is known.
    pub instance: Option<InstanceId>,
    /// Its site.
    pub site: Option<String>,
    /// Its path, if the message may create it.
    pub path: Option<VirtualPath>,
    /// Its workflow.
    pub workflow: Option<String>,
    /// The key to which the message was addressed.
    pub key: Option<String>,
}

/// A message that the store has accepted, and that has not been handled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Posted {
    /// Its number.
    pub id: PostId,
    /// Whom it is for.
    #[serde(flatten)]
    pub to: Destination,
    /// What it is for.
    pub kind: PostKind,
    /// Where it stands.
    pub state: PostState,
    /// The sender's id for it.
    pub message_id: Option<String>,
    /// When it was accepted.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub posted_at: Timestamp,
    /// From when it may be handled.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub at: Timestamp,
    /// Until when it waits for an instance that does not exist.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub expires_at: Timestamp,
    /// Why it is dead, or how its last step failed.
    pub failure: Option<Failure>,
    /// The status of its instance.
    pub instance_status: Option<Status>,
    /// For a child that has yet to be created: its parent, and what happens when that ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(ignore))]
    pub parent: Option<(InstanceId, OnParentEnd)>,
    /// Whether its sender waits for the reply.
    pub awaited: bool,
    /// The span that its step carries on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<TraceParent>,
    /// The message or, once it is answered, the reply. Absent for those who may not see state.
    #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub message: Option<Json>,
}

/// A posted message as `inbox` gives it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct ExplainedPost {
    /// What the store knows.
    #[serde(flatten)]
    pub posted: Posted,
    /// Why it has not been handled.
    pub why: String,
}

impl Posted {
    /// Its place in a list.
    pub fn cursor(&self) -> Cursor {
        Cursor { major: self.id.0, minor: 0 }
    }

    /// What the step that handles it has to know.
    pub fn incoming(&self) -> Incoming {
        let Self { id, kind, awaited, at, traceparent, .. } = *self;
        Incoming { id, kind, awaited, at, traceparent, message_id: self.message_id.clone() }
    }

    /// Adds the explanation.
    pub fn explain(self) -> ExplainedPost {
        let time = |time: Timestamp| time.to_rfc3339_opts(SecondsFormat::Secs, true);
        let failure = self.failure.as_ref().map(|it| format!("{}: {}", it.code, it.message)).unwrap_or_default();
        let why = match (self.state, self.instance_status) {
            (PostState::Dead, _) => format!("It is a dead letter ({failure})."),
            (PostState::Answered, _) => "It has been handled.".to_owned(),
            (PostState::Accepted, _) => "It waits for a daemon or a pulling host to look up its instance.".to_owned(),
            (PostState::Delayed, _) => format!("It waits until {}.", time(self.at)),
            (PostState::Unmatched, _) => format!("It waits until {} for its instance to exist.", time(self.expires_at)),
            (PostState::Faulted, Some(Status::Faulted)) => {
                format!("Its step faulted the instance ({failure}); a resume runs it again.")
            }
            (_, Some(status)) if status.is_stopped() => format!("It waits because its instance is {status}."),
            (_, Some(status)) if status.is_running() && self.state == PostState::Retrying => {
                format!("It waits for a retry ({failure}).")
            }
            (_, Some(status)) if status.is_running() => "It waits its turn with a host.".to_owned(),
            _ => "Its instance has ended, so it is about to become a dead letter.".to_owned(),
        };
        ExplainedPost { posted: self, why }
    }
}

/// A message in the inbox of an exported instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct ExportedPost {
    /// The message.
    pub message: Json,
    /// Whether the message is the news of a child's end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub child: bool,
    /// The sender's id for it.
    pub id: Option<String>,
    /// From when it may be handled.
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub at: Option<Timestamp>,
    /// Why it is a dead letter, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead: Option<Failure>,
}

impl From<Posted> for ExportedPost {
    fn from(posted: Posted) -> Self {
        Self {
            message: posted.message.unwrap_or_else(Json::null),
            child: posted.kind == PostKind::ChildEnd,
            id: posted.message_id,
            at: Some(posted.at),
            dead: posted.failure.filter(|_| posted.state == PostState::Dead),
        }
    }
}

/// Which posted messages are meant. The default is all that wait.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PostFilter {
    /// Dead letters instead.
    pub dead: bool,
    /// Those for this instance, by its id or by one of its keys.
    pub instance: Option<InstanceId>,
    /// Those addressed to this workflow.
    pub workflow: Option<String>,
    /// Those addressed to this key.
    pub key: Option<String>,
}

/// The posted message that a step handles.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each field is documented on `Posted`")]
pub struct Incoming {
    pub id: PostId,
    pub kind: PostKind,
    pub message_id: Option<String>,
    pub awaited: bool,
    pub at: Timestamp,
    pub traceparent: Option<TraceParent>,
}

/// What becomes of a posted message.
#[derive(Debug, Clone, PartialEq)]
pub enum Fate {
    /// It is handled, with this reply.
    Answered(Json),
    /// It is a dead letter.
    Dead(Failure),
    /// It stays first in line, to be tried again.
    Retrying(Failure),
    /// It stays first in line, until its instance is resumed.
    Faulted(Failure),
}

impl Fate {
    /// How long an answer is kept for a sender that waits.
    pub const ANSWER_KEPT: std::time::Duration = std::time::Duration::from_secs(60);

    /// The message's new state, or `None` if nothing of it is kept.
    pub fn state(&self, awaited: bool) -> Option<PostState> {
        match self {
            Self::Answered(_) => awaited.then_some(PostState::Answered),
            Self::Dead(_) => Some(PostState::Dead),
            Self::Retrying(_) => Some(PostState::Retrying),
            Self::Faulted(_) => Some(PostState::Faulted),
        }
    }

    /// Whether the message leaves its instance's line.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Answered(_) | Self::Dead(_))
    }

    /// The reply, if there is one.
    pub fn reply(&self) -> Option<&Json> {
        if let Self::Answered(reply) = self { Some(reply) } else { None }
    }

    /// The failure, if there is one.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Answered(_) => None,
            Self::Dead(failure) | Self::Retrying(failure) | Self::Faulted(failure) => Some(failure),
        }
    }
}
