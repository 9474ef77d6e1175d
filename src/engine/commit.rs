//! Makes the end of a step durable (I2, I9).

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::holder::{Committer, Holder};
use crate::{
    model::{Code, Ended, Error, Failure, Held, NewEntry, Result, Save, Saved, Status, StepOutcome, Trigger},
    provider::{Providers, Store},
};

/// What a holder knows when it chooses whether to keep its lock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct After {
    pub(crate) status: Status,
    /// Whether a timer, unfinished work or a posted message is due.
    pub(crate) due: bool,
    /// False for an outcome that leaves the instance as it was.
    pub(crate) saved: bool,
}

/// An outcome that is durable.
#[derive(Debug, Clone, Default)]
pub(crate) struct Committed {
    /// Whether the lock is still held.
    pub(crate) kept: bool,
    /// Whether somebody waits for it.
    pub(crate) wanted: bool,
    /// Why the step's changes could not be saved. The instance has been faulted with this in their place.
    pub(crate) refusal: Option<Error>,
}

type Keep<'a> = &'a (dyn Fn(After) -> bool + Sync);

/// Ends the step that `held` is for, and brings `held` up to date. The lock is released unless `keep` wants it.
///
/// An `outcome` that is an error stands for changes that could not even be read. Changes that are refused fault the
/// instance, or the step would run again for ever. Only a message's are an error, since its sender can be told: its lock
/// is then still held.
pub(crate) async fn commit(
    providers: &Providers,
    held: &mut Held,
    outcome: Result<StepOutcome>,
    by: Committer,
    keep: Keep<'_>,
) -> Result<Committed> {
    let store = &*providers.store;
    let unsaved = match &outcome {
        Ok(StepOutcome::Reject(failure)) => Some(held.failed_entry(Ended::Reject, failure)),
        Ok(StepOutcome::Retry(failure, _)) => Some(held.failed_entry(Ended::Retry, failure)),
        _ => None,
    };
    let written = match prepare(providers, held, outcome).await {
        Ok(Some(save)) => write(store, held, save, by, keep).await,
        Ok(None) => Box::pin(leave_unchanged(store, held, unsaved, keep)).await,
        Err(refusal) => Err(refusal),
    };
    match written {
        Err(refusal) if refusal.is_refusal() && !matches!(held.trigger, None | Some(Trigger::Message(_))) => {
            let (fault, by) =
                (held.prepare_fault(&Failure::from(refusal.clone())), Committer { id: by.id.other(), ..by });
            Ok(Committed { refusal: Some(refusal), ..Box::pin(write(store, held, fault, by, &|_| false)).await? })
        }
        Err(refusal) if refusal.is_refusal() => {
            Box::pin(note(store, held, &held.failed_entry(Ended::Reject, &refusal.clone().into()))).await;
            Err(refusal)
        }
        written => written,
    }
}

async fn prepare(providers: &Providers, held: &Held, outcome: Result<StepOutcome>) -> Result<Option<Save>> {
    let (mut outcome, mut posts) = (outcome?, Vec::new());
    if let StepOutcome::Changes(changes) = &mut outcome
        && !changes.posts.is_empty()
    {
        posts = Box::pin(providers.posts.address(&changes.posts, Some(&held.instance))).await?;
    }
    Ok(held.conclude(outcome)?.map(|mut save| {
        save.entry.iter_mut().for_each(|entry| entry.list_posts(&posts));
        // A parent hears what its child posted before it hears of the child's end.
        save.posts.splice(..0, posts);
        save.posts.iter_mut().for_each(|post| post.traceparent = post.traceparent.or(held.trace()));
        save
    }))
}

async fn write(store: &dyn Store, held: &mut Held, mut save: Save, by: Committer, keep: Keep<'_>) -> Result<Committed> {
    let next_post = save.posts_from().filter(|_| held.waiting_posts > save.consumes().into());
    let due = save.due_at().into_iter().chain(next_post).any(|due| due <= held.clock.latest());
    (save.id, save.keep_lock) =
        (by.id, !save.abandons && keep(After { status: save.instance.status, due, saved: true }));
    let saved = self::save(store, &save, by.holder).await?;
    let kept = save.keep_lock;
    held.advance(save, saved);
    Ok(Committed { kept, wanted: kept && saved.wanted, refusal: None })
}

pub(super) async fn save(store: &dyn Store, save: &Save, holder: Holder) -> Result<Saved> {
    match holder {
        Holder::Local => save_until_known(store, save).await,
        Holder::Remote => save_twice(store, save).await,
    }
}

async fn leave_unchanged(
    store: &dyn Store,
    held: &mut Held,
    entry: Option<NewEntry>,
    keep: Keep<'_>,
) -> Result<Committed> {
    if let Some(entry) = entry {
        note(store, held, &entry).await;
    }
    let due = held.due_at().is_some_and(|due| due <= held.clock.latest());
    let kept = keep(After { status: held.instance.status, due, saved: false });
    (held.trigger, held.message) = (None, None);
    // If this fails, the next renewals leave the lock out, and the store frees it.
    if !kept && let Err(error) = store.release(held.lock).await {
        tracing::debug!(instance = %held.instance.id, %error, "a lock was not released");
    }
    Ok(Committed { kept, ..Committed::default() })
}

/// For a step that changed nothing. Its sender is owed the step's own answer, whatever becomes of the entry.
async fn note(store: &dyn Store, held: &Held, entry: &NewEntry) {
    if let Err(error) = store.note(held.instance.id, held.lock, entry).await {
        tracing::warn!(instance = %held.instance.id, %error, "a step that saved nothing is missing from the journal");
    }
}

/// Repeats once at once if the answer is lost: a connection that broke is usually replaced in no time.
pub(super) async fn save_twice(store: &dyn Store, save: &Save) -> Result<Saved> {
    match store.save(save).await {
        Err(cause) if cause.is_transient() => store.save(save).await.map_err(|error| after_lost_answer(&cause, error)),
        result => result,
    }
}

/// Repeats a save until the store says what became of it (F2, F4). The step itself never runs twice for that.
async fn save_until_known(store: &dyn Store, save: &Save) -> Result<Saved> {
    match store.save(save).await {
        // The store cannot know that this was the first try.
        Err(error) if error.code == Code::Unknown => Err(save.key().not_saved()),
        Err(cause) if cause.is_transient() => {
            let repeated = Box::pin((|| store.save(save)).retry(outage_backoff()).when(Error::is_transient)).await;
            repeated.map_err(|error| after_lost_answer(&cause, error))
        }
        result => result,
    }
}

/// Only these two errors of a repeat show that the first try was not saved either.
fn after_lost_answer(cause: &Error, error: Error) -> Error {
    match error.code {
        Code::LockLost | Code::KeyTaken => error,
        _ => Error::unavailable(format!("the step may or may not have been saved: {cause}; then {error}")),
    }
}

/// The pauses between tries at a store that does not answer. They never run out.
pub(crate) fn outage_backoff() -> ExponentialBuilder {
    let (first, longest) = (Duration::from_millis(20), Duration::from_millis(500));
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times()
}
