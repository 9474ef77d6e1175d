//! A procedure's cancel. Its undos are steps like any other, so the command stays queued until the last has run.

use super::{ProcedureState, state::Canceling};
use crate::model::{Code, Command, Error, Held, Progress, Result, Save, Status};

/// What the holder of a procedure's lock does about a cancel.
pub(crate) enum OnCancel {
    /// Make this save, after which the procedure's runs are its undos.
    Begin(Box<Save>),
    /// It has begun.
    Underway,
    /// It has begun, and has faulted the instance. The command ends with this.
    Failed(Error),
}

impl Held {
    /// The state must be whole.
    pub(crate) fn cancel_procedure(&self, command: &Command) -> Result<OnCancel> {
        let (mut state, id) = (ProcedureState::read(self.instance.state.as_ref())?, self.instance.id);
        match (&state.canceling, &self.instance.fault) {
            (Some(begun), Some(fault)) if begun.command == command.id => {
                let message =
                    format!("instance {id} faulted while it was undone ({}); resume it to go on", fault.message);
                return Ok(OnCancel::Failed(Error::new(Code::UndoFailed, message)));
            }
            (Some(begun), _) if begun.command == command.id && self.instance.status.is_running() => {
                return Ok(OnCancel::Underway);
            }
            (Some(_), _) => {}
            (None, _) => state.waiting.clear(),
        }
        state.canceling = Some(Canceling { command: command.id, reason: command.reason.clone() });
        let mut save = Save { entry: Some(self.command_entry(command)), ..self.unchanged() };
        save.resume();
        save.instance.enter(Status::Active);
        (save.instance.timers, save.instance.waiting_for) = Default::default();
        save.progress = Progress { run_at: Some(save.prepared_at), ..Default::default() };
        if self.appended_bytes.is_some() {
            state.results.clear();
        }
        self.append(&mut save, state, self.appended_bytes.is_none())?;
        Ok(OnCancel::Begin(Box::new(save)))
    }
}
