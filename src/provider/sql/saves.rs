//! Writes a group of saves in one commit.

use std::{collections::HashMap, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    columns::{content, content_declaration, wanted},
    db::{Arguments, Database, Mode, Routine, Row, Transaction, arguments, decode, json},
    inserts, logs,
};
use crate::model::{Clock, Code, Error, InstanceId, LockId, RecentSaves, Result, Save, SaveId, Saved, limits::quoted};

pub(super) const SAVE: Routine = Routine {
    name: "save",
    batch: concat!(
        content_declaration!(),
        ", lock_id uuid, fence bigint, save_id text, keep_lock bigint, due_at bigint, run_at bigint, retries bigint, failure text,
         replied bigint, retrying text, unstarted bigint"
    ),
    statement: concat!(
        "UPDATE instances
         SET fence = b.fence + 1, owner_id = CASE WHEN b.keep_lock = 1 THEN instances.owner_id END,
             saves = substr(b.save_id || instances.saves, 1, 128), updated_at = clock(), crashes = 0,
             version = b.version, status = b.status, resumes_as = b.resumes_as, reason = b.reason,
             fault_code = b.fault_code, fault = b.fault, keys = b.keys, properties = b.properties,
             waiting_for = b.waiting_for, timers = b.timers, state = coalesce(b.state, instances.state),
             due_at = b.due_at, wake_at = b.due_at, wakes = 0, run_at = b.run_at, retries = b.retries, failure = b.failure,
             reply_count = instances.reply_count + b.replied, retrying = b.retrying, unstarted = b.unstarted, canceling = NULL
         FROM batch b
         WHERE instances.id == b.id AND instances.fence = b.fence AND instances.lock_id = b.lock_id
           AND instances.owner_id IS NOT NULL
         RETURNING instances.id, substr(instances.saves, 1, 8), instances.fence, ",
        wanted!(),
        ", fresh_clock(), instances.reply_count, CASE WHEN instances.owner_id IS NULL THEN instances.lock_id END"
    ),
    returns: "id uuid, save_id text, fence bigint, wanted bigint, now bigint, reply_count bigint",
    passes: "released uuid",
    followers: &["DELETE FROM locks WHERE id = ANY (ARRAY(SELECT c.released FROM changed c WHERE c.released IS NOT NULL))"],
    ..Routine::PLAIN
};

struct Written {
    id: String,
    saved: Saved,
    reply_count: u64,
}

fn id_text(id: SaveId) -> String {
    BASE64_STANDARD.encode(id.0)
}

/// `None` for each save whose lock or fence is not current.
pub(super) async fn save(db: &Database, saves: &[Save]) -> Result<Vec<Option<Saved>>> {
    let asked = Instant::now();
    let reaches_further =
        |save: &Save| save.keys_changed || save.properties_changed || save.reply.is_some() || save.applies.is_some();
    let written = if saves.iter().any(reaches_further) {
        let mut transaction = db.begin(Mode::Write).await?;
        let written = match_up(saves, transaction.call(&SAVE, rows(saves)).await?, asked)?;
        let done: Vec<_> =
            saves.iter().zip(&written).filter_map(|(save, written)| Some((save, written.as_ref()?))).collect();
        write_other_tables(&mut transaction, &done).await?;
        transaction.commit().await?;
        written
    } else {
        match_up(saves, db.call(Mode::Write, &SAVE, rows(saves)).await?, asked)?
    };
    Ok(written.into_iter().map(|written| written.map(|written| written.saved)).collect())
}

fn rows(saves: &[Save]) -> Arguments<'_> {
    let mut in_lock_order: Vec<_> = saves.iter().collect();
    in_lock_order.sort_by_key(|save| save.instance.id);
    let rows = in_lock_order.into_iter().map(|save| {
        let worst = save.progress.retrying.worst();
        let rest = [
            save.lock.into(),
            save.fence.into(),
            id_text(save.id).into(),
            save.keep_lock.into(),
            save.due_at().into(),
            save.progress.run_at.into(),
            worst.map_or(0, |(count, _)| count).into(),
            worst.map(|(_, failure)| json(failure)).into(),
            save.reply.is_some().into(),
            worst.map(|_| json(&save.progress.retrying)).into(),
            save.unstarted.into(),
        ];
        content::<11, 23>(&save.instance, rest)
    });
    arguments().batch(SAVE.batch, rows)
}

fn match_up(saves: &[Save], rows: Vec<Row>, asked: Instant) -> Result<Vec<Option<Written>>> {
    let mut written: HashMap<InstanceId, Written> = decode(rows, |row| {
        let (instance, id) = (row.take()?, row.take()?);
        let saved = Saved { fence: row.take()?, wanted: row.take()?, clock: Clock::new(row.take()?, asked) };
        Ok((instance, Written { id, saved, reply_count: row.take()? }))
    })?;
    // Of several saves for one instance, one at most has been written.
    let own = |save: &Save| {
        written.get(&save.instance.id).filter(|written| written.id == id_text(save.id))?;
        written.remove(&save.instance.id)
    };
    Ok(saves.iter().map(own).collect())
}

async fn write_other_tables(transaction: &mut Transaction<'_>, done: &[(&Save, &Written)]) -> Result<()> {
    let instances = |changed: fn(&Save) -> bool| {
        done.iter().filter(|(save, _)| changed(save)).map(|(save, _)| &save.instance).collect()
    };

    let rekeyed: Vec<_> = instances(|save| save.keys_changed);
    inserts::remove_rows(transaction, "keys", rekeyed.iter().map(|instance| instance.id).collect()).await?;
    if let Some((instance, key)) = inserts::keys(transaction, &rekeyed).await?.into_iter().next() {
        return Err(Error::new(
            Code::KeyTaken,
            format!("instance {instance} cannot have the key {}: it names another", quoted(&key)),
        ));
    }

    let described: Vec<_> = instances(|save| save.properties_changed);
    inserts::remove_rows(transaction, "properties", described.iter().map(|instance| instance.id).collect()).await?;
    inserts::properties(transaction, &described).await?;

    let replies =
        done.iter().filter_map(|(save, written)| Some((save.instance.id, written.reply_count, save.reply.as_ref()?)));
    inserts::replies(transaction, replies.collect()).await?;

    let applied: Vec<_> = done.iter().filter_map(|(save, _)| Some((save.instance.id, save.applies?))).collect();
    logs::end_applied(transaction, &applied).await
}

/// Locking the row writes to the log, so the commit waits until the standbys have this and all that came before it.
pub(super) async fn recent(db: &Database, instance: InstanceId, lock: LockId) -> Result<RecentSaves> {
    let mut transaction = db.begin(Mode::Write).await?;
    let statement = "SELECT fence, saves FROM instances WHERE id = $1 FOR NO KEY UPDATE";
    let (fence, ids) = match transaction.fetch_one(statement, arguments().bind(instance)).await? {
        Some(mut row) => (row.take()?, BASE64_STANDARD.decode(row.take::<String>()?).unwrap_or_default()),
        None => (None, Vec::new()),
    };
    let statement = "SELECT (SELECT fence FROM lost_locks WHERE id = $1), fresh_clock()";
    let mut row = transaction.fetch(statement, arguments().bind(lock)).await?.remove(0);
    transaction.commit().await?;
    let ids = ids.as_chunks().0.iter().copied().map(SaveId).collect();
    Ok(RecentSaves { fence, ids, lost_at: row.take()?, now: row.take()? })
}
