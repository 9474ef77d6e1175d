//! The quick paths around a lock: take a free one, read what it holds, release it. `contest` has the rest.

use std::{collections::HashMap, time::Instant};

use super::{
    db::{Database, Mode, Params, Row, Sql, decode, json, params},
    deletes, inserts, post_rows, rows,
};
use crate::model::{CommandId, Found, Held, InstanceId, LockId, LockRequest, Purpose, Result, Signal};

pub(super) const TAKE: Sql = Sql {
    postgres: "SELECT *, wfms.fresh_clock() AS now FROM wfms.take(
                   _lock_id => :lock_id, _owner_id => :owner_id, _instance_id => :instance_id, _site_key => :site_key,
                   _workflow => :workflow, _key => :key, _alone => :alone, _step => :step, _message_id => :message_id,
                   _version => :version)",
    sqlite: include_str!("../sqlite/take.sql"),
};
const HELD: Sql = Sql {
    postgres: "SELECT *, wfms.fresh_clock() AS now FROM wfms.held(:ids)",
    sqlite: "SELECT *, (SELECT message FROM inbox WHERE inbox.id = step ->> '$.posted.id') AS message, :now AS now,
                    CASE WHEN part_bytes IS NOT NULL OR unstarted = 2
                         THEN (SELECT state FROM instances WHERE instances.id = held_locks.id) END AS head
             FROM held_locks WHERE lock_id IN (SELECT value FROM json_each(:ids))",
};
const FIND_POSTS: Sql = Sql {
    postgres: "SELECT * FROM wfms.find_posts(:ids)",
    sqlite: "SELECT line.*, (SELECT reply FROM replies WHERE instance_id = posts_of AND message_id = post_message_id) AS post_reply
             FROM json_each(:ids) CROSS JOIN line
               ON post_id = (SELECT id FROM inbox WHERE instance_id = value AND place >= 0 ORDER BY place LIMIT 1)",
};
const RELEASE: Sql = Sql {
    postgres: "SELECT * FROM wfms.release(:ids)",
    sqlite: "UPDATE instances SET owner_id = CASE WHEN unstarted = 1 AND saves = '' THEN owner_id END
             WHERE id IN (SELECT instance_id FROM locks WHERE id IN (SELECT value FROM json_each(:ids)))
             RETURNING lock_id, id, service_id, waiter IS NOT NULL AND waiter_until > :now AS wanted,
                       wake_at - :now AS wake_in, owner_id IS NOT NULL AS unsaved;
             DELETE FROM locks WHERE id IN (SELECT value FROM json_each(:ids))
               AND (SELECT owner_id FROM instances WHERE instances.id = locks.instance_id) IS NULL",
};

/// The parameters of [`TAKE`].
pub(super) fn asking<'a>(requests: impl IntoIterator<Item = &'a LockRequest>) -> Params<'a> {
    params()
        .rows(requests)
        .column("lock_id", |request| request.lock)
        .column("owner_id", |request| request.owner)
        .column("instance_id", |request| request.target.id())
        .column("site_key", LockRequest::site_key)
        .column("workflow", |request| request.target.key().map(|(workflow, _)| workflow))
        .column("key", |request| request.target.key().map(|(_, key)| key))
        .column("alone", |request| request.alone)
        .column("step", |request| request.trigger().map(|trigger| json(&trigger)))
        .column("message_id", |request| if let Purpose::Message { id } = &request.purpose { id.as_ref() } else { None })
        .column("version", |request| request.version)
        .done()
}

/// Reads a row of `grants` with `now`.
pub(super) fn grant(row: &Row, asked: Instant) -> Result<Box<Held>> {
    let mut held = rows::held(row, asked)?;
    held.instance.state = Some(row.get("state")?);
    let command = row.maybe::<CommandId>("command_id")?.map(|_| rows::command(row, row.get("now")?)).transpose()?;
    let found = post_rows::first(row)?.unwrap_or(Found { reply: row.maybe("reply")?, ..Found::default() });
    held.found = Some(Found { command, ..found });
    Ok(Box::new(held))
}

/// Takes the locks that are free, creating instances where asked. `None` leaves the request to a contest.
pub(super) async fn take(db: &Database, requests: &[LockRequest]) -> Result<Vec<Option<Box<Held>>>> {
    let asked = Instant::now();
    let by_lock = |rows| decode::<_, HashMap<_, _>>(rows, |row| grant(row, asked).map(|held| (held.lock, held)));
    let mut taken = by_lock(db.call(Mode::Write, TAKE, asking(requests)).await?)?;
    let creating: Vec<_> =
        requests.iter().filter(|request| request.create.is_some() && !taken.contains_key(&request.lock)).collect();
    if !creating.is_empty() {
        let mut transaction = db.begin(Mode::Write).await?;
        let created = inserts::create(&mut transaction, &creating).await?;
        let rows = transaction.fetch(TAKE, asking(created)).await?;
        transaction.commit().await?;
        taken.extend(by_lock(rows)?);
    }
    Ok(requests.iter().map(|request| taken.remove(&request.lock)).collect())
}

/// For each lock, its instance if somebody waits for it. A release that a crash undoes is made again by a renewal.
pub(super) async fn release(db: &Database, locks: &[LockId]) -> Result<Vec<Option<InstanceId>>> {
    let (mut wanted, mut unsaved, mut due) = (HashMap::<LockId, InstanceId>::new(), Vec::new(), Vec::new());
    for row in db.call(Mode::Relaxed, RELEASE, params().list("ids", locks.iter().copied())).await? {
        let (lock, instance, service) = (row.get("lock_id")?, row.get("id")?, row.get("service_id")?);
        wanted.extend(row.get::<bool>("wanted")?.then_some((lock, instance)));
        unsaved.extend(row.get::<bool>("unsaved")?.then_some((instance, lock)));
        due.extend(row.maybe("wake_in")?.and_then(|wait| Signal::due(service, wait)));
    }
    db.signals.send_later(due);
    deletes::discard_unsaved(db, unsaved).await?;
    Ok(locks.iter().map(|lock| wanted.get(lock).copied()).collect())
}

pub(super) async fn held(db: &Database, locks: &[LockId]) -> Result<Vec<Option<Held>>> {
    let asked = Instant::now();
    let rows = db.call(Mode::Read, HELD, params().list("ids", locks.iter().copied())).await?;
    let found: HashMap<_, _> = decode(rows, |row| {
        let mut held = Held { message: row.maybe("message")?, ..rows::held(row, asked)? };
        held.instance.state = row.maybe("head")?;
        Ok((held.lock, held))
    })?;
    Ok(locks.iter().map(|lock| found.get(lock).cloned()).collect())
}

/// The message that is first in each instance's line.
pub(super) async fn find_posts(db: &Database, instances: &[InstanceId]) -> Result<Vec<Found>> {
    let rows = db.call(Mode::Read, FIND_POSTS, params().list("ids", instances.iter().copied())).await?;
    let found: HashMap<InstanceId, _> = decode(rows, |row| Ok((row.get("posts_of")?, post_rows::first(row)?)))?;
    Ok(instances.iter().map(|id| found.get(id).cloned().flatten().unwrap_or_default()).collect())
}
