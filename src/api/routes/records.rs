//! The queue, the error log, the history, the record of acts and the state of the farm.

use axum::{Extension, extract::State};

use crate::{
    api::{
        Shared,
        body::reply,
        params::{NoParams, PageParams, Params},
        refusal::Answer,
    },
    model::{
        AuditEntry, AuditFilter, BulkId, Command, ErrorEntry, FarmStatus, HistoryEntry, InstanceId, Page, Role, Token,
    },
};

/// Lists the commands in the queue, oldest first.
#[utoipa::path(get, path = "/v1/queue", tag = "commands", params(PageParams), responses(
    (status = 200, description = "A page of commands.", body = Page<Command>),
))]
pub(super) async fn list_queue(State(shared): State<Shared>, params: Params) -> Answer {
    reply(&shared, &shared.providers()?.query.queue(params.only_page()?).await?)
}

/// Lists the error log, latest attempt first.
#[utoipa::path(get, path = "/v1/errors", tag = "commands", params(PageParams), responses(
    (status = 200, description = "A page of entries.", body = Page<ErrorEntry>),
))]
pub(super) async fn list_errors(State(shared): State<Shared>, params: Params) -> Answer {
    reply(&shared, &shared.providers()?.query.errors(params.only_page()?).await?)
}

/// Lists ended commands, last ended first.
#[utoipa::path(get, path = "/v1/history", tag = "commands",
    params(("instance" = Option<InstanceId>, Query, description = "Only this instance's."), PageParams),
    responses((status = 200, description = "A page of entries.", body = Page<HistoryEntry>)),
)]
pub(super) async fn list_history(State(shared): State<Shared>, mut params: Params) -> Answer {
    let instance = params.take("instance", str::parse)?;
    reply(&shared, &shared.providers()?.query.history(instance, params.only_page()?).await?)
}

/// Lists who did what and why, latest first: ended commands, and every other act of an operator.
#[utoipa::path(get, path = "/v1/audit", tag = "commands",
    params(
        ("instance" = Option<InstanceId>, Query),
        ("key" = Option<String>, Query, description = "Those of the instances that have this key, or had it when they were deleted."),
        ("actor" = Option<String>, Query),
        ("action" = Option<String>, Query, description = "Such as `delete` or `create-token`."),
        ("outcome" = Option<String>, Query, description = "`done`, `refused`, or how a command ended."),
        ("bulk" = Option<BulkId>, Query),
        ("since" = Option<String>, Query, description = "A time, a date, or an age such as `7d`."),
        ("until" = Option<String>, Query, description = "The same."),
        PageParams,
    ),
    responses((status = 200, description = "A page of entries.", body = Page<AuditEntry>)),
)]
pub(super) async fn list_audit(
    State(shared): State<Shared>,
    Extension(token): Extension<Token>,
    mut params: Params,
) -> Answer {
    let (query, mut filter) = (shared.providers()?.query, AuditFilter::default());
    let now = query.now().await?;
    for name in AuditFilter::NAMES {
        params.take(name, |value| filter.set(name, value, now))?;
    }
    let mut page = query.audit(&filter, params.only_page()?).await?;
    if token.role != Role::Operator {
        page.items = page.items.into_iter().map(AuditEntry::without_data).collect();
    }
    reply(&shared, &page)
}

/// Shows the daemons, the hosts and the work that waits for them.
#[utoipa::path(get, path = "/v1/status", tag = "health", responses(
    (status = 200, description = "The farm.", body = FarmStatus),
))]
pub(super) async fn show_status(State(shared): State<Shared>, _: NoParams) -> Answer {
    reply(&shared, &shared.providers()?.status().await?)
}
