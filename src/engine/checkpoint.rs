//! Makes what a procedure reports durable, and tells it what has happened meanwhile.

use backon::Retryable;

use super::{
    commit::{commit, outage_backoff, save},
    holder::{Committer, Holder},
};
use crate::{
    model::{
        Changes, Error, Failure, Found, Held, InstanceId, Purpose, Result, Save, StepOutcome, Trigger,
        procedure::{Checkpoint, Checkpointed, Circumstances, ProcedureState, Standing, Thrown},
    },
    provider::Providers,
};

/// Brings `held` up to date. A report that cannot be saved faults the instance, and the error says why.
pub(crate) async fn checkpoint(
    providers: &Providers,
    held: &mut Held,
    report: Checkpoint,
    changes: Changes,
    by: Committer,
) -> Result<Checkpointed> {
    (held.trigger, held.message) = (None, None);
    let salvage = Checkpoint { status: Standing::Faulted, steps: report.steps.clone(), ..Checkpoint::default() };
    let refusal = match write(providers, held, report, changes, by).await {
        Err(refusal) if refusal.is_refusal() => refusal,
        written => return written,
    };
    // Steps that have ended have had their effects, so they are recorded unless they are what is refused.
    let (Failure { code, message }, by) = (refusal.clone().into(), Committer { id: by.id.other(), ..by });
    let salvage = Checkpoint { error: Some(Thrown { code, message, ..Thrown::default() }), ..salvage };
    match Box::pin(write(providers, held, salvage, Changes::default(), by)).await {
        Err(again) if again.is_refusal() => {
            let fault = Save { id: by.id, ..held.prepare_fault(&refusal.clone().into()) };
            save(&*providers.store, &fault, by.holder).await?;
        }
        salvaged => _ = salvaged?,
    }
    Err(Error::new(refusal.code, format!("{refusal}; the instance is now faulted")))
}

async fn write(
    providers: &Providers,
    held: &mut Held,
    mut report: Checkpoint,
    changes: Changes,
    by: Committer,
) -> Result<Checkpointed> {
    let (state, is_whole) = patiently(by, || state(providers, held, &report)).await?;
    let found = patiently(by, || find(providers, held, &report, &state)).await?;
    let input = found.post.clone().filter(|_| is_whole && !state.has_input());
    held.found = None;
    held.step.span = held.step.span.or(state.trace).or(input.as_ref().and_then(|(post, _)| post.traceparent));
    match (report.status, input) {
        (Standing::Rejected, Some((post, input))) => {
            (held.trigger, held.message) = (Some(Trigger::Posted(post)), Some(input));
            let rejection = StepOutcome::Reject(report.error.unwrap_or_default().failure());
            Box::pin(commit(providers, held, Ok(rejection), by, &|_| false)).await?;
            return Ok(Checkpointed { released: true, ..Checkpointed::default() });
        }
        (Standing::Rejected, None) => report.status = Standing::Faulted,
        _ => {}
    }
    let named: Vec<_> = report.posts.iter().map(|named| named.post.clone()).collect();
    let posts = match named.is_empty() {
        true => Vec::new(),
        false => Box::pin(patiently(by, || providers.posts.address(&named, Some(&held.instance)))).await?,
    };
    let (is_undoing, has_command) = (state.canceling.is_some(), found.command.is_some());
    let (mut prepared, answer) = held.checkpoint(report, changes, Circumstances { state, is_whole, found, posts })?;
    prepared.id = by.id;
    prepared.posts.iter_mut().for_each(|post| post.traceparent = post.traceparent.or(held.trace()));
    let saved = save(&*providers.store, &prepared, by.holder).await?;
    held.advance(prepared, saved);
    // A cancel asks for the lock again and again while its undos run.
    let stop = !is_undoing && (saved.wanted || has_command);
    Ok(Checkpointed { stop, again_ms: if saved.waiting_posts > 0 { Some(0) } else { answer.again_ms }, ..answer })
}

/// The first message in the inbox and, where it matters, the command.
async fn find(providers: &Providers, held: &Held, report: &Checkpoint, state: &ProcedureState) -> Result<Found> {
    let (store, id) = (&providers.store, held.instance.id);
    let mut found = match &held.found {
        Some(found) if found.post.is_some() => found.clone(),
        _ if held.waiting_posts > 0 => store.find(id, &Purpose::Run).await?,
        _ => Found::default(),
    };
    // Such a report may be the answer to a request for the lock, whose sender has given up waiting since.
    let is_bare = report.status == Standing::Running && report.steps.is_empty() && report.posts.is_empty();
    if is_bare || (report.status == Standing::Done && state.canceling.is_some()) {
        found.command = store.find(id, &Purpose::Control).await?.command;
    }
    Ok(found)
}

/// Also says whether it has all its results, which the save then writes anew.
async fn state(providers: &Providers, held: &Held, report: &Checkpoint) -> Result<(ProcedureState, bool)> {
    let state = ProcedureState::read(held.instance.state.as_ref())?;
    match held.appended_bytes {
        Some(_) if !report.needs_results(&state) => Ok((state, false)),
        None if held.instance.state.is_some() => Ok((state, true)),
        _ => Ok((Box::pin(whole_state(providers, held.instance.id)).await?, true)),
    }
}

async fn whole_state(providers: &Providers, id: InstanceId) -> Result<ProcedureState> {
    ProcedureState::read(providers.query.get(id, true).await?.instance.state.as_ref())
}

/// The answer to a report that was saved before, and whose first answer was lost. `held` is its lock, if that is still held.
#[cfg(feature = "cli")]
pub(crate) async fn checkpoint_again(providers: &Providers, held: Option<&Held>) -> Result<Checkpointed> {
    let Some(held) = held else { return Ok(Checkpointed { released: true, ..Checkpointed::default() }) };
    let ProcedureState { results, waiting, .. } = whole_state(providers, held.instance.id).await?;
    Ok(Checkpointed { results, waiting, again_ms: Some(0), stop: false, released: false })
}

/// A local holder has steps' results in hand that nobody would send again, so it waits out an outage.
async fn patiently<T, F: Future<Output = Result<T>>>(by: Committer, read: impl FnMut() -> F) -> Result<T> {
    read.retry(outage_backoff()).when(|error| by.holder == Holder::Local && error.is_transient()).await
}
