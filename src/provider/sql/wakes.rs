//! Finds the instances that have something to do and nobody to do it (I7).

use std::{collections::HashSet, time::Duration};

use super::{
    columns::unheld,
    db::{Database, Mode, Routine, arguments, decode, json},
};
use crate::model::{Code, Failure, InstanceId, LockId, LockState, Result, Service, Wake, doubling_backoff};

pub(super) const DUE: Routine = Routine {
    name: "due",
    parameters: "horizon bigint, calm bigint",
    statement: concat!(
        "SELECT site, path, wait FROM (
             SELECT site, path, (SELECT wake_at - clock() FROM instances WHERE service_id = services.id AND wake_at <= clock() + $1 AND ",
        unheld!("$2"),
        " ORDER BY wake_at LIMIT 1) AS wait
             FROM services) waits
         WHERE wait IS NOT NULL"
    ),
    returns: "site text, path text, wait bigint",
    ..Routine::PLAIN
};

pub(super) async fn due(db: &Database, horizon: Duration) -> Result<Vec<(Service, Duration)>> {
    let rows = db.call(Mode::Read, &DUE, arguments().bind(horizon).bind(db.calm())).await?;
    decode(rows, |row| Ok((Service { site: row.take()?, path: row.take()? }, row.take()?)))
}

/// The batch is the backoff schedule.
pub(super) const WAKE: Routine = Routine {
    name: "wake",
    parameters: "site text, path text, most bigint, calm bigint",
    batch: "earlier bigint, delay bigint",
    statement: concat!(
        "UPDATE instances
         SET wakes = wakes + 1, wake_at = clock() + (SELECT max(delay) FROM batch WHERE earlier <= instances.wakes)
         WHERE ctid = ANY (ARRAY(
             SELECT ctid FROM instances
             WHERE service_id = (SELECT services.id FROM services WHERE site = $1 AND path = $2) AND wake_at <= clock() AND ",
        unheld!("$4"),
        " ORDER BY wake_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED))
         RETURNING id, wakes, due_at, clock() - due_at, updated_at,
                   CASE WHEN owner_id IS NOT NULL THEN lock_id END, coalesce(lock_alone, 0), crashes"
    ),
    returns: "id uuid, wakes bigint, due_at bigint, lag bigint, saved_at bigint, lock_id uuid, alone bigint, crashes bigint",
    ..Routine::PLAIN
};

pub(super) async fn claim(db: &Database, service: &Service, limit: usize) -> Result<Vec<Wake>> {
    let schedule = (0..8u32).map(|earlier| [earlier.into(), doubling_backoff(earlier).into()]);
    let arguments = arguments()
        .bind(&service.site)
        .bind(service.path.as_str())
        .bind(limit)
        .bind(db.calm())
        .batch(WAKE.batch, schedule);
    let mut wakes: Vec<_> = decode(db.call(Mode::Relaxed, &WAKE, arguments).await?, |row| {
        let (instance, attempt, due_at, lag, saved_at) =
            (row.take()?, row.take()?, row.take()?, row.take()?, row.take()?);
        let state = LockState {
            lock: row.take::<Option<LockId>>()?,
            alone: row.take()?,
            crashes: row.take()?,
            ..LockState::default()
        };
        Ok(Wake { instance, attempt, due_at, lag, saved_at, suspect: state.next_run_is_suspect() })
    })?;
    wakes.sort_by_key(|wake| wake.due_at);
    Ok(wakes)
}

/// An instance that has been saved since its wake is left alone, even if it is due and has been woken again.
pub(super) async fn report(db: &Database, failures: &[(Wake, Failure)]) -> Result<HashSet<InstanceId>> {
    let mut in_lock_order: Vec<_> = failures.iter().collect();
    in_lock_order.sort_by_key(|(wake, _)| wake.instance);
    let rows = in_lock_order.into_iter().map(|(wake, failure)| {
        [wake.instance.into(), wake.saved_at.into(), json(failure).into(), failure.is(Code::Locked).into()]
    });
    let statement = "UPDATE instances SET failure = b.failure, wakes = CASE WHEN b.afresh = 1 THEN 0 ELSE wakes END
                     FROM batch b WHERE instances.id == b.id AND instances.updated_at = b.saved_at AND instances.wakes > 0
                     RETURNING instances.id";
    let arguments = arguments().batch("id uuid, saved_at bigint, failure text, afresh bigint", rows);
    decode(db.fetch(Mode::Relaxed, statement, arguments).await?, |row| row.take())
}
