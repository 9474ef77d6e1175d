//! The trait that applications implement, and the running of its handlers on a stored state.

use futures_util::FutureExt;
use serde::{Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    context::Context,
    errors::{Step, StepError},
    finite,
    runtime::{Activation, Definition, Program},
};
use crate::model::{Changes, Child, Instance, Json, PostKind, Status, Trigger};

/// One kind of long-lived work. The implementing type is an instance's state, and its methods are the steps.
///
/// Each step starts from the last saved state, or from `Default` in a new instance, and only one runs at a time in the
/// whole farm. A step may run again if its host dies before the save, so what it does outside should be safe to repeat.
pub trait Workflow: Default + Serialize + DeserializeOwned + Send + 'static {
    /// The name under which its instances are stored.
    const NAME: &'static str;
    /// Saved with the state. Raise it when older code could not handle what this code saves.
    const VERSION: u32 = 1;
    /// Whether the journal holds its states and inputs. Without them there is nothing to rewind to.
    const JOURNAL_DATA: bool = true;
    /// What can be sent to an instance. It travels as JSON.
    type Message: Serialize + DeserializeOwned + Send + 'static;
    /// What the sender gets back. It is stored if the message has an id.
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// Handles a message, sent or posted. The sender gets the reply once the new state is durable.
    fn on_message(
        &mut self,
        cx: &mut Context,
        message: Self::Message,
    ) -> impl Future<Output = Step<Self::Reply>> + Send;

    /// Does one piece of the work that [`Context::run_on`] announced. Unless it calls that again, the instance goes idle.
    fn on_run(&mut self, _cx: &mut Context) -> impl Future<Output = Step> + Send {
        async { Err(StepError::fault("no-handler", "the instance has work to do, but its workflow has no on_run")) }
    }

    /// Handles a timer that has fallen due. The timer is gone afterwards, unless the step sets it again.
    fn on_timer(&mut self, _cx: &mut Context, name: &str) -> impl Future<Output = Step> + Send {
        async move {
            Err(StepError::fault("no-handler", format!("the timer {name:?} is due, but the workflow has no on_timer")))
        }
    }

    /// Hears, once, that a child which [`Context::spawn`] started has ended, however it ended.
    fn on_child(&mut self, _cx: &mut Context, _child: Child) -> impl Future<Output = Step> + Send {
        async { Ok(()) }
    }

    /// Cleans up when an operator cancels the instance, which ends as `canceled` if this succeeds.
    fn on_cancel(&mut self, _cx: &mut Context) -> impl Future<Output = Step> + Send {
        async { Ok(()) }
    }

    /// Turns a state saved by version `from` into one of version `from + 1`.
    ///
    /// It is called once for each version between the saved one and [`VERSION`](Self::VERSION). The default changes
    /// nothing, which is enough for new fields with `#[serde(default)]`.
    fn upgrade(_from: u32, state: Value) -> Step<Value> {
        Ok(state)
    }
}

impl Definition {
    pub(super) fn of<W: Workflow>() -> Self {
        Self {
            name: W::NAME,
            version: W::VERSION,
            journal_data: W::JOURNAL_DATA,
            code: Program::StateMachine(|activation| step::<W>(activation).boxed()),
        }
    }
}

async fn step<W: Workflow>(Activation { runtime, held }: Activation) -> Step<Changes> {
    let mut state = load::<W>(&held.instance)?;
    let mut cx = Context { runtime, held: held.clone(), changes: Changes::default(), mistake: None };
    match &held.trigger {
        Some(Trigger::Posted(post)) if post.kind == PostKind::ChildEnd => {
            state.on_child(&mut cx, read_message(W::NAME, held.message.as_ref())?).await?;
        }
        Some(Trigger::Message(_) | Trigger::Posted(_)) => {
            let message = read_message(W::NAME, held.message.as_ref())?;
            let reply = state.on_message(&mut cx, message).await?;
            cx.changes.reply = Some(encode("reply", &reply)?);
        }
        Some(Trigger::Timer(name)) => state.on_timer(&mut cx, name).await?,
        Some(Trigger::Cancel { .. }) => state.on_cancel(&mut cx).await?,
        Some(Trigger::Run) | None => {
            cx.changes.status = Some(Status::Idle);
            state.on_run(&mut cx).await?;
        }
    }
    if let Some(mistake) = cx.mistake {
        return Err(mistake);
    }
    Ok(Changes { state: Some(encode("state", &state)?), version: Some(W::VERSION), ..cx.changes })
}

/// A message that cannot be read is its sender's mistake, and must not harm the instance.
/// Viewers see why a message is dead but not the message, and serde's own words may quote it.
pub(super) fn read_message<T: DeserializeOwned>(workflow: &str, message: Option<&Json>) -> Step<T> {
    serde_json::from_str(message.map_or("null", Json::text)).map_err(|error| {
        let cause = error.to_string();
        let quotes =
            ["invalid type", "invalid value", "unknown variant"].into_iter().find(|kind| cause.starts_with(kind));
        let cause = match (quotes, cause.rfind(", expected ")) {
            (Some(kind), Some(expected)) => format!("{kind}{}", &cause[expected..]),
            _ => cause,
        };
        StepError::reject("bad-message", format!("{workflow:?} cannot read the message: {cause}"))
    })
}

/// Every step decodes the saved state anew, so that a failed one can leave nothing half-changed behind (I9, I10).
pub(super) fn load<W: Workflow>(instance: &Instance) -> Step<W> {
    let Some(text) = instance.state.as_ref().map(Json::text).filter(|text| *text != "null") else {
        return Ok(W::default());
    };
    if instance.version >= W::VERSION {
        return decode::<W, _>(instance, text);
    }
    let saved: Value = decode::<W, _>(instance, text)?;
    let mut state = saved.clone();
    for from in instance.version..W::VERSION {
        state = W::upgrade(from, state).map_err(|error| match error {
            StepError::Reject(failure) | StepError::Fault(failure) => {
                StepError::fault("upgrade-failed", format!("from version {from}: {}", failure.message))
            }
            retry => retry,
        })?;
    }
    // A `Value` rounds what is beyond 64 bits, and the text does not.
    if state == saved {
        return decode::<W, _>(instance, text);
    }
    W::deserialize(&state).map_err(|error| unreadable::<W, W>(instance, &error, &state))
}

fn decode<W: Workflow, T: DeserializeOwned>(instance: &Instance, text: &str) -> Step<T> {
    serde_json::from_str(text)
        .map_err(|error| unreadable::<W, T>(instance, &error, &mut serde_json::Deserializer::from_str(text)))
}

/// Viewers see faults but not state, and serde's message may quote the state, so only the log gets that message.
fn unreadable<'de, W: Workflow, T: DeserializeOwned>(
    instance: &Instance,
    error: &serde_json::Error,
    state: impl Deserializer<'de>,
) -> StepError {
    // Tracking the path costs time, so only a state that has failed is read that way.
    let tracked = serde_path_to_error::deserialize::<_, T>(state).err();
    let path = tracked.map_or_else(|| ".".to_owned(), |error| error.path().to_string());
    tracing::warn!(instance = %instance.id, ?path, error = ?error.to_string(), "the state cannot be read");
    let category = if error.is_data() { "data" } else { "syntax" };
    // An upgraded state is no longer text, and has no lines.
    let position =
        if error.line() == 0 { String::new() } else { format!(", line {} column {}", error.line(), error.column()) };
    let (saved, name, own) = (instance.version, W::NAME, W::VERSION);
    let message = format!(
        "version {own} of {name:?} cannot read the state of version {saved}: \
         {category} error at {path:?}{position}; the host's log has the details"
    );
    StepError::fault("bad-state", message)
}

pub(super) fn encode(what: &str, value: &impl Serialize) -> Step<Json> {
    finite::to_json(value)
        .map_err(|error| StepError::fault(&format!("bad-{what}"), format!("the {what} {}", error.message)))
}
