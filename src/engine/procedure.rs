//! Begins a run of a procedure, which is the same whatever prompted it.

use super::{
    commit::save_twice,
    holder::{Begun, Holder},
};
use crate::{
    model::{
        Action, Code, Error, Failure, Held, InstanceId, Purpose, Result, Trigger,
        limits::quoted,
        procedure::{OnCancel, ProcedureState},
    },
    provider::Store,
};

/// For a lock that has something to do. Unless the answer is a step, the lock ends up released.
pub(super) async fn begin(store: &dyn Store, mut held: Box<Held>, purpose: &Purpose, holder: Holder) -> Result<Begun> {
    let (id, command) = (held.instance.id, held.found.as_mut().and_then(|found| found.command.take()));
    let answer = match (purpose, command) {
        (Purpose::Message { .. }, _) => {
            Err(Error::invalid(format!("{} is a procedure: post the message instead", quoted(&held.instance.workflow))))
        }
        // A run may hold its lock for hours, so a command that waits goes first.
        (_, Some(command)) if command.action != Action::Cancel => {
            return save_twice(store, &held.command_procedure(&command)).await.map(|_| Begun::Nothing);
        }
        (_, command) => match command.map_or(Ok(OnCancel::Underway), |command| held.cancel_procedure(&command)) {
            Ok(OnCancel::Underway) if *purpose == Purpose::Run => {
                return run(store, held, holder).await;
            }
            Ok(OnCancel::Apply(save)) => return save_twice(store, &save).await.map(|_| Begun::Nothing),
            Ok(OnCancel::Begin(save)) => {
                save_twice(store, &save).await?;
                return if *purpose == Purpose::Run { Ok(Begun::Nothing) } else { Err(undoing(id)) };
            }
            Ok(OnCancel::Underway) => Err(undoing(id)),
            Ok(OnCancel::Failed(error)) => Err(error),
            Err(unreadable) => {
                save_twice(store, &held.prepare_fault(&Failure::new("bad-state", &unreadable.message))).await?;
                return Err(Error::new(Code::UndoFailed, format!("instance {id} cannot be undone: {unreadable}")));
            }
        },
    };
    store.release(held.lock).await?;
    answer
}

/// A procedure's input is its first message.
async fn run(store: &dyn Store, mut held: Box<Held>, holder: Holder) -> Result<Begun> {
    let first = held.found.as_ref().and_then(|found| found.post.clone());
    let (trace, input) = match (ProcedureState::read(held.instance.state.as_ref()), first) {
        (Ok(state), _) if state.has_input() => (state.trace, None),
        (Ok(_), Some((post, input))) => (post.traceparent, Some(input)),
        (state, _) => {
            let cause =
                state.err().map_or_else(|| "it has no input, and no message waits".to_owned(), |error| error.message);
            (held.trigger, held.message) = (None, None);
            return save_twice(store, &held.prepare_fault(&Failure::new("bad-state", &cause)))
                .await
                .map(|_| Begun::Nothing);
        }
    };
    // Otherwise nothing in the store would show that a report which cannot even be read is a procedure's.
    if holder == Holder::Remote && held.appended_bytes.is_none() && !held.created {
        store.assign(held.lock, &Trigger::Run).await?;
    }
    (held.trigger, held.message, held.step.span) = (Some(Trigger::Run), input, trace);
    Ok(Begun::Step(held, Trigger::Run))
}

/// A dispatcher tries again after `locked` without counting an attempt.
fn undoing(id: InstanceId) -> Error {
    Error::new(Code::Locked, format!("instance {id} is being undone"))
}
