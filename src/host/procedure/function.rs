//! Runs a procedure's function as far as its recorded results take it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    asking::ask,
    context::ProcedureContext,
    definition::Procedure,
    ledger::{Ask, Ledger},
    step::thrown,
};
use crate::{
    host::{
        catching,
        errors::{Step, StepError},
        workflow::{encode, read_message},
    },
    model::{Json, procedure::Thrown},
};

pub(super) struct Function {
    future: BoxFuture<'static, (Step<Json>, Option<String>)>,
    ledger: Arc<Mutex<Ledger>>,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Function {
    fn new(ledger: Arc<Mutex<Ledger>>, future: impl Future<Output = Step<Json>> + Send + 'static) -> Self {
        Self { future: catching::run(future).boxed(), ledger, woken: Arc::new(Woken(true.into())) }
    }

    /// Fails if the input cannot be read.
    pub(super) fn of<P: Procedure>(cx: ProcedureContext, input: Option<Json>) -> Step<Self> {
        let input = read_message(P::NAME, input.as_ref())?;
        Ok(Self::new(cx.ledger.clone(), async move { encode("result", &P::run(&cx, input).await?) }))
    }

    /// The function that undoes what this one has done.
    pub(super) fn into_undo(mut self) -> Self {
        self.advance();
        let ledger = self.ledger.clone();
        drop(self);
        let undos = ledger.lock().undos();
        Self::new(ledger.clone(), async move {
            for (name, work) in undos? {
                ask(&ledger, name, Ask::Step(work)).await?;
            }
            Ok(Json::null())
        })
    }

    /// Says how it has ended, if it has. It must not be advanced after that.
    pub(super) fn advance(&mut self) -> Option<Result<Json, Thrown>> {
        let waker = Waker::from(self.woken.clone());
        loop {
            while self.woken.0.swap(false, SeqCst) {
                let polled = self.future.poll_unpin(&mut Context::from_waker(&waker));
                let mistake = self.ledger.lock().mistake.take();
                match (mistake, polled) {
                    (Some(mistake), _) => return Some(Err(thrown(&mistake, None))),
                    (None, Poll::Ready((end, place))) => {
                        return Some(end.map_err(|error| self.trace_back(&error, place)));
                    }
                    (None, Poll::Pending) => {}
                }
            }
            let mut ledger = self.ledger.lock();
            match ledger.answer_next() {
                Some(answered) => answered.wake(),
                None if ledger.is_waiting() => return None,
                None => {
                    let advice =
                        "the procedure awaits something that its context did not give it; do that inside a step";
                    return Some(Err(thrown(&StepError::fault("bad-await", advice), None)));
                }
            }
        }
    }

    fn trace_back(&self, error: &StepError, place: Option<String>) -> Thrown {
        let unhandled =
            std::mem::take(&mut self.ledger.lock().errors).into_iter().rfind(|(_, failure)| failure == error.failure());
        Thrown { step: unhandled.map(|(name, _)| name), ..thrown(error, place) }
    }
}
