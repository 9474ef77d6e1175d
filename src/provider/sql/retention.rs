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
const DELETE_ACTS: Sql = Sql {
    postgres: "DELETE FROM acts WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM acts WHERE at < :before ORDER BY at LIMIT :most FOR UPDATE SKIP LOCKED))
               RETURNING id",
    sqlite: "DELETE FROM acts WHERE id IN (SELECT id FROM acts WHERE at < :before ORDER BY at LIMIT :most) RETURNING id",
};
const DELETE_FORMER_KEYS: Sql = Sql {
    postgres: "DELETE FROM former_keys WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM former_keys WHERE deleted_at < :before ORDER BY deleted_at LIMIT :most FOR UPDATE SKIP LOCKED))
               RETURNING 1",
    sqlite: "DELETE FROM former_keys WHERE (instance_id, key) IN (
                 SELECT instance_id, key FROM former_keys WHERE deleted_at < :before ORDER BY deleted_at LIMIT :most)
             RETURNING 1",
};
/// A repair may have changed one since it was found.
const STILL_FINISHED: Sql = Sql {
    postgres: "SELECT id FROM instances WHERE id = ANY (:ids) AND (updated_at < :before) IS TRUE",
    sqlite: "SELECT id FROM instances WHERE id IN (SELECT value FROM json_each(:ids)) AND updated_at < :before",
};
const LOCKS_OF_THE_DEAD: &str = "
    SELECT instance_id, id FROM locks
    WHERE (SELECT expires_at > :now OR lease > :healthy_for FROM owners WHERE owners.id = owner_id) IS NOT TRUE";

pub(super) async fn purge(db: &Database, purge: Purge) -> Result<u64> {
    let mut purged = 0;
    if let Some(before) = purge.finished_before {
        purged += match finished_instances(db, before, INSTANCES_AT_ONCE).await {
            // Their journals may be too large to go within one deadline.
            Err(error) if error.is_transient() => finished_instances(db, before, 10).await?,
            deleted => deleted?,
        };
    }
    if let Some(before) = purge.history_before {
        for statement in [DELETE_HISTORY, DELETE_ACTS, DELETE_FORMER_KEYS] {
            let oldest = params().set("before", before).set("most", ENTRIES_AT_ONCE);
            purged += db.fetch(Mode::Write, statement, oldest).await?.len();
        }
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

async fn finished_instances(db: &Database, before: Timestamp, most: usize) -> Result<usize> {
    let rows = db.fetch(Mode::Scan, FINISHED, params().set("before", before).set("most", most)).await?;
    let mut transaction = db.begin(Mode::Write).await?;
    let finished: Vec<_> = column(rows, "id")?;
    enqueue::lock_instances(&mut transaction, &finished).await?;
    let unchanged = transaction.fetch(STILL_FINISHED, params().list("ids", finished).set("before", before)).await?;
    let finished: Vec<_> = column(unchanged, "id")?;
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
