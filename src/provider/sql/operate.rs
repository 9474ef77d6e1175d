//! Each of an operator's operations on some instances, within one transaction.

use std::{collections::HashMap, sync::Arc};

use super::{
    cancels,
    db::{Database, Mode, Transaction, arguments, decode},
    enqueue::{self, Enqueued, Locked, Order},
    inserts, logs,
};
use crate::model::{Action, BulkId, Error, InstanceId, LockId, Operation, Outcome, Receipt, Request, Result, Signal};

/// One result per instance, and the signals to send once the transaction has committed.
pub(super) type Done = (Vec<Result<Receipt>>, Vec<Signal>);

/// `locked` comes from [`enqueue::lock_instances`].
pub(super) async fn operate(
    transaction: &mut Transaction<'_>,
    request: &Request,
    instances: &[InstanceId],
    locked: &Locked,
    bulk: Option<BulkId>,
) -> Result<Done> {
    match request.action {
        Operation::Command(action) => {
            let request = Arc::new(request.clone());
            let orders: Vec<_> =
                instances.iter().map(|&instance| Order { instance, action, request: request.clone(), bulk }).collect();
            Ok(receipts(enqueue::enqueue_in(transaction, &orders, locked).await?))
        }
        Operation::Retry => retry(transaction, request, instances, locked, bulk).await,
        Operation::Withdraw => Ok((withdraw(transaction, instances, None).await?, Vec::new())),
        Operation::Delete => delete(transaction, instances).await,
    }
}

pub(super) fn receipts(results: Vec<Result<Enqueued>>) -> Done {
    let signals = enqueue::signals(results.iter().flatten().filter_map(|enqueued| enqueued.unannounced));
    (results.into_iter().map(|result| result.map(|enqueued| enqueued.receipt)).collect(), signals)
}

async fn retry(
    transaction: &mut Transaction<'_>,
    request: &Request,
    instances: &[InstanceId],
    locked: &Locked,
    bulk: Option<BulkId>,
) -> Result<Done> {
    let commands = enqueue::lock_commands(transaction, instances).await?;
    let statement = "SELECT instance_id, action, reason FROM errors WHERE instance_id = ANY (ARRAY(SELECT id FROM batch)) AND gave_up = 1";
    let rows = transaction.fetch(statement, arguments().ids(instances.iter().copied())).await?;
    let mut failed: HashMap<InstanceId, (Action, Option<String>)> =
        decode(rows, |row| Ok((row.take()?, (row.take()?, row.take()?))))?;

    let mut orders = Vec::new();
    let mut order = |instance: InstanceId| {
        if !locked.contains_key(&instance) {
            return Err(Error::no_instance(instance));
        }
        let (action, reason) = Request::admit_retry(instance, commands.get(&instance), failed.remove(&instance))?;
        let request = Request { action: action.into(), reason: request.reason.clone().or(reason), ..request.clone() };
        orders.push(Order { instance, action, request: Arc::new(request), bulk });
        Ok(())
    };
    let refusals: Vec<_> = instances.iter().map(|&instance| order(instance).err()).collect();
    let (queued, signals) = receipts(enqueue::enqueue_in(transaction, &orders, locked).await?);
    let mut queued = queued.into_iter();
    Ok((refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| queued.next())).collect(), signals))
}

/// With `only`, just the commands of that bulk action.
pub(super) async fn withdraw(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
    only: Option<BulkId>,
) -> Result<Vec<Result<Receipt>>> {
    let mut commands = enqueue::lock_commands(transaction, instances).await?;
    commands.retain(|_, command| only.is_none() || command.bulk == only);
    let mut withdrawing = Vec::new();
    let result = |&instance: &InstanceId| {
        let command = Request::admit_withdrawal(instance, commands.remove(&instance))?;
        withdrawing.push((instance, command.id));
        Ok(Receipt::Withdrawn(command))
    };
    let results = instances.iter().map(result).collect();
    logs::end(transaction, Outcome::Withdrawn, &withdrawing).await?;
    cancels::abandon(transaction, withdrawing.iter().map(|&(instance, _)| instance).collect()).await?;
    Ok(results)
}

/// Only the history outlives an instance.
pub(super) async fn delete(transaction: &mut Transaction<'_>, instances: &[InstanceId]) -> Result<Done> {
    let statement = "INSERT INTO lost_locks (id, fence, lost_at)
                     SELECT lock_id, fence, clock() FROM instances
                     WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND owner_id IS NOT NULL ON CONFLICT DO NOTHING";
    transaction.fetch(statement, arguments().ids(instances.iter().copied())).await?;
    let statement = "DELETE FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch))
                     RETURNING id, CASE WHEN owner_id IS NOT NULL THEN lock_id END";
    let rows = transaction.fetch(statement, arguments().ids(instances.iter().copied())).await?;
    let mut deleted: HashMap<InstanceId, Option<LockId>> = decode(rows, |row| Ok((row.take()?, row.take()?)))?;
    let (gone, locks): (Vec<_>, Vec<_>) =
        (deleted.keys().copied().collect(), deleted.values().flatten().copied().collect());

    let commands = enqueue::lock_commands(transaction, &gone).await?;
    let commands: Vec<_> = commands.values().map(|command| (command.instance, command.id)).collect();
    logs::end(transaction, Outcome::Deleted, &commands).await?;
    for table in ["errors", "keys", "properties", "replies"] {
        inserts::remove_rows(transaction, table, gone.clone()).await?;
    }
    transaction
        .fetch("DELETE FROM locks WHERE id = ANY (ARRAY(SELECT id FROM batch))", arguments().ids(locks.iter().copied()))
        .await?;

    let result = |instance: &InstanceId| {
        deleted.remove(instance).map(|_| Receipt::Deleted).ok_or_else(|| Error::no_instance(*instance))
    };
    Ok((instances.iter().map(result).collect(), locks.into_iter().map(Signal::Lost).collect()))
}

/// Deletes those instances that a lock request created, that were never saved, and that no live host holds.
pub(super) async fn discard_unsaved(db: &Database, instances: Vec<InstanceId>) -> Result<()> {
    if instances.is_empty() {
        return Ok(());
    }
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let statement = concat!(
        "SELECT id FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND unstarted = 1 AND saves = '' AND ",
        super::columns::unheld!("$1"),
        " FOR UPDATE"
    );
    let rows = transaction.fetch(statement, arguments().bind(db.calm()).ids(instances)).await?;
    delete(&mut transaction, &decode::<_, Vec<_>>(rows, |row| row.take())?).await?;
    transaction.commit().await
}
