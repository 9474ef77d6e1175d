//! Runs one step under a lock and makes its end durable (I2, I9).

use std::{pin::pin, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard},
    time::timeout,
};
use tracing::{Instrument, Span, field::Empty};

use super::{
    catching,
    errors::{SendError, Step, StepError},
    lease::LockHandle,
    mailbox::{Answer, Envelope, Mailbox},
    runtime::{Activation, LOCAL_WAIT, Program, Run, Runtime},
};
use crate::{
    engine::{After, Committed, Committer, Holder, commit},
    model::{Changes, Clock, Code, Error, Held, Purpose, Result, SaveId, StepOutcome, TraceParent, Trigger},
};

/// A lock that this host holds, with the instance as last saved.
pub(super) struct HeldLock {
    runtime: Arc<Runtime>,
    pub(super) handle: LockHandle,
    /// Shared with the running step, which ends before this is changed.
    pub(super) held: Arc<Held>,
    /// The clock from which the last step set its timers. It may be further ahead than the one that the save brought.
    pub(super) step_clock: Clock,
    /// Keeps every other step out until a suspect's step has been saved (I8).
    pub(super) alone: Option<OwnedRwLockWriteGuard<()>>,
}

impl HeldLock {
    pub(super) fn new(runtime: Arc<Runtime>, handle: LockHandle, held: Box<Held>) -> Self {
        handle.set_granted();
        Self { runtime, handle, step_clock: held.clock, held: held.into(), alone: None }
    }

    /// Runs a step, commits, and answers `envelope`. The lock is kept, and returned, only if there is more to do with it.
    pub(super) async fn step(mut self, trigger: &Trigger, envelope: &mut Envelope, mailbox: &Mailbox) -> Option<Self> {
        let ended = match self.enter(envelope).await {
            Err(error) => Err(error),
            Ok(_beside_others) => {
                let span = self.prepare(trigger, envelope);
                match self.runtime.definitions[self.held.instance.workflow.as_str()].code {
                    Program::StateMachine(step) => match self.run(step).instrument(span.clone()).await {
                        Some(end) => self.conclude(trigger, end, envelope, mailbox).instrument(span).await,
                        None => Err(self.lock_lost()),
                    },
                    Program::Procedure(run) => {
                        // Whoever woke it would not wait for as long as it may run.
                        envelope.answer(Ok(None));
                        self.run_procedure(run).instrument(span).await.map(|()| (false, Ok(None)))
                    }
                }
            }
        };
        self.alone = None;
        let (kept, answer) = match ended {
            Ok((kept, answer)) => (kept.then_some(self), answer),
            // Before the answer, so that the sender's next message finds the instance free on any host.
            Err(error) => (self.release().map(|()| None).await, Err(error.into())),
        };
        envelope.answer(answer);
        kept
    }

    /// Adds to `held` what only the host knows of the step, and makes its span.
    fn prepare(&mut self, trigger: &Trigger, envelope: &mut Envelope) -> Span {
        let held = Arc::make_mut(&mut self.held);
        let journal_data = self.runtime.definitions[held.instance.workflow.as_str()].journal_data;
        (held.step.limits, held.step.knows_workflow) = (self.runtime.journal.with_data(journal_data), true);
        if matches!(trigger, Trigger::Message(_)) {
            (held.message, held.step.span) = (envelope.message.take(), envelope.traceparent);
        }
        let span = tracing::info_span!(
            parent: None, "step", otel.name = held.span_name(), otel.kind = "consumer", otel.status_description = Empty,
            wfms.workflow = held.instance.workflow, wfms.instance = %held.instance.id,
        );
        held.trace().into_iter().for_each(|parent| parent.adopt(&span));
        held.step.span = TraceParent::of(&span).or(held.step.span);
        span
    }

    /// `None` if the lock is lost meanwhile.
    async fn run(&mut self, step: fn(Activation) -> BoxFuture<'static, Step<Changes>>) -> Option<Step<Changes>> {
        let step = step(Activation { runtime: self.runtime.clone(), held: self.held.clone() });
        let (end, place) = tokio::select! {
            biased;
            ended = catching::run(step) => ended,
            () = self.handle.lost() => return None,
        };
        if let Err(error) = &end {
            Span::current().record("otel.status_description", &error.failure().code);
            Arc::make_mut(&mut self.held).step.stack = place;
        }
        Some(end)
    }

    async fn run_procedure(&mut self, run: for<'a> fn(Run<'a>) -> BoxFuture<'a, Result<()>>) -> Result<()> {
        let (instance, lost) = (self.held.instance.id, self.lock_lost());
        let Self { runtime, handle, held, alone, .. } = self;
        let ended = tokio::select! {
            biased;
            ended = run(Run { runtime, handle, held: Arc::make_mut(held), is_alone: alone.is_some() }) => ended,
            () = handle.lost() => Err(lost),
        };
        ended.inspect_err(|error| tracing::warn!(%instance, %error, "a procedure's run was cut short"))
    }

    /// Waits until a step may start: with no suspect running (I8), and under a lease that is known to run (I3).
    async fn enter(&self, envelope: &Envelope) -> Result<Option<OwnedRwLockReadGuard<()>>> {
        let exclusion = &self.runtime.exclusion;
        let place = if self.alone.is_some() || envelope.nested {
            None
        } else if let Ok(place) = exclusion.clone().try_read_owned() {
            Some(place)
        } else {
            let place = timeout(self.runtime.local_wait(), exclusion.clone().read_owned()).await;
            Some(place.map_err(|_| Error::unavailable("the host is running another instance alone"))?)
        };
        self.runtime.lease.valid().await?;
        if self.handle.is_lost() { Err(self.lock_lost()) } else { Ok(place) }
    }

    /// Says whether the lock is kept, and what to answer.
    async fn conclude(
        &mut self,
        trigger: &Trigger,
        end: Step<Changes>,
        envelope: &mut Envelope,
        mailbox: &Mailbox,
    ) -> Result<(bool, Answer)> {
        let answer = match &end {
            Ok(changes) => Ok(changes.reply.clone()),
            Err(StepError::Reject(failure)) => Err(SendError::Rejected(failure.clone())),
            Err(StepError::Retry(failure) | StepError::RetryWith(failure, _)) => Err(SendError::Retry(failure.clone())),
            Err(StepError::Fault(failure)) => Err(SendError::Faulted(failure.clone())),
        };
        let outcome = end.map_or_else(StepOutcome::from, StepOutcome::Changes);
        let fault_before = self.held.instance.fault.clone();
        let Committed { kept, wanted, refusal } = self.commit(outcome, envelope, mailbox).await?;
        if wanted {
            self.handle.set_wanted();
        }
        let instance = &self.held.instance;
        if let Some(fault) = instance.fault.as_ref().filter(|_| instance.fault != fault_before) {
            tracing::warn!(instance = %instance.id, code = ?fault.code, error = ?fault.message, "a step has faulted its instance");
        }
        Ok(match (trigger, refusal) {
            // Whoever prompted these has nothing more to do, however they ended.
            (Trigger::Timer(_) | Trigger::Run | Trigger::Posted(_), _) => (kept, Ok(None)),
            (_, Some(refusal)) => (kept, Err(SendError::Faulted(refusal.into()))),
            (_, None) => (kept, answer),
        })
    }

    async fn commit(&mut self, outcome: StepOutcome, envelope: &mut Envelope, mailbox: &Mailbox) -> Result<Committed> {
        let Self { runtime, held, .. } = self;
        let (instance, is_control) = (held.instance.id, envelope.purpose == Purpose::Control);
        // Until a save, a suspect must not run beside others, and a rejected first message must leave nothing behind.
        let needs_save = held.is_suspect() || held.created;
        let keep = |After { status, due, saved }| {
            let stays = (due || !runtime.settings.unload_after.is_zero()) && !runtime.closing.is_cancelled();
            status.is_running() && !is_control && (saved || !needs_save) && (stays || !mailbox.is_empty())
        };
        let by = Committer { holder: Holder::Local, id: SaveId::generate() };
        let mut committing = pin!(commit(&runtime.providers, Arc::make_mut(held), Ok(outcome), by, &keep));
        let committed = match timeout(LOCAL_WAIT, &mut committing).await {
            Ok(committed) => committed,
            Err(_) => {
                let unknown = Error::unavailable("the store does not answer; the step may or may not have been saved");
                envelope.answer(Err(unknown.into()));
                committing.await
            }
        };
        committed.inspect_err(|error| tracing::warn!(%instance, %error, "a step was not saved"))
    }

    pub(super) async fn release(self) {
        // If this fails, the next renewals leave the lock out, and the store frees it.
        if !self.handle.is_lost()
            && let Err(error) = self.runtime.providers.store.release(self.held.lock).await
        {
            tracing::debug!(instance = %self.held.instance.id, %error, "a lock was not released");
        }
    }

    fn lock_lost(&self) -> Error {
        let id = self.held.instance.id;
        Error::new(Code::LockLost, format!("instance {id} was terminated, deleted or taken over; nothing was saved"))
    }
}
