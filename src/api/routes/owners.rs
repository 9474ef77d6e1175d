//! A host's registration and its lease (I3).

use std::time::Duration;

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Number;
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        body::Sent,
        params::{Id, NoParams},
        refusal::Answer,
    },
    model::{Error, LockId, Owner, OwnerId, Renewal, Schedule, Serves, Service, VirtualPath},
    settings::HostSettings,
};

/// A host process that is starting.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"machine": "web-01"})))]
pub(super) struct OwnerBody {
    /// The machine it runs on, which operators see on its locks.
    machine: String,
    /// How long its locks outlive its last renewal. The default is the daemon's `host.lease`.
    #[schema(minimum = 0.1, maximum = 86400)]
    lease_seconds: Option<f64>,
    /// Its site. With `path` and `workflows`, it lets senders post without knowing either.
    site: Option<String>,
    /// Its virtual path.
    path: Option<VirtualPath>,
    /// The names of its workflows.
    workflows: Option<Vec<String>>,
    /// Whether it pulls its work, so that operators are not told that nobody serves it.
    pull: Option<bool>,
    /// Schedules to put in the store, each in place of any with its name.
    schedules: Option<Vec<Schedule>>,
}

impl OwnerBody {
    fn serves(&self) -> Result<Option<Serves>, Error> {
        let (workflows, pulls) = (self.workflows.clone().unwrap_or_default(), self.pull.unwrap_or_default());
        match (&self.site, &self.path) {
            (Some(site), Some(path)) => {
                Ok(Some(Serves { service: Service::new(site, path.as_str())?, workflows, pulls }))
            }
            (None, None) if workflows.is_empty() && !pulls && self.schedules.is_none() => Ok(None),
            _ => Err(Error::invalid("site and path go together, and workflows, pull and schedules need them")),
        }
    }
}

/// A host's registration.
#[derive(Serialize, ToSchema)]
pub(super) struct Registration {
    /// The `owner` of its locks.
    id: OwnerId,
    /// Renew every third of this.
    #[schema(value_type = f64)]
    lease_seconds: Option<Number>,
}

/// Registers a host process and starts its lease.
#[utoipa::path(post, path = "/v1/owners", tag = "hosts", request_body = OwnerBody, responses(
    (status = 201, description = "It is registered.", body = Registration),
))]
pub(super) async fn register_owner(
    State(shared): State<Shared>,
    _: NoParams,
    Sent(body, _): Sent<OwnerBody>,
) -> Answer<(StatusCode, Json<Registration>)> {
    let lease = body.lease_seconds.map_or(Ok(shared.settings().host.lease), lease_of)?;
    let owner = Owner { id: OwnerId::generate(), serves: body.serves()?, machine: body.machine, lease };
    let (providers, schedules) = (shared.providers()?, body.schedules.unwrap_or_default());
    schedules.iter().try_for_each(|schedule| schedule.ticks().map(drop))?;
    providers.store.register_owner(&owner).await?;
    if let Some(serves) = &owner.serves {
        let declaring = providers.acting_as(owner.actor()).schedules;
        for schedule in schedules {
            declaring.replace(serves.declare(schedule)).await?;
        }
    }
    // A client that reads whole seconds into an integer would fail on `10.0`.
    let lease_seconds =
        if lease.subsec_nanos() == 0 { Some(lease.as_secs().into()) } else { Number::from_f64(lease.as_secs_f64()) };
    Ok((StatusCode::CREATED, Json(Registration { id: owner.id, lease_seconds })))
}

fn lease_of(seconds: f64) -> Result<Duration, Error> {
    let allowed = HostSettings::LEASES;
    Duration::try_from_secs_f64(seconds).ok().filter(|lease| allowed.contains(lease)).ok_or_else(|| {
        let (least, most) = (allowed.start().as_secs_f64(), allowed.end().as_secs_f64());
        Error::invalid(format!("lease_seconds must be from {least} to {most}"))
    })
}

/// A host's sign of life.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RenewalBody {
    /// Every lock that it holds or is asking for. Its other locks are freed once they are older than a lease.
    locks: Vec<LockId>,
}

/// Renews a host's lease, even one that has run out.
#[utoipa::path(put, path = "/v1/owners/{id}", tag = "hosts", params(("id" = OwnerId, Path)),
    request_body = RenewalBody,
    responses((status = 200, description = "The lease is renewed.", body = Renewal)),
)]
pub(super) async fn renew_owner(
    State(shared): State<Shared>,
    _: NoParams,
    Id(id): Id<OwnerId>,
    Sent(body, _buffer): Sent<RenewalBody>,
) -> Answer<Json<Renewal>> {
    Ok(Json(shared.providers()?.store.renew(id, &body.locks).await?))
}

/// Frees all of a host's locks and forgets it.
#[utoipa::path(delete, path = "/v1/owners/{id}", tag = "hosts", params(("id" = OwnerId, Path)), responses(
    (status = 204, description = "It is no longer registered."),
))]
pub(super) async fn remove_owner(State(shared): State<Shared>, _: NoParams, Id(id): Id<OwnerId>) -> Answer<StatusCode> {
    shared.providers()?.store.remove_owner(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
