//! Turns the end of a step, or a command, into the write that the store makes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Action, Clock, Code, Command, CommandId, Error, Failure, Fence, Held, Instance, Json, LockId, Progress, Property,
    Reply, Result, SaveId, SaveKey, Status, Timestamp, Trigger, When, doubling_backoff, instance::distinct,
};

/// How a step ended. Only `Changes` changes the state (I9).
#[derive(Debug, Clone, PartialEq)]
pub enum StepOutcome {
    /// It succeeded.
    Changes(Changes),
    /// It refuses a message or a cancel. A timer or unfinished work has nobody to tell, so there it is a fault.
    Reject(Failure),
    /// It may work later.
    Retry(Failure),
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
    /// The instance as it is to be. Without a state, the stored one stays.
    pub instance: Instance,
    /// How its timers and unfinished work are getting on.
    pub progress: Progress,
    /// Whether no step of the instance has succeeded yet, this one included.
    pub unstarted: bool,
    /// Whether the keys differ from the stored ones.
    pub keys_changed: bool,
    /// Whether the properties differ from the stored ones.
    pub properties_changed: bool,
    /// A reply to remember (I2).
    pub reply: Option<Reply>,
    /// The command that this save ends as `applied` (I4).
    pub applies: Option<CommandId>,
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
    /// The store's time.
    pub clock: Clock,
}

impl Held {
    /// The save that ends the step named by [`Held::trigger`] in this way, if there is anything to save (I9).
    pub fn conclude(&self, outcome: StepOutcome) -> Result<Option<Save>> {
        self.check_running()?;
        Ok(match (outcome, &self.trigger) {
            (StepOutcome::Changes(changes), _) => Some(self.prepare(changes)?),
            (StepOutcome::Reject(_) | StepOutcome::Retry(_), Some(Trigger::Message(_))) => None,
            // The command's own attempts bring it back, and the instance stays closed to other steps until then.
            (StepOutcome::Retry(_), Some(Trigger::Cancel { .. })) => None,
            (StepOutcome::Reject(_), Some(Trigger::Cancel { .. })) => Some(self.unchanged()),
            (StepOutcome::Retry(failure), _) => Some(self.prepare_retry(&failure)?),
            (StepOutcome::Reject(failure) | StepOutcome::Fault(failure), _) => Some(self.prepare_fault(&failure)),
        })
    }

    /// The save that ends the step with these changes, and releases the lock (I2, I4, I7).
    pub fn prepare(&self, changes: Changes) -> Result<Save> {
        self.check_running()?;
        let mut save = self.unchanged();
        self.succeed(&mut save, changes, self.clock.latest())?;
        save.instance.check()?;
        save.reply.iter().try_for_each(Reply::check)?;
        Ok(save)
    }

    /// The save that applies a suspend, resume or terminate, and releases the lock.
    pub fn prepare_command(&self, command: &Command) -> Save {
        let mut save = self.unchanged();
        save.act(command.id, command.action, command.reason.clone());
        save
    }

    /// The save that faults an instance, and releases the lock.
    pub fn prepare_fault(&self, failure: &Failure) -> Save {
        let mut save = self.unchanged();
        save.instance.fault_with(failure, self.clock.latest());
        save
    }

    /// Catches up with a save that the store has taken.
    pub fn advance(&mut self, save: Save, saved: Saved) {
        let state = save.instance.state.or(self.instance.state.take());
        self.instance = Instance { state, updated_at: saved.clock.earliest(), ..save.instance };
        (self.progress, self.fence, self.clock) = (save.progress, saved.fence, saved.clock);
        (self.created, self.crashes, self.trigger) = (save.unstarted, 0, None);
    }

    fn check_running(&self) -> Result<()> {
        let (id, status) = (self.instance.id, self.instance.status);
        let code = match self.trigger {
            _ if status.is_finished() => Code::Finished,
            Some(Trigger::Cancel { .. }) => return Ok(()),
            _ if status.is_stopped() => Code::Suspended,
            _ => return Ok(()),
        };
        Err(Error::new(code, format!("instance {id} is {status}")))
    }

    fn prepare_retry(&self, failure: &Failure) -> Result<Save> {
        let (mut save, trigger) = (self.unchanged(), self.trigger.as_ref().unwrap_or(&Trigger::Run));
        let again =
            When::After(doubling_backoff(self.progress.retrying.count(trigger))).resolve(self.clock.latest())?;
        match trigger {
            Trigger::Timer(name) => _ = save.instance.timers.insert(name.clone(), again),
            _ if self.instance.status == Status::Active => save.progress.run_at = Some(again),
            _ => return Err(Error::invalid("there is no step to retry; release the lock instead")),
        }
        save.progress.retrying.add(trigger, Failure::new(&failure.code, &failure.message));
        Ok(save)
    }

    fn unchanged(&self) -> Save {
        Save {
            id: SaveId::generate(),
            lock: self.lock,
            fence: self.fence,
            instance: Instance { state: None, ..self.instance.clone() },
            progress: Progress { canceling: None, ..self.progress.clone() },
            unstarted: self.created,
            keys_changed: false,
            properties_changed: false,
            reply: None,
            applies: None,
            keep_lock: false,
        }
    }

    fn succeed(&self, save: &mut Save, changes: Changes, now: Timestamp) -> Result<()> {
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
        instance.state = changes.state;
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
        if let Some(Trigger::Message(Some(id))) = &self.trigger {
            save.reply = Some(Reply { message_id: id.clone(), reply: changes.reply.unwrap_or_else(Json::null) });
        }
        if matches!(self.trigger, Some(Trigger::Run) | None) || save.instance.status != Status::Active {
            save.progress.retrying.forget_run();
        }
        // The time stays put from step to step, so that the store need not move the instance in its indexes.
        save.progress.run_at =
            (save.instance.status == Status::Active).then(|| save.progress.run_at.unwrap_or(self.clock.earliest()));
        Ok(())
    }
}

impl Save {
    /// When the instance next has something to do.
    pub fn due_at(&self) -> Option<Timestamp> {
        self.progress.due_at(&self.instance)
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
    }

    fn act(&mut self, command: CommandId, action: Action, reason: Option<String>) {
        self.applies = Some(command);
        let before = self.instance.status;
        self.enter(before.after(action, self.instance.resumes_as).unwrap_or(before));
        match action {
            Action::Resume if before.is_stopped() => {
                (self.instance.reason, self.instance.fault) = (None, None);
                self.progress = Progress::default();
            }
            Action::Resume => {}
            Action::Suspend | Action::Cancel | Action::Terminate => self.instance.reason = reason,
        }
    }
}
