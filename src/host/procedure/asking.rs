//! The future behind everything that a procedure awaits.

use std::{future::poll_fn, task::Poll};

use parking_lot::Mutex;

use super::ledger::{Ask, Ledger};
use crate::{
    host::errors::{Step, StepError},
    model::procedure::Recorded,
};

/// Waits until the driver hands over the result of this name. A step's recorded error is an error.
pub(super) async fn ask(ledger: &Mutex<Ledger>, name: String, ask: Ask) -> Step<Recorded> {
    let (open, mut ask) = (Closing { ledger, name }, Some(ask));
    poll_fn(|task| {
        let mut ledger = ledger.lock();
        if let Some(ask) = ask.take() {
            ledger.ask(&open.name, ask, task.waker().clone());
        }
        if ledger.is_answered(&open.name, task.waker()) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    let recorded = ledger.lock().result(&open.name)?;
    let Some(failure) = recorded.error else { return Ok(recorded) };
    ledger.lock().errors.push((open.name.clone(), failure.clone()));
    Err(StepError::Fault(failure))
}

struct Closing<'a> {
    ledger: &'a Mutex<Ledger>,
    name: String,
}

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.ledger.lock().close(&self.name);
    }
}
