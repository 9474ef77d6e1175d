//! Actions on one instance.

use axum::{Extension, Json, extract::State, http::StatusCode, response::IntoResponse};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        access::Traced,
        body::Sent,
        params::{Acting, Id, NoParams},
        refusal::Answer,
    },
    model::{Accepted, Command, Error, InstanceId, Operation, Receipt, Request, Token},
};

/// What to do to an instance.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"action": "suspend", "reason": "fraud check"})))]
pub(super) struct CommandBody {
    action: Operation,
    /// Why, for the record.
    reason: Option<String>,
    /// Lets a terminate replace a command that is being delivered.
    force: Option<bool>,
}

/// Queues a command for an instance, retries its failed one, or withdraws its queued one.
#[utoipa::path(post, path = "/v1/instances/{id}/commands", tag = "commands", params(("id" = InstanceId, Path)),
    request_body = CommandBody,
    responses(
        (status = 202, description = "The command is queued.", body = Accepted),
        (status = 200, description = "This command was withdrawn.", body = Command),
        (status = 204, description = "The instance was deleted."),
    ),
)]
pub(super) async fn send_command(
    State(shared): State<Shared>,
    _: NoParams,
    Extension(token): Extension<Token>,
    Extension(Traced(traceparent)): Extension<Traced>,
    Id(id): Id<InstanceId>,
    Sent(CommandBody { action, reason, force }, _): Sent<CommandBody>,
) -> Answer {
    if action.is_repair() {
        return Err(Error::invalid(format!("a {action} goes to /v1/instances/{id}/repairs")).into());
    }
    let request = Request { reason, force: force.unwrap_or(false), traceparent, ..Request::new(action, &token.name) };
    operate(&shared, &request, id).await
}

/// Deletes an instance at once.
#[utoipa::path(delete, path = "/v1/instances/{id}", tag = "commands", params(("id" = InstanceId, Path), Acting), responses(
    (status = 204, description = "It is gone."),
))]
pub(super) async fn delete_instance(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(id): Id<InstanceId>,
) -> Answer {
    operate(&shared, &Request { reason: actor.reason, ..Request::new(Operation::Delete, &actor.name) }, id).await
}

async fn operate(shared: &Shared, request: &Request, id: InstanceId) -> Answer {
    Ok(match shared.providers()?.operate_on(request, id).await? {
        Receipt::Queued { command, replaced } => {
            (StatusCode::ACCEPTED, Json(Accepted { command, replaced })).into_response()
        }
        Receipt::Withdrawn(command) => Json(command).into_response(),
        Receipt::Deleted => StatusCode::NO_CONTENT.into_response(),
    })
}
