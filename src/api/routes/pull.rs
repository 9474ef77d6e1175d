//! Work for a host that asks for it. The daemon claims and begins the steps, and remembers nothing of them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::extract::State;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, timeout_at},
};
use utoipa::ToSchema;

use super::grants::Granted;
use crate::{
    api::{
        Shared,
        body::{Sent, reply},
        limits::PULLED_STEPS,
        params::NoParams,
        refusal::Answer,
        waiting,
    },
    dispatch::NOT_APPLIED,
    engine::{self, Begun, Holder, Taker},
    host::problem::Problem,
    model::{
        Claim, ClaimRequest, Code, Error, Failure, InstanceId, Json, KnownService, LockId, LockRequest, OwnerId,
        Purpose, Result, RetrySchedule, Service, Signal, Span, Target, Topic, Trigger, Verdict, VirtualPath,
        limits::STATE_BYTES,
    },
    provider::{Providers, WaitPolicy},
    settings::OnLocked,
};

/// Asks for steps.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PullBody {
    owner: OwnerId,
    /// The host's site.
    site: String,
    /// The host's virtual path.
    path: VirtualPath,
    /// How many steps it has room for. Cancels come on top, even if this is 0.
    #[schema(maximum = 1000)]
    room: usize,
    /// Its workflows, each with its version. Left out, it takes any.
    workflows: Option<BTreeMap<String, u32>>,
    /// Those of them that are procedures.
    #[serde(default)]
    procedures: Vec<String>,
    /// How long to wait for a first step, such as `30s`.
    #[schema(value_type = Option<String>)]
    wait: Option<Span>,
}

/// A step that has begun.
#[derive(Serialize, ToSchema)]
struct PulledStep {
    /// Save under this lock, and name it in renewals until then.
    lock: LockId,
    #[serde(flatten)]
    granted: Granted,
    #[serde(skip)]
    bytes: usize,
}

/// The answer to a pull.
#[derive(Serialize, ToSchema)]
struct Pulled {
    /// Empty if the time ran out.
    steps: Vec<PulledStep>,
}

/// Gives a host its timers, unfinished work, posted messages and cancels, and applies its other commands for it.
#[utoipa::path(post, path = "/v1/pull", tag = "hosts", request_body = PullBody,
    responses(
        (status = 200, description = "Steps to run side by side.", body = Pulled),
        (status = 404, description = "`not-found`: register again.", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn pull(State(shared): State<Shared>, _: NoParams, Sent(body, _): Sent<PullBody>) -> Answer {
    if body.room > PULLED_STEPS {
        return Err(Error::invalid(format!("room may be at most {PULLED_STEPS}")).into());
    }
    let (wait, _place) = waiting::admit(&shared, body.wait)?;
    let (own, providers) = (Service::new(&body.site, body.path.as_str())?, shared.providers()?);
    let (mut signals, deadline) = (providers.store.signals(Topic::Queue), Instant::now() + wait);
    let puller = Arc::new(Puller { shared: shared.clone(), providers: providers.clone(), body });
    loop {
        let mut services = providers.control.services().await?;
        services.retain(|known| known.service.is_same(&own));
        // A task of its own, so that a host which goes away leaves no claim unreported.
        let round = tokio::spawn(puller.clone().round(services.clone()));
        let (steps, claimed) = round.await.map_err(|panic| Error::new(Code::Internal, panic.to_string()))??;
        if !steps.is_empty() || Instant::now() >= deadline || shared.draining().is_cancelled() {
            return reply(&shared, &Pulled { steps });
        }
        if !claimed {
            let poll = shared.settings().dispatch.poll_interval;
            let due = providers.control.due(poll).await?.into_iter().filter(|(service, _)| service.is_same(&own));
            let pause = due.map(|(_, wait)| wait).min().filter(|_| puller.body.room > 0).unwrap_or(poll);
            let until = deadline.min(Instant::now() + pause);
            shared.draining().run_until_cancelled(news(&mut signals, &services, until)).await;
        }
    }
}

/// Waits until `until`, or until one of the services may have work.
async fn news(signals: &mut Receiver<Signal>, services: &[KnownService], mut until: Instant) {
    let is_own = |id| services.is_empty() || services.iter().any(|known| known.id == id);
    while let Ok(signal) = timeout_at(until, signals.recv()).await {
        match signal {
            Ok(Signal::Due(id, millis)) if is_own(id) => {
                until = until.min(Instant::now() + Duration::from_millis(millis))
            }
            Ok(Signal::Queued(id, _)) if is_own(id) => return,
            Ok(Signal::Missed) | Err(RecvError::Lagged(_)) => return,
            Err(RecvError::Closed) => return tokio::time::sleep_until(until).await,
            Ok(_) => {}
        }
    }
}

struct Puller {
    shared: Shared,
    providers: Providers,
    body: PullBody,
}

impl Puller {
    /// Claims once, and also says whether there was anything to claim.
    async fn round(self: Arc<Self>, services: Vec<KnownService>) -> Result<(Vec<PulledStep>, bool)> {
        let (mut steps, mut claimed, mut room) = (Vec::new(), false, self.body.room);
        for KnownService { service, newest_command, .. } in services {
            if newest_command.is_some() {
                claimed |= self.commands(service.clone(), &mut steps).await?;
            }
            if room > 0 {
                let woken = self.wakes(&service, room, &mut steps).await?;
                (room, claimed) = (room - woken, claimed || woken > 0);
            }
        }
        Ok((steps, claimed))
    }

    async fn commands(&self, service: Arc<Service>, steps: &mut Vec<PulledStep>) -> Result<bool> {
        let (settings, control) = (&self.shared.settings().dispatch, &self.providers.control);
        let request = ClaimRequest {
            service,
            after: Default::default(),
            retries_until: None,
            limit: settings.batch_size,
            lock_for: settings.lock_timeout,
            max_attempts: settings.max_attempts,
            machine: self.shared.settings().machine.as_str().into(),
        };
        let claims = control.claim(&request).await?;
        let begun = join_all(claims.iter().map(|claim| self.begin(claim.instance, Some(claim)))).await;
        let (claimed, mut reports, mut refusal) = (!claims.is_empty(), Vec::new(), None);
        for (claim, begun) in claims.into_iter().zip(begun) {
            let judged = |failure| RetrySchedule::from(settings).verdict(claim.attempt, failure);
            let verdict = match begun {
                Ok(Some(step)) => {
                    steps.push(step);
                    continue;
                }
                Ok(None) => judged(Failure::new(NOT_APPLIED, "the host found nothing to do")),
                Err(error) if self.is_the_hosts(&error) => {
                    refusal = Some(error);
                    Verdict::GiveBack
                }
                Err(error) => judged(error.into()),
            };
            reports.push(claim.report(verdict));
        }
        if !reports.is_empty() {
            control.report(&request.machine, &reports).await?;
        }
        refusal.filter(|_| steps.is_empty()).map_or(Ok(claimed), Err)
    }

    async fn wakes(&self, service: &Service, room: usize, steps: &mut Vec<PulledStep>) -> Result<usize> {
        let wakes = self.providers.control.claim_wakes(service, room).await?;
        let begun = join_all(wakes.iter().map(|wake| self.begin(wake.instance, None))).await;
        let (woken, mut failures, mut bytes) = (wakes.len(), Vec::new(), 0);
        for (wake, begun) in wakes.into_iter().zip(begun) {
            match begun {
                // The answer would be too large. They are woken again in a second.
                Ok(Some(step)) if bytes >= STATE_BYTES => self.providers.store.release(step.lock).await?,
                Ok(step) => steps.extend(step.inspect(|step| bytes += step.bytes)),
                Err(error) if self.is_the_hosts(&error) && steps.is_empty() => return Err(error),
                Err(error) => failures.push((wake, error.into())),
            }
        }
        if !failures.is_empty() {
            self.providers.control.report_wakes(&failures).await?;
        }
        Ok(woken)
    }

    async fn begin(&self, instance: InstanceId, claim: Option<&Claim>) -> Result<Option<PulledStep>> {
        let purpose = if claim.is_some() { Purpose::Control } else { Purpose::Run };
        let request = LockRequest { alone: true, ..LockRequest::new(self.body.owner, Target::Id(instance), purpose) };
        let version_of = |name: &str| self.body.workflows.as_ref().map_or(Some(u32::MAX), |all| all.get(name).copied());
        let taker = Taker {
            holder: Holder::Remote,
            workflow: None,
            starts: false,
            takes_posts: true,
            journal: self.shared.settings().journal,
            version_of: &version_of,
            is_procedure: &|name| self.body.procedures.iter().any(|own| own == name),
        };
        let at_once = WaitPolicy { on_locked: OnLocked::NoRetry, lock_wait: Duration::ZERO };
        let begun = engine::begin(&self.providers, &request, at_once, &taker).await?;
        let mut bytes = 0;
        if let Begun::Step(held, trigger) = &begun {
            bytes = held.instance.state.iter().chain(&held.message).map(|json: &Json| json.text().len()).sum();
            let mut trigger = trigger.clone();
            if let Trigger::Cancel { claim: token, .. } = &mut trigger {
                *token = claim.map(|claim| claim.token);
                self.providers.store.assign(held.lock, &trigger).await?;
            }
        }
        let granted = Granted::new(begun, &self.body.procedures)?;
        Ok((!matches!(granted, Granted::Nothing)).then_some(PulledStep { lock: request.lock, granted, bytes }))
    }

    /// Whether the host has to renew its lease or register again. That is no fault of the instance's.
    fn is_the_hosts(&self, error: &Error) -> bool {
        error.code == Code::LockLost || *error == Error::no_owner(self.body.owner)
    }
}
