//! An entry of an instance's journal, as it is written and stored.

use std::{borrow::Cow, time::Duration};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    Action, Actor, BulkId, Failure, Held, Instance, InstanceId, Json, NewPost, Operation, PostKind, Posted, Timestamp,
    TraceParent, Trigger, text::storable,
};

const NAME_BYTES: usize = 200;
const STACK_BYTES: usize = 8 << 10;
/// How many of a step's posts its entry lists. It counts the rest.
const LISTED_POSTS: usize = 20;

/// How much an instance's journal keeps: `[journal]` in the settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalLimits {
    /// How many entries, the newest. Zero turns the journal off.
    pub keep: usize,
    /// The largest state or input that an entry holds, in bytes. With zero it holds none.
    pub max_state: usize,
}

impl Default for JournalLimits {
    fn default() -> Self {
        Self { keep: 100, max_state: 64 << 10 }
    }
}

impl JournalLimits {
    /// For a workflow that may have turned off its states and inputs.
    #[must_use]
    pub fn with_data(self, allowed: bool) -> Self {
        Self { max_state: if allowed { self.max_state } else { 0 }, ..self }
    }
}

/// What an entry is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub enum Cause {
    /// A message, sent or posted.
    Message,
    /// A timer.
    Timer,
    /// Unfinished work.
    Run,
    /// Steps of a procedure.
    Step,
    /// The end of a child.
    Child,
    /// The cancel handler.
    Cancel,
    /// A suspend.
    Suspend,
    /// A resume.
    Resume,
    /// A terminate.
    Terminate,
    /// A patch.
    Patch,
    /// A rewind.
    Rewind,
    /// A move.
    Move,
    /// The discarding of a message that was in line.
    Discard,
    /// The instance as it was before a repair, which found its journal empty.
    Baseline,
}

impl From<Action> for Cause {
    fn from(action: Action) -> Self {
        match action {
            Action::Suspend => Self::Suspend,
            Action::Resume => Self::Resume,
            Action::Cancel => Self::Cancel,
            Action::Terminate => Self::Terminate,
        }
    }
}

impl Cause {
    pub(super) fn of_repair(repair: Operation) -> Self {
        match repair {
            Operation::Rewind => Self::Rewind,
            Operation::Move => Self::Move,
            _ => Self::Patch,
        }
    }
}

/// How a step ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum Ended {
    /// It was saved.
    Ok,
    /// It refused its message or cancel.
    Reject,
    /// It asked to be tried again.
    Retry,
    /// A procedure's step failed for good, and the procedure got the error.
    Error,
    /// It faulted the instance.
    Fault,
}

/// What happened. All of it but the stack may be shown to those who may not see state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Event {
    /// What it was about.
    pub trigger: Cause,
    /// The name of the message, the timer or the steps, or the key of the child.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The id that the sender gave the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// How it ended.
    pub outcome: Ended,
    /// Why it did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Where in the code it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    /// How long the step took, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    /// The first 20 of the messages that it posted and the children that it started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posts: Vec<SentPost>,
    /// How many more there were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_posts: Option<usize>,
    /// The operator who asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// The operator's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The action on a filter that it was part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bulk: Option<BulkId>,
    /// The trace that it was part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

/// A message that a step posted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SentPost {
    /// The message's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The workflow that it was addressed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// The key that it was addressed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The instance, if it was addressed by id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    /// Whether it started a child.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub child: bool,
}

impl Event {
    /// One that succeeded, with nothing else known of it.
    pub fn new(trigger: Cause) -> Self {
        Self {
            trigger,
            name: None,
            message_id: None,
            outcome: Ended::Ok,
            failure: None,
            stack: None,
            duration_ms: None,
            posts: Vec::new(),
            more_posts: None,
            actor: None,
            reason: None,
            bulk: None,
            trace_id: None,
        }
    }
}

/// An entry for the store to append. The store adds the instance as the same commit leaves it.
#[derive(Debug, Clone, PartialEq)]
pub struct NewEntry {
    /// What happened.
    pub event: Event,
    /// The message, the child's end or the repair.
    pub input: Option<Json>,
    /// What the journal keeps from now on.
    pub limits: JournalLimits,
    /// Whether `limits` count only in an empty journal. Only a step knows what its workflow wants kept.
    pub inherits_limits: bool,
    /// When it happened, if not now.
    pub at: Option<Timestamp>,
}

impl NewEntry {
    /// For what is no step. It is left out of an empty journal, which may have been turned off.
    pub fn aside(event: Event) -> Self {
        Self { event, input: None, limits: JournalLimits { keep: 0, max_state: 0 }, inherits_limits: true, at: None }
    }

    /// Equal for the repeats of one failure, which share an entry. A failure's message may vary between them.
    pub fn fingerprint(&self) -> Option<i64> {
        let Event { trigger, name, message_id, outcome, failure, .. } = &self.event;
        let input = self.input.as_ref().filter(|_| self.limits.max_state > 0).map(Json::text);
        let same = serde_json::to_vec(&(trigger, name, message_id, outcome, &failure.as_ref()?.code, input)).ok()?;
        Some(xxhash_rust::xxh3::xxh3_64(&same).cast_signed())
    }

    /// The limits that hold for it, given those of the entry before, and how many entries are kept with it.
    ///
    /// A workflow that turns its states and inputs off loses the entries that may have them.
    pub fn limits_after(&self, before: Option<JournalLimits>) -> (JournalLimits, usize) {
        let limits = before.filter(|_| self.inherits_limits).unwrap_or(self.limits);
        let turns_off = limits.max_state == 0 && before.is_some_and(|before| before.max_state > 0);
        (limits, if turns_off { limits.keep.min(1) } else { limits.keep })
    }

    pub(crate) fn list_posts(&mut self, posts: &[NewPost]) {
        let sent = |NewPost { to, kind, message, .. }: &NewPost| SentPost {
            name: object_name(message),
            workflow: to.workflow.clone(),
            key: to.key.clone(),
            instance: to.instance,
            child: *kind == PostKind::Spawn,
        };
        self.event.posts = posts.iter().take(LISTED_POSTS).map(sent).collect();
        self.event.more_posts = Some(posts.len().saturating_sub(LISTED_POSTS)).filter(|more| *more > 0);
    }
}

impl Posted {
    /// The entry in its instance's journal, if it is discarded while it is in line there.
    pub fn discarded_by(&self, by: &Actor) -> NewEntry {
        let (name, message_id) = (Some(format!("message {}", self.id)), self.message_id.clone());
        let (actor, reason) = (Some(by.name.clone()), by.reason.clone());
        NewEntry::aside(Event { name, message_id, actor, reason, ..Event::new(Cause::Discard) })
    }
}

/// An entry as a store has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredEntry {
    /// Its number. An instance's entries count from 1, without gaps.
    pub number: u64,
    /// When it was committed.
    pub at: Timestamp,
    /// How many failures in a row it stands for.
    pub count: u64,
    /// When the last of them was.
    pub last_at: Timestamp,
    /// What happened, the last time.
    pub event: Event,
    /// Its input, if that was asked for and is kept.
    #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// The instance after it. The state and the result are there if they were asked for and are kept.
    pub instance: Instance,
}

/// What the holder of a lock knows of the step at hand, for its entry.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StepInfo {
    /// When it began, by the store's clock.
    pub began_at: Timestamp,
    /// The span of the step, or else of the request that brought its message.
    pub span: Option<TraceParent>,
    /// Where in the code it failed.
    pub stack: Option<String>,
    /// The holder's settings.
    pub limits: JournalLimits,
    /// Whether `limits` take in what the workflow wants kept.
    pub knows_workflow: bool,
}

impl StepInfo {
    /// For a step that began at this time.
    pub fn since(began_at: Timestamp) -> Self {
        Self { began_at, span: None, stack: None, limits: JournalLimits::default(), knows_workflow: false }
    }
}

impl Held {
    /// The span under which the step at hand runs. What it posts and the timers that it sets carry this on.
    pub fn trace(&self) -> Option<TraceParent> {
        self.step.span.or_else(|| match self.trigger.as_ref()? {
            Trigger::Posted(post) => post.traceparent,
            Trigger::Cancel { traceparent, .. } => *traceparent,
            trigger => self.progress.traces.of(trigger),
        })
    }

    /// What the step at hand is about, and the name of that.
    fn cause(&self) -> (Cause, Option<String>) {
        #[derive(Deserialize)]
        struct Child {
            key: Option<String>,
        }

        let message = self.message.as_ref();
        match &self.trigger {
            Some(Trigger::Posted(post)) if post.kind == PostKind::ChildEnd => {
                (Cause::Child, message.and_then(|json| serde_json::from_str::<Child>(json.text()).ok()?.key))
            }
            Some(Trigger::Message(_) | Trigger::Posted(_)) => (Cause::Message, message.and_then(object_name)),
            Some(Trigger::Timer(name)) => (Cause::Timer, Some(name.clone())),
            Some(Trigger::Cancel { .. }) => (Cause::Cancel, None),
            Some(Trigger::Run) | None => (Cause::Run, None),
        }
    }

    /// Such as `loan timer`. Names of messages and timers may be too many for a tracing tool to group by.
    pub(crate) fn span_name(&self) -> String {
        format!("{} {}", self.instance.workflow, self.cause().0)
    }

    /// The entry of the step at hand, if it succeeds.
    pub(super) fn entry(&self) -> NewEntry {
        let ((trigger, name), step) = (self.cause(), &self.step);
        let took = (self.clock.earliest() - step.began_at).to_std().unwrap_or(Duration::ZERO);
        let mut event = Event {
            name,
            message_id: self.trigger.as_ref().and_then(Trigger::message_id).map(str::to_owned),
            duration_ms: Some(took.as_micros() as f64 / 1000.0),
            trace_id: self.trace().map(|parent| parent.trace()),
            ..Event::new(trigger)
        };
        if let Some(Trigger::Cancel { reason, actor, bulk, .. }) = &self.trigger {
            (event.actor, event.reason, event.bulk) = (actor.clone(), reason.clone(), *bulk);
        }
        let fits = |input: &&Json| !step.knows_workflow || input.text().len() <= step.limits.max_state;
        let input = self.message.as_ref().filter(fits).cloned();
        NewEntry { event, input, limits: step.limits, inherits_limits: !step.knows_workflow, at: None }
    }

    /// The entry of the step at hand, if it ends like this.
    pub fn failed_entry(&self, outcome: Ended, failure: &Failure) -> NewEntry {
        let mut entry = self.entry();
        (entry.event.outcome, entry.event.failure) = (outcome, Some(Failure::new(&failure.code, &failure.message)));
        entry.event.stack = self.step.stack.as_deref().map(shortened);
        entry
    }
}

/// Some languages print the innermost call first and others last, so the middle goes.
pub(super) fn shortened(stack: &str) -> String {
    if stack.len() <= STACK_BYTES {
        return storable(stack, STACK_BYTES);
    }
    let (half, end) = (STACK_BYTES / 2, stack.ceil_char_boundary(stack.len() - STACK_BYTES / 2));
    format!("{}\n…\n{}", storable(stack, half), storable(&stack[end..], half))
}

/// A message's `type`, or else its only key. One that is a string is its own name, but that would give it away.
fn object_name(message: &Json) -> Option<String> {
    #[derive(Deserialize)]
    struct Typed<'a> {
        #[serde(borrow, rename = "type")]
        name: Cow<'a, str>,
    }

    let text = Some(message.text()).filter(|text| text.starts_with('{'))?;
    let only_key = || {
        let keys: std::collections::HashMap<String, IgnoredAny> = serde_json::from_str(text).ok()?;
        (keys.len() == 1).then(|| keys.into_keys().collect())
    };
    let name = serde_json::from_str::<Typed>(text).map(|typed| typed.name).ok().or_else(only_key)?;
    Some(named(&name))
}

/// Cuts a name to the size that an entry keeps.
pub(super) fn named(name: &str) -> String {
    storable(name, NAME_BYTES)
}

/// The name of any message: see [`object_name`].
pub(super) fn message_name(message: &Json) -> Option<String> {
    let own = || serde_json::from_str::<String>(message.text()).ok().map(|name| named(&name));
    object_name(message).or_else(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_named_by_its_type_its_only_key_or_itself() {
        let messages =
            [r#"{"a": 1, "type": "pay"}"#, r#"{"Pay": {}}"#, r#""pay""#, r#"{"a": 1, "b": 2}"#, r#"["pay"]"#];
        let names = messages.map(|text| message_name(&Json::from_text(text).unwrap()));
        assert_eq!(names.each_ref().map(Option::as_deref), [Some("pay"), Some("Pay"), Some("pay"), None, None]);
    }

    #[test]
    fn a_long_stack_keeps_both_ends() {
        let kept = shortened(&format!("first{}last", "é".repeat(STACK_BYTES)));
        assert!(kept.starts_with("first") && kept.ends_with("last") && kept.len() < STACK_BYTES + 10);
    }
}
