//! Deletes instances. Only the record of acts, with their keys, and dead letters outlive one.

use std::{collections::HashMap, time::Instant};

use super::{
    db::{Database, Mode, Sql, Transaction, column, decode, params},
    endings, enqueue, post_rows, rows,
};
use crate::model::{Clock, Failure, Fence, InstanceId, LockId, Outcome, Result, Save, Saved, Signal};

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
                    replies AS (DELETE FROM replies WHERE instance_id = ANY (:ids)),
                    parts AS (DELETE FROM parts WHERE instance_id = ANY (:ids)),
                    journal AS (DELETE FROM journal WHERE instance_id = ANY (:ids))
               DELETE FROM locks WHERE id = ANY (array_remove(:locks, NULL))",
    sqlite: "DELETE FROM errors WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM keys WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM properties WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM replies WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM parts WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM journal WHERE instance_id IN (SELECT value FROM json_each(:ids));
             DELETE FROM locks WHERE id IN (SELECT value FROM json_each(:locks))",
};
const KEEP_KEYS: Sql = Sql {
    postgres: "INSERT INTO former_keys (instance_id, key, deleted_at)
               SELECT instance_id, key, :now FROM keys WHERE instance_id = ANY (:ids)
                 AND coalesce((SELECT 1 FROM acts WHERE acts.instance_id = keys.instance_id LIMIT 1),
                              (SELECT 1 FROM history WHERE history.instance_id = keys.instance_id LIMIT 1)) IS NOT NULL
               ON CONFLICT (instance_id, key) DO UPDATE SET deleted_at = excluded.deleted_at",
    sqlite: "INSERT OR REPLACE INTO former_keys (instance_id, key, deleted_at)
             SELECT instance_id, keys.key, :now FROM keys WHERE instance_id IN (SELECT value FROM json_each(:ids))
               AND (EXISTS (SELECT 1 FROM acts WHERE acts.instance_id = keys.instance_id)
                    OR EXISTS (SELECT 1 FROM history WHERE history.instance_id = keys.instance_id))",
};
const UNFINISHED_CHILDREN: Sql = Sql {
    postgres: "SELECT * FROM summaries WHERE id = ANY (:ids)
                 AND (parent_id IS NOT NULL AND status IN ('active', 'idle', 'suspended', 'faulted')) IS TRUE",
    sqlite: "SELECT summaries.* FROM json_each(:ids) CROSS JOIN summaries ON summaries.id = value
             WHERE +parent_id IS NOT NULL AND +status IN ('active', 'idle', 'suspended', 'faulted')",
};
/// A line may be too long for one transaction, so the router deals with it.
const NOTE_ENDED: Sql = Sql {
    postgres: "INSERT INTO ended (instance_id, due_at, deleted)
               SELECT id, 0, (waiting_posts > 0)::int FROM instances parent WHERE id = ANY (:ids)
                 AND (waiting_posts > 0 OR (SELECT 1 FROM instances WHERE parent_id = parent.id
                                               AND status IN ('active', 'idle', 'suspended', 'faulted') LIMIT 1) IS NOT NULL)
               ON CONFLICT (instance_id) DO UPDATE SET due_at = 0, deleted = greatest(ended.deleted, excluded.deleted)
               RETURNING instance_id",
    sqlite: "INSERT INTO ended (instance_id, due_at, deleted)
             SELECT id, 0, waiting_posts > 0 FROM instances parent WHERE id IN (SELECT value FROM json_each(:ids))
               AND (waiting_posts > 0 OR EXISTS (SELECT 1 FROM instances WHERE parent_id = parent.id
                                                    AND status IN ('active', 'idle', 'suspended', 'faulted')))
             ON CONFLICT (instance_id) DO UPDATE SET due_at = 0, deleted = max(ended.deleted, excluded.deleted)
             RETURNING instance_id",
};
const ROUTE_ANEW: Sql = Sql {
    postgres: "UPDATE inbox SET stage = 'accepted', route_at = 0, place = NULL, instance_id = CASE WHEN key IS NULL THEN instance_id END
               WHERE instance_id = ANY (:ids) AND place >= 0 RETURNING id",
    sqlite: "UPDATE inbox SET stage = 'accepted', route_at = 0, place = NULL, instance_id = CASE WHEN key IS NULL THEN instance_id END
             WHERE instance_id IN (SELECT value FROM json_each(:ids)) AND place >= 0 RETURNING id",
};
const LOCK_HELD: Sql = Sql {
    postgres: "SELECT 1 FROM instances WHERE id = :id AND fence = :fence AND lock_id = :lock AND owner_id IS NOT NULL FOR UPDATE",
    sqlite: "SELECT 1 FROM instances WHERE id = :id AND fence = :fence AND lock_id = :lock AND owner_id IS NOT NULL",
};
const REJECT: &str = "UPDATE inbox SET stage = 'dead', failure = :failure, place = NULL, dead_at = :now WHERE id = :id";
const LOCK_UNSAVED: Sql = Sql {
    postgres:
        "SELECT id FROM instances WHERE id = ANY (:ids) AND lock_id = ANY (:locks) AND unstarted = 1 AND saves = ''
               FOR UPDATE",
    sqlite: "SELECT id FROM instances WHERE id IN (SELECT value FROM json_each(:ids))
               AND lock_id IN (SELECT value FROM json_each(:locks)) AND unstarted = 1 AND saves = ''",
};

/// For instances that the transaction has locked. Returns those that existed, and the signals to send after the commit.
pub(super) async fn delete(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
) -> Result<(HashMap<InstanceId, Option<LockId>>, Vec<Signal>)> {
    let told = tell_parents(transaction, instances, None).await?;
    let ended = transaction.fetch(NOTE_ENDED, params().list("ids", instances.iter().copied())).await?;
    let deleted = remove(transaction, instances).await?;
    let lost = deleted.values().flatten().copied().map(Signal::Lost);
    let signals = lost.chain((told || !ended.is_empty()).then_some(Signal::Posted)).collect();
    Ok((deleted, signals))
}

/// Deletes locked instances that never started. Their messages wait for another that has the key.
///
/// Says whether the router has anything to do.
pub(super) async fn unstarted(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
    rejection: Option<&Failure>,
) -> Result<bool> {
    let told = tell_parents(transaction, instances, rejection).await?;
    let rerouted = transaction.fetch(ROUTE_ANEW, params().list("ids", instances.iter().copied())).await?;
    remove(transaction, instances).await?;
    Ok(told || !rerouted.is_empty())
}

/// Carries out a save that [abandons](Save::abandons) its instance.
pub(super) async fn abandon(db: &Database, save: &Save) -> Result<Option<Saved>> {
    let (asked, id) = (Instant::now(), save.instance.id);
    let mut transaction = db.begin(Mode::Write).await?;
    let held = params().set("id", id).set("fence", save.fence).set("lock", save.lock);
    if transaction.fetch_one(LOCK_HELD, held).await?.is_none() {
        return Ok(None);
    }
    let rejected = save.handles.as_ref().and_then(|(post, fate)| Some((post.id, fate.failure()?)));
    if let Some((post, failure)) = rejected {
        transaction.fetch(REJECT, params().set("id", post).set("failure", super::db::json(failure))).await?;
    }
    unstarted(&mut transaction, &[id], rejected.map(|(_, failure)| failure)).await?;
    let clock = Clock::new(transaction.now(), asked);
    transaction.commit().await?;
    db.signals.send_later(rejected.map(|(post, _)| Signal::Settled(post)).into_iter().chain([Signal::Posted]));
    Ok(Some(Saved { fence: Fence(save.fence.0 + 1), wanted: false, waiting_posts: 0, clock }))
}

async fn tell_parents(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
    rejection: Option<&Failure>,
) -> Result<bool> {
    let children = transaction.fetch(UNFINISHED_CHILDREN, params().list("ids", instances.iter().copied())).await?;
    let children: Vec<_> = decode(children, rows::instance)?;
    let posts: Vec<_> = children.iter().filter_map(|child| child.tell_parent_of_deletion(rejection)).collect();
    post_rows::add(transaction, &posts).await.map(|()| !posts.is_empty())
}

/// Deletes only the rows. Returns the instances that existed, each with the lock that was on it.
pub(super) async fn remove(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
) -> Result<HashMap<InstanceId, Option<LockId>>> {
    let rows = transaction.fetch(DELETE, params().list("ids", instances.iter().copied())).await?;
    let deleted: HashMap<_, _> = decode(rows, |row| Ok((row.get("id")?, row.maybe("lock_id")?)))?;
    let gone: Vec<_> = deleted.keys().copied().collect();
    let commands = enqueue::lock_commands(transaction, &gone).await?;
    endings::end(transaction, Outcome::Deleted, commands.values().map(Into::into).collect()).await?;
    transaction.fetch(KEEP_KEYS, params().list("ids", gone.iter().copied())).await?;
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
    let posted = unstarted(&mut transaction, &unsaved, None).await?;
    transaction.commit().await?;
    db.signals.send_later(posted.then_some(Signal::Posted));
    Ok(())
}
