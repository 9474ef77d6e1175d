//! The quick paths around a lock: take a free one, read what it holds, release it. `contest` has the rest.

use std::{collections::HashMap, time::Instant};

use super::{
    columns::{self, command_columns, held_columns, held_declaration, wanted},
    db::{Database, Mode, Routine, Row, arguments, decode, json},
    inserts,
};
use crate::model::{Command, Held, InstanceId, Json, LockId, LockRequest, Result, Target};

/// Locks what nobody holds or waits for. The rows are updated in the order of their ids.
pub(super) const TAKE: Routine = Routine {
    name: "take",
    batch: "lock_id uuid, owner_id uuid, instance_id uuid, workflow text, key text, alone bigint, task text, version bigint",
    statement: concat!(
        "UPDATE instances
         SET lock_id = b.lock_id, owner_id = b.owner_id, lock_alone = b.alone, machine = b.machine,
             fence = instances.fence + 1, waiter = NULL
         FROM (SELECT batch.lock_id, batch.owner_id, batch.alone, owners.machine,
                      coalesce(batch.instance_id,
                               (SELECT instance_id FROM keys WHERE keys.key = batch.key AND keys.workflow = batch.workflow)) AS target
               FROM batch JOIN owners ON owners.id == batch.owner_id AND owners.expires_at > clock()
               ORDER BY target) b
         WHERE instances.id == b.target AND instances.owner_id IS NULL
           AND (instances.waiter IS NULL OR instances.waiter = b.lock_id OR instances.waiter_until <= clock())
         RETURNING ",
        held_columns!(),
        ", instances.state"
    ),
    returns: held_declaration!(),
    followers: &["INSERT INTO locks (id, owner_id, instance_id, fence, taken_at, version, task)
                  SELECT c.lock_id, b.owner_id, c.id, c.fence, clock(), b.version, b.task
                  FROM changed c JOIN batch b ON b.lock_id = c.lock_id"],
    ..Routine::PLAIN
};

/// The arguments of [`TAKE`].
pub(super) fn take_arguments<'a>(requests: impl IntoIterator<Item = &'a LockRequest>) -> super::db::Arguments<'a> {
    let row = |request: &'a LockRequest| {
        let (id, workflow, key) = match &request.target {
            Target::Id(id) => (Some(*id), None, None),
            Target::Key { workflow, key } => (None, Some(workflow), Some(key)),
        };
        let task = request.task().map(|task| json(&task));
        let LockRequest { lock, owner, alone, version, .. } = *request;
        [lock.into(), owner.into(), id.into(), workflow.into(), key.into(), alone.into(), task.into(), version.into()]
    };
    arguments().batch(TAKE.batch, requests.into_iter().map(row))
}

/// Takes the locks that are free, creating instances where asked. `None` leaves the request to a contest.
pub(super) async fn take(db: &Database, requests: &[LockRequest]) -> Result<Vec<Option<Box<Held>>>> {
    let mut taken = take_free(db, requests.iter().collect()).await?;
    let creating: Vec<_> =
        requests.iter().filter(|request| request.create.is_some() && !taken.contains_key(&request.lock)).collect();
    if !creating.is_empty() && inserts::create(db, &creating).await? {
        taken.extend(take_free(db, creating).await?);
    }
    let grant = |request: &LockRequest| {
        taken
            .remove(&request.lock)
            .map(|held| Box::new(Held { task: request.task(), version: request.version, ..held }))
    };
    Ok(requests.iter().map(grant).collect())
}

async fn take_free(db: &Database, requests: Vec<&LockRequest>) -> Result<HashMap<LockId, Held>> {
    let asked = Instant::now();
    let rows = db.call(Mode::Write, &TAKE, take_arguments(requests)).await?;
    decode(rows, |row| columns::held(row, asked).map(|held| (held.lock, held)))
}

pub(super) const RELEASE: Routine = Routine {
    name: "release",
    batch: "id uuid",
    statement: concat!(
        "UPDATE instances SET owner_id = NULL
         FROM (SELECT id, instance_id FROM locks WHERE id = ANY (ARRAY(SELECT id FROM batch)) ORDER BY instance_id) l
         WHERE instances.id == l.instance_id AND instances.lock_id = l.id
         RETURNING instances.lock_id, instances.id, ",
        wanted!(),
        ", instances.unstarted"
    ),
    returns: "lock_id uuid, id uuid, wanted bigint, unstarted bigint",
    followers: &["DELETE FROM locks WHERE id = ANY (ARRAY(SELECT c.lock_id FROM changed c))"],
    ..Routine::PLAIN
};

/// For each lock, its instance if somebody waits for it. A release that a crash undoes is made again by a renewal.
pub(super) async fn release(db: &Database, locks: &[LockId]) -> Result<Vec<Option<InstanceId>>> {
    let rows = db.call(Mode::Relaxed, &RELEASE, arguments().ids(locks.iter().copied())).await?;
    let released: HashMap<LockId, (InstanceId, bool, bool)> =
        decode(rows, |row| Ok((row.take()?, (row.take()?, row.take()?, row.take()?))))?;
    let unstarted = released.values().filter_map(|&(instance, _, unstarted)| unstarted.then_some(instance));
    super::operate::discard_unsaved(db, unstarted.collect()).await?;
    Ok(locks
        .iter()
        .map(|lock| released.get(lock).and_then(|&(instance, wanted, _)| wanted.then_some(instance)))
        .collect())
}

/// A lock's task holds until the first save, which raises the instance's fence above the lock's.
pub(super) const HELD: Routine = Routine {
    name: "held",
    parameters: "with_state bigint",
    batch: "id uuid",
    statement: concat!(
        "SELECT ",
        held_columns!(),
        ", CASE WHEN $1 = 1 THEN instances.state END, CASE WHEN locks.fence = instances.fence THEN locks.task END, locks.version
         FROM locks JOIN instances ON instances.id == locks.instance_id
         WHERE locks.id = ANY (ARRAY(SELECT id FROM batch))"
    ),
    returns: concat!(held_declaration!(), ", task text, lock_version bigint"),
    ..Routine::PLAIN
};

/// Reads a row of [`HELD`].
pub(super) fn recorded(row: &mut Row, asked: Instant) -> Result<Held> {
    let held = columns::held(row, asked)?;
    Ok(Held { task: row.take_json()?, version: row.take()?, ..held })
}

pub(super) async fn held(db: &Database, locks: &[LockId]) -> Result<Vec<Option<Held>>> {
    let asked = Instant::now();
    let rows = db.call(Mode::Read, &HELD, arguments().bind(false).ids(locks.iter().copied())).await?;
    let found: HashMap<_, _> = decode(rows, |row| recorded(row, asked).map(|held| (held.lock, held)))?;
    Ok(locks.iter().map(|lock| found.get(lock).cloned()).collect())
}

// These two are not part of TAKE: its snapshot can be older than the row that it locks, and so miss a save's reply.

pub(super) const FIND_COMMANDS: Routine = Routine {
    name: "find_commands",
    batch: "id uuid",
    statement: concat!(
        "SELECT ",
        command_columns!(),
        " FROM commands WHERE instance_id = ANY (ARRAY(SELECT id FROM batch))"
    ),
    returns:
        "id bigint, instance_id uuid, action text, state text, attempts bigint, actor text, reason text, bulk_id bigint,
              queued_at bigint, next_attempt_at bigint, deferred text",
    ..Routine::PLAIN
};

pub(super) async fn find_commands(db: &Database, instances: &[InstanceId]) -> Result<Vec<Option<Command>>> {
    let rows = db.call(Mode::Read, &FIND_COMMANDS, arguments().ids(instances.iter().copied())).await?;
    let found: HashMap<_, _> = decode(rows, |row| columns::command(row).map(|command| (command.instance, command)))?;
    Ok(instances.iter().map(|instance| found.get(instance).cloned()).collect())
}

pub(super) const FIND_REPLIES: Routine = Routine {
    name: "find_replies",
    batch: "place bigint, instance_id uuid, message_id text",
    statement: "SELECT b.place, replies.reply
                FROM batch b JOIN replies ON replies.instance_id == b.instance_id AND replies.message_id == b.message_id",
    returns: "place bigint, reply text",
    ..Routine::PLAIN
};

pub(super) async fn find_replies(db: &Database, messages: &[(InstanceId, String)]) -> Result<Vec<Option<Json>>> {
    let rows = messages
        .iter()
        .enumerate()
        .map(|(place, (instance, message))| [place.into(), (*instance).into(), message.into()]);
    let rows = db.call(Mode::Read, &FIND_REPLIES, arguments().batch(FIND_REPLIES.batch, rows)).await?;
    let mut found: HashMap<u64, Json> = decode(rows, |row| Ok((row.take()?, row.take()?)))?;
    Ok((0..messages.len() as u64).map(|place| found.remove(&place)).collect())
}
