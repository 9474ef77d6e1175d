//! Deletes instances. Only the history outlives one.

use std::collections::HashMap;

use super::{
    db::{Database, Mode, Sql, Transaction, column, decode, params},
    endings, enqueue,
};
use crate::model::{InstanceId, LockId, Outcome, Result};

const DELETE: Sql = Sql {
    postgres: "WITH deleted AS (DELETE FROM instances WHERE id = ANY (:ids)
                                RETURNING id, CASE WHEN owner_id IS NOT NULL THEN lock_id END AS lock_id, fence),
                    lost AS (INSERT INTO lost_locks (id, fence, lost_at)
                             SELECT lock_id, fence, :now FROM deleted WHERE lock_id IS NOT NULL ON CONFLICT DO NOTHING)
               SELECT id, lock_id FROM deleted",
    sqlite: "INSERT OR IGNORE INTO lost_locks (id, fence, lost_at)
             SELECT lock_id, fence, :now FROM instances WHERE id IN (SELECT value FROM json_each(:ids)) AND owner_id IS NOT NULL;
             DELETE FROM instances WHERE id IN (SELECT value FROM json_each(:ids))
             RETURNING id, CASE WHEN owner_id IS NOT NULL THEN lock_id END AS lock_id",
};
const DELETE_THE_REST: Sql = Sql {
    postgres: "WITH errors AS (DELETE FROM errors WHERE instance_id = ANY (:ids)),
                    keys AS (DELETE FROM keys WHERE instance_id = ANY (:ids)),
                    properties AS (DELETE FROM properties WHERE instance_id = ANY (:ids)),
                    replies AS (DELETE FROM replies WHERE instance_id = ANY (:ids))
               DELETE FROM locks WHERE id = ANY (array_remove(:locks, NULL))",
    sqlite: "DELETE FROM errors WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM keys WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM properties WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM replies WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM locks WHERE id IN (SELECT value FROM json_each(:locks))",
};
const LOCK_UNSAVED: Sql = Sql {
    postgres:
        "SELECT id FROM instances WHERE id = ANY (:ids) AND lock_id = ANY (:locks) AND unstarted = 1 AND saves = ''
               FOR UPDATE",
    sqlite: "SELECT id FROM instances WHERE id IN (SELECT value FROM json_each(:ids))
               AND lock_id IN (SELECT value FROM json_each(:locks)) AND unstarted = 1 AND saves = ''",
};

/// Returns those that existed, each with the lock that was on it.
pub(super) async fn delete(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
) -> Result<HashMap<InstanceId, Option<LockId>>> {
    let rows = transaction.fetch(DELETE, params().list("ids", instances.iter().copied())).await?;
    let deleted: HashMap<_, _> = decode(rows, |row| Ok((row.get("id")?, row.maybe("lock_id")?)))?;
    let gone: Vec<_> = deleted.keys().copied().collect();
    let commands = enqueue::lock_commands(transaction, &gone).await?;
    endings::end(transaction, Outcome::Deleted, commands.values().map(Into::into).collect()).await?;
    transaction.fetch(DELETE_THE_REST, params().list("ids", gone).list("locks", deleted.values().copied())).await?;
    Ok(deleted)
}

/// Deletes those instances that a lock request created, that were never saved, and that are still under these locks.
pub(super) async fn discard_unsaved(db: &Database, held: Vec<(InstanceId, LockId)>) -> Result<()> {
    if held.is_empty() {
        return Ok(());
    }
    let named = params().rows(held).column("ids", |(instance, _)| instance).column("locks", |(_, lock)| lock);
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let unsaved: Vec<_> = column(transaction.fetch(LOCK_UNSAVED, named.done()).await?, "id")?;
    delete(&mut transaction, &unsaved).await?;
    transaction.commit().await
}
