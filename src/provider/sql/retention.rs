//! Deletes what has been kept for long enough, a little at a time (I12, F9).

use std::{collections::BTreeMap, time::Duration};

use super::{
    columns::status_list,
    db::{Database, Mode, arguments, decode},
    operate,
};
use crate::{
    model::{BulkId, InstanceId, Outcome, Result, Status},
    provider::Retention,
};

const INSTANCES_AT_ONCE: usize = 1000;
const ENTRIES_AT_ONCE: usize = 5000;
/// How long the record of a dead host or daemon is kept. A host that comes back later registers again.
const MOURNING: Duration = Duration::from_secs(24 * 3600);

pub(super) async fn purge(db: &Database, retention: Retention) -> Result<u64> {
    let mut purged = 0;
    if let Some(age) = retention.finished {
        purged += finished_instances(db, age).await?;
    }
    if let Some(age) = retention.history {
        purged += history(db, age).await?;
    }
    if purged == 0 {
        let statement = "SELECT instance_id FROM locks
                         WHERE coalesce((SELECT expires_at FROM owners WHERE owners.id = locks.owner_id), 0) <= clock()";
        let orphans = decode(db.fetch(Mode::Scan, statement, arguments()).await?, |row| row.take())?;
        operate::discard_unsaved(db, orphans).await?;
        for statement in [
            "DELETE FROM owners WHERE expires_at < clock() - $1",
            "DELETE FROM daemons WHERE seen_at < clock() - $1",
            "DELETE FROM lost_locks WHERE lost_at < clock() - $1",
        ] {
            db.fetch(Mode::Relaxed, statement, arguments().bind(MOURNING)).await?;
        }
        db.fetch(Mode::Relaxed, "DELETE FROM sessions WHERE expires_at <= clock()", arguments()).await?;
    }
    Ok(purged)
}

async fn finished_instances(db: &Database, age: Duration) -> Result<u64> {
    // Nothing is saved before it is created, and only the time of creation has an index.
    let statement = format!(
        "SELECT id FROM instances WHERE status IN ({}) AND created_at < clock() - $1 AND updated_at < clock() - $1 LIMIT $2",
        status_list(Status::FINISHED)
    );
    let rows = db.fetch(Mode::Scan, &statement, arguments().bind(age).bind(INSTANCES_AT_ONCE)).await?;
    let instances: Vec<InstanceId> = decode(rows, |row| row.take())?;
    let mut transaction = db.begin(Mode::Write).await?;
    let (results, signals) = operate::delete(&mut transaction, &instances).await?;
    transaction.commit().await?;
    db.signal(signals).await;
    Ok(results.iter().flatten().count() as u64)
}

/// A bulk action's progress is counted in the history, so what goes from there is added to the action's own row.
async fn history(db: &Database, age: Duration) -> Result<u64> {
    let mut transaction = db.begin(Mode::Write).await?;
    let statement = "DELETE FROM history
                     WHERE ctid = ANY (ARRAY(SELECT ctid FROM history WHERE ended_at < clock() - $1
                                             ORDER BY ended_at LIMIT $2 FOR UPDATE SKIP LOCKED))
                     RETURNING bulk_id, outcome";
    let rows = transaction.fetch(statement, arguments().bind(age).bind(ENTRIES_AT_ONCE)).await?;
    let purged = rows.len() as u64;
    let mut tallies: BTreeMap<BulkId, [u64; 3]> = BTreeMap::new();
    for mut row in rows {
        let Some(bulk) = row.take()? else { continue };
        let column = match row.take()? {
            Outcome::Applied => 0,
            Outcome::Failed => 1,
            Outcome::Replaced | Outcome::Withdrawn | Outcome::Deleted => 2,
        };
        tallies.entry(bulk).or_default()[column] += 1;
    }
    let rows = tallies
        .into_iter()
        .map(|(id, [applied, failed, withdrawn])| [id.into(), applied.into(), failed.into(), withdrawn.into()]);
    let statement = "UPDATE bulks SET applied = bulks.applied + b.applied, failed = bulks.failed + b.failed, withdrawn = bulks.withdrawn + b.withdrawn
                     FROM batch b WHERE bulks.id == b.id";
    transaction
        .fetch(statement, arguments().batch("id bigint, applied bigint, failed bigint, withdrawn bigint", rows))
        .await?;
    let statement =
        "DELETE FROM bulks WHERE ended_at < clock() - $1 AND refused + applied + failed + withdrawn >= taken";
    transaction.fetch(statement, arguments().bind(age)).await?;
    transaction.commit().await?;
    Ok(purged)
}
