//! Host processes and their leases (I3).

use std::collections::{HashMap, HashSet};

use super::{
    db::{Database, Mode, column, params},
    locks,
};
use crate::model::{Code, Error, LockId, Owner, OwnerId, Renewal, Result, Signal};

pub(super) fn unknown(owner: OwnerId) -> Error {
    Error::new(Code::NotFound, format!("owner {owner} is not registered"))
}

pub(super) async fn register(db: &Database, owner: &Owner) -> Result<()> {
    owner.check()?;
    let statement = "
        INSERT INTO owners (id, machine, lease, started_at, expires_at) VALUES (:id, :machine, :lease, :now, :now + :lease)
        ON CONFLICT (id) DO UPDATE SET machine = excluded.machine, lease = excluded.lease, expires_at = excluded.expires_at";
    let params = params().set("id", owner.id).set("machine", &owner.machine).set("lease", owner.lease);
    db.fetch(Mode::Write, statement, params).await.map(drop)
}

pub(super) async fn renew(db: &Database, owner: OwnerId, named: &[LockId]) -> Result<Renewal> {
    let statement = "UPDATE owners SET expires_at = :now + lease WHERE id = :id RETURNING :now - lease AS a_lease_ago";
    let renewed = db.fetch(Mode::Write, statement, params().set("id", owner)).await?.pop();
    let a_lease_ago: i64 = renewed.ok_or_else(|| unknown(owner))?.get("a_lease_ago")?;

    let statement = "
        SELECT id, taken_at < :a_lease_ago AS is_old,
               (SELECT waiter IS NOT NULL AND waiter_until > :now FROM instances WHERE instances.id = instance_id) AS wanted
        FROM locks WHERE owner_id = :id";
    let (mut held, mut forgotten) = (HashMap::<LockId, bool>::new(), HashSet::<LockId>::new());
    for row in db.fetch(Mode::Read, statement, params().set("id", owner).set("a_lease_ago", a_lease_ago)).await? {
        let lock = row.get("id")?;
        held.insert(lock, row.maybe("wanted")?.unwrap_or_default());
        forgotten.extend(row.get::<bool>("is_old")?.then_some(lock));
    }
    let mut renewal = Renewal::default();
    for lock in named {
        forgotten.remove(lock);
        match held.get_mut(lock) {
            None => renewal.lost.push(*lock),
            Some(wanted) => renewal.wanted.extend(std::mem::take(wanted).then_some(lock)),
        }
    }
    release(db, forgotten.into_iter().collect()).await?;
    Ok(renewal)
}

/// The locks go first: one that is left without its owner would count as a crash against its instance.
pub(super) async fn remove(db: &Database, owner: OwnerId) -> Result<()> {
    let rows = db.fetch(Mode::Read, "SELECT id FROM locks WHERE owner_id = :id", params().set("id", owner)).await?;
    release(db, column(rows, "id")?).await?;
    db.fetch(Mode::Write, "DELETE FROM owners WHERE id = :id", params().set("id", owner)).await.map(drop)
}

async fn release(db: &Database, locks: Vec<LockId>) -> Result<()> {
    for locks in locks.chunks(1000) {
        let wanted = locks::release(db, locks).await?;
        db.signals.send(wanted.into_iter().flatten().map(Signal::Released)).await;
    }
    Ok(())
}
