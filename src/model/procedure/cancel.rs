//! A procedure's cancel. Its undos are steps like any other, so the command stays queued until the last has run.

use super::{ProcedureState, state::Canceling};
use crate::model::{Code, Command, Error, Held, Progress, Result, Save, Status};

/// What the holder of a procedure's lock does about a cancel.
pub(crate) enum OnCancel {
    /// Make this save, after which the procedure's runs are its undos.
    Begin(Box<Save>),
    /// Make this save, which applies the command: the procedure has done nothing.
    Apply(Box<Save>),
    /// It has begun.
    Underway,
    /// It has begun, and has faulted the instance. The command ends with this.
    Failed(Error),
}

impl Held {
    /// Like [`Held::prepare_command`]. One that ends the procedure also deals with the messages that it has not received.
    pub(crate) fn command_procedure(&self, command: &Command) -> Save {
        let mut save = self.prepare_command(command);
        if save.instance.status.is_finished() {
            // A state that cannot be read must not keep an operator from ending the instance.
            let letters =
                ProcedureState::read(self.instance.state.as_ref()).and_then(|it| it.unread_letters(&self.instance));
            save.posts.extend(letters.unwrap_or_default());
        }
        save
    }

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
            (None, _) if !state.has_input() => return Ok(OnCancel::Apply(Box::new(self.command_procedure(command)))),
            (None, _) => {
                state.waiting.clear();
                state.restore_errors();
            }
        }
        state.canceling = Some(Canceling { command: command.id, reason: command.reason.clone() });
        let mut save = Save { entry: Some(self.command_entry(command)), ..self.unchanged() };
        save.resume();
        save.instance.enter(Status::Active);
        (save.instance.timers, save.instance.waiting_for) = Default::default();
        save.progress = Progress { run_at: Some(save.prepared_at), ..Default::default() };
        self.append(&mut save, state, true)?;
        Ok(OnCancel::Begin(Box::new(save)))
    }
}
