//! What a procedure can ask for.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures_util::{TryFutureExt, TryStreamExt, future::select, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    asking::ask,
    ledger::{Ask, Ledger},
    step::{ProcedureStep, decode, thrown},
};
use crate::{
    host::{
        context::property,
        errors::{Step, StepError},
        runtime::Runtime,
        workflow::read_message,
    },
    model::{
        Child, Ending, InstanceId, Json, Post, TraceParent, When,
        procedure::{Rejection, Wait},
    },
};

/// A procedure's way to do anything that has an effect or takes time.
///
/// Each such thing has a name, under which its result is recorded. A name that is used again, as in a loop, is counted.
pub struct ProcedureContext {
    pub(super) ledger: Arc<Mutex<Ledger>>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) id: InstanceId,
    pub(super) workflow: String,
    pub(super) keys: Vec<String>,
    pub(super) traceparent: Option<TraceParent>,
}

impl ProcedureContext {
    /// The instance's id. With a step's name it makes an idempotency key.
    pub fn id(&self) -> InstanceId {
        self.id
    }

    /// The W3C `traceparent` under which it runs, for its calls to other services.
    pub fn traceparent(&self) -> Option<TraceParent> {
        self.traceparent
    }

    /// See [`Context::get`](crate::Context::get).
    pub fn get<T: Clone + Send + Sync + 'static>(&self) -> Step<T> {
        self.runtime.provided()
    }

    /// Calls `work` with `argument`, unless a step of this name has a result already.
    ///
    /// It may run again if its host dies before the result is recorded. Without [`attempts`](ProcedureStep::attempts), only
    /// [`StepError::retry`] has it tried again.
    pub fn step<A, T, F>(
        &self,
        name: &str,
        work: impl Fn(A) -> F + Send + Sync + 'static,
        argument: A,
    ) -> ProcedureStep<'_, T>
    where
        A: Clone + Send + Sync + 'static,
        T: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = Step<T>> + Send + 'static,
    {
        ProcedureStep::new(&self.ledger, name, move || work(argument.clone()))
    }

    /// Waits for a [`Duration`](std::time::Duration) from when it first gets here, or until a time.
    pub async fn sleep(&self, name: &str, until: impl Into<When>) -> Step {
        let name = self.name("sleep", name);
        ask(&self.ledger, name.clone(), Ask::Wait(Wait { name, message: None, until: Some(until.into()) }))
            .await
            .map(drop)
    }

    /// Takes the oldest message of this name, also one that came earlier. One that is no `T` becomes a dead letter.
    pub async fn receive<T: DeserializeOwned>(&self, name: &str) -> Step<T> {
        let received = self.next_message(name, None).await?;
        received.ok_or_else(|| {
            StepError::fault("timeout", format!("the wait for {name:?} ended under an earlier deadline"))
        })
    }

    /// The same, or `None` if none has come in time.
    pub async fn receive_within<T: DeserializeOwned>(&self, name: &str, limit: impl Into<When>) -> Step<Option<T>> {
        self.next_message(name, Some(limit.into())).await
    }

    async fn next_message<T: DeserializeOwned>(&self, wanted: &str, mut until: Option<When>) -> Step<Option<T>> {
        loop {
            let name = self.name("receive", wanted);
            let wait = Wait { name: name.clone(), message: Some(wanted.to_owned()), until };
            let received = ask(&self.ledger, name.clone(), Ask::Wait(wait)).await?;
            let Some(from) = received.from else { return Ok(None) };
            let message = self.ledger.lock().result(&from)?.value.unwrap_or_else(Json::null);
            let name = format!("reject:{name}");
            // One that is a dead letter already may be retried, so it is passed over even if today's code could read it.
            let next = match read_message(&self.workflow, Some(&message)) {
                _ if self.ledger.lock().has(&name) => Ask::Nothing,
                Ok(message) => return Ok(Some(message)),
                Err(error) => Ask::Reject(Rejection { name: name.clone(), message, error: thrown(&error, None) }),
            };
            ask(&self.ledger, name, next).await?;
            until = received.until.map(When::At);
        }
    }

    /// Posts a message, exactly once.
    pub async fn post(&self, post: Post) -> Step {
        let to = post.key.clone().or(post.instance.map(|id| id.to_string())).unwrap_or_default();
        let name = self.name("post", &format!("{}/{to}", post.workflow.as_deref().unwrap_or_default()));
        ask(&self.ledger, name, Ask::Post(Box::new(post))).await.map(drop)
    }

    /// Starts a child of any workflow with this message, and waits for its end, however it ends.
    pub async fn spawn(&self, name: &str, post: Post) -> Step<Child> {
        let name = self.name("child", name);
        let started = ask(&self.ledger, name.clone(), Ask::Post(Box::new(Post { child: true, ..post }))).await?;
        let ended = format!("ended:{}", decode::<InstanceId>(&name, started.value)?);
        decode(&name, ask(&self.ledger, ended, Ask::Nothing).await?.value)
    }

    pub(super) async fn child_result<T: DeserializeOwned>(&self, name: &str, post: Post) -> Step<T> {
        match self.spawn(name, post).await? {
            Child { status: Ending::Completed, result, .. } => decode(name, Some(result)),
            Child { status, .. } => {
                Err(StepError::fault(&format!("child-{status}"), format!("the child {name:?} is {status}")))
            }
        }
    }

    /// Awaits them side by side, up to the first error. For two or three of different types, use `tokio::try_join!`.
    pub async fn all<T, F>(&self, branches: impl IntoIterator<Item = F>) -> Step<Vec<T>>
    where
        F: IntoFuture<Output = Step<T>>,
    {
        // `try_join_all` would hide an error until all the branches before it have ended.
        let placed = |(place, branch): (usize, F)| branch.into_future().map_ok(move |value| (place, value));
        let all: FuturesUnordered<_> = branches.into_iter().enumerate().map(placed).collect();
        Ok(all.try_collect::<BTreeMap<_, _>>().await?.into_values().collect())
    }

    /// Gives the result of whichever ends first, which is the same in every run. The other's steps are stopped.
    pub async fn race<T>(&self, one: impl IntoFuture<Output = T>, other: impl IntoFuture<Output = T>) -> T {
        let first = {
            let (one, other) = (pin!(one.into_future()), pin!(other.into_future()));
            let (first, _) = select(one, other).await.factor_first();
            self.ledger.lock().is_ending_race = true;
            first
        };
        self.ledger.lock().is_ending_race = false;
        first
    }

    /// Sets a value that operators can search and group by. Null removes it.
    pub fn set_property(&self, name: impl Into<String>, value: impl Serialize) {
        let name = name.into();
        match property(&name, &value) {
            Ok(value) => _ = self.ledger.lock().changes.properties.insert(name, value),
            Err(mistake) => _ = self.ledger.lock().mistake.get_or_insert(mistake),
        }
    }

    /// Adds a key by which messages find the instance. One that names another faults it with `key-taken`.
    pub fn add_key(&self, key: impl Into<String>) {
        self.ledger.lock().changes.keys.get_or_insert_with(|| self.keys.clone()).push(key.into());
    }

    fn name(&self, kind: &str, name: &str) -> String {
        self.ledger.lock().name(format!("{kind}:{name}"))
    }
}
