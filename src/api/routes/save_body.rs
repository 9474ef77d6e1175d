//! How a step ended, as a host sends it.

use std::collections::BTreeMap;

use serde::Deserialize;
use utoipa::ToSchema;

use crate::model::{
    Changes, Failure, Fence, Held, InstanceId, Json, LockId, Post, Property, RetryPolicy, Span, Status, StepOutcome,
    TraceParent, When, limits, procedure::Checkpoint, text::any_text,
};

/// What a step changed. A field that is left out keeps its value.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SaveBody {
    /// The lock, in a list of saves.
    pub(super) lock: Option<LockId>,
    pub(super) instance: InstanceId,
    pub(super) fence: Fence,
    /// `active` if there is more to do now, `idle` to wait, or a finished status.
    status: Option<Status>,
    /// The version that wrote `state`. The default is that of the lock request.
    version: Option<u32>,
    /// The new state.
    #[serde(default, deserialize_with = "Json::present")]
    #[schema(value_type = Json)]
    state: Option<Json>,
    /// Timers to set, each to a time or to a duration such as `3d`; null removes one.
    #[schema(value_type = Option<BTreeMap<String, Option<String>>>)]
    timers: Option<BTreeMap<String, Option<When>>>,
    /// Properties to set; null removes one.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    properties: Option<BTreeMap<String, Property>>,
    /// All the instance's keys.
    keys: Option<Vec<String>>,
    /// All that it waits for.
    waiting_for: Option<Vec<String>>,
    /// The answer to the message, remembered if the message has an id.
    #[serde(default, deserialize_with = "Json::present")]
    #[schema(value_type = Json)]
    reply: Option<Json>,
    /// What the instance finishes with.
    #[serde(default, deserialize_with = "Json::present")]
    #[schema(value_type = Json)]
    result: Option<Json>,
    /// Messages to post and children to start, in the same commit.
    #[serde(default, deserialize_with = "limits::few_enough")]
    posts: Vec<Post>,
    /// Faults the instance. Nothing else is written.
    fault: Option<FailureBody>,
    /// Has the timer, unfinished work, posted message or cancel tried again later. Nothing else is written.
    retry: Option<RetryBody>,
    /// Refuses the message or the cancel, and leaves the instance as it was. A posted message becomes a dead letter.
    reject: Option<FailureBody>,
    /// The message that was sent, for the journal. The store has a posted one already.
    #[serde(default, deserialize_with = "Json::present")]
    #[schema(value_type = Json)]
    input: Option<Json>,
    /// False keeps this workflow's states and inputs out of the journal. It has to be in every save.
    journal_data: Option<bool>,
    /// The host's own span of the step. Without it, a daemon that exports traces makes one.
    traceparent: Option<TraceParent>,
    /// A procedure's report, in place of all but `version`, `properties`, `keys`, `journal_data` and `traceparent`.
    pub(super) procedure: Option<Box<Checkpoint>>,
    /// Keeps the lock after the save.
    pub(super) keep_lock: Option<bool>,
}

/// Why a step failed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct FailureBody {
    /// A short name for the kind of failure, to filter and group by.
    #[serde(deserialize_with = "any_text")]
    code: String,
    /// What happened.
    #[serde(default, deserialize_with = "any_text")]
    #[schema(value_type = Option<String>)]
    message: String,
    /// Where in the code, for the journal.
    #[serde(default, deserialize_with = "any_text")]
    #[schema(value_type = Option<String>)]
    stack: String,
}

/// Why a step should be tried again, and how.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RetryBody {
    /// A short name for the kind of failure.
    #[serde(deserialize_with = "any_text")]
    code: String,
    /// What happened.
    #[serde(default, deserialize_with = "any_text")]
    #[schema(value_type = Option<String>)]
    message: String,
    /// Where in the code, for the journal.
    #[serde(default, deserialize_with = "any_text")]
    #[schema(value_type = Option<String>)]
    stack: String,
    /// The wait before the next attempt, such as `5s`. The default is 1 s, doubling up to 60 s.
    #[schema(value_type = Option<String>)]
    after: Option<Span>,
    /// Faults the instance when this many attempts have failed in a row.
    max_attempts: Option<u32>,
}

impl From<FailureBody> for Failure {
    fn from(FailureBody { code, message, .. }: FailureBody) -> Self {
        Self { code, message }
    }
}

impl SaveBody {
    /// Adds to `held` what the body says of the step, and returns its outcome.
    pub(super) fn conclude(mut self, held: &mut Held) -> StepOutcome {
        let stacks = [
            self.fault.as_mut().map(|it| &mut it.stack),
            self.retry.as_mut().map(|it| &mut it.stack),
            self.reject.as_mut().map(|it| &mut it.stack),
        ];
        held.step.stack = stacks.into_iter().flatten().next().map(std::mem::take).filter(|stack| !stack.is_empty());
        held.step.limits = held.step.limits.with_data(self.journal_data.unwrap_or(true));
        (held.step.knows_workflow, held.step.span) = (true, self.traceparent);
        held.message = held.message.take().or(self.input.take());
        self.into()
    }
}

impl From<SaveBody> for StepOutcome {
    fn from(body: SaveBody) -> Self {
        match body {
            SaveBody { fault: Some(failure), .. } => Self::Fault(failure.into()),
            SaveBody { retry: Some(RetryBody { code, message, after, max_attempts, .. }), .. } => Self::Retry(
                FailureBody { code, message, stack: String::new() }.into(),
                RetryPolicy { after: after.map(|span| span.0), max_attempts },
            ),
            SaveBody { reject: Some(failure), .. } => Self::Reject(failure.into()),
            body => Self::Changes(Changes {
                status: body.status,
                version: body.version,
                state: body.state,
                timers: body.timers.unwrap_or_default(),
                properties: body.properties.unwrap_or_default(),
                keys: body.keys,
                waiting_for: body.waiting_for,
                reply: body.reply,
                result: body.result,
                posts: body.posts,
            }),
        }
    }
}
