//! Waiting messages and dead letters.

use axum::{Extension, extract::State, http::StatusCode};

use crate::{
    api::{
        Shared,
        body::reply,
        params::{Acting, Id, PageParams, Params},
        refusal::Answer,
    },
    model::{Actor, ExplainedPost, InstanceId, Page, PostFilter, PostId, Posted, Role, Token},
    provider::Mend,
};

/// Lists the messages that wait, oldest first. Only an operator gets their text.
#[utoipa::path(get, path = "/v1/inbox", tag = "messages",
    params(
        ("dead" = Option<bool>, Query, description = "Dead letters instead."),
        ("instance" = Option<InstanceId>, Query, description = "Only this instance's."),
        ("workflow" = Option<String>, Query, description = "Only those addressed to this workflow."),
        ("key" = Option<String>, Query, description = "Only those addressed to this key."),
        PageParams,
    ),
    responses((status = 200, description = "A page of messages.", body = Page<ExplainedPost>)),
)]
pub(super) async fn list_inbox(
    State(shared): State<Shared>,
    Extension(token): Extension<Token>,
    mut params: Params,
) -> Answer {
    let filter = PostFilter {
        dead: params.flag("dead")?.unwrap_or_default(),
        instance: params.take("instance", str::parse)?,
        workflow: params.text("workflow")?,
        key: params.text("key")?,
    };
    let Page { items, next } =
        shared.providers()?.inbox.list(&filter, params.only_page()?, token.role == Role::Operator).await?;
    reply(&shared, &Page { items: items.into_iter().map(Posted::explain).collect(), next })
}

/// Has a dead letter delivered again.
#[utoipa::path(post, path = "/v1/inbox/{number}/retry", tag = "messages", params(("number" = PostId, Path), Acting),
    responses((status = 204, description = "It waits again.")),
)]
pub(super) async fn retry_message(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(id): Id<PostId>,
) -> Answer<StatusCode> {
    mend(&shared, Mend::Retry, id, &actor).await
}

/// Deletes a dead letter or a waiting message.
#[utoipa::path(delete, path = "/v1/inbox/{number}", tag = "messages", params(("number" = PostId, Path), Acting),
    responses((status = 204, description = "It is gone.")),
)]
pub(super) async fn discard_message(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(id): Id<PostId>,
) -> Answer<StatusCode> {
    mend(&shared, Mend::Discard, id, &actor).await
}

async fn mend(shared: &Shared, mend: Mend, id: PostId, by: &Actor) -> Answer<StatusCode> {
    shared.providers()?.inbox.mend(mend, &[id], by).await?.pop().transpose()?;
    Ok(StatusCode::NO_CONTENT)
}
