//! One run of a procedure under a lock: it starts the steps, reports to the engine, and hands the results back.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use super::{context::ProcedureContext, definition::Procedure, function::Function, ledger::Ledger, step::thrown};
use crate::{
    engine::{Committer, Holder, checkpoint},
    host::{
        builder::Builder,
        errors::{Step, StepError},
        lease::LockHandle,
        runtime::{Definition, Program, Run, Runtime},
    },
    model::{
        Changes, Held, Json, Result, SaveId,
        procedure::{Checkpoint, Checkpointed, FinishedStep, ProcedureState, Standing, Thrown},
    },
};

impl Builder {
    /// Adds a procedure. A host can have any number, beside its other workflows.
    pub fn procedure<P: Procedure>(self) -> Self {
        let code = Program::Procedure(|run| Driver::new(run).drive::<P>().boxed());
        self.define(Definition { name: P::NAME, version: P::VERSION, journal_data: P::JOURNAL_DATA, code })
    }
}

struct Driver<'a> {
    runtime: &'a Arc<Runtime>,
    handle: &'a LockHandle,
    held: &'a mut Held,
    /// A suspect keeps every other instance out, so it yields as soon as it has made progress.
    is_alone: bool,
    ledger: Arc<Mutex<Ledger>>,
    tasks: JoinSet<FinishedStep>,
    running: HashMap<String, AbortHandle>,
    finished: Vec<FinishedStep>,
    is_stopping: bool,
    /// When to report even with nothing new.
    again: Option<Instant>,
    /// Whether the last report said that the procedure only waits, and its answer changed nothing.
    is_idle: bool,
}

impl<'a> Driver<'a> {
    fn new(Run { runtime, handle, held, is_alone }: Run<'a>) -> Self {
        let (ledger, tasks, running, finished) = Default::default();
        Self {
            runtime,
            handle,
            held,
            is_alone,
            ledger,
            tasks,
            running,
            finished,
            is_stopping: false,
            again: None,
            is_idle: false,
        }
    }

    /// Ends when the lock has been released.
    async fn drive<P: Procedure>(mut self) -> Result<()> {
        let mut function = match self.call::<P>() {
            Ok(function) => function,
            Err(error) => {
                let status = if matches!(error, StepError::Reject(_)) { Standing::Rejected } else { Standing::Faulted };
                let report = Checkpoint { status, error: Some(thrown(&error, None)), ..Checkpoint::default() };
                return self.report(report).await.map(drop);
            }
        };
        let mut end = None;
        loop {
            end = end.or_else(|| function.advance());
            self.is_stopping |= self.runtime.closing.is_cancelled();
            self.stop_losers();
            if end.is_none() && !self.is_stopping {
                self.start_steps().await?;
            }
            match self.next_report(&mut end) {
                Some(report) => {
                    if self.report(report).await? {
                        return Ok(());
                    }
                }
                None => self.wait().await,
            }
        }
    }

    fn call<P: Procedure>(&mut self) -> Step<Function> {
        let instance = &self.held.instance;
        let ProcedureState { results, waiting, canceling, .. } =
            ProcedureState::read(instance.state.as_ref()).map_err(|error| StepError::fault("bad-state", error))?;
        self.ledger.lock().learn(results, waiting);
        let input = self.held.message.take().or(self.ledger.lock().result("input")?.value);
        let cx = ProcedureContext {
            ledger: self.ledger.clone(),
            runtime: self.runtime.clone(),
            id: instance.id,
            workflow: instance.workflow.clone(),
            keys: instance.keys.clone(),
            traceparent: self.held.trace(),
        };
        let function = Function::of::<P>(cx, input)?;
        Ok(if canceling.is_some() { function.into_undo() } else { function })
    }

    fn stop_losers(&mut self) {
        let lost = std::mem::take(&mut self.ledger.lock().lost_steps);
        lost.iter().filter_map(|name| self.running.remove(name)).for_each(|task| task.abort());
    }

    async fn start_steps(&mut self) -> Result<()> {
        while self.running.len() < self.runtime.settings.max_steps {
            let Some((name, work)) = self.ledger.lock().next_step() else { break };
            if self.running.contains_key(&name) || self.finished.iter().any(|step| step.name == name) {
                continue;
            }
            self.runtime.lease.valid().await?;
            let span = tracing::info_span!("step", otel.name = name);
            self.running.insert(name.clone(), self.tasks.spawn(work.run(name).instrument(span)));
        }
        Ok(())
    }

    /// `None` if there is nothing to say yet.
    fn next_report(&mut self, end: &mut Option<Result<Json, Thrown>>) -> Option<Checkpoint> {
        while let Some(task) = self.tasks.try_join_next() {
            task.into_iter().for_each(|step| self.note(step));
        }
        let mut report = Checkpoint { steps: std::mem::take(&mut self.finished), ..Checkpoint::default() };
        if self.running.is_empty()
            && let Some(end) = end.take()
        {
            let status = if end.is_ok() { Standing::Done } else { Standing::Faulted };
            return Some(Checkpoint { status, result: end.clone().ok(), error: end.err(), ..report });
        }
        let has_news = self.ledger.lock().fill(&mut report) || !report.steps.is_empty();
        let is_busy = !report.steps.is_empty() || !report.posts.is_empty() || !report.rejects.is_empty();
        report.status = match self.running.is_empty() {
            true if self.is_stopping => Standing::Yielded,
            true if !is_busy => Standing::Idle,
            _ => Standing::Running,
        };
        let is_due = self.handle.take_wanted() || self.again.is_some_and(|again| again <= Instant::now());
        let is_at_rest = report.status == Standing::Running || (report.status == Standing::Idle && self.is_idle);
        (has_news || is_due || !is_at_rest).then_some(report)
    }

    /// Says whether the lock has been released.
    async fn report(&mut self, report: Checkpoint) -> Result<bool> {
        let changes = {
            let own = &mut self.ledger.lock().changes;
            let version = self.runtime.definitions.get(self.held.instance.workflow.as_str()).map(|it| it.version);
            Changes {
                properties: std::mem::take(&mut own.properties),
                keys: own.keys.clone(),
                version,
                ..Changes::default()
            }
        };
        if let Some(Thrown { code, message, .. }) = report.error.as_ref().filter(|_| report.status == Standing::Faulted)
        {
            tracing::warn!(instance = %self.held.instance.id, ?code, error = ?message, "a procedure has faulted its instance");
            tracing::Span::current().record("otel.status_description", code);
        }
        let (by, status) = (Committer { holder: Holder::Local, id: SaveId::generate() }, report.status);
        let step = self.held.step.clone();
        let Checkpointed { results, waiting, again_ms, stop, released } =
            checkpoint(&self.runtime.providers, self.held, report, changes, by).await?;
        (self.held.step.span, self.held.step.knows_workflow) = (step.span, step.knows_workflow);
        self.again = again_ms.map(|ms| Instant::now() + Duration::from_millis(ms));
        self.is_idle = status == Standing::Idle && results.is_empty() && again_ms.is_some();
        self.is_stopping |= stop || self.is_alone;
        self.ledger.lock().learn(results, waiting);
        Ok(released)
    }

    async fn wait(&mut self) {
        let again = async {
            match self.again {
                Some(again) => sleep_until(again).await,
                None => pending().await,
            }
        };
        tokio::select! {
            Some(task) = self.tasks.join_next() => task.into_iter().for_each(|step| self.note(step)),
            () = again => {}
            () = self.handle.wanted() => {}
            () = self.runtime.closing.cancelled(), if !self.is_stopping => {}
        }
    }

    /// One that had ended when it lost its race is recorded all the same, so that a cancel undoes it.
    fn note(&mut self, step: FinishedStep) {
        if self.running.remove(&step.name).is_some() || step.error.is_none() {
            self.finished.push(step);
        }
    }
}
