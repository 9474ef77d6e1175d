//! Appends to the journal outside a save, and reads it.

use std::collections::BTreeMap;

use super::{
    db::{Database, Mode, Row, Rows, Sql, Transaction, column, decode, json, params},
    pages::fitting_count,
    rows,
};
use crate::model::{Instance, InstanceId, LockId, NewEntry, Page, PageRequest, Result, StoredEntry};

const NOTE: Sql = Sql {
    postgres: "SELECT 1 FROM wfms.note(_id => :id, _lock_id => :lock_id, _event => :event, _input => :input, _fingerprint => :fingerprint,
                                       _keep => :keep, _max_state => :max_state, _inherits => :inherits, _at => :at)",
    sqlite: APPEND_ON_SQLITE,
};
const APPEND: Sql = Sql {
    postgres:
        "SELECT 1 FROM add_entries(ARRAY(SELECT generate_subscripts(:id, 1)), :id, :event, :input, :fingerprint, :keep,
                                         :max_state, :inherits, :at)",
    sqlite: APPEND_ON_SQLITE,
};
const APPEND_ON_SQLITE: &str = "
    INSERT INTO new_entries
    SELECT instances.id, value ->> 'event', CAST(substr(:input, value ->> 'input_at', value ->> 'input_bytes') AS TEXT),
           value ->> 'fingerprint', value ->> 'keep', value ->> 'max_state', value ->> 'inherits', coalesce(value ->> 'at', :now)
    FROM jsonb_each(:rows) CROSS JOIN instances ON instances.id = value ->> 'id'
    WHERE value ->> 'lock_id' IS NULL OR lock_id = value ->> 'lock_id' AND owner_id IS NOT NULL";
const SIZES: &str = "
    SELECT CAST(octet_length(event) + octet_length(properties) + octet_length(keys) + octet_length(timers) + octet_length(waiting_for)
                + :with_data * (coalesce(octet_length(input), 0) + coalesce(octet_length(state) + coalesce(part_bytes, 0), 0)
                                + coalesce(octet_length(result), 0))
                AS bigint) AS bytes
    FROM journal WHERE instance_id = :id AND number > :after ORDER BY number LIMIT :limit";
/// With the columns of `summaries`. An entry does not say when its instance was created, or by which parent.
const ENTRIES: &str = "
    SELECT number, at, last_at, count, event, instance_id AS id, at AS created_at, at AS updated_at,
           (SELECT site FROM services WHERE services.id = service_id) AS site,
           (SELECT path FROM services WHERE services.id = service_id) AS path,
           workflow, version, machine, status, resumes_as, reason, fault, keys, properties, waiting_for, timers,
           NULL AS parent_id, NULL AS on_parent_end, CASE WHEN :with_data = 1 THEN input END AS input,
           CASE WHEN :with_data = 1 THEN whole_state END AS state, CASE WHEN :with_data = 1 THEN result END AS result
    FROM entries WHERE instance_id = :id AND number > :after ORDER BY number LIMIT :limit";

/// Adds the columns that the schema makes an entry of.
pub(super) fn columns<'a, T: Copy>(rows: Rows<'a, T>, entry: fn(T) -> Option<&'a NewEntry>) -> Rows<'a, T> {
    rows.column("event", |row| entry(row).map(|entry| json(&entry.event)))
        .document("input", |row| entry(row)?.input.as_ref())
        .column("fingerprint", |row| entry(row)?.fingerprint())
        .column("keep", |row| entry(row).map(|entry| entry.limits.keep))
        .column("max_state", |row| entry(row).map(|entry| entry.limits.max_state))
        .column("inherits", |row| entry(row).map(|entry| entry.inherits_limits))
        .column("at", |row| entry(row)?.at)
}

/// Of two entries for one instance, the second is a repeated request's, or was made under a lock that is lost.
pub(super) async fn note(db: &Database, notes: &[(InstanceId, LockId, NewEntry)]) -> Result<Vec<()>> {
    let by_id: BTreeMap<_, _> = notes.iter().map(|note| (note.0, note)).collect();
    let named = params().rows(by_id.into_values()).column("id", |(id, ..)| *id).column("lock_id", |(_, lock, _)| *lock);
    db.call(Mode::Relaxed, NOTE, columns(named, |(.., entry)| Some(entry)).done()).await?;
    Ok(vec![(); notes.len()])
}

/// For instances that the transaction has locked, one entry each.
pub(super) async fn append(transaction: &mut Transaction<'_>, entries: &[(InstanceId, NewEntry)]) -> Result<()> {
    let named = params().rows(entries).column("id", |(id, _)| *id);
    transaction.fetch(APPEND, columns(named, |(_, entry)| Some(entry)).done()).await.map(drop)
}

pub(super) async fn read(
    db: &Database,
    id: InstanceId,
    page: PageRequest,
    with_data: bool,
) -> Result<Page<StoredEntry>> {
    let after = page.after.map_or(0, |after| after.major);
    let asked =
        |limit: usize| params().set("id", id).set("after", after).set("with_data", with_data).set("limit", limit);
    let mut transaction = db.begin(Mode::Read).await?;
    let sizes: Vec<u64> = column(transaction.fetch(SIZES, asked(page.limit.saturating_add(1))).await?, "bytes")?;
    let limit = page.limit.min(fitting_count(sizes.iter().copied()));
    let items: Vec<_> = decode(transaction.fetch(ENTRIES, asked(limit)).await?, entry)?;
    transaction.commit().await?;
    Ok(Page { next: items.last().filter(|_| sizes.len() > limit).map(StoredEntry::cursor), items })
}

fn entry(row: &Row) -> Result<StoredEntry> {
    Ok(StoredEntry {
        number: row.get("number")?,
        at: row.get("at")?,
        count: row.get("count")?,
        last_at: row.get("last_at")?,
        event: row.json("event")?,
        input: row.maybe("input")?,
        instance: Instance { state: row.maybe("state")?, result: row.maybe("result")?, ..rows::instance(row)? },
    })
}
