//! The router's turn, and the rows of the instances that it works on.

use std::collections::HashMap;

use crate::{
    model::{InstanceId, LockId, Recipient, Result, ServiceId},
    provider::sql::db::{Database, Mode, Sql, Transaction, decode, params},
};

/// The lock's number follows that of the migration's. SQLite has one writer anyway.
const TAKE_TURN: Sql = Sql { postgres: "SELECT 1 FROM pg_advisory_xact_lock(2003201396)", sqlite: "SELECT 1" };
const LOCK: Sql = Sql {
    postgres: "SELECT id, workflow, status, service_id, CASE WHEN owner_id IS NOT NULL THEN lock_id END AS lock_id,
                      (SELECT site FROM services WHERE services.id = service_id) AS site,
                      (SELECT deleted FROM ended WHERE instance_id = instances.id) AS was_deleted
               FROM instances WHERE id = ANY (:ids) ORDER BY id FOR NO KEY UPDATE",
    sqlite: "SELECT id, workflow, status, service_id, CASE WHEN owner_id IS NOT NULL THEN lock_id END AS lock_id,
                    (SELECT site FROM services WHERE services.id = service_id) AS site,
                    (SELECT deleted FROM ended WHERE instance_id = instances.id) AS was_deleted
             FROM instances WHERE id IN (SELECT value FROM json_each(:ids))",
};

/// An instance whose row the transaction has locked.
pub(super) struct Locked {
    pub(super) recipient: Recipient,
    pub(super) service: ServiceId,
    /// A host's lock on it.
    pub(super) lock: Option<LockId>,
    /// It has been deleted and imported again, and the line of the old one has not been cleared yet.
    pub(super) was_deleted: bool,
}

/// Waits until no other process routes or mends. Whatever a crash undoes of a relaxed turn is done again.
pub(super) async fn take(db: &Database, mode: Mode) -> Result<Transaction<'_>> {
    let mut transaction = db.begin(mode).await?;
    wait(&mut transaction).await?;
    Ok(transaction)
}

pub(in crate::provider::sql) async fn wait(transaction: &mut Transaction<'_>) -> Result<()> {
    transaction.fetch(TAKE_TURN, params()).await.map(drop)
}

/// Locks by ascending id, as saves do. Do it once in a transaction, before touching any row of the inbox.
pub(super) async fn lock(
    transaction: &mut Transaction<'_>,
    instances: Vec<InstanceId>,
) -> Result<HashMap<InstanceId, Locked>> {
    decode(transaction.fetch(LOCK, params().list("ids", instances)).await?, |row| {
        let id = row.get("id")?;
        let recipient =
            Recipient { id, site: row.get("site")?, workflow: row.get("workflow")?, status: row.get("status")? };
        let (lock, was_deleted) = (row.maybe("lock_id")?, row.maybe("was_deleted")?.unwrap_or_default());
        Ok((id, Locked { recipient, service: row.get("service_id")?, lock, was_deleted }))
    })
}
