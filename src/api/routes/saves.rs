//! Ending a step: with a save, or by releasing its lock.

use axum::{extract::State, http::StatusCode};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::save_body::SaveBody;
use crate::{
    api::{
        Shared,
        body::{Sent, SentList, parse_item},
        params::{Id, NoParams},
        refusal::{Answer, Refusal},
    },
    engine::{self, Committed, Committer, Holder},
    model::{
        Action, Changes, Claim, Error, Failure, Fence, Held, LockId, Result, RetrySchedule, SaveId, SaveKey, Saved,
        StepOutcome, Trigger, procedure::Checkpointed,
    },
    telemetry::{Span, SpanKind},
};

/// A save that is durable.
#[derive(Serialize, ToSchema)]
pub(super) struct SaveReceipt {
    /// The fence for the next save, if the lock was kept.
    fence: Fence,
    /// Present if the lock was kept and somebody waits for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    wanted: bool,
    /// The answer to a procedure's report.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    procedure: Option<Checkpointed>,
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
    match sent {
        Ok(Sent(body, buffer)) => save_one(&shared, lock, body, buffer.as_ref()).await.map(axum::Json),
        Err(refusal) => Err(unreadable(&shared, lock, refusal).await?),
    }
}

/// What became of one save in a list.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum SaveResult {
    Saved(SaveReceipt),
    /// As the error of a single save.
    Refused {
        error: Failure,
    },
}

/// Makes several saves, each with its `lock`, which share commits and succeed or fail on their own.
///
/// If the answer is lost, send the same bytes again.
#[utoipa::path(post, path = "/v1/saves", tag = "hosts", request_body = Vec<SaveBody>,
    responses((status = 200, description = "A result for each, in order.", body = Vec<SaveResult>)),
)]
pub(super) async fn save_all(
    State(shared): State<Shared>,
    _: NoParams,
    sent: SentList,
) -> Answer<axum::Json<Vec<SaveResult>>> {
    #[derive(Deserialize)]
    struct Named {
        lock: LockId,
    }

    let save = async |item: &[u8]| match parse_item::<SaveBody>(item) {
        Ok(body) => {
            save_one(&shared, body.lock.ok_or_else(|| Error::invalid("the save has no lock"))?, body, item).await
        }
        Err(refusal) => match serde_json::from_slice(item) {
            Ok(Named { lock }) => Err(unreadable(&shared, lock, refusal).await?),
            Err(_) => Err(refusal),
        },
    };
    let mut saves = Vec::new();
    for item in sent.items()? {
        saves.push(save(item));
    }
    let result = |saved: Answer<_>| {
        saved.map_or_else(|refusal| SaveResult::Refused { error: refusal.error.into() }, SaveResult::Saved)
    };
    Ok(axum::Json(join_all(saves).await.into_iter().map(result).collect()))
}

async fn save_one(shared: &Shared, lock: LockId, mut body: SaveBody, bytes: &[u8]) -> Answer<SaveReceipt> {
    let (providers, report) = (shared.providers()?, body.procedure.take());
    let (instance, fence, keep) = (body.instance, body.fence, body.keep_lock.unwrap_or_default());
    let id = SaveId::of_request(lock, fence, bytes);
    let mut current = held(shared, lock).await?.filter(|held| held.instance.id == instance);
    let Some(mut held) = current.take_if(|held| held.fence == fence) else {
        let Saved { fence, wanted, .. } = providers.store.repeat(SaveKey { instance, lock, fence, id }).await?;
        let procedure = match report {
            Some(_) => Some(Box::pin(engine::checkpoint_again(&providers, current.as_ref())).await?),
            None => None,
        };
        return Ok(SaveReceipt { fence, wanted, procedure });
    };
    match (body.conclude(&mut held), report) {
        (StepOutcome::Changes(Changes { properties, keys, version, .. }), Some(report)) => {
            let (changes, by) =
                (Changes { properties, keys, version, ..Changes::default() }, Committer { holder: Holder::Remote, id });
            let answer = engine::checkpoint(&providers, &mut held, *report, changes, by).await?;
            Ok(SaveReceipt { fence: held.fence, wanted: false, procedure: Some(answer) })
        }
        (outcome, _) => match commit(shared, &mut held, Ok(outcome), id, keep).await? {
            Committed { refusal: Some(error), .. } => Err(faulted(error).into()),
            Committed { wanted, .. } => Ok(SaveReceipt { fence: held.fence, wanted, procedure: None }),
        },
    }
}

async fn held(shared: &Shared, lock: LockId) -> Result<Option<Held>> {
    let mut held = shared.providers()?.store.held(lock).await?;
    held.iter_mut().for_each(|held| held.step.limits = shared.settings().journal);
    Ok(held)
}

/// The span of a step whose host has made none. It ends with the commit.
fn trace(held: &mut Held, failure: Option<&Failure>) -> Option<Span> {
    let parent = held.trace().filter(|_| held.step.span.is_none())?;
    let ago = (held.clock.earliest() - held.step.began_at).to_std().unwrap_or_default();
    let mut span = Span::start(|| held.span_name(), SpanKind::Consumer, Some(parent), ago);
    span.set("wfms.workflow", || held.instance.workflow.clone());
    span.set("wfms.instance", || held.instance.id.to_string());
    failure.iter().for_each(|failure| span.fail(&failure.code));
    held.step.span = span.traceparent();
    Some(span)
}

/// A body that cannot be read ends its step as any other refused save does.
async fn unreadable(shared: &Shared, lock: LockId, mut refusal: Refusal) -> Result<Refusal> {
    if refusal.is_final()
        && let Some(mut held) = held(shared, lock).await?
    {
        // A procedure's lock has no trigger, and its next run would send the same again.
        if held.trigger.is_none() && (held.appended_bytes.is_some() || held.waiting_posts > 0 && held.created) {
            held.trigger = Some(Trigger::Run);
        }
        match commit(shared, &mut held, Err(refusal.error.clone()), SaveId::generate(), false).await {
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

/// Releases a lock without saving, which rejects a sent message or a cancel. A posted one stays in line. A lock that is not held is no error.
#[utoipa::path(delete, path = "/v1/locks/{lock}", tag = "hosts", params(("lock" = LockId, Path)), responses(
    (status = 204, description = "The lock is not held."),
))]
pub(super) async fn release_lock(
    State(shared): State<Shared>,
    _: NoParams,
    Id(lock): Id<LockId>,
) -> Answer<StatusCode> {
    let store = &*shared.providers()?.store;
    if let Some(mut held) =
        held(&shared, lock).await?.filter(|held| matches!(held.trigger, Some(Trigger::Cancel { .. })))
    {
        let rejected = StepOutcome::Reject(Failure::new("rejected", "the host released the lock"));
        // Any other failure means that the lock has gone already.
        if let Err(error) = commit(&shared, &mut held, Ok(rejected), SaveId::generate(), false).await
            && error.is_transient()
        {
            return Err(error.into());
        }
    }
    store.release(lock).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// No daemon waits for the answer to a cancel that a host has pulled, so its failure is reported here.
async fn commit(
    shared: &Shared,
    held: &mut Held,
    outcome: Result<StepOutcome>,
    id: SaveId,
    keep_lock: bool,
) -> Result<Committed> {
    let (providers, trigger) = (shared.providers()?, held.trigger.clone());
    let failure = match &outcome {
        Ok(StepOutcome::Reject(failure) | StepOutcome::Retry(failure, _) | StepOutcome::Fault(failure)) => {
            Some(failure.clone())
        }
        _ => None,
    };
    let _span = trace(held, failure.as_ref());
    let committed =
        engine::commit(&providers, held, outcome, Committer { holder: Holder::Remote, id }, &|_| keep_lock).await?;
    if let Some(Trigger::Cancel { command, reason, retries, traceparent, claim: Some(token), .. }) = trigger
        && let Some(failure) = failure.or_else(|| committed.refusal.clone().map(Into::into))
    {
        let (instance, service, settings) = (held.instance.id, held.instance.service().into(), shared.settings());
        let claim = Claim {
            command,
            instance,
            action: Action::Cancel,
            attempt: retries + 1,
            reason,
            traceparent,
            service,
            token,
        };
        let verdict = RetrySchedule::from(&settings.dispatch).verdict(claim.attempt, failure.as_workflows());
        // If this fails, the claim runs out and the command comes again.
        let _lost = providers.control.report(&settings.machine, &[claim.report(verdict)]).await;
    }
    Ok(committed)
}
