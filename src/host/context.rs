//! What a step can read and change besides its state.

use std::sync::Arc;

use serde::Serialize;

use super::{
    errors::{Step, StepError},
    finite,
    handle::Host,
    runtime::Runtime,
};
use crate::model::{
    Changes, Held, Instance, InstanceId, Json, Post, Property, Status, Timestamp, TraceParent, Trigger, When,
};

/// A step's view of its instance. What it changes here is saved together with the state, or not at all.
pub struct Context {
    pub(super) runtime: Arc<Runtime>,
    pub(super) held: Arc<Held>,
    pub(super) changes: Changes,
    /// A value that the step set and that cannot be saved. The step ends with this.
    pub(super) mistake: Option<StepError>,
}

impl Context {
    /// The instance's id.
    pub fn id(&self) -> InstanceId {
        self.held.instance.id
    }

    /// The instance as it was last saved, without this step's changes.
    pub fn instance(&self) -> &Instance {
        &self.held.instance
    }

    /// The time by the store's clock, which is the same on every server.
    pub fn now(&self) -> Timestamp {
        self.held.clock.earliest()
    }

    /// The id of the message being handled, if its sender gave one.
    pub fn message_id(&self) -> Option<&str> {
        self.held.trigger.as_ref()?.message_id()
    }

    /// The operator's reason, in [`Workflow::on_cancel`](super::Workflow::on_cancel).
    pub fn cancel_reason(&self) -> Option<&str> {
        match &self.held.trigger {
            Some(Trigger::Cancel { reason, .. }) => reason.as_deref(),
            _ => None,
        }
    }

    /// How many times in a row this timer, the unfinished work, this posted message or this cancel has been tried in vain.
    pub fn retries(&self) -> u32 {
        self.held.retries()
    }

    /// The W3C `traceparent` under which the step runs, for its calls to other services.
    pub fn traceparent(&self) -> Option<TraceParent> {
        self.held.trace()
    }

    /// A clone of the value of this type that was given to [`Builder::provide`](super::Builder::provide).
    ///
    /// Without one, the error faults the instance with `not-provided`.
    pub fn get<T: Clone + Send + Sync + 'static>(&self) -> Step<T> {
        self.runtime.provided()
    }

    /// The host, for sending to other instances from this step. Such a message counts as part of the step, so it is
    /// still delivered during a shutdown. It is not undone if the step fails, as one from [`Context::post`] is.
    pub fn host(&self) -> Host {
        Host::within_step(self.runtime.clone())
    }

    /// Says that there is more to do now: after the save, [`Workflow::on_run`](super::Workflow::on_run) is called.
    pub fn run_on(&mut self) {
        self.changes.status = Some(Status::Active);
    }

    /// Drops unfinished work, so that the instance waits for a message or a timer.
    pub fn go_idle(&mut self) {
        self.changes.status = Some(Status::Idle);
    }

    /// Ends the instance as `completed`, and removes its timers.
    pub fn complete(&mut self) {
        self.changes.status = Some(Status::Completed);
    }

    /// Ends the instance with a result, which its parent and whoever waits for it get.
    pub fn complete_with(&mut self, result: impl Serialize) {
        self.changes.result = Some(self.encode("result", &result));
        self.complete();
    }

    /// Posts a message of any shape, such as one for a workflow in another language: see [`Context::post`].
    pub fn post_raw(&mut self, post: Post) -> &mut Post {
        self.changes.posts.push(post);
        self.changes.posts.last_mut().expect("it has just been added")
    }

    /// A value that JSON cannot hold faults the instance when the step ends.
    pub(super) fn encode(&mut self, what: &str, value: &impl Serialize) -> Json {
        finite::to_json(value).unwrap_or_else(|error| {
            self.mistake.get_or_insert(StepError::fault(&format!("bad-{what}"), format!("the {what} {error}")));
            Json::null()
        })
    }

    /// Sets or moves a timer: to a [`Duration`](std::time::Duration) from now, or to a [`Timestamp`].
    pub fn set_timer(&mut self, name: impl Into<String>, when: impl Into<When>) {
        self.changes.timers.insert(name.into(), Some(when.into()));
    }

    /// Removes a timer, if it is set.
    pub fn clear_timer(&mut self, name: impl Into<String>) {
        self.changes.timers.insert(name.into(), None);
    }

    /// Sets a value that operators can search and group by. Null removes it.
    ///
    /// A value that JSON cannot hold, such as NaN, faults the instance with `bad-property` when the step ends.
    pub fn set_property(&mut self, name: impl Into<String>, value: impl Serialize) {
        let name = name.into();
        match property(&name, &value) {
            Ok(value) => _ = self.changes.properties.insert(name, value),
            Err(mistake) => _ = self.mistake.get_or_insert(mistake),
        }
    }

    /// Removes a property, if it is set.
    pub fn clear_property(&mut self, name: impl Into<String>) {
        self.set_property(name, ());
    }

    /// Adds a key by which messages find the instance. The save fails with `key-taken` if it names another one.
    pub fn add_key(&mut self, key: impl Into<String>) {
        self.keys().push(key.into());
    }

    /// Gives up a key, which may then name another instance.
    pub fn remove_key(&mut self, key: &str) {
        self.keys().retain(|own| own != key);
    }

    fn keys(&mut self) -> &mut Vec<String> {
        self.changes.keys.get_or_insert_with(|| self.held.instance.keys.clone())
    }

    /// Tells operators what the instance waits for, in place of what it said before. `[]` says nothing.
    pub fn waiting_for<'a>(&mut self, things: impl IntoIterator<Item = &'a str>) {
        self.changes.waiting_for = Some(things.into_iter().map(str::to_owned).collect());
    }
}

pub(super) fn property(name: &str, value: &impl Serialize) -> Step<Property> {
    let value = finite::to_json(value).and_then(|json| Property::from_json(json.text()));
    value.map_err(|error| StepError::fault("bad-property", format!("the property {name:?} {error}")))
}
