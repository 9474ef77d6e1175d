//! Finds the instances that have something to do and nobody to do it (I7).
//!
//! An owner counts as alive until its lease has run out, and for one lease after an outage of the store (I3).

use std::{collections::HashSet, time::Duration};

use super::{
    db::{Database, Mode, Sql, column, decode, json, params},
    rows,
};
use crate::model::{Code, Failure, InstanceId, LockState, Result, Service, Wake, doubling_backoff};

const DUE: &str = "
    SELECT * FROM (
        SELECT site, path, (
            SELECT wake_at - :now FROM instances
            WHERE service_id = services.id AND wake_at <= :now + :horizon
              AND (SELECT expires_at > :now OR lease > :healthy_for FROM owners WHERE owners.id = owner_id) IS NOT TRUE
            ORDER BY wake_at LIMIT 1) AS wait
        FROM services) waits
    WHERE wait IS NOT NULL";
const CLAIM: Sql = Sql {
    postgres: "SELECT * FROM wfms.claim_wakes(_site => :site, _path => :path, _most => :most,
                                              _healthy_for => :healthy_for, _delays => :delays)",
    sqlite: "UPDATE instances
             SET wakes = wakes + 1, wake_at = min(:now + (:delays ->> min(wakes, json_array_length(:delays) - 1)),
                                                  iif(due_at > :now, due_at, 1 << 62))
             WHERE rowid IN (
                 SELECT rowid FROM instances
                 WHERE service_id = (SELECT id FROM services WHERE site = :site AND path = :path) AND wake_at <= :now
                   AND (SELECT expires_at > :now OR lease > :healthy_for FROM owners WHERE owners.id = owner_id) IS NOT TRUE
                 ORDER BY wake_at LIMIT :most)
             RETURNING id, wakes, coalesce(min(due_at, posts_at), due_at, posts_at) AS due_at,
                       :now - coalesce(min(due_at, posts_at), due_at, posts_at) AS lag, updated_at,
                       CASE WHEN owner_id IS NOT NULL THEN lock_id END AS lock_id, coalesce(lock_alone, 0) AS alone, crashes",
};
/// An instance that has been saved since its wake is left alone, even if it is due and has been woken again.
const REPORT: Sql = Sql {
    postgres: "UPDATE instances SET failure = named.failure, wakes = CASE WHEN afresh = 1 THEN 0 ELSE wakes END
               FROM unnest(:id, :saved_at, :failure, :afresh) AS named (id, saved_at, failure, afresh)
               WHERE instances.id = ANY (ARRAY[named.id]) AND (updated_at = saved_at) IS TRUE AND wakes > 0
               RETURNING instances.id",
    sqlite: "UPDATE instances SET failure = value ->> 'failure', wakes = CASE WHEN value ->> 'afresh' THEN 0 ELSE wakes END
             FROM jsonb_each(:rows) WHERE instances.id = value ->> 'id' AND updated_at = value ->> 'saved_at' AND wakes > 0
             RETURNING id",
};

pub(super) async fn due(db: &Database, horizon: Duration) -> Result<Vec<(Service, Duration)>> {
    let mut transaction = db.begin(Mode::Read).await?;
    let params = params().set("horizon", horizon).set("healthy_for", transaction.healthy_for());
    let rows = transaction.fetch(DUE, params).await?;
    transaction.commit().await?;
    decode(rows, |row| Ok((rows::service(row)?, row.get("wait")?)))
}

pub(super) async fn claim(db: &Database, service: &Service, limit: usize) -> Result<Vec<Wake>> {
    let params = params()
        .set("site", &service.site)
        .set("path", service.path.as_str())
        .set("most", limit)
        .set("healthy_for", db.healthy_for())
        .list("delays", (0..8).map(doubling_backoff));
    let mut wakes: Vec<_> = decode(db.call(Mode::Relaxed, CLAIM, params).await?, |row| {
        let (lock, alone, crashes) = (row.maybe("lock_id")?, row.get("alone")?, row.get("crashes")?);
        Ok(Wake {
            instance: row.get("id")?,
            attempt: row.get("wakes")?,
            due_at: row.get("due_at")?,
            lag: row.get("lag")?,
            saved_at: row.get("updated_at")?,
            suspect: LockState { lock, alone, crashes, ..LockState::default() }.next_run_is_suspect(),
        })
    })?;
    wakes.sort_by_key(|wake| wake.due_at);
    Ok(wakes)
}

pub(super) async fn report(db: &Database, failures: &[(Wake, Failure)]) -> Result<HashSet<InstanceId>> {
    let mut in_lock_order: Vec<_> = failures.iter().collect();
    in_lock_order.sort_by_key(|(wake, _)| wake.instance);
    let named = params()
        .rows(in_lock_order)
        .column("id", |(wake, _)| wake.instance)
        .column("saved_at", |(wake, _)| wake.saved_at)
        .column("failure", |(_, failure)| json(failure))
        .column("afresh", |(_, failure)| failure.is(Code::Locked));
    column(db.fetch(Mode::Relaxed, REPORT, named.done()).await?, "id")
}
