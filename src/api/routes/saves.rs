//! Ending a step: with a save, or by releasing its lock.

use std::{collections::BTreeMap, fmt};

use axum::{extract::State, http::StatusCode};
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        body::Sent,
        params::{Id, NoParams},
        refusal::{Answer, Refusal},
    },
    engine::{self, Committed, Committer, Holder},
    model::{
        Changes, Error, Failure, Fence, Held, InstanceId, Json, LockId, Result, SaveId, SaveKey, Saved, Status,
        StepOutcome, Trigger, When,
    },
    provider::Store,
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
    /// Has the timer, unfinished work or cancel tried again later. Nothing else is written.
    retry: Option<FailureBody>,
    /// Refuses the message or the cancel, and leaves the instance as it was.
    reject: Option<FailureBody>,
    /// Keeps the lock after the save.
    keep_lock: Option<bool>,
}

/// Why a step failed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct FailureBody {
    /// A short name for the kind of failure, to filter and group by.
    #[schema(value_type = String)]
    code: AnyText,
    /// What happened.
    #[schema(value_type = Option<String>)]
    message: Option<AnyText>,
}

impl From<FailureBody> for Failure {
    fn from(FailureBody { code, message }: FailureBody) -> Self {
        Self { code: code.0, message: message.map(|message| message.0).unwrap_or_default() }
    }
}

/// A string that may be ill-formed, as when a host cuts an error's text in the middle of a surrogate pair.
struct AnyText(String);

impl<'de> Deserialize<'de> for AnyText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = AnyText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<AnyText, E> {
                Ok(AnyText(String::from_utf8_lossy(bytes).into_owned()))
            }
        }

        deserializer.deserialize_bytes(Visitor)
    }
}

impl From<SaveBody> for StepOutcome {
    fn from(body: SaveBody) -> Self {
        match body {
            SaveBody { fault: Some(failure), .. } => Self::Fault(failure.into()),
            SaveBody { retry: Some(failure), .. } => Self::Retry(failure.into()),
            SaveBody { reject: Some(failure), .. } => Self::Reject(failure.into()),
            body => Self::Changes(Changes {
                status: body.status,
                version: body.version,
                state: body.state,
                timers: body.timers.unwrap_or_default(),
                properties: body.properties.unwrap_or_default(),
                keys: body.keys,
                waiting_for: body.waiting_for,
                reply: body.reply,
            }),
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
    sent: Result<Sent<SaveBody>, Refusal>,
) -> Answer<axum::Json<SaveReceipt>> {
    let store = &*shared.providers()?.store;
    let Sent(body, buffer) = match sent {
        Ok(sent) => sent,
        Err(refusal) => return Err(unreadable(store, lock, refusal).await?),
    };
    let (instance, fence, keep) = (body.instance, body.fence, body.keep_lock.unwrap_or_default());
    let id = SaveId::of_request(lock, fence, buffer.as_ref());
    let Some(mut held) = store.held(lock).await?.filter(|held| held.instance.id == instance && held.fence == fence)
    else {
        let Saved { fence, wanted, .. } = store.repeat(SaveKey { instance, lock, fence, id }).await?;
        return Ok(axum::Json(SaveReceipt { fence, wanted }));
    };
    match commit(store, &mut held, Ok(body.into()), id, keep).await? {
        Committed { refusal: Some(error), .. } => Err(faulted(error).into()),
        Committed { wanted, .. } => Ok(axum::Json(SaveReceipt { fence: held.fence, wanted })),
    }
}

/// A body that cannot be read ends its step as any other refused save does.
async fn unreadable(store: &dyn Store, lock: LockId, mut refusal: Refusal) -> Result<Refusal> {
    if refusal.is_final()
        && let Some(mut held) = store.held(lock).await?
    {
        match commit(store, &mut held, Err(refusal.error.clone()), SaveId::generate(), false).await {
            Ok(_) => refusal.error = faulted(refusal.error),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(refusal)
}

fn faulted(refusal: Error) -> Error {
    Error::new(refusal.code, format!("{refusal}; the instance is now faulted"))
}

/// Releases a lock without saving, which rejects a message or a cancel. A lock that is not held is no error.
#[utoipa::path(delete, path = "/v1/locks/{lock}", tag = "hosts", params(("lock" = LockId, Path)), responses(
    (status = 204, description = "The lock is not held."),
))]
pub(super) async fn release_lock(
    State(shared): State<Shared>,
    _: NoParams,
    Id(lock): Id<LockId>,
) -> Answer<StatusCode> {
    let store = &*shared.providers()?.store;
    if let Some(mut held) = store.held(lock).await?.filter(|held| matches!(held.trigger, Some(Trigger::Cancel { .. })))
    {
        let rejected = StepOutcome::Reject(Failure::new("rejected", "the host released the lock"));
        // Any other failure means that the lock has gone already.
        if let Err(error) = commit(store, &mut held, Ok(rejected), SaveId::generate(), false).await
            && error.is_transient()
        {
            return Err(error.into());
        }
    }
    store.release(lock).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn commit(
    store: &dyn Store,
    held: &mut Held,
    outcome: Result<StepOutcome>,
    id: SaveId,
    keep_lock: bool,
) -> Result<Committed> {
    engine::commit(store, held, outcome, Committer { holder: Holder::Remote, id }, &|_| keep_lock).await
}
