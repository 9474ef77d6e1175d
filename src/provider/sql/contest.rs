//! A lock that was not simply free: asked for again, held, kept for a waiter, seized or taken over.

use std::time::{Duration, Instant};

use super::{
    db::{Database, Mode, Row, Sql, Transaction, params},
    locks,
};
use crate::model::{
    Attempt, Busy, Code, Contest, Error, Held, InstanceId, LockId, LockRequest, LockState, OwnerId, Result, Signal,
    Target, Timestamp, Waiting,
};

/// What is assumed to be left of a lease whose owner is renewing it at this very moment.
const RENEWING: Duration = Duration::from_millis(10);

const LOCK_ROW: Sql = Sql {
    postgres: "SELECT (SELECT site_key FROM services WHERE services.id = service_id) AS site_key
               FROM instances WHERE id = :id FOR NO KEY UPDATE",
    sqlite: "SELECT (SELECT site_key FROM services WHERE services.id = service_id) AS site_key
             FROM instances WHERE id = :id",
};
const STANDING: &str = "
    SELECT owner_id, machine, lock_id, coalesce(lock_alone, 0) AS alone, crashes, waiter, waiter_since, waiter_until,
           (SELECT action FROM commands WHERE instance_id = :id) AS command,
           (SELECT expires_at FROM owners WHERE owners.id = owner_id) AS expires_at,
           (SELECT lease FROM owners WHERE owners.id = owner_id) AS lease
    FROM instances WHERE id = :id";
/// Holds off the owner's renewal until the takeover commits. It does not wait, since owners are locked before instances.
const STAYS_EXPIRED: Sql = Sql {
    postgres: "SELECT 1 FROM owners WHERE id = :id AND expires_at <= :now FOR SHARE SKIP LOCKED",
    sqlite: "SELECT 1 FROM owners WHERE id = :id AND expires_at <= :now",
};

/// `None` if the taker should start again, because the instance that it is to create is not there.
pub(super) async fn contest(db: &Database, request: &LockRequest) -> Result<Option<Attempt>> {
    let asked = Instant::now();
    let mut transaction = db.begin(Mode::Write).await?;
    check_taker(&mut transaction, request.owner).await?;
    let Some(instance) = lock_row(&mut transaction, request).await? else {
        return if request.create.is_some() { Ok(None) } else { Err(request.target.not_found()) };
    };
    let row = transaction.fetch_one(STANDING, params().set("id", instance)).await?;
    let row = row.ok_or_else(|| Error::no_instance(instance))?;
    let (state, holder) = (lock_state(&mut transaction, &row).await?, row.maybe("owner_id")?);
    let (attempt, signal) = match state.contest(request) {
        Contest::Same if holder != Some(request.owner) => {
            return Err(Error::invalid(format!("lock {} is another owner's", request.lock)));
        }
        Contest::Same => (granted_before(&mut transaction, request.lock, asked).await?, None),
        Contest::Take { crashes } => {
            clear(&mut transaction, instance, &state, crashes).await?;
            let granted = transaction.fetch_one(locks::TAKE, locks::asking([request])).await?;
            let held = granted.map(|row| locks::grant(&row, asked)).transpose()?;
            (held.map(Attempt::Taken), state.lock.map(Signal::Lost))
        }
        Contest::Refuse { mark, free_in } => {
            let (machine, has_command) = (row.maybe("machine")?, state.command.is_some());
            let signal = place(&mut transaction, request, instance, &state, request.waiting.filter(|_| mark)).await?;
            (Some(Attempt::Busy(Busy { instance, owner: holder, machine, free_in, has_command })), signal)
        }
    };
    let Some(attempt) = attempt else { return Ok(None) };
    transaction.commit().await?;
    db.signals.send(signal).await;
    Ok(Some(attempt))
}

async fn check_taker(transaction: &mut Transaction<'_>, owner: OwnerId) -> Result<()> {
    let statement = "SELECT expires_at > :now AS live FROM owners WHERE id = :id";
    let row = transaction.fetch_one(statement, params().set("id", owner)).await?;
    if row.ok_or_else(|| Error::no_owner(owner))?.get("live")? {
        return Ok(());
    }
    Err(Error::new(Code::LockLost, format!("the lease of owner {owner} has run out; renew it before taking a lock")))
}

/// Finds the instance within the taker's site, and locks its row.
async fn lock_row(transaction: &mut Transaction<'_>, request: &LockRequest) -> Result<Option<InstanceId>> {
    let site = request.site_key();
    let found = match &request.target {
        Target::Id(id) => Some(*id),
        Target::Key { workflow, key } => find_by_key(transaction, site.as_deref(), workflow, key).await?,
    };
    let Some(id) = found else { return Ok(None) };
    let Some(row) = transaction.fetch_one(LOCK_ROW, params().set("id", id)).await? else { return Ok(None) };
    Ok((site.is_none() || site == row.maybe("site_key")?).then_some(id))
}

async fn find_by_key(
    transaction: &mut Transaction<'_>,
    site: Option<&str>,
    workflow: &str,
    key: &str,
) -> Result<Option<InstanceId>> {
    let statement = "SELECT instance_id FROM keys
                     WHERE key = :key AND workflow = :workflow AND site_key = coalesce(:site, site_key)";
    let named = params().set("key", key).set("workflow", workflow).set("site", site);
    match &transaction.fetch(statement, named).await?[..] {
        [] => Ok(None),
        [row] => row.get("instance_id").map(Some),
        _ => Err(LockRequest::ambiguous_site(key)),
    }
}

/// Reads a row of [`STANDING`].
async fn lock_state(transaction: &mut Transaction<'_>, row: &Row) -> Result<LockState> {
    let (now, holder) = (transaction.now(), row.maybe::<OwnerId>("owner_id")?);
    let between = |from: Timestamp, to: Timestamp| (to - from).to_std().unwrap_or_default();
    let waiter = match (row.maybe("waiter")?, row.maybe("waiter_since")?, row.maybe("waiter_until")?) {
        (Some(waiter), Some(since), Some(until)) if until > now => {
            Some((waiter, Waiting { waited: between(since, now), hold: between(now, until) }))
        }
        _ => None,
    };
    let mut lease_left = None;
    if let Some(expires_at) = row.maybe("expires_at")? {
        // After an outage, every owner gets a lease in which to come back (I3).
        let left =
            between(now, expires_at).max(row.get::<Duration>("lease")?.saturating_sub(transaction.healthy_for()));
        lease_left = match left {
            Duration::ZERO => {
                transaction.fetch(STAYS_EXPIRED, params().set("id", holder)).await?.is_empty().then_some(RENEWING)
            }
            left => Some(left),
        };
    }
    Ok(LockState {
        lock: holder.and(row.maybe("lock_id")?),
        lease_left,
        alone: row.get("alone")?,
        waiter,
        command: row.maybe("command")?,
        crashes: row.get("crashes")?,
    })
}

/// The lock may have gone on to other steps since, so what was found for its first one is left out.
async fn granted_before(transaction: &mut Transaction<'_>, lock: LockId, asked: Instant) -> Result<Option<Attempt>> {
    let statement = "SELECT *, :now AS now FROM grants WHERE lock_id = :id";
    let Some(row) = transaction.fetch_one(statement, params().set("id", lock)).await? else { return Ok(None) };
    Ok(Some(Attempt::Taken(Box::new(Held { found: None, ..*locks::grant(&row, asked)? }))))
}

/// Voids the old lock and the waiter's place, so that the lock can be taken like any free one.
async fn clear(transaction: &mut Transaction<'_>, instance: InstanceId, state: &LockState, crashes: u32) -> Result<()> {
    let mut statements = vec!["UPDATE instances SET owner_id = NULL, waiter = NULL, crashes = :crashes WHERE id = :id"];
    if state.lock.is_some() {
        statements.push("DELETE FROM locks WHERE id = :lock");
        statements.push(
            "INSERT INTO lost_locks (id, fence, lost_at) SELECT :lock, fence, :now FROM instances WHERE id = :id
             ON CONFLICT (id) DO UPDATE SET fence = excluded.fence, lost_at = excluded.lost_at",
        );
        statements.extend(state.lease_left.is_none().then_some("UPDATE wfms_meta SET takeovers = takeovers + 1"));
    }
    for statement in statements {
        transaction
            .fetch(statement, params().set("id", instance).set("crashes", crashes).set("lock", state.lock))
            .await?;
    }
    Ok(())
}

/// Makes the taker the first waiter, or takes that place from it. Returns the signal that tells of that.
async fn place(
    transaction: &mut Transaction<'_>,
    request: &LockRequest,
    instance: InstanceId,
    state: &LockState,
    waiting: Option<Waiting>,
) -> Result<Option<Signal>> {
    let own = params().set("id", instance).set("lock", request.lock);
    if let Some(Waiting { waited, hold }) = waiting {
        let statement =
            "UPDATE instances SET waiter = :lock, waiter_since = :now - :waited, waiter_until = :now + :hold
                         WHERE id = :id";
        transaction.fetch(statement, own.set("waited", waited).set("hold", hold)).await?;
        return Ok(state.lock.map(Signal::Wanted));
    }
    if state.waiter.is_none_or(|(waiter, _)| waiter != request.lock) {
        return Ok(None);
    }
    transaction.fetch("UPDATE instances SET waiter = NULL WHERE id = :id", own).await?;
    // The next in line can now take the place.
    Ok(Some(Signal::Released(instance)))
}
