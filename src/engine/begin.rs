//! Gets an instance's lock, decides what it is for, and carries out whatever needs no workflow code.

use std::time::Duration;

use super::{
    commit::save_twice,
    holder::{Begun, Holder},
    procedure,
};
use crate::{
    model::{
        Attempt, Code, Decision, Error, Found, Held, JournalLimits, LockRequest, Purpose, Result, StepInfo, Trigger,
        limits::quoted,
    },
    provider::{Providers, Store, WaitPolicy, wait_for_lock},
};

const SKIPS_AT_ONCE: i64 = 256;

/// What a host expects of the instance that it asks for.
pub(crate) struct Taker<'a> {
    pub(crate) holder: Holder,
    /// An instance of any other workflow is not found.
    pub(crate) workflow: Option<&'a str>,
    /// Whether its message may be an instance's first.
    pub(crate) starts: bool,
    /// Whether it handles posted messages. One that has not said so is never given one.
    pub(crate) takes_posts: bool,
    /// What the journal keeps, unless the workflow says otherwise.
    pub(crate) journal: JournalLimits,
    /// The newest state that it can read of a workflow, if it has that workflow.
    pub(crate) version_of: &'a (dyn Fn(&str) -> Option<u32> + Sync),
    /// Whether a workflow of its is a procedure.
    pub(crate) is_procedure: &'a (dyn Fn(&str) -> bool + Sync),
}

/// Locks and loads, waiting as `wait_policy` allows, and says what to do.
///
/// After `unavailable` the lock may have been granted: ask again with the same request, or leave it unnamed in
/// renewals so that the store frees it.
pub(crate) async fn begin(
    providers: &Providers,
    request: &LockRequest,
    wait_policy: WaitPolicy,
    taker: &Taker<'_>,
) -> Result<Begun> {
    let (store, purpose) = (&*providers.store, &request.purpose);
    let mut held = match lock(store, request, wait_policy.for_purpose(purpose), taker.holder).await? {
        Attempt::Taken(held) => held,
        Attempt::Busy(busy) if busy.is_needless_for(purpose) => return Ok(Begun::Nothing),
        Attempt::Busy(busy) => return Ok(Begun::Busy(busy)),
    };
    match held.trigger.clone() {
        // Deciding again could give another trigger, say a timer that has fallen due since, while the host runs the first.
        Some(trigger) if !matches!(trigger, Trigger::Message(_)) && !(taker.is_procedure)(&held.instance.workflow) => {
            if let Trigger::Posted(post) = &trigger {
                held.message = providers.inbox.posted(post.id).await?.and_then(|posted| posted.message);
            }
            Ok(Begun::Step(held, trigger))
        }
        _ => begin_next(store, held, purpose, taker).await,
    }
}

/// The same for a lock that is held already. Unless the answer is a step, the lock ends up released.
pub(crate) async fn begin_next(
    store: &dyn Store,
    mut held: Box<Held>,
    purpose: &Purpose,
    taker: &Taker<'_>,
) -> Result<Begun> {
    held.step = StepInfo::since(held.clock.earliest());
    held.step.limits = taker.journal;
    let mut decision = decide(store, &mut held, purpose, taker).await;
    while let Decision::Skip(save) = decision {
        let saved = save_twice(store, &save).await?;
        if !save.keep_lock {
            return Ok(Begun::Nothing);
        }
        held.advance(*save, saved);
        // The wake that asked is answered now and then, however many repeats are in line.
        let goes_on = !saved.wanted && held.fence.0 % SKIPS_AT_ONCE != 0;
        decision = if goes_on { decide(store, &mut held, purpose, taker).await } else { Decision::Nothing };
    }
    let answer = match decision {
        Decision::Step(_) | Decision::Apply(_) if (taker.is_procedure)(&held.instance.workflow) => {
            return Box::pin(procedure::begin(store, held, purpose, taker.holder)).await;
        }
        Decision::Step(trigger) => match record(store, &mut held, &trigger, taker.holder).await? {
            true => {
                // A timer may have come before the message that was found.
                held.message.take_if(|_| !matches!(trigger, Trigger::Posted(_)));
                return Ok(Begun::Step(held, trigger));
            }
            false => Ok(Begun::Nothing),
        },
        Decision::Apply(command) => {
            return save_twice(store, &held.prepare_command(&command)).await.map(|_| Begun::Nothing);
        }
        Decision::Fault(failure) => {
            held.message = None;
            save_twice(store, &held.prepare_fault(&failure)).await?;
            let message = format!("instance {} is faulted: {}", held.instance.id, failure.message);
            return if *purpose == Purpose::Run {
                Ok(Begun::Nothing)
            } else {
                Err(Error::new(Code::Suspended, message))
            };
        }
        Decision::Replay(reply) => Ok(Begun::Replay(reply)),
        Decision::Nothing | Decision::Skip(_) => Ok(Begun::Nothing),
        Decision::Refuse(error) => Err(error),
    };
    store.release(held.lock).await?;
    answer
}

async fn decide(store: &dyn Store, held: &mut Held, purpose: &Purpose, taker: &Taker<'_>) -> Decision {
    let known = held.found.take();
    let is_procedure = (taker.is_procedure)(&held.instance.workflow);
    let found = async {
        check_expected(held, purpose, taker)?;
        match known {
            Some(found) if is_procedure => Ok(found),
            None if is_procedure && *purpose == Purpose::Run => {
                let command = store.find(held.instance.id, &Purpose::Control).await?.command;
                Ok(Found { command, ..store.find(held.instance.id, purpose).await? })
            }
            _ if *purpose == Purpose::Run && !(taker.takes_posts && held.has_due_post()) => Ok(Found::default()),
            Some(found) => Ok(found),
            None => store.find(held.instance.id, purpose).await,
        }
    };
    match found.await {
        Ok(found) => {
            held.message = found.post.as_ref().map(|(_, message)| message.clone());
            held.found = is_procedure.then(|| found.clone());
            held.decide(purpose, found, (taker.version_of)(&held.instance.workflow))
        }
        Err(error) => Decision::Refuse(error),
    }
}

fn check_expected(held: &Held, purpose: &Purpose, taker: &Taker<'_>) -> Result<()> {
    let (id, is_message) = (held.instance.id, matches!(purpose, Purpose::Message { .. }));
    let message = match taker.workflow {
        Some(workflow) if workflow != held.instance.workflow => {
            format!("instance {id} is not one of {}", quoted(workflow))
        }
        _ if held.created && is_message && !taker.starts && held.instance.status.is_running() => {
            format!("instance {id} has not started: its first message did not succeed")
        }
        _ => return Ok(()),
    };
    Err(Error::new(Code::NotFound, message))
}

/// Gives the lock its trigger. False if that is a cancel whose command has ended meanwhile.
async fn record(store: &dyn Store, held: &mut Held, trigger: &Trigger, holder: Holder) -> Result<bool> {
    let canceling = trigger.command();
    let store_must_know = canceling.is_some() || (holder == Holder::Remote && held.trigger.as_ref() != Some(trigger));
    if store_must_know && !store.assign(held.lock, trigger).await? {
        return Ok(false);
    }
    held.trigger = Some(trigger.clone());
    held.progress.canceling = canceling;
    Ok(true)
}

async fn lock(store: &dyn Store, request: &LockRequest, wait_policy: WaitPolicy, holder: Holder) -> Result<Attempt> {
    // A local host lines up behind its own locks, so it must not ask itself to let go.
    if holder == Holder::Local && request.purpose != Purpose::Control {
        match store.lock(request).await? {
            Attempt::Busy(busy)
                if busy.owner != Some(request.owner) && wait_policy.pause(0, Duration::ZERO).is_some() => {}
            attempt => return Ok(attempt),
        }
    }
    // Boxed, since the future is large and most locks are free.
    Box::pin(wait_for_lock(store, request.clone(), wait_policy)).await
}
