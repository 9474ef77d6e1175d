//! Begins the step that a request needs, through lapses of the host's lease.

use std::time::Duration;

use super::{engine::Engine, holding::Holding, lease::Ticket, mail::Mail};
use crate::{
    engine::{self, Begun, Holder, Patience, Taker},
    model::{Code, Creation, LockRequest, Result},
    settings::OnLocked,
};

/// How long a host waits to get back a lock that it has just let go of, where its policy would not wait.
const COMEBACK: Duration = Duration::from_secs(1);
const LEASE_LAPSES: u32 = 3;

/// Why a lock is being asked for now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Ordinary,
    /// The host gave way to a waiter while this request was in line.
    AfterGivingWay,
    /// The instance is a suspect, and every other step is held back meanwhile (I8).
    Alone,
}

/// Begins under the lock that is `kept` from the last step, or else under a new one.
pub(super) async fn begin(
    engine: &Engine,
    mail: &Mail,
    kept: Option<Holding>,
    occasion: Occasion,
) -> Result<(Ticket, Begun)> {
    let version_of = |workflow: &str| engine.kinds.get(workflow).map(|kind| kind.version);
    let workflow = mail.kind.map(|kind| kind.name);
    let taker = Taker { holder: Holder::Local, workflow, starts: mail.create, version_of: &version_of };
    let store = &*engine.providers.store;
    if let Some(Holding { ticket, held, .. }) = kept {
        return Ok((ticket, engine::begin_next(store, held, &mail.purpose, &taker).await?));
    }
    let ticket = engine.lease.ticket();
    let creation = mail.kind.filter(|_| mail.create);
    let request = LockRequest {
        lock: ticket.lock,
        owner: engine.lease.owner(),
        target: mail.target.clone(),
        purpose: mail.purpose.clone(),
        create: creation.map(|kind| Creation { service: engine.service.clone(), workflow: kind.name.to_owned() }),
        version: mail.kind.map(|kind| kind.version),
        waiting: None,
        alone: occasion == Occasion::Alone,
    };
    request.check()?;
    let (mut lapses, mut repeated) = (0, false);
    loop {
        engine.lease.valid().await?;
        match engine::begin(store, &request, patience(engine, mail, occasion), &taker).await {
            Ok(begun) => return Ok((ticket, begun)),
            Err(error) if error.code == Code::LockLost && lapses < LEASE_LAPSES => {
                lapses += 1;
                engine.lease.expire();
            }
            // The lock may have been granted, and the same request gets the same grant (F4).
            Err(error) if error.is_transient() && !repeated => repeated = true,
            Err(error) => return Err(error),
        }
    }
}

fn patience(engine: &Engine, mail: &Mail, occasion: Occasion) -> Patience {
    let on_locked = engine.settings.on_locked;
    // The time spent in line counts, or a queue behind another host's lock would wait once for each message.
    let lock_wait = engine.settings.lock_wait.saturating_sub(mail.posted.elapsed());
    match occasion {
        Occasion::Ordinary => Patience { on_locked, lock_wait },
        Occasion::AfterGivingWay if on_locked != OnLocked::NoRetry => {
            Patience { on_locked, lock_wait: lock_wait.max(COMEBACK) }
        }
        _ => Patience { on_locked: OnLocked::AggressiveRetry, lock_wait: COMEBACK },
    }
}
