//! Reads the hosts, and the work that waits for them.

use super::{
    db::{Database, Mode, decode, params},
    filter::{RETRYING, overdue},
    rows,
};
use crate::{
    model::{HostInfo, InboxLoad, Result, ServiceLoad},
    provider::query::Workload,
};

const HOSTS: &str = "
    SELECT owners.id, machine, started_at, expires_at, expires_at > :now AS live, coalesce(held.total, 0) AS locks, site, path
    FROM owners LEFT JOIN services ON services.id = serves AND pulls = 1
    LEFT JOIN (SELECT owner_id, count(*) AS total FROM locks GROUP BY owner_id) held ON owner_id = owners.id
    WHERE expires_at > :now OR held.total > 0 ORDER BY started_at";
const TOTALS: &str = "SELECT (SELECT count(*) FROM errors) AS errors, takeovers FROM wfms_meta";

const INBOX: &str = "
    SELECT count(*) FILTER (WHERE stage NOT IN ('delayed', 'dead', 'answered')) AS waiting,
           count(*) FILTER (WHERE stage = 'delayed') AS delayed, count(*) FILTER (WHERE stage = 'dead') AS dead,
           min(CASE WHEN ready_at > posted_at THEN ready_at ELSE posted_at END)
               FILTER (WHERE stage = 'accepted' OR (stage = 'delayed' AND ready_at <= :now)) AS oldest_unrouted
    FROM inbox";
const OLDEST_IN_LINE: &str = "
    SELECT min((SELECT CASE WHEN ready_at > posted_at THEN ready_at ELSE posted_at END FROM inbox
                WHERE instance_id = instances.id AND place >= 0 ORDER BY place LIMIT 1)) AS oldest_in_line
    FROM instances WHERE wake_at IS NOT NULL AND posts_at IS NOT NULL";

fn loads() -> String {
    let late = format!("FROM instances WHERE instances.service_id = services.id AND {}", overdue());
    format!(
        "SELECT site, path, (SELECT count(*) {late}) AS overdue, (SELECT min(due_at) {late}) AS oldest_due_at, waiting.*,
                (SELECT count(*) FROM instances WHERE instances.service_id = services.id AND status = 'faulted') AS faulted,
                (SELECT count(*) FROM instances WHERE instances.service_id = services.id AND {RETRYING}) AS retrying
         FROM services LEFT JOIN (
             SELECT service_id, min(queued_at) AS oldest_queued_at, count(*) AS depth,
                    count(*) FILTER (WHERE available_at = 0) AS queued,
                    count(*) FILTER (WHERE claim IS NOT NULL AND available_at > :now) AS locked
             FROM commands GROUP BY service_id) waiting ON waiting.service_id = services.id
         WHERE depth > 0 OR (SELECT status FROM instances
                             WHERE service_id = services.id AND status IN ('active', 'idle', 'suspended', 'faulted')
                             ORDER BY status LIMIT 1) IS NOT NULL
         ORDER BY site, path"
    )
}

pub(super) async fn read(db: &Database) -> Result<Workload> {
    let mut transaction = db.begin(Mode::Scan).await?;
    let hosts = decode(transaction.fetch(HOSTS, params()).await?, |row| {
        Ok(HostInfo {
            id: row.get("id")?,
            machine: row.get("machine")?,
            started_at: row.get("started_at")?,
            expires_at: row.get("expires_at")?,
            live: row.get("live")?,
            locks: row.get("locks")?,
            pulls: row.maybe::<String>("site")?.map(|_| rows::service(row)).transpose()?,
        })
    })?;
    let services = decode(transaction.fetch(&loads(), params()).await?, |row| {
        let count = |name| row.maybe::<u64>(name).map(Option::unwrap_or_default);
        let (queued, locked) = (count("queued")?, count("locked")?);
        Ok(ServiceLoad {
            service: rows::service(row)?,
            queued,
            locked,
            pending: count("depth")? - queued - locked,
            oldest_queued_at: row.maybe("oldest_queued_at")?,
            overdue: row.get("overdue")?,
            oldest_due_at: row.maybe("oldest_due_at")?,
            faulted: row.get("faulted")?,
            retrying: row.get("retrying")?,
        })
    })?;
    let mut inbox = InboxLoad::default();
    if let Some(row) = transaction.fetch_one(INBOX, params()).await? {
        let (waiting, delayed, dead) = (row.get("waiting")?, row.get("delayed")?, row.get("dead")?);
        inbox = InboxLoad { waiting, delayed, dead, oldest_at: row.maybe("oldest_unrouted")? };
    }
    if inbox.waiting > 0
        && let Some(row) = transaction.fetch_one(OLDEST_IN_LINE, params()).await?
    {
        inbox.oldest_at = inbox.oldest_at.into_iter().chain(row.maybe("oldest_in_line")?).min();
    }
    let mut workload = Workload { now: transaction.now(), hosts, services, inbox, errors: 0, takeovers: 0 };
    if let Some(row) = transaction.fetch_one(TOTALS, params()).await? {
        (workload.errors, workload.takeovers) = (row.get("errors")?, row.get("takeovers")?);
    }
    transaction.commit().await?;
    Ok(workload)
}
