//! A procedure's step, with its options, and one attempt at it.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout};

use super::{
    asking::ask,
    ledger::{Ask, Attempt, Ledger, Policy, Work},
};
use crate::{
    host::{
        catching,
        errors::{Step, StepError},
        workflow::encode,
    },
    model::{
        Json, RetryPolicy, Span,
        procedure::{FinishedStep, StepRetry, Thrown},
    },
};

/// A step that runs when it is awaited. See [`ProcedureContext::step`](super::ProcedureContext::step).
#[must_use = "a step runs only when it is awaited"]
pub struct ProcedureStep<'a, T> {
    ledger: &'a Mutex<Ledger>,
    name: String,
    attempt: Attempt,
    undo: Option<Attempt>,
    policy: Policy,
    value: PhantomData<fn() -> T>,
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'static> ProcedureStep<'a, T> {
    pub(super) fn new<F>(ledger: &'a Mutex<Ledger>, name: &str, call: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Step<T>> + Send + 'static,
    {
        let name = ledger.lock().name(format!("step:{name}"));
        let attempt = Arc::new(move |_| call().map(|value| encode("value", &value?)).boxed());
        Self { ledger, name, attempt, undo: None, policy: Policy::default(), value: PhantomData }
    }

    /// Tries it this many times in all, after any error but [`StepError::reject`].
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.policy.attempts = Some(attempts);
        self
    }

    /// Waits this long between attempts, in place of 1 s, doubling up to 60 s.
    pub fn after(mut self, delay: Duration) -> Self {
        self.policy.after = Some(delay);
        self
    }

    /// Stops an attempt that takes longer, and counts it as failed with the code `timeout`.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.policy.timeout = Some(limit);
        self
    }

    /// Has a cancel call `undo` with the step's value, as a step with the same options.
    pub fn undo<F>(mut self, undo: impl Fn(T) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Step> + Send + 'static,
    {
        let name = self.name.clone();
        self.undo = Some(Arc::new(move |value| {
            let undoing = decode(&name, value).map(&undo);
            async { undoing?.await.map(|()| Json::null()) }.boxed()
        }));
        self
    }
}

impl<'a, T: DeserializeOwned + 'a> IntoFuture for ProcedureStep<'a, T> {
    type Output = Step<T>;
    type IntoFuture = BoxFuture<'a, Step<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { ledger, name, attempt, undo, policy, .. } = self;
        let work = Work { attempt, argument: None, policy, has_undo: undo.is_some() };
        ledger.lock().note_undo(&name, undo.map(|attempt| Work { attempt, argument: None, policy, has_undo: false }));
        async move { decode(&name, ask(ledger, name.clone(), Ask::Step(work)).await?.value) }.boxed()
    }
}

/// Viewers see faults but not state, and serde's message may quote the value, so only the log gets that message.
pub(super) fn decode<T: DeserializeOwned>(name: &str, value: Option<Json>) -> Step<T> {
    serde_json::from_str(value.as_ref().map_or("null", Json::text)).map_err(|error| {
        tracing::warn!(?name, error = ?error.to_string(), "a result cannot be read");
        StepError::fault(
            "bad-state",
            format!("the code cannot read the result {name:?}; the host's log has the details"),
        )
    })
}

impl Work {
    pub(super) async fn run(self, name: String) -> FinishedStep {
        let (Self { attempt, argument, policy, has_undo }, started) = (self, Instant::now());
        let limited = async {
            let Some(limit) = policy.timeout else { return attempt(argument).await };
            let late = || StepError::fault("timeout", format!("it took over {}", humantime::format_duration(limit)));
            timeout(limit, attempt(argument)).await.unwrap_or_else(|_| Err(late()))
        };
        let (end, place) = catching::run(limited).await;
        let ms = Some(started.elapsed().as_micros() as f64 / 1000.0);
        match end {
            Ok(value) => FinishedStep { name, value: Some(value), undo: has_undo, ms, ..FinishedStep::default() },
            Err(error) => {
                let retry = policy.retry(&error);
                FinishedStep { name, error: Some(thrown(&error, place)), retry, ms, ..FinishedStep::default() }
            }
        }
    }
}

impl Policy {
    fn retry(self, error: &StepError) -> Option<StepRetry> {
        let own = match error {
            StepError::RetryWith(_, own) => *own,
            StepError::Retry(_) => RetryPolicy::default(),
            StepError::Fault(_) if self.attempts.is_some() => RetryPolicy::default(),
            _ => return None,
        };
        Some(StepRetry { after: own.after.or(self.after).map(Span), max_attempts: own.max_attempts.or(self.attempts) })
    }
}

pub(super) fn thrown(error: &StepError, place: Option<String>) -> Thrown {
    let failure = error.failure().clone();
    Thrown { code: failure.code, message: failure.message, stack: place.unwrap_or_default(), step: None }
}
