//! Turns the end of a step, or a command, into the write that the store makes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Action, Appended, Clock, Code, Command, CommandId, Ended, Ending, Error, Event, Failure, Fate, Fence, Held,
    Incoming, Instance, Json, LockId, NewEntry, NewPost, Post, Progress, Property, Reply, Result, RetryPolicy, SaveId,
    SaveKey, Status, StepInfo, Timestamp, Trigger, When, doubling_backoff, instance::distinct,
};

/// How a step ended. Only `Changes` changes the state (I9).
#[derive(Debug, Clone, PartialEq)]
pub enum StepOutcome {
    /// It succeeded.
    Changes(Changes),
    /// It refuses a message or a cancel. A timer or unfinished work has nobody to tell, so there it is a fault.
    Reject(Failure),
    /// It may work later.
    Retry(Failure, RetryPolicy),
    /// It stops the instance until an operator has looked at it.
    Fault(Failure),
}

/// What a step changes. Whatever is left out keeps its value.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// `active` if there is more to do now, `idle` to wait, or a finished status.
    pub status: Option<Status>,
    /// The version of the workflow that wrote `state`.
    pub version: Option<u32>,
    /// The new state.
    #[serde(deserialize_with = "Json::present")]
    pub state: Option<Json>,
    /// Timers to set; `None` removes one.
    pub timers: BTreeMap<String, Option<When>>,
    /// Properties to set; null removes one.
    pub properties: BTreeMap<String, Property>,
    /// All the instance's keys.
    pub keys: Option<Vec<String>>,
    /// All that it waits for.
    pub waiting_for: Option<Vec<String>>,
    /// The answer to the message, remembered if the message has an id.
    #[serde(deserialize_with = "Json::present")]
    pub reply: Option<Json>,
    /// What the instance finishes with.
    #[serde(deserialize_with = "Json::present")]
    pub result: Option<Json>,
    /// Messages to post and children to start. The engine addresses them and adds them to the save.
    pub posts: Vec<Post>,
}

/// One atomic write under a lock.
#[derive(Debug, Clone, PartialEq)]
pub struct Save {
    /// The same in every repeat of this save.
    pub id: SaveId,
    /// The lock.
    pub lock: LockId,
    /// The fence that must still be current.
    pub fence: Fence,
    /// The instance as it is to be. Without a state or a result, the stored one stays.
    pub instance: Instance,
    /// For a procedure: the results that belong to the state. Any other save with a state replaces the stored ones too.
    pub appends: Option<Appended>,
    /// How its timers and unfinished work are getting on.
    pub progress: Progress,
    /// Whether no step of the instance has succeeded yet, this one included.
    pub unstarted: bool,
    /// The host deaths that still count against it. Only a procedure's saves keep any.
    pub crashes: u32,
    /// Whether the keys differ from the stored ones.
    pub keys_changed: bool,
    /// Whether the properties differ from the stored ones.
    pub properties_changed: bool,
    /// A reply to remember (I2).
    pub reply: Option<Reply>,
    /// The command that this save ends as `applied` (I4).
    pub applies: Option<CommandId>,
    /// The posted message that the step was for, and what becomes of it.
    pub handles: Option<(Incoming, Fate)>,
    /// What is posted in the same commit, in order.
    pub posts: Vec<NewPost>,
    /// The journal's entry for it.
    pub entry: Option<NewEntry>,
    /// Whether the instance, which never started, is deleted instead of written. The other messages in its line are
    /// routed anew, and its parent is told.
    pub abandons: bool,
    /// The store's time when the step ended.
    pub prepared_at: Timestamp,
    /// Whether the lock stays held.
    pub keep_lock: bool,
}

/// The store's answer to a save.
#[derive(Debug, Clone, Copy)]
pub struct Saved {
    /// The new fence.
    pub fence: Fence,
    /// Whether somebody waits for the lock.
    pub wanted: bool,
    /// How many posted messages are in the instance's line now.
    pub waiting_posts: u64,
    /// The store's time.
    pub clock: Clock,
}

impl Held {
    /// The save that ends the step named by [`Held::trigger`] in this way, if there is anything to save (I9).
    pub fn conclude(&self, outcome: StepOutcome) -> Result<Option<Save>> {
        self.check_running()?;
        Ok(match (outcome, &self.trigger) {
            (StepOutcome::Changes(changes), _) => Some(self.prepare(changes)?),
            (StepOutcome::Reject(_) | StepOutcome::Retry(..), Some(Trigger::Message(_))) => None,
            (StepOutcome::Retry(Failure { code, message }, RetryPolicy { max_attempts: Some(most), .. }), _)
                if self.retries().saturating_add(1) >= most =>
            {
                let message = format!("attempt {most} of {most} failed: {message}");
                Some(self.prepare_fault(&Failure { code, message }))
            }
            // The command's own attempts bring it back, and the instance stays closed to other steps until then.
            (StepOutcome::Retry(..), Some(Trigger::Cancel { .. })) => None,
            (StepOutcome::Reject(failure), Some(Trigger::Cancel { .. })) => Some(self.failed(Ended::Reject, &failure)),
            (StepOutcome::Reject(failure), Some(Trigger::Posted(post))) => {
                let mut save = Save { abandons: self.created, ..self.failed(Ended::Reject, &failure) };
                save.settle(post.clone(), Fate::Dead(Failure::new(&failure.code, &failure.message)));
                Some(save)
            }
            (StepOutcome::Retry(failure, policy), _) => Some(self.prepare_retry(&failure, policy)?),
            (StepOutcome::Reject(failure) | StepOutcome::Fault(failure), _) => Some(self.prepare_fault(&failure)),
        })
    }

    /// The save that ends the step with these changes, and releases the lock (I2, I4, I7).
    pub fn prepare(&self, changes: Changes) -> Result<Save> {
        self.check_running()?;
        let mut save = Save { entry: Some(self.entry()), ..self.unchanged() };
        self.succeed(&mut save, changes, self.clock.latest())?;
        save.instance.check()?;
        save.reply.iter().try_for_each(Reply::check)?;
        Ok(save)
    }

    /// The save that applies a suspend, resume or terminate, and releases the lock.
    pub fn prepare_command(&self, command: &Command) -> Save {
        let mut save = Save { entry: Some(self.command_entry(command)), ..self.unchanged() };
        save.act(command.id, command.action, command.reason.clone());
        save.posts.iter_mut().for_each(|post| post.traceparent = command.traceparent);
        save
    }

    pub(super) fn command_entry(&self, command: &Command) -> NewEntry {
        let event = Event {
            actor: Some(command.actor.clone()),
            reason: command.reason.clone(),
            bulk: command.bulk,
            trace_id: command.traceparent.map(|parent| parent.trace()),
            ..Event::new(command.action.into())
        };
        NewEntry { limits: self.step.limits, ..NewEntry::aside(event) }
    }

    /// The save that faults an instance, and releases the lock.
    pub fn prepare_fault(&self, failure: &Failure) -> Save {
        let mut save = self.failed(Ended::Fault, failure);
        save.instance.fault_with(failure, self.clock.latest());
        if let Some(Trigger::Posted(post)) = &self.trigger {
            save.settle(post.clone(), Fate::Faulted(Failure::new(&failure.code, &failure.message)));
        }
        save
    }

    /// The save that answers a posted message whose id is remembered, and keeps the lock for the next.
    pub(super) fn prepare_repeat(&self, post: Incoming, reply: Json) -> Save {
        let mut save = Save { keep_lock: true, ..self.unchanged() };
        save.settle(post, Fate::Answered(reply));
        save
    }

    /// For an instance that has not started, and whose next message may not start it.
    pub(super) fn prepare_abandonment(&self) -> Save {
        Save { abandons: true, ..self.unchanged() }
    }

    /// Catches up with a save that the store has taken.
    pub fn advance(&mut self, save: Save, saved: Saved) {
        if save.instance.state.is_some() {
            self.appended_bytes = save.appends.map(|appended| appended.bytes);
        }
        let state = save.instance.state.or(self.instance.state.take());
        self.instance = Instance { state, updated_at: saved.clock.earliest(), ..save.instance };
        (self.progress, self.fence, self.clock) = (save.progress, saved.fence, saved.clock);
        (self.created, self.crashes, self.trigger) = (save.unstarted, save.crashes, None);
        (self.waiting_posts, self.message, self.found) = (saved.waiting_posts, None, None);
        self.step = StepInfo { limits: self.step.limits, ..StepInfo::since(saved.clock.earliest()) };
    }

    pub(super) fn check_running(&self) -> Result<()> {
        let (id, status) = (self.instance.id, self.instance.status);
        let code = match self.trigger {
            _ if status.is_finished() => Code::Finished,
            Some(Trigger::Cancel { .. }) => return Ok(()),
            _ if status.is_stopped() => Code::Suspended,
            _ => return Ok(()),
        };
        Err(Error::new(code, format!("instance {id} is {status}")))
    }

    fn prepare_retry(&self, failure: &Failure, policy: RetryPolicy) -> Result<Save> {
        let (mut save, trigger) = (self.failed(Ended::Retry, failure), self.trigger.as_ref().unwrap_or(&Trigger::Run));
        let failure = Failure::new(&failure.code, &failure.message);
        let delay = policy.after.unwrap_or_else(|| doubling_backoff(self.retries()));
        let again = When::After(delay).resolve(self.clock.latest())?;
        match trigger {
            Trigger::Timer(name) => _ = save.instance.timers.insert(name.clone(), again),
            Trigger::Posted(post) => save.settle(post.clone(), Fate::Retrying(failure.clone())),
            _ if self.instance.status == Status::Active => save.progress.run_at = Some(again),
            _ => return Err(Error::invalid("there is no step to retry; release the lock instead")),
        }
        save.progress.retrying.add(trigger, failure, again);
        Ok(save)
    }

    fn failed(&self, outcome: Ended, failure: &Failure) -> Save {
        Save { entry: Some(self.failed_entry(outcome, failure)), ..self.unchanged() }
    }

    pub(super) fn unchanged(&self) -> Save {
        Save {
            id: SaveId::generate(),
            lock: self.lock,
            fence: self.fence,
            instance: Instance { state: None, ..self.instance.clone() },
            appends: None,
            progress: Progress { canceling: None, ..self.progress.clone() },
            unstarted: self.created,
            crashes: 0,
            keys_changed: false,
            properties_changed: false,
            reply: None,
            applies: None,
            handles: None,
            posts: Vec::new(),
            entry: None,
            abandons: false,
            prepared_at: self.clock.earliest(),
            keep_lock: false,
        }
    }

    pub(super) fn succeed(&self, save: &mut Save, changes: Changes, now: Timestamp) -> Result<()> {
        self.pass_trace_on(save, &changes);
        let (instance, retrying) = (&mut save.instance, &mut save.progress.retrying);
        save.unstarted = false;
        if let Some(Trigger::Timer(name)) = &self.trigger {
            instance.timers.remove(name);
            retrying.forget_timer(name);
        }
        for (name, when) in changes.timers {
            retrying.forget_timer(&name);
            match when {
                Some(when) => instance.timers.insert(name, when.resolve(now)?),
                None => instance.timers.remove(&name),
            };
        }
        for (name, value) in changes.properties {
            match value.is_null() {
                true => instance.properties.remove(&name),
                false => instance.properties.insert(name, value),
            };
        }
        if let Some(keys) = changes.keys {
            instance.keys = distinct(keys);
        }
        if let Some(waiting_for) = changes.waiting_for {
            instance.waiting_for = distinct(waiting_for);
        }
        let taker_version = self.version.filter(|_| changes.state.is_some());
        instance.version = changes.version.or(taker_version).unwrap_or(instance.version);
        (instance.state, instance.result) = (changes.state, changes.result);
        save.keys_changed = instance.keys != self.instance.keys;
        save.properties_changed = instance.properties != self.instance.properties;

        match &self.trigger {
            Some(Trigger::Cancel { command, reason, .. }) => save.act(*command, Action::Cancel, reason.clone()),
            _ if changes.status.is_some_and(Status::is_stopped) => {
                return Err(Error::invalid(
                    "a save cannot set the status to suspended or faulted; give a fault instead",
                ));
            }
            _ => save.enter(changes.status.unwrap_or(self.instance.status)),
        }
        let reply = changes.reply.unwrap_or_else(Json::null);
        if let Some(id) = self.trigger.as_ref().and_then(Trigger::message_id) {
            save.reply = Some(Reply { message_id: id.to_owned(), reply: reply.clone() });
        }
        if let Some(Trigger::Posted(post)) = &self.trigger {
            super::limits::check_json("the reply", &reply)?;
            save.settle(post.clone(), Fate::Answered(reply));
        }
        if self.trigger == Some(Trigger::Run) && self.waiting_posts > 0 {
            // The next piece of work goes behind the messages that are waiting.
            save.progress.run_at = None;
        }
        if matches!(self.trigger, Some(Trigger::Run) | None) || save.instance.status != Status::Active {
            save.progress.retrying.forget_run();
        }
        // The time stays put from step to step, so that the store need not move the instance in its indexes.
        save.progress.run_at =
            (save.instance.status == Status::Active).then(|| save.progress.run_at.unwrap_or(self.clock.earliest()));
        save.progress.traces.timers.retain(|name, _| save.instance.timers.contains_key(name));
        save.progress.traces.run.take_if(|_| save.instance.status != Status::Active);
        Ok(())
    }

    /// The pieces of one stretch of work are siblings, so that a long one does not make a deep trace.
    fn pass_trace_on(&self, save: &mut Save, changes: &Changes) {
        let (trace, traces) = (self.trace(), &mut save.progress.traces);
        for name in changes.timers.keys() {
            traces.timers.remove(name);
            traces.timers.extend(trace.map(|trace| (name.clone(), trace)));
        }
        if self.instance.status != Status::Active {
            traces.run = trace;
        }
    }
}

impl Save {
    /// When the instance next has something to do.
    pub fn due_at(&self) -> Option<Timestamp> {
        self.progress.due_at(&self.instance)
    }

    /// From when the instance may handle the messages in its line. `None` while it may not.
    pub fn posts_from(&self) -> Option<Timestamp> {
        self.progress.posts_from(&self.instance, self.prepared_at)
    }

    /// Whether a message leaves the instance's line.
    pub fn consumes(&self) -> bool {
        self.handles.as_ref().is_some_and(|(_, fate)| fate.is_final())
    }

    /// What names it, in this and every repeat.
    pub fn key(&self) -> SaveKey {
        SaveKey { instance: self.instance.id, lock: self.lock, fence: self.fence, id: self.id }
    }

    fn enter(&mut self, status: Status) {
        self.instance.enter(status);
        if status.is_finished() {
            self.progress = Progress::default();
        }
        let ending = Ending::of(status);
        self.posts.extend(ending.and_then(|ending| self.instance.tell_parent(ending, self.instance.result.clone())));
    }

    pub(super) fn settle(&mut self, post: Incoming, fate: Fate) {
        if fate.is_final() {
            self.progress.retrying.forget_post(post.id);
        }
        self.handles = Some((post, fate));
    }

    fn act(&mut self, command: CommandId, action: Action, reason: Option<String>) {
        self.applies = Some(command);
        if action == Action::Resume {
            return self.resume();
        }
        let before = self.instance.status;
        self.enter(before.after(action, self.instance.resumes_as).unwrap_or(before));
        self.instance.reason = reason;
    }

    pub(super) fn resume(&mut self) {
        if self.instance.status.is_stopped() {
            self.enter(self.instance.resumes_as.unwrap_or(Status::Idle));
            (self.instance.reason, self.instance.fault) = (None, None);
            self.progress = Progress { traces: std::mem::take(&mut self.progress.traces), ..Progress::default() };
        }
    }
}
