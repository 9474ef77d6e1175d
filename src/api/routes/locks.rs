//! Beginning a step. The daemon remembers nothing between a host's calls, so any daemon can take the next.

use std::time::{Duration, Instant};

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::grants::Granted;
use crate::{
    api::{
        Shared,
        body::{Sent, reply},
        limits::{LOCK_WAIT, WAITERS},
        params::{Id, NoParams},
        refusal::{Answer, Limit},
    },
    engine::{self, Begun, Holder, Taker},
    model::{
        Code, Creation, Error, InstanceId, LockId, LockRequest, OwnerId, Purpose, Result, Service, Target, VirtualPath,
        parse_duration,
    },
    provider::WaitPolicy,
    settings::OnLocked,
};

/// Asks for an instance, named by `workflow` and `key` or by `instance`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LockBody {
    owner: OwnerId,
    #[serde(rename = "for")]
    purpose: Option<For>,
    /// The workflow's name. An instance of another workflow is not found.
    workflow: Option<String>,
    /// The host's site. An instance of another site is not found. It may be left out with `create`, or while only one
    /// site has the key.
    site: Option<String>,
    /// A key of the instance.
    key: Option<String>,
    instance: Option<InstanceId>,
    create: Option<CreateBody>,
    /// The version of the host's workflow. Newer state is refused with `too-new`; left out, any is taken.
    version: Option<u32>,
    /// The sender's id for the message. A repeat gets the earlier reply, without a step.
    message_id: Option<String>,
    /// With `"for": "run"`: the host also handles posted messages and the ends of children.
    inbox: Option<bool>,
    /// Those of the host's workflows that are procedures.
    #[serde(default)]
    procedures: Vec<String>,
    on_locked: Option<OnLocked>,
    /// How long a retrying policy waits, such as `5s`. The default is the daemon's `host.lock_wait`.
    #[schema(examples("5s"))]
    lock_wait: Option<String>,
}

/// What the lock is for: a message (the default), a control request, or the control request `run`.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum For {
    Message,
    Control,
    Run,
}

/// Creates the instance, with its host at this site and virtual path, if it does not exist.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CreateBody {
    site: String,
    path: VirtualPath,
}

impl LockBody {
    fn request(&self, lock: LockId) -> Result<LockRequest> {
        let workflow = |needs| self.workflow.clone().ok_or_else(|| Error::invalid(format!("{needs} needs workflow")));
        let target = match (self.instance, &self.key) {
            (Some(id), None) => Target::Id(id),
            (None, Some(key)) => Target::Key { workflow: workflow("key")?, key: key.clone() },
            _ => return Err(Error::invalid("give either instance, or workflow and key")),
        };
        let purpose = match self.purpose.unwrap_or(For::Message) {
            For::Message => Purpose::Message { id: self.message_id.clone() },
            _ if self.message_id.is_some() || self.create.is_some() => {
                return Err(Error::invalid("message_id and create go only with \"for\": \"message\""));
            }
            For::Control => Purpose::Control,
            For::Run => Purpose::Run,
        };
        let create = self.create.as_ref().map(|CreateBody { site, path }| -> Result<_> {
            Ok(Creation { service: Service::new(site, path.as_str())?, workflow: workflow("create")? })
        });
        let request = LockRequest {
            lock,
            site: self.site.clone(),
            create: create.transpose()?,
            version: self.version,
            alone: true,
            ..LockRequest::new(self.owner, target, purpose)
        };
        request.check().map(|()| request)
    }

    fn wait_policy(&self, shared: &Shared) -> Result<WaitPolicy> {
        let wait = |text| {
            parse_duration(text).filter(|wait| *wait <= LOCK_WAIT).ok_or_else(|| {
                let most = humantime::format_duration(LOCK_WAIT);
                Error::invalid(format!("lock_wait must be a duration such as \"5s\", and may be at most {most}"))
            })
        };
        let defaults = &shared.settings().host;
        Ok(WaitPolicy {
            on_locked: self.on_locked.unwrap_or(defaults.on_locked),
            lock_wait: self.lock_wait.as_deref().map_or(Ok(defaults.lock_wait), wait)?,
        })
    }
}

/// Locks and loads an instance. Asking again with the same id gives the same answer.
#[utoipa::path(put, path = "/v1/locks/{lock}", tag = "hosts",
    params(("lock" = LockId, Path, description = "A new UUID.")),
    request_body = LockBody,
    responses((status = 200, description = "What to do.", body = Granted)),
)]
pub(super) async fn take_lock(
    State(shared): State<Shared>,
    _: NoParams,
    Id(lock): Id<LockId>,
    Sent(body, _): Sent<LockBody>,
) -> Answer {
    let (providers, request, mut wait_policy) = (shared.providers()?, body.request(lock)?, body.wait_policy(&shared)?);
    let place = (wait_policy.on_locked != OnLocked::NoRetry).then(|| shared.waiters().try_acquire());
    let crowded = matches!(place, Some(Err(_)));
    if crowded {
        wait_policy.on_locked = OnLocked::NoRetry;
    }
    let version_of = |_: &str| Some(body.version.unwrap_or(u32::MAX));
    let (workflow, starts) = (body.workflow.as_deref(), body.create.is_some());
    let taker = Taker {
        holder: Holder::Remote,
        workflow,
        starts,
        takes_posts: body.inbox.unwrap_or_default(),
        journal: shared.settings().journal,
        version_of: &version_of,
        is_procedure: &|name| body.procedures.iter().any(|own| own == name),
    };
    let started = Instant::now();
    let begun = tokio::select! {
        biased;
        begun = engine::begin(&providers, &request, wait_policy, &taker) => begun?,
        error = stopped(&shared) => return Err(error.into()),
    };
    let outcome = if matches!(begun, Begun::Busy(_)) { "locked" } else { "granted" };
    shared.metrics().lock_wait(outcome, started.elapsed());
    match Granted::new(begun, &body.procedures) {
        Ok(granted) => reply(&shared, &granted),
        Err(error) if crowded => {
            Err(Limit::Waiters
                .refuse(Code::Locked, format!("{error}, and {WAITERS} lock requests are waiting already")))
        }
        Err(error) => Err(error.into()),
    }
}

async fn stopped(shared: &Shared) -> Error {
    shared.stopping().cancelled().await;
    // A lock that is free is granted in this time; only a wait is cut short.
    tokio::time::sleep(Duration::from_millis(500)).await;
    Error::unavailable("the daemon is shutting down; send the same request again")
}
