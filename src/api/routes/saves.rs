//! Saving the result of a step.

use std::collections::BTreeMap;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        body::Sent,
        params::{Id, NoParams},
        refusal::Answer,
    },
    host::locking::Locker,
    model::{Changes, Code, Error, Failure, Fence, InstanceId, Json, LockId, SaveId, Status, When},
};

/// What a step changed. A field that is left out keeps its value.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SaveBody {
    instance: InstanceId,
    fence: Fence,
    /// `active` if there is more to do now, `idle` to wait, or a finished status.
    status: Option<Status>,
    /// The version that wrote `state`. The default is that of the lock request.
    version: Option<u32>,
    /// The new state.
    #[serde(default, deserialize_with = "Json::present")]
    #[schema(value_type = Json)]
    state: Option<Json>,
    /// Timers to set, each to a time or to a duration such as `3d`; null removes one.
    #[schema(value_type = Option<BTreeMap<String, Option<String>>>)]
    timers: Option<BTreeMap<String, Option<When>>>,
    /// Properties to set; null removes one.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    properties: Option<BTreeMap<String, crate::model::Property>>,
    /// All the instance's keys.
    keys: Option<Vec<String>>,
    /// All that it waits for.
    waiting_for: Option<Vec<String>>,
    /// The answer to the message, remembered if the message has an id.
    #[serde(default, deserialize_with = "Json::present")]
    #[schema(value_type = Json)]
    reply: Option<Json>,
    /// Faults the instance. Nothing else is written.
    fault: Option<FailureBody>,
    /// Has the timer or unfinished work tried again later. Nothing else is written.
    retry: Option<FailureBody>,
    /// Keeps the lock after the save.
    keep_lock: Option<bool>,
}

/// Why a step failed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct FailureBody {
    /// A short name for the kind of failure, to filter and group by.
    code: String,
    /// What happened.
    message: Option<String>,
}

impl From<FailureBody> for Failure {
    fn from(FailureBody { code, message }: FailureBody) -> Self {
        Self { code, message: message.unwrap_or_default() }
    }
}

impl From<SaveBody> for Changes {
    fn from(body: SaveBody) -> Self {
        Self {
            status: body.status,
            version: body.version,
            state: body.state,
            timers: body.timers.unwrap_or_default(),
            properties: body.properties.unwrap_or_default(),
            keys: body.keys,
            waiting_for: body.waiting_for,
            reply: body.reply,
            fault: body.fault.map(Failure::from),
            retry: body.retry.map(Failure::from),
            keep_lock: body.keep_lock.unwrap_or_default(),
        }
    }
}

/// A save that is durable.
#[derive(Serialize, ToSchema)]
pub(super) struct SaveReceipt {
    /// The fence for the next save, if the lock was kept.
    fence: Fence,
    /// Present if the lock was kept and somebody waits for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    wanted: bool,
}

/// Saves and releases. If the answer is lost, send the same bytes again.
#[utoipa::path(post, path = "/v1/locks/{lock}/save", tag = "hosts", params(("lock" = LockId, Path)),
    request_body = SaveBody,
    responses((status = 200, description = "It is saved.", body = SaveReceipt)),
)]
pub(super) async fn save(
    State(shared): State<Shared>,
    _: NoParams,
    Id(lock): Id<LockId>,
    Sent(body, buffer): Sent<SaveBody>,
) -> Answer<axum::Json<SaveReceipt>> {
    let store = shared.providers()?.store;
    let (id, instance, fence) = (SaveId::of_request(lock, buffer.as_ref()), body.instance, body.fence);
    let receipt = match store.held(lock).await?.filter(|held| held.instance.id == instance && held.fence == fence) {
        Some(held) => {
            let mut save = held.prepare(body.into())?;
            save.id = id;
            let saved = Locker::new(store).save(&save).await?;
            SaveReceipt { fence: saved.fence, wanted: saved.wanted && save.keep_lock }
        }
        None if store.was_saved(instance, id).await? => SaveReceipt { fence: Fence(fence.0 + 1), wanted: false },
        None => {
            let message =
                format!("lock {lock} does not hold instance {instance} at fence {fence}; this request was not saved");
            return Err(Error::new(Code::LockLost, message).into());
        }
    };
    Ok(axum::Json(receipt))
}
