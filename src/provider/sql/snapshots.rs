//! Reads instances for their repair.

use std::{collections::HashMap, time::Instant};

use super::{
    db::{Database, Mode, decode, params},
    filter::NAMED,
    pages::fitting_count,
    rows,
};
use crate::model::{InstanceId, LockId, Result, Snapshot};

pub(super) async fn read(db: &Database, ids: &[InstanceId]) -> Result<Vec<Option<Snapshot>>> {
    let (asked, mut transaction) = (Instant::now(), db.begin(Mode::Read).await?);
    let named = transaction.pick(NAMED);
    let statement = format!(
        "SELECT named.value AS id, (SELECT CAST(octet_length(state) + coalesce(part_bytes, 0) + coalesce(octet_length(result), 0) AS bigint)
                                    FROM instances WHERE instances.id = named.value) AS bytes
         FROM {named}"
    );
    let rows = transaction.fetch(&statement, params().list("ids", ids.iter().copied())).await?;
    let sizes: HashMap<InstanceId, Option<u64>> = decode(rows, |row| Ok((row.get("id")?, row.maybe("bytes")?)))?;
    let ids = &ids[..fitting_count(ids.iter().map(|id| sizes[id].unwrap_or(0)))];

    let last = "FROM journal WHERE instance_id = named.value ORDER BY number DESC LIMIT 1";
    let statement = format!(
        "SELECT summaries.*, (SELECT state FROM states WHERE states.id = named.value) AS state, result,
                owner_id, coalesce(lock_id, :unused) AS lock_id, NULL AS lock_version, NULL AS step,
                :now AS taken_at, :now AS now, (SELECT number {last}) AS last_entry, (SELECT state IS NOT NULL {last}) AS has_state
         FROM {named} CROSS JOIN summaries CROSS JOIN instances WHERE summaries.id = named.value AND instances.id = named.value"
    );
    let wanted = params().list("ids", ids.iter().copied()).set("unused", LockId::generate());
    let found: HashMap<_, _> = decode(transaction.fetch(&statement, wanted).await?, |row| {
        let (mut held, is_locked) = (rows::held(row, asked)?, row.maybe::<uuid::Uuid>("owner_id")?.is_some());
        (held.instance.state, held.instance.result) = (row.maybe("state")?, row.maybe("result")?);
        if !is_locked {
            held.lock = LockId::generate();
        }
        let last_entry = row.maybe("last_entry")?.zip(row.maybe("has_state")?);
        Ok((held.instance.id, Snapshot { held, is_locked, last_entry }))
    })?;
    transaction.commit().await?;
    Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
}
