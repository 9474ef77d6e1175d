//! Deletes what has been kept for long enough, a little at a time (I12, F9).

use std::time::Duration;

use super::{
    db::{Database, Mode, Sql, column, decode, params},
    deletes, enqueue, replies,
};
use crate::{
    model::{Result, Timestamp},
    provider::control::Purge,
};

const INSTANCES_AT_ONCE: usize = 1000;
const ENTRIES_AT_ONCE: usize = 5000;
/// How long the record of a dead host, or of a lost lock, is kept. A host that comes back later registers again.
const DEAD_OWNER_TTL: Duration = Duration::from_hours(24);

/// Nothing is saved before it is created, and only the time of creation has an index.
const FINISHED: &str = "
    SELECT id FROM instances
    WHERE status IN ('completed', 'canceled', 'terminated') AND created_at < :before AND updated_at < :before
      AND (SELECT status IN ('active', 'idle', 'suspended', 'faulted') FROM instances parent WHERE parent.id = instances.parent_id) IS NOT TRUE
    LIMIT :most";
const DELETE_DEAD_LETTERS: &str = "
    DELETE FROM inbox WHERE id IN (SELECT id FROM inbox WHERE dead_at < :before ORDER BY dead_at LIMIT :most) AND (stage = 'dead') IS TRUE
    RETURNING id";
const DELETE_HISTORY: Sql = Sql {
    postgres: "DELETE FROM history WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM history WHERE ended_at < :before ORDER BY ended_at LIMIT :most FOR UPDATE SKIP LOCKED))
               RETURNING id",
    sqlite: "DELETE FROM history WHERE id IN (SELECT id FROM history WHERE ended_at < :before ORDER BY ended_at LIMIT :most)
             RETURNING id",
};
const LOCKS_OF_THE_DEAD: &str = "
    SELECT instance_id, id FROM locks
    WHERE (SELECT expires_at > :now OR lease > :healthy_for FROM owners WHERE owners.id = owner_id) IS NOT TRUE";

pub(super) async fn purge(db: &Database, purge: Purge) -> Result<u64> {
    let mut purged = 0;
    if let Some(before) = purge.finished_before {
        purged += finished_instances(db, before).await?;
    }
    if let Some(before) = purge.history_before {
        let oldest = params().set("before", before).set("most", ENTRIES_AT_ONCE);
        purged += db.fetch(Mode::Write, DELETE_HISTORY, oldest).await?.len();
    }
    if let Some(before) = purge.dead_letters_before {
        let oldest = params().set("before", before).set("most", INSTANCES_AT_ONCE);
        purged += db.fetch(Mode::Write, DELETE_DEAD_LETTERS, oldest).await?.len();
    }
    if let Some(before) = purge.message_ids_before {
        purged += replies::purge(db, before).await?;
    }
    if purged == 0 {
        tidy_up(db).await?;
    }
    Ok(purged as u64)
}

async fn finished_instances(db: &Database, before: Timestamp) -> Result<usize> {
    let rows = db.fetch(Mode::Scan, FINISHED, params().set("before", before).set("most", INSTANCES_AT_ONCE)).await?;
    let mut transaction = db.begin(Mode::Write).await?;
    let finished: Vec<_> = column(rows, "id")?;
    enqueue::lock_instances(&mut transaction, &finished).await?;
    let (deleted, signals) = deletes::delete(&mut transaction, &finished).await?;
    transaction.commit().await?;
    db.signals.send(signals).await;
    Ok(deleted.len())
}

async fn tidy_up(db: &Database) -> Result<()> {
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let orphans = transaction.fetch(LOCKS_OF_THE_DEAD, params().set("healthy_for", transaction.healthy_for())).await?;
    for statement in [
        "DELETE FROM owners WHERE expires_at < :now - :ttl",
        "DELETE FROM lost_locks WHERE lost_at < :now - :ttl",
        "DELETE FROM records WHERE expires_at <= :now",
    ] {
        transaction.fetch(statement, params().set("ttl", DEAD_OWNER_TTL)).await?;
    }
    transaction.commit().await?;
    deletes::discard_unsaved(db, decode(orphans, |row| Ok((row.get("instance_id")?, row.get("id")?)))?).await
}
