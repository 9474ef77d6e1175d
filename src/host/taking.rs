//! Begins the step that a request needs, through lapses of the host's lease.

use std::{sync::Arc, time::Duration};

use super::{
    lease::LockHandle,
    mailbox::Envelope,
    runtime::{Program, Runtime},
    step::HeldLock,
};
use crate::{
    engine::{self, Begun, Holder, Taker},
    model::{Code, Creation, LockRequest, Result},
    provider::WaitPolicy,
    settings::OnLocked,
};

/// How long a host waits to get back a lock that it has just let go of, where its policy would not wait.
const COMEBACK: Duration = Duration::from_secs(1);
const LEASE_LAPSES: u32 = 3;

/// Why a lock is being asked for now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Ordinary,
    /// The host gave way to a waiter while this request was in line.
    AfterGivingWay,
    /// The instance is a suspect, and every other step is held back meanwhile (I8).
    Alone,
}

/// Begins under the lock that is `kept` from the last step, or else under a new one.
pub(super) async fn begin(
    runtime: &Runtime,
    envelope: &Envelope,
    kept: Option<HeldLock>,
    reason: Reason,
) -> Result<(LockHandle, Begun)> {
    let version_of = |workflow: &str| runtime.definitions.get(workflow).map(|definition| definition.version);
    let workflow = envelope.workflow.map(|(name, _)| name);
    let taker = Taker {
        holder: Holder::Local,
        workflow,
        starts: envelope.create,
        takes_posts: true,
        journal: runtime.journal,
        version_of: &version_of,
        is_procedure: &|name| runtime.definitions.get(name).is_some_and(|it| matches!(it.code, Program::Procedure(_))),
    };
    let store = &*runtime.providers.store;
    if let Some(HeldLock { handle, held, .. }) = kept {
        return Ok((
            handle,
            engine::begin_next(store, Box::new(Arc::unwrap_or_clone(held)), &envelope.purpose, &taker).await?,
        ));
    }
    let handle = runtime.lease.handle();
    let creation = workflow.filter(|_| envelope.create);
    let request = LockRequest {
        lock: handle.lock,
        owner: runtime.lease.owner(),
        target: envelope.target.clone(),
        site: Some(runtime.service.site.clone()),
        purpose: envelope.purpose.clone(),
        create: creation.map(|name| Creation { service: runtime.service.clone(), workflow: name.to_owned() }),
        version: envelope.workflow.map(|(_, version)| version),
        waiting: None,
        alone: reason == Reason::Alone,
    };
    request.check()?;
    let (mut lapses, mut repeated) = (0, false);
    loop {
        runtime.lease.valid().await?;
        match engine::begin(&runtime.providers, &request, wait_policy(runtime, envelope, reason), &taker).await {
            Ok(begun) => return Ok((handle, begun)),
            Err(error) if error.code == Code::LockLost && lapses < LEASE_LAPSES => {
                lapses += 1;
                runtime.lease.expire();
            }
            // The lock may have been granted, and the same request gets the same grant (F4).
            Err(error) if error.is_transient() && !repeated => repeated = true,
            Err(error) => return Err(error),
        }
    }
}

fn wait_policy(runtime: &Runtime, envelope: &Envelope, reason: Reason) -> WaitPolicy {
    let on_locked = runtime.settings.on_locked;
    // The time spent in line counts, or a queue behind another host's lock would wait once for each message.
    let lock_wait = runtime.settings.lock_wait.saturating_sub(envelope.posted.elapsed());
    match reason {
        Reason::Ordinary => WaitPolicy { on_locked, lock_wait },
        Reason::AfterGivingWay if on_locked != OnLocked::NoRetry => {
            WaitPolicy { on_locked, lock_wait: lock_wait.max(COMEBACK) }
        }
        _ => WaitPolicy { on_locked: OnLocked::AggressiveRetry, lock_wait: COMEBACK },
    }
}
