//! Posting messages, and waiting for replies and results.

use axum::{Extension, extract::State, http::StatusCode, response::IntoResponse};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        access::Traced,
        body::{SentList, parse_item, reply},
        params::{NoParams, Params},
        refusal::Answer,
        waiting,
    },
    host::{SendError, problem::Problem},
    model::{Awaited, Error, Finished, InstanceId, Json, Post, PostId, Target},
};

/// Posts that are durable.
#[derive(Serialize, ToSchema)]
struct Receipt {
    /// Their numbers in the inbox, in order.
    posted: Vec<PostId>,
}

/// A posted message has been handled.
#[derive(Serialize, ToSchema)]
struct Replied {
    reply: Json,
}

/// Posts a message, or an array of them in one commit. With `wait`, a single one is answered with its reply.
#[utoipa::path(post, path = "/v1/messages", tag = "messages", request_body = Post, responses(
    (status = 202, description = "It is accepted, and has not been handled yet.", body = Receipt),
    (status = 200, description = "It has been handled.", body = Replied),
    (status = 404, description = "`not-found`: no instance has that id.", body = Problem, content_type = "application/problem+json"),
    (status = 422, description = "It is a dead letter.", body = Problem, content_type = "application/problem+json"),
    (status = 500, description = "Its step has faulted the instance.", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn post_messages(
    State(shared): State<Shared>,
    _: NoParams,
    Extension(Traced(traceparent)): Extension<Traced>,
    sent: SentList,
) -> Answer {
    let (providers, mut posts) = (shared.providers()?, Vec::<Post>::new());
    for (item, number) in sent.items()?.into_iter().zip(1..) {
        posts.push(parse_item(item).map_err(|mut refusal| {
            if sent.is_array() {
                refusal.error = refusal.error.at(format_args!("post {number}"));
            }
            refusal
        })?);
    }
    posts.iter_mut().for_each(|post| post.traceparent = post.traceparent.or(traceparent));
    let posted = match &posts[..] {
        [post @ Post { wait: Some(_), .. }] if !sent.is_array() => {
            let _place = waiting::admit(&shared, post.wait)?;
            match providers.posts.call_until(post, shared.stopping().cancelled()).await? {
                (_, Awaited::Reply(answer)) => return reply(&shared, &Replied { reply: answer }),
                (_, Awaited::Dead(failure)) => return Ok(SendError::Rejected(failure).into_response()),
                (_, Awaited::Faulted(failure)) => return Ok(SendError::Faulted(failure).into_response()),
                (id, Awaited::Pending) => vec![id],
            }
        }
        _ if posts.iter().any(|post| post.wait.is_some()) => {
            return Err(Error::invalid("wait goes only with a single message, not in an array").into());
        }
        _ => providers.posts.post(&posts).await?,
    };
    Ok((StatusCode::ACCEPTED, axum::Json(Receipt { posted })).into_response())
}

/// Waits for an instance, named by `workflow` and `key` or by `instance`, to finish.
#[utoipa::path(get, path = "/v1/results", tag = "messages",
    params(
        ("instance" = Option<InstanceId>, Query),
        ("workflow" = Option<String>, Query),
        ("key" = Option<String>, Query),
        ("site" = Option<String>, Query, description = "The site, if several have the key."),
        ("wait" = Option<String>, Query, description = "How long to wait, such as `30s`."),
    ),
    responses(
        (status = 200, description = "It has finished.", body = Finished),
        (status = 202, description = "It has not."),
        (status = 404, description = "`not-found`.", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn await_result(State(shared): State<Shared>, mut params: Params) -> Answer {
    let named = (params.take("instance", str::parse)?, params.text("workflow")?, params.text("key")?);
    let (site, wait) = (params.text("site")?, params.take("wait", str::parse)?);
    params.finish()?;
    let target = match named {
        (Some(id), None, None) => Target::Id(id),
        (None, Some(workflow), Some(key)) => Target::Key { workflow, key },
        _ => return Err(Error::invalid("give either instance, or workflow and key").into()),
    };
    let (providers, (wait, _place)) = (shared.providers()?, waiting::admit(&shared, wait)?);
    let finished = shared.stopping().run_until_cancelled(providers.posts.result(&target, site.as_deref(), wait)).await;
    let Some(instance) = finished.transpose()?.flatten() else { return Ok(StatusCode::ACCEPTED.into_response()) };
    reply(&shared, &Finished::from(instance))
}
