//! Records what a lock is for. For a cancel it also marks the instance, which is faulted if the command ends half done.

use super::{
    db::{Database, Mode, Sql, Transaction, json, params},
    journal, rows,
};
use crate::model::{InstanceId, LockId, Result, Trigger};

/// Whoever ends a command unapplied holds this row, so the next statement sees whether the command is still there.
const LOCK_ROW: Sql = Sql {
    postgres: "SELECT id FROM instances WHERE id = (SELECT instance_id FROM locks WHERE id = :lock) FOR NO KEY UPDATE",
    sqlite: "SELECT instance_id FROM locks WHERE id = :lock",
};
const MARK: &str = "UPDATE instances SET canceling = :command, due_at = NULL, posts_at = NULL, wake_at = NULL
                    WHERE id = (SELECT instance_id FROM locks WHERE id = :lock)
                      AND (SELECT id FROM commands WHERE instance_id = instances.id) = :command
                    RETURNING id";
/// The fence too, since a step counts only until the next save, and a kept lock has had one.
const ASSIGN: &str = "UPDATE locks SET step = :step, fence = (SELECT fence FROM instances WHERE id = locks.instance_id)
                      WHERE id = :lock RETURNING id";
const HALF_CANCELED: Sql = Sql {
    postgres: "SELECT * FROM summaries WHERE id = ANY (:ids) AND canceling IS NOT NULL",
    sqlite: "SELECT * FROM summaries WHERE id IN (SELECT value FROM json_each(:ids)) AND canceling IS NOT NULL",
};
const FAULT: &str = "UPDATE instances SET canceling = NULL, status = :status, resumes_as = :resumes_as,
                                          fault_code = :fault_code, fault = :fault, updated_at = :now
                     WHERE id = :id";

pub(super) async fn assign(db: &Database, lock: LockId, trigger: &Trigger) -> Result<bool> {
    let mut transaction = db.begin(Mode::Write).await?;
    let of_lock = || params().set("lock", lock);
    if let Some(command) = trigger.command() {
        transaction.fetch(LOCK_ROW, of_lock()).await?;
        if transaction.fetch_one(MARK, of_lock().set("command", command)).await?.is_none() {
            return Ok(false);
        }
    }
    let assigned = transaction.fetch_one(ASSIGN, of_lock().set("step", json(trigger))).await?.is_some();
    transaction.commit().await?;
    Ok(assigned)
}

/// For instances that the transaction has locked, and whose cancels it has ended unapplied.
pub(super) async fn abandon(transaction: &mut Transaction<'_>, instances: Vec<InstanceId>) -> Result<()> {
    for row in transaction.fetch(HALF_CANCELED, params().list("ids", instances)).await? {
        let mut instance = rows::instance(&row)?;
        let entry = instance.abandon_cancel(transaction.now());
        let faulted = params()
            .set("id", instance.id)
            .set("status", instance.status)
            .set("resumes_as", instance.resumes_as)
            .set("fault_code", instance.fault_code())
            .set("fault", json(&instance.fault));
        transaction.fetch(FAULT, faulted).await?;
        journal::append(transaction, &[(instance.id, entry)]).await?;
    }
    Ok(())
}
