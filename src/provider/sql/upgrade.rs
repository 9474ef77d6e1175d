//! What the migration from schema 1 needs besides its script.

use serde::Deserialize;

use super::{
    db::{Database, Sql, Transaction, decode, params},
    services,
};
use crate::model::{DaemonInfo, Error, Result, Service, ServiceId, limits::quoted};

const NAMED_PROCESSES: usize = 10;

/// Keeps a process of release 0.1 from registering while the migration runs. SQLite has one writer anyway.
const KEEP_OUT: Sql = Sql { postgres: "LOCK TABLE owners, daemons", sqlite: "SELECT 1" };

#[derive(Deserialize)]
struct Daemon {
    machine: String,
}

/// Release 0.1 knows nothing of sites as namespaces, or of anything else in schema 2, and must not share the store.
///
/// The error is `unavailable`, so that a new daemon or host waits for the old ones to stop.
pub(super) async fn check_stopped(db: &Database, transaction: &mut Transaction<'_>) -> Result<()> {
    let statement = "SELECT info FROM daemons WHERE seen_at > :now - :silence";
    let daemons = transaction.fetch(statement, params().set("silence", DaemonInfo::SILENCE)).await?;
    let mut alive: Vec<_> =
        decode(daemons, |row| Ok(format!("a daemon on {}", quoted(&row.json::<Daemon>("info")?.machine))))?;
    for host in transaction.fetch("SELECT machine FROM owners WHERE expires_at > :now", params()).await? {
        alive.push(format!("a host on {}", quoted(&host.get::<String>("machine")?)));
    }
    if alive.is_empty() {
        return Ok(());
    }
    let more = alive.len().checked_sub(NAMED_PROCESSES + 1).map(|more| format!(" and {} more", more + 1));
    alive.truncate(NAMED_PROCESSES);
    Err(db.blame(Error::unavailable(format!(
        "it cannot be migrated while wfms 0.1 uses it; stop {}{}",
        alive.join(", "),
        more.unwrap_or_default()
    ))))
}

pub(super) async fn prepare(db: &Database, transaction: &mut Transaction<'_>) -> Result<()> {
    transaction.fetch(KEEP_OUT, params()).await?;
    check_stopped(db, transaction).await?;
    trim_services(transaction).await
}

/// Release 0.1 kept the space around a site or a path, and no daemon served such a service.
async fn trim_services(transaction: &mut Transaction<'_>) -> Result<()> {
    for row in transaction.fetch("SELECT id, site, path FROM services", params()).await? {
        let (old, site, path): (ServiceId, String, String) = (row.get("id")?, row.get("site")?, row.get("path")?);
        let trimmed = Service::new(&site, &path).ok();
        let Some(service) = trimmed.filter(|service| service.site != site || service.path.as_str() != path) else {
            continue;
        };
        let new = services::ids(transaction, [service.clone()].into()).await?[&service];
        for statement in [
            "UPDATE instances SET service_id = :new WHERE service_id = :old",
            "UPDATE commands SET service_id = :new WHERE service_id = :old",
            "DELETE FROM services WHERE id = :old",
        ] {
            transaction.fetch(statement, params().set("old", old).set("new", new)).await?;
        }
    }
    Ok(())
}
