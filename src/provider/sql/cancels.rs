//! Marks an instance while its cancel handler is half done, and faults it if the command ends meanwhile.

use super::{
    columns::{self, instance_columns},
    db::{Database, Mode, Transaction, arguments, json},
};
use crate::model::{InstanceId, LockId, Result, Task};

pub(super) async fn assign(db: &Database, lock: LockId, task: &Task) -> Result<bool> {
    let mut transaction = db.begin(Mode::Write).await?;
    if let Some(command) = task.command() {
        // Whoever ends a command unapplied holds this row, so the next statement sees whether it is still there.
        let statement =
            "SELECT id FROM instances WHERE id = (SELECT instance_id FROM locks WHERE id = $1) FOR NO KEY UPDATE";
        transaction.fetch(statement, arguments().bind(lock)).await?;
        let statement = "UPDATE instances SET canceling = $2, due_at = NULL, wake_at = NULL
                         WHERE id = (SELECT instance_id FROM locks WHERE id = $1)
                           AND (SELECT id FROM commands WHERE instance_id = instances.id) = $2 RETURNING id";
        if transaction.fetch_one(statement, arguments().bind(lock).bind(command)).await?.is_none() {
            return Ok(false);
        }
    }
    // The fence too, since a task counts only until the next save, and a kept lock has had one.
    let statement = "UPDATE locks SET task = $2, fence = (SELECT fence FROM instances WHERE id = locks.instance_id)
                     WHERE id = $1 RETURNING id";
    let assigned = transaction.fetch_one(statement, arguments().bind(lock).bind(json(task))).await?.is_some();
    transaction.commit().await?;
    Ok(assigned)
}

/// For instances that the transaction has locked, and whose commands it has ended unapplied.
pub(super) async fn abandon(transaction: &mut Transaction<'_>, instances: Vec<InstanceId>) -> Result<()> {
    let statement = concat!(
        "SELECT ",
        instance_columns!(),
        ", clock() FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND canceling IS NOT NULL"
    );
    for mut row in transaction.fetch(statement, arguments().ids(instances)).await? {
        let mut instance = columns::instance(&mut row)?;
        instance.abandon_cancel(row.take()?);
        let statement =
            "UPDATE instances SET canceling = NULL, status = $2, resumes_as = $3, fault_code = $4, fault = $5,
                                              updated_at = clock() WHERE id = $1";
        let values = arguments().bind(instance.id).bind(instance.status).bind(instance.resumes_as);
        transaction.fetch(statement, values.bind(instance.fault_code()).bind(json(&instance.fault))).await?;
    }
    Ok(())
}
