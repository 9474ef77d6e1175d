//! An instance's journal, and its repair.

use axum::{Extension, extract::State};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        access::Traced,
        body::{Sent, reply},
        params::{Id, NoParams, PageParams, Params},
        refusal::Answer,
    },
    model::{Code, Error, InstanceId, JournalEntry, Operation, Page, Repair, Repaired, Request, Role, Token},
};

/// Lists an instance's steps, oldest first. Only an operator gets inputs, states and stacks.
#[utoipa::path(get, path = "/v1/instances/{id}/steps", tag = "instances",
    params(
        ("id" = InstanceId, Path),
        ("diff" = Option<bool>, Query, description = "Whether each entry says what it changed."),
        PageParams,
    ),
    responses((status = 200, description = "A page, which ends early if states are large.", body = Page<JournalEntry>)),
)]
pub(super) async fn list_steps(
    State(shared): State<Shared>,
    Extension(token): Extension<Token>,
    Id(id): Id<InstanceId>,
    mut params: Params,
) -> Answer {
    let (diff, with_data) = (params.flag("diff")?.unwrap_or_default(), token.role == Role::Operator);
    reply(&shared, &shared.providers()?.query.steps(id, params.only_page()?, with_data, diff).await?)
}

/// How to repair an instance.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"action": "patch", "with": {"merge": {"total": 5}, "resume": true}, "dry_run": true})))]
pub(super) struct RepairBody {
    /// `patch`, `rewind` or `move`.
    action: Operation,
    with: Repair,
    /// Why, for the record.
    reason: Option<String>,
    /// Only says what would change.
    dry_run: Option<bool>,
}

/// Patches, rewinds or moves an instance. A step that is running is waited for, for up to a minute.
#[utoipa::path(post, path = "/v1/instances/{id}/repairs", tag = "instances", params(("id" = InstanceId, Path)),
    request_body = RepairBody,
    responses((status = 200, description = "What has changed, or would.", body = Repaired)),
)]
pub(super) async fn repair_instance(
    State(shared): State<Shared>,
    _: NoParams,
    Extension(token): Extension<Token>,
    Extension(Traced(traceparent)): Extension<Traced>,
    Id(id): Id<InstanceId>,
    Sent(RepairBody { action, with, reason, dry_run }, _): Sent<RepairBody>,
) -> Answer {
    let request = Request { reason, repair: Some(with), traceparent, ..Request::new(action, &token.name) };
    let repairs = shared.providers()?.repairs;
    // A task of its own, so that a caller who goes away leaves no lock behind.
    let repairing = tokio::spawn(async move {
        if dry_run == Some(true) {
            repairs.rehearse(&request, &[id]).await
        } else {
            repairs.apply(&request, &[id]).await
        }
    });
    let results = repairing.await.map_err(|panic| Error::new(Code::Internal, panic.to_string()))?;
    reply(&shared, &results?.remove(0)?)
}
