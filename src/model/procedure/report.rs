//! What the host of a procedure reports, and what it is told.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Pending;
use crate::model::{Failure, Json, Post, Span, When, limits::few_enough, text::any_text};

/// What a procedure has done and asked for since the last report.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct Checkpoint {
    pub(crate) status: Standing,
    /// The steps that have ended.
    #[serde(default, deserialize_with = "few_enough")]
    pub(crate) steps: Vec<FinishedStep>,
    /// Messages to post and children to start.
    #[serde(default, deserialize_with = "few_enough")]
    pub(crate) posts: Vec<NamedPost>,
    /// Received messages that it cannot read.
    #[serde(default, deserialize_with = "few_enough")]
    pub(crate) rejects: Vec<Rejection>,
    /// All that it waits for now.
    #[serde(default, deserialize_with = "few_enough")]
    pub(crate) waits: Vec<Wait>,
    /// Waits that it has given up.
    #[serde(default, deserialize_with = "few_enough")]
    pub(crate) dropped: Vec<String>,
    /// What it has returned.
    #[serde(default)]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub(crate) result: Option<Json>,
    /// Why it has faulted, or rejects its input.
    pub(crate) error: Option<Thrown>,
}

/// Where a procedure stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) enum Standing {
    /// It keeps its lock.
    #[default]
    Running,
    /// It only waits.
    Idle,
    /// It has more to do, and lets go of its lock.
    Yielded,
    /// It has returned, or its undos have run.
    Done,
    /// It has failed.
    Faulted,
    /// It cannot read its input.
    Rejected,
}

/// One attempt at a step.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct FinishedStep {
    pub(crate) name: String,
    #[serde(default)]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub(crate) value: Option<Json>,
    pub(crate) error: Option<Thrown>,
    /// Has an error tried again.
    pub(crate) retry: Option<StepRetry>,
    /// Whether a cancel has to undo it.
    #[serde(default)]
    pub(crate) undo: bool,
    /// How long it took, in milliseconds.
    pub(crate) ms: Option<f64>,
}

/// When, and how often, a step is tried again.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct StepRetry {
    /// The wait before the next attempt, such as `5s`. The default is 1 s, doubling up to 60 s.
    #[cfg_attr(feature = "cli", schema(value_type = Option<String>))]
    pub(crate) after: Option<Span>,
    /// The error is final when this many attempts have failed.
    pub(crate) max_attempts: Option<u32>,
}

/// An error in a procedure or in one of its steps.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct Thrown {
    #[serde(deserialize_with = "any_text")]
    pub(crate) code: String,
    #[serde(default, deserialize_with = "any_text")]
    pub(crate) message: String,
    /// Where in the code, for the journal.
    #[serde(default, deserialize_with = "any_text")]
    pub(crate) stack: String,
    /// The result that holds it, if it is a step's error that the procedure has not handled.
    pub(crate) step: Option<String>,
}

impl Thrown {
    pub(crate) fn failure(&self) -> Failure {
        Failure::new(&self.code, &self.message)
    }

    pub(crate) fn stack(&self) -> Option<String> {
        Some(self.stack.clone()).filter(|stack| !stack.is_empty())
    }
}

/// A post, with the name of its result.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct NamedPost {
    pub(crate) name: String,
    pub(crate) post: Post,
}

/// A received message that is to become a dead letter.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct Rejection {
    pub(crate) name: String,
    pub(crate) message: Json,
    pub(crate) error: Thrown,
}

/// A sleep, a receive, or a step that waits for its next attempt.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct Wait {
    pub(crate) name: String,
    /// The name of the message to receive.
    pub(crate) message: Option<String>,
    /// A time, or a duration from the first report that has it.
    #[cfg_attr(feature = "cli", schema(value_type = Option<String>))]
    pub(crate) until: Option<When>,
}

/// The answer to a report.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct Checkpointed {
    /// Those that have been recorded, in order.
    #[cfg_attr(feature = "cli", schema(value_type = BTreeMap<String, Json>))]
    pub(crate) results: IndexMap<String, Json>,
    /// All the waits that have begun and not ended.
    pub(crate) waiting: BTreeMap<String, Pending>,
    /// When to report again, even with nothing new.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(nullable = false))]
    pub(crate) again_ms: Option<u64>,
    /// Whether to start no more steps, and yield.
    pub(crate) stop: bool,
    /// Whether the lock is gone.
    pub(crate) released: bool,
}
