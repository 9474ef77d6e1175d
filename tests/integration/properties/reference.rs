//! A store's instances, locks and commands as plain maps, written from the rules alone and without a clock.

use std::collections::{BTreeMap, HashMap};

use wfms::model::{Action, Code, CommandId, CommandState, InstanceId, Operation, Outcome, Status};
use wfms::provider::protocol::{LockId, RecentSaves, Save, Verdict};

/// What can be seen of an instance.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub status: Status,
    pub state: String,
    pub keys: Vec<String>,
    pub lock: Option<LockId>,
    /// The command, its action, the attempts, and whether the daemon gave up.
    pub error: Option<(CommandId, Action, u32, bool)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Queued {
    pub instance: InstanceId,
    pub action: Action,
    pub state: CommandState,
    pub attempts: u32,
    /// Whether it sits out a delay that outlasts the test.
    delayed: bool,
    claim: u64,
}

#[derive(Default)]
pub struct Reference {
    pub rows: BTreeMap<InstanceId, Row>,
    pub queue: BTreeMap<CommandId, Queued>,
    pub history: BTreeMap<CommandId, Outcome>,
    /// How many saves each lock has made.
    saves: HashMap<LockId, u32>,
    /// How many saves each instance has had.
    saves_of: HashMap<InstanceId, usize>,
    claims: u64,
}

impl Reference {
    pub fn command_of(&self, instance: InstanceId) -> Option<(CommandId, Queued)> {
        self.queue.iter().find(|(_, command)| command.instance == instance).map(|(id, command)| (*id, command.clone()))
    }

    pub fn named(&self, key: &String) -> Option<InstanceId> {
        self.rows.iter().find(|(_, row)| row.keys.contains(key)).map(|(id, _)| *id)
    }

    pub fn create(&mut self, id: InstanceId, key: String) {
        self.rows
            .insert(id, Row { status: Status::Idle, state: "null".into(), keys: vec![key], lock: None, error: None });
    }

    /// Whether the lock is granted.
    pub fn lock(&mut self, id: InstanceId, lock: LockId, control: bool) -> Result<bool, Code> {
        let seize = control && self.command_of(id).is_some_and(|(_, command)| command.action == Action::Terminate);
        let row = self.rows.get_mut(&id).ok_or(Code::NotFound)?;
        if row.lock.is_none() || seize {
            row.lock = Some(lock);
        }
        Ok(row.lock == Some(lock))
    }

    pub fn release(&mut self, lock: LockId) {
        let Some((&id, row)) = self.rows.iter_mut().find(|(_, row)| row.lock == Some(lock)) else { return };
        row.lock = None;
        if !self.saves_of.contains_key(&id) {
            self.operate(id, Operation::Delete, false, CommandId(0)).unwrap();
        }
    }

    /// Whether the store may be unable to tell what became of an old save.
    pub fn may_forget(&self, save: &Save) -> bool {
        let id = save.instance.id;
        !self.rows.contains_key(&id) || self.saves_of.get(&id).is_some_and(|&saves| saves >= RecentSaves::KEPT)
    }

    /// `earlier` is how many saves under its lock the saver knows of.
    pub fn save(&mut self, save: &Save, earlier: u32) -> Result<(), Code> {
        let id = save.instance.id;
        let current = *self.saves.entry(save.lock).or_default() == earlier;
        let taken = save.instance.keys.iter().any(|key| self.named(key).is_some_and(|other| other != id));
        let row = self.rows.get_mut(&id).filter(|row| current && row.lock == Some(save.lock)).ok_or(Code::LockLost)?;
        if taken {
            return Err(Code::KeyTaken);
        }
        self.saves.insert(save.lock, earlier + 1);
        *self.saves_of.entry(id).or_default() += 1;
        (row.status, row.keys) = (save.instance.status, save.instance.keys.clone());
        row.lock = save.keep_lock.then_some(save.lock);
        if let Some(state) = &save.instance.state {
            row.state = state.text().to_owned();
        }
        if let Some(command) = save.applies {
            self.end(command, Outcome::Applied);
        }
        Ok(())
    }

    /// `new` is the id that the store gave the command, if it queued one.
    pub fn operate(&mut self, id: InstanceId, operation: Operation, force: bool, new: CommandId) -> Result<(), Code> {
        let (row, existing) = (self.rows.get(&id).ok_or(Code::NotFound)?.clone(), self.command_of(id));
        let state = existing.as_ref().map(|(_, command)| command.state);
        let (action, outcome) = match (operation, row.error) {
            (Operation::Delete, _) => (None, Outcome::Deleted),
            (Operation::Retry, _) if state == Some(CommandState::Queued) => return Err(Code::NotFound),
            (Operation::Retry, _) if state.is_some() => return Err(Code::Busy),
            (Operation::Withdraw, _) if state == Some(CommandState::Locked) => return Err(Code::Busy),
            (Operation::Withdraw, _) if state.is_some() => (None, Outcome::Withdrawn),
            (Operation::Command(action), _) | (Operation::Retry, Some((_, action, _, true))) => {
                (Some(action), Outcome::Replaced)
            }
            _ => return Err(Code::NotFound),
        };
        if action.is_some() && row.status.is_finished() {
            return Err(Code::Finished);
        }
        if action.is_some() && !force && state.is_some_and(|state| state != CommandState::Queued) {
            return Err(Code::Busy);
        }
        if let Some((old, _)) = existing {
            self.end(old, outcome);
        }
        if operation == Operation::Delete {
            self.rows.remove(&id);
        }
        if let Some(action) = action {
            assert!(self.queue.keys().chain(self.history.keys()).all(|old| *old < new), "command ids rise");
            self.rows.insert(id, Row { error: None, ..row });
            let state = CommandState::Queued;
            self.queue.insert(new, Queued { instance: id, action, state, attempts: 0, delayed: false, claim: 0 });
        }
        Ok(())
    }

    /// The commands claimed, each with its attempt and a number for the claim.
    pub fn claim(&mut self, limit: usize) -> Vec<(CommandId, u32, u64)> {
        let free =
            self.queue.iter_mut().filter(|(_, command)| command.state != CommandState::Locked && !command.delayed);
        self.claims += 1;
        let lock = |(id, command): (&CommandId, &mut Queued)| {
            (command.state, command.claim) = (CommandState::Locked, self.claims);
            command.attempts += 1;
            (*id, command.attempts, command.claim)
        };
        free.take(limit).map(lock).collect()
    }

    pub fn report(&mut self, id: CommandId, claim: u64, verdict: &Verdict) {
        let Some(command) = self.queue.get_mut(&id).filter(|command| command.claim == claim) else { return };
        (command.state, command.claim) = (CommandState::Pending, 0);
        command.delayed = matches!(verdict, Verdict::Retry(_, delay) | Verdict::Defer(_, delay) if !delay.is_zero());
        let error = &mut self.rows.get_mut(&command.instance).unwrap().error;
        match verdict {
            Verdict::Retry(..) => *error = Some((id, command.action, command.attempts, false)),
            Verdict::GiveUp(_) => {
                *error = Some((id, command.action, command.attempts, true));
                self.queue.remove(&id);
                self.history.insert(id, Outcome::Failed);
            }
            Verdict::Defer(..) | Verdict::GiveBack => command.attempts -= 1,
        }
    }

    fn end(&mut self, id: CommandId, outcome: Outcome) {
        self.queue.remove(&id);
        if outcome == Outcome::Applied {
            self.rows.values_mut().for_each(|row| _ = row.error.take_if(|(command, ..)| *command == id));
        }
        self.history.insert(id, outcome);
    }
}
