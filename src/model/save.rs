//! Turns the end of a step, or a command, into the write that the store makes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Action, Clock, Code, Command, CommandId, Error, Failure, Fault, Fence, Held, Instance, Json, LockId, Progress,
    Property, Reply, Result, Status, Task, Timestamp, When, doubling_backoff, instance::distinct,
};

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
    /// Faults the instance. Nothing else is written.
    pub fault: Option<Failure>,
    /// Has the timer or unfinished work tried again later. Nothing else is written.
    pub retry: Option<Failure>,
    /// Keeps the lock after the save.
    pub keep_lock: bool,
}

/// Tells the repeat of a save from another save that names the same fence (I1).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SaveId(pub u64);

impl SaveId {
    /// For a save that is built once and repeated as it is.
    pub fn generate() -> Self {
        Self(fastrand::u64(..))
    }

    /// For a save that is repeated by sending the same request again.
    pub fn of_request(lock: LockId, body: &[u8]) -> Self {
        let (high, low) = lock.0.as_u64_pair();
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(body, high ^ low))
    }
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
    /// The save that ends the step named by [`Held::task`] with these changes (I2, I4, I7, I9).
    pub fn prepare(&self, changes: Changes) -> Result<Save> {
        let mut save = self.unchanged();
        save.keep_lock = changes.keep_lock;
        let (id, status, now) = (self.instance.id, self.instance.status, self.clock.latest());
        let canceling = matches!(self.task, Some(Task::Cancel { .. }));
        if status.is_finished() || (status.is_stopped() && !canceling) {
            let code = if status.is_finished() { Code::Finished } else { Code::Suspended };
            return Err(Error::new(code, format!("instance {id} is {status}")));
        }
        if let Some(failure) = &changes.fault {
            save.fault(failure, now);
        } else if let Some(failure) = &changes.retry {
            save.retry(self.task.as_ref(), failure, now)?;
        } else {
            self.succeed(&mut save, changes, now)?;
        }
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

    /// The save that faults an instance without running it, and releases the lock (I8).
    pub fn prepare_fault(&self, failure: &Failure) -> Save {
        let mut save = self.unchanged();
        save.fault(failure, self.clock.latest());
        save
    }

    /// Catches up with a save that the store has taken.
    pub fn advance(&mut self, save: &Save, saved: Saved) {
        let state = save.instance.state.clone().or(self.instance.state.take());
        self.instance = Instance { state, updated_at: saved.clock.earliest(), ..save.instance.clone() };
        self.progress = save.progress.clone();
        (self.fence, self.clock) = (saved.fence, saved.clock);
        (self.created, self.crashes, self.task) = (false, 0, None);
    }

    fn unchanged(&self) -> Save {
        let progress =
            if self.progress.retries > 0 { self.progress.clone() } else { Progress { failure: None, ..self.progress } };
        Save {
            id: SaveId::generate(),
            lock: self.lock,
            fence: self.fence,
            instance: Instance { state: None, ..self.instance.clone() },
            progress,
            keys_changed: false,
            properties_changed: false,
            reply: None,
            applies: None,
            keep_lock: false,
        }
    }

    fn succeed(&self, save: &mut Save, changes: Changes, now: Timestamp) -> Result<()> {
        let instance = &mut save.instance;
        if let Some(Task::Timer(name)) = &self.task {
            instance.timers.remove(name);
        }
        for (name, when) in changes.timers {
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

        match &self.task {
            Some(Task::Cancel { command, reason }) => save.act(*command, Action::Cancel, reason.clone()),
            _ if changes.status.is_some_and(Status::is_stopped) => {
                return Err(Error::invalid(
                    "a save cannot set the status to suspended or faulted; give a fault instead",
                ));
            }
            _ => save.enter(changes.status.unwrap_or(self.instance.status)),
        }
        match &self.task {
            Some(Task::Message(Some(id))) => {
                save.reply = Some(Reply { message_id: id.clone(), reply: changes.reply.unwrap_or_else(Json::null) });
            }
            Some(Task::Timer(_) | Task::Run) => {
                save.progress = Progress { run_at: save.progress.run_at, ..Progress::default() }
            }
            _ => {}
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
        self.instance.due_at(self.progress.run_at)
    }

    fn enter(&mut self, status: Status) {
        let instance = &mut self.instance;
        instance.resumes_as = match status.is_stopped() {
            true if instance.status.is_running() => Some(instance.status),
            true => instance.resumes_as,
            false => None,
        };
        instance.status = status;
        if status.is_finished() {
            instance.timers.clear();
            instance.waiting_for.clear();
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

    fn fault(&mut self, failure: &Failure, now: Timestamp) {
        let Failure { code, message } = Failure::new(&failure.code, &failure.message);
        self.instance.fault = Some(Fault { code, message, at: chrono::SubsecRound::trunc_subsecs(now, 6) });
        self.enter(Status::Faulted);
    }

    fn retry(&mut self, task: Option<&Task>, failure: &Failure, now: Timestamp) -> Result<()> {
        let again = When::After(doubling_backoff(self.progress.retries)).resolve(now)?;
        match task {
            Some(Task::Timer(name)) => _ = self.instance.timers.insert(name.clone(), again),
            Some(Task::Run) | None if self.instance.status == Status::Active => self.progress.run_at = Some(again),
            _ => {
                return Err(Error::invalid("only a timer or unfinished work can be retried; release the lock instead"));
            }
        }
        self.progress.retries = self.progress.retries.saturating_add(1);
        self.progress.failure = Some(Failure::new(&failure.code, &failure.message));
        Ok(())
    }
}
