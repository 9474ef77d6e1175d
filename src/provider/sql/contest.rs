//! A lock that was not simply free: asked for again, held, kept for a waiter, seized or taken over.

use std::time::{Duration, Instant};

use super::{
    columns::{self, lease_end},
    db::{Database, Mode, Transaction, arguments},
    locks,
};
use crate::model::{
    Attempt, Busy, Code, Contest, Error, Held, InstanceId, LockId, LockRequest, LockState, OwnerId, Result, Signal,
    Target, Waiting,
};

/// What is assumed to be left of a lease whose owner is renewing it at this very moment.
const RENEWING: Duration = Duration::from_millis(10);

/// An instance's lock, read under the row's lock.
struct Standing {
    state: LockState,
    holder: Option<OwnerId>,
    machine: Option<String>,
}

/// `None` if the taker should start again, because the instance that it is to create is not there.
pub(super) async fn contest(db: &Database, request: &LockRequest) -> Result<Option<Attempt>> {
    let mut transaction = db.begin(Mode::Write).await?;
    check_taker(&mut transaction, request.owner).await?;
    let Some(instance) = lock_row(&mut transaction, &request.target).await? else {
        return if request.create.is_some() { Ok(None) } else { Err(request.target.not_found()) };
    };
    let Standing { state, holder, machine } = standing(&mut transaction, instance, db.calm()).await?;
    let (attempt, signal) = match state.contest(request) {
        Contest::Same if holder != Some(request.owner) => {
            return Err(Error::invalid(format!("lock {} is another owner's", request.lock)));
        }
        Contest::Same => (granted_before(&mut transaction, request.lock).await?, None),
        Contest::Take { crashes } => {
            (take(&mut transaction, request, instance, &state, crashes).await?, state.lock.map(Signal::Lost))
        }
        Contest::Refuse { mark, free_in } => {
            let waiting = request.waiting.filter(|_| mark);
            if let Some(waiting) = waiting {
                let statement = "UPDATE instances SET waiter = $2, waiter_since = clock() - $3, waiter_until = clock() + $4 WHERE id = $1";
                transaction
                    .fetch(
                        statement,
                        arguments().bind(instance).bind(request.lock).bind(waiting.waited).bind(waiting.hold),
                    )
                    .await?;
            }
            let busy = Busy { instance, owner: holder, machine, free_in, has_command: state.command.is_some() };
            (Some(Attempt::Busy(busy)), waiting.and(state.lock).map(Signal::Wanted))
        }
    };
    let Some(attempt) = attempt else { return Ok(None) };
    transaction.commit().await?;
    db.signal(signal).await;
    Ok(Some(attempt))
}

async fn check_taker(transaction: &mut Transaction<'_>, owner: OwnerId) -> Result<()> {
    let row =
        transaction.fetch_one("SELECT expires_at > clock() FROM owners WHERE id = $1", arguments().bind(owner)).await?;
    if row.ok_or_else(|| super::owners::unknown(owner))?.take()? {
        return Ok(());
    }
    Err(Error::new(Code::LockLost, format!("the lease of owner {owner} has run out; renew it before taking a lock")))
}

async fn lock_row(transaction: &mut Transaction<'_>, target: &Target) -> Result<Option<InstanceId>> {
    let (statement, arguments) = match target {
        Target::Id(id) => ("SELECT id FROM instances WHERE id = $1 FOR NO KEY UPDATE", arguments().bind(*id)),
        Target::Key { workflow, key } => (
            "SELECT id FROM instances WHERE id = (SELECT instance_id FROM keys WHERE key = $1 AND workflow = $2) FOR NO KEY UPDATE",
            arguments().bind(key).bind(workflow),
        ),
    };
    transaction.fetch_one(statement, arguments).await?.map(|mut row| row.take()).transpose()
}

async fn standing(transaction: &mut Transaction<'_>, instance: InstanceId, calm: Duration) -> Result<Standing> {
    let statement = concat!(
        "SELECT instances.owner_id, instances.machine, instances.lock_id, coalesce(instances.lock_alone, 0), instances.crashes,
                (SELECT action FROM commands WHERE instance_id = $1),
                (SELECT ",
        lease_end!("$2"),
        " - clock() FROM owners WHERE owners.id = instances.owner_id),
                instances.waiter, clock() - instances.waiter_since, instances.waiter_until - clock()
         FROM instances WHERE instances.id = $1"
    );
    let row = transaction.fetch_one(statement, arguments().bind(instance).bind(calm)).await?;
    let mut row = row.ok_or_else(|| Error::no_instance(instance))?;
    let (holder, machine, lock): (Option<OwnerId>, _, Option<LockId>) = (row.take()?, row.take()?, row.take()?);
    let (alone, crashes, command, lease): (_, _, _, Option<Duration>) =
        (row.take()?, row.take()?, row.take()?, row.take()?);
    let waiter = match (row.take()?, row.take()?, row.take::<Option<Duration>>()?) {
        (Some(waiter), Some(waited), Some(hold)) if !hold.is_zero() => Some((waiter, Waiting { waited, hold })),
        _ => None,
    };
    let lease_left = match (holder, lease) {
        (Some(holder), Some(Duration::ZERO)) => (!stays_expired(transaction, holder).await?).then_some(RENEWING),
        _ => lease,
    };
    Ok(Standing {
        state: LockState { lock: holder.and(lock), lease_left, alone, waiter, command, crashes },
        holder,
        machine,
    })
}

/// Holds off the owner's renewal until the takeover commits. It does not wait, since owners are locked before instances.
async fn stays_expired(transaction: &mut Transaction<'_>, owner: OwnerId) -> Result<bool> {
    let statement = "SELECT 1 FROM owners WHERE id = $1 AND expires_at <= clock() FOR SHARE SKIP LOCKED";
    Ok(transaction.fetch_one(statement, arguments().bind(owner)).await?.is_some())
}

async fn granted_before(transaction: &mut Transaction<'_>, lock: LockId) -> Result<Option<Attempt>> {
    let asked = Instant::now();
    let row = transaction.call(&locks::HELD, arguments().bind(true).ids([lock])).await?.pop();
    row.map(|mut row| locks::recorded(&mut row, asked).map(|held| Attempt::Taken(Box::new(held)))).transpose()
}

/// Clears the way, and then takes the lock like any free one.
async fn take(
    transaction: &mut Transaction<'_>,
    request: &LockRequest,
    instance: InstanceId,
    state: &LockState,
    crashes: u32,
) -> Result<Option<Attempt>> {
    let statement = "UPDATE instances SET owner_id = NULL, waiter = NULL, crashes = $2 WHERE id = $1";
    transaction.fetch(statement, arguments().bind(instance).bind(crashes)).await?;
    if let Some(old) = state.lock {
        transaction.fetch("DELETE FROM locks WHERE id = $1", arguments().bind(old)).await?;
        let statement =
            "INSERT INTO lost_locks (id, fence, lost_at) SELECT $1, fence, clock() FROM instances WHERE id = $2
                         ON CONFLICT (id) DO UPDATE SET fence = excluded.fence, lost_at = excluded.lost_at";
        transaction.fetch(statement, arguments().bind(old).bind(instance)).await?;
    }
    let asked = Instant::now();
    let Some(mut row) = transaction.call(&locks::TAKE, locks::take_arguments([request])).await?.pop() else {
        return Ok(None);
    };
    let held = Held { task: request.task(), version: request.version, ..columns::held(&mut row, asked)? };
    if state.lock.is_some() && state.lease_left.is_none() {
        transaction.fetch("UPDATE wfms_meta SET takeovers = takeovers + 1", arguments()).await?;
    }
    Ok(Some(Attempt::Taken(Box::new(held))))
}
