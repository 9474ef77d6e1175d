//! Schedules.

use std::str::FromStr;

use axum::{Extension, extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        body::{Sent, reply},
        limits::PAGE_ITEMS,
        params::{Acting, Id, NoParams, Params},
        refusal::Answer,
    },
    model::{Error, Page, Schedule, ScheduleInfo, Timestamp, Token, When},
};

/// A schedule's name in a route's path.
pub(super) struct Name(String);

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(Self(text.to_owned()))
    }
}

/// Lists the schedules, by name.
#[utoipa::path(get, path = "/v1/schedules", tag = "schedules", responses(
    (status = 200, description = "All of them, in one page.", body = Page<ScheduleInfo>),
))]
pub(super) async fn list_schedules(State(shared): State<Shared>, _: NoParams) -> Answer {
    reply(&shared, &Page { items: shared.providers()?.schedules.list().await?, next: None })
}

/// Adds a schedule. A repeat changes nothing, and another schedule of that name is `key-taken`.
#[utoipa::path(post, path = "/v1/schedules", tag = "schedules", request_body = Schedule,
    params(("replace" = Option<bool>, Query, description = "Changes the schedule of that name instead."), Acting),
    responses((status = 200, description = "It is in the store.", body = ScheduleInfo)),
)]
pub(super) async fn create_schedule(
    State(shared): State<Shared>,
    Extension(token): Extension<Token>,
    mut params: Params,
    sent: Answer<Sent<Schedule>>,
) -> Answer {
    let replaces = params.flag("replace")?.unwrap_or_default();
    let schedules = shared.providers()?.acting_as(params.actor(&token)?).schedules;
    let Sent(schedule, _buffer) = sent?;
    reply(&shared, &if replaces { schedules.replace(schedule).await? } else { schedules.create(schedule).await? })
}

/// One tick of a schedule.
#[derive(Serialize, ToSchema)]
struct Tick {
    #[schema(value_type = chrono::DateTime<chrono::Utc>)]
    at: Timestamp,
}

/// Lists a schedule's coming ticks.
#[utoipa::path(get, path = "/v1/schedules/{name}/ticks", tag = "schedules",
    params(
        ("name" = String, Path),
        ("after" = Option<String>, Query, description = "A time. The default is now."),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "How many. The default is 5."),
    ),
    responses((status = 200, description = "The ticks, in one page.", body = Page<Tick>)),
)]
pub(super) async fn list_ticks(State(shared): State<Shared>, Id(Name(name)): Id<Name>, mut params: Params) -> Answer {
    let (after, limit) = (params.take("after", When::from_str)?, params.limit(PAGE_ITEMS)?.unwrap_or(5));
    params.finish()?;
    let ticks = shared.providers()?.schedules.ticks(&name, after, limit).await?;
    reply(&shared, &Page { items: ticks.into_iter().map(|at| Tick { at }).collect(), next: None })
}

/// Stops a schedule's ticks.
#[utoipa::path(post, path = "/v1/schedules/{name}/pause", tag = "schedules", params(("name" = String, Path), Acting),
    responses((status = 200, description = "It is paused.", body = ScheduleInfo)),
)]
pub(super) async fn pause_schedule(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(Name(name)): Id<Name>,
) -> Answer {
    reply(&shared, &shared.providers()?.acting_as(actor).schedules.set_paused(&name, true).await?)
}

/// Lets a schedule go on from its next tick.
#[utoipa::path(post, path = "/v1/schedules/{name}/resume", tag = "schedules", params(("name" = String, Path), Acting),
    responses((status = 200, description = "It is not paused.", body = ScheduleInfo)),
)]
pub(super) async fn resume_schedule(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(Name(name)): Id<Name>,
) -> Answer {
    reply(&shared, &shared.providers()?.acting_as(actor).schedules.set_paused(&name, false).await?)
}

/// Posts a tick now.
#[utoipa::path(post, path = "/v1/schedules/{name}/run", tag = "schedules", params(("name" = String, Path), Acting),
    responses((status = 202, description = "It is posted.")),
)]
pub(super) async fn run_schedule(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(Name(name)): Id<Name>,
) -> Answer<StatusCode> {
    shared.providers()?.acting_as(actor).schedules.run(&name).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Deletes a schedule. What it has posted stays.
#[utoipa::path(delete, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = String, Path), Acting),
    responses((status = 204, description = "It is gone.")),
)]
pub(super) async fn delete_schedule(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(Name(name)): Id<Name>,
) -> Answer<StatusCode> {
    shared.providers()?.acting_as(actor).schedules.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
