//! Host processes and their leases (I3).

use std::collections::{HashMap, HashSet};

use super::{
    db::{Database, Mode, column, params},
    locks, services,
};
use crate::model::{Error, LockId, Owner, OwnerId, Renewal, Result, Serves, Signal};

pub(super) async fn register(db: &Database, owner: &Owner) -> Result<()> {
    owner.check()?;
    let (mut transaction, mut serves) = (db.begin(Mode::Write).await?, None);
    if let Some(Serves { service, workflows, .. }) = &owner.serves {
        services::register(&mut transaction, workflows.iter().map(|name| (service.clone(), name.as_str())).collect())
            .await?;
        serves = services::ids(&mut transaction, [service.clone()].into()).await?.remove(service);
    }
    let statement = "
        INSERT INTO owners (id, machine, lease, serves, pulls, started_at, expires_at)
        VALUES (:id, :machine, :lease, :serves, :pulls, :now, :now + :lease)
        ON CONFLICT (id) DO UPDATE
        SET machine = :machine, lease = :lease, serves = :serves, pulls = :pulls, expires_at = excluded.expires_at";
    let params = params()
        .set("id", owner.id)
        .set("machine", &owner.machine)
        .set("lease", owner.lease)
        .set("serves", serves)
        .set("pulls", owner.serves.as_ref().is_some_and(|serves| serves.pulls));
    transaction.fetch(statement, params).await?;
    transaction.commit().await
}

pub(super) async fn renew(db: &Database, owner: OwnerId, named: &[LockId]) -> Result<Renewal> {
    let statement = "UPDATE owners SET expires_at = :now + lease WHERE id = :id RETURNING :now - lease AS a_lease_ago";
    let renewed = db.fetch(Mode::Write, statement, params().set("id", owner)).await?.pop();
    let a_lease_ago: i64 = renewed.ok_or_else(|| Error::no_owner(owner))?.get("a_lease_ago")?;

    let statement = "
        SELECT id, taken_at < :a_lease_ago AS is_old,
               (SELECT (waiter IS NOT NULL AND waiter_until > :now) OR posts_at <= :now
                FROM instances WHERE instances.id = instance_id) AS wanted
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
