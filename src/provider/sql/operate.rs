//! Each of an operator's operations on some instances, within one transaction.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    acts,
    db::{Database, Mode, Sql, Transaction, column, decode, params},
    deletes, endings,
    enqueue::{self, Enqueued, Locked, Order},
    filter::{NAMED, Selection},
    records,
};
use crate::{
    model::{
        Action, BulkId, Code, Error, Filter, InstanceId, Operation, Outcome, Receipt, Request, Result, Signal, Status,
    },
    provider::control::{BulkStep, Scope},
};

const GIVEN_UP: Sql = Sql {
    postgres: "SELECT instance_id, action, reason FROM errors WHERE instance_id = ANY (:ids) AND gave_up = 1",
    sqlite: "SELECT instance_id, action, reason FROM errors
             WHERE instance_id IN (SELECT value FROM json_each(:ids)) AND gave_up = 1",
};

/// One result per instance, and the signals to send once the transaction has committed.
pub(super) type Done = (Vec<Result<Receipt>>, Vec<Signal>);

pub(super) async fn operate(
    db: &Database,
    request: &Request,
    instances: &[InstanceId],
    scope: Scope<'_>,
) -> Result<Done> {
    let mut transaction = db.begin(Mode::Write).await?;
    let locked = enqueue::lock_instances(&mut transaction, instances).await?;
    let (instances, bulk) = match scope {
        Scope::Bulk(step) => (still_matching(&mut transaction, step.filter, instances, &locked).await?, Some(step.id)),
        Scope::Named | Scope::StopOf(_) => (instances.to_vec(), None),
    };
    let instances = &instances[..];
    let done = match request.action {
        Operation::Command(action) => {
            let request = Arc::new(request.clone());
            let orders: Vec<_> =
                instances.iter().map(|&instance| Order { instance, action, request: request.clone(), bulk }).collect();
            receipts(enqueue::enqueue_in(&mut transaction, &orders, &locked).await?)
        }
        Operation::Retry => retry(&mut transaction, request, instances, &locked, bulk).await?,
        Operation::Withdraw => (withdraw(&mut transaction, instances, scope).await?, Vec::new()),
        Operation::Delete => {
            // First, since the keys of an instance that is on record are kept.
            let mut existing = HashSet::new();
            let existing = instances.iter().filter(|id| locked.contains_key(id) && existing.insert(**id));
            acts::record(&mut transaction, &existing.map(|&id| request.act(id, bulk)).collect::<Vec<_>>()).await?;
            delete(&mut transaction, instances).await?
        }
        Operation::Patch | Operation::Rewind | Operation::Move => return Err(request.not_a_command()),
    };
    if matches!(request.action, Operation::Retry | Operation::Withdraw) && !matches!(scope, Scope::StopOf(_)) {
        let accepted = instances.iter().zip(&done.0).filter(|(_, result)| result.is_ok());
        acts::record(&mut transaction, &accepted.map(|(&id, _)| request.act(id, bulk)).collect::<Vec<_>>()).await?;
    }
    if let Scope::Bulk(step) = scope {
        record_progress(&mut transaction, step, &done.0).await?;
    }
    transaction.commit().await?;
    Ok(done)
}

pub(super) async fn record_progress<T>(
    transaction: &mut Transaction<'_>,
    step: BulkStep<'_, [T]>,
    results: &[T],
) -> Result<()> {
    if records::write_in(transaction, &(step.progress)(results)?).await? {
        return Ok(());
    }
    Err(Error::new(Code::Busy, format!("somebody else has carried bulk action {} on", step.id)))
}

pub(super) fn receipts(results: Vec<Result<Enqueued>>) -> Done {
    let signals = Signal::merged(results.iter().flatten().filter_map(|enqueued| enqueued.signal));
    (results.into_iter().map(|result| result.map(|enqueued| enqueued.receipt)).collect(), signals)
}

/// Drops the instances that have stopped matching since the search. Their locks keep the others as they are.
pub(super) async fn still_matching(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    instances: &[InstanceId],
    locked: &Locked,
) -> Result<Vec<InstanceId>> {
    let wanted = |(status, _): &(Status, _)| filter.status.is_empty() || filter.status.contains(status);
    let mut instances: Vec<_> = instances.iter().copied().filter(|id| locked.get(id).is_some_and(wanted)).collect();
    let selection = Selection::of(transaction, filter).await?;
    if !selection.tests.is_empty() {
        let (named, tables, condition) =
            (transaction.pick(NAMED), selection.tables, selection.condition_for(&[], None));
        let statement = format!(
            "SELECT named.value AS id FROM {named}
             WHERE (SELECT 1 FROM {tables} WHERE instances.id = named.value AND {condition}) IS NOT NULL"
        );
        let rows = transaction.fetch(&statement, selection.params.list("ids", instances.iter().copied())).await?;
        let matching: HashSet<InstanceId> = column(rows, "id")?;
        instances.retain(|instance| matching.contains(instance));
    }
    Ok(instances)
}

async fn retry(
    transaction: &mut Transaction<'_>,
    request: &Request,
    instances: &[InstanceId],
    locked: &Locked,
    bulk: Option<BulkId>,
) -> Result<Done> {
    let commands = enqueue::lock_commands(transaction, instances).await?;
    let rows = transaction.fetch(GIVEN_UP, params().list("ids", instances.iter().copied())).await?;
    let mut failed: HashMap<InstanceId, (Action, Option<String>)> =
        decode(rows, |row| Ok((row.get("instance_id")?, (row.get("action")?, row.maybe("reason")?))))?;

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

async fn withdraw(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
    scope: Scope<'_>,
) -> Result<Vec<Result<Receipt>>> {
    let mut commands = enqueue::lock_commands(transaction, instances).await?;
    if let Scope::StopOf(bulk) = scope {
        commands.retain(|_, command| command.bulk == Some(bulk));
    }
    let mut withdrawing = Vec::new();
    let result = |&instance: &InstanceId| {
        let command = Request::admit_withdrawal(instance, commands.remove(&instance))?;
        withdrawing.push((&command).into());
        Ok(Receipt::Withdrawn(command))
    };
    let results = instances.iter().map(result).collect();
    endings::end(transaction, Outcome::Withdrawn, withdrawing).await?;
    Ok(results)
}

async fn delete(transaction: &mut Transaction<'_>, instances: &[InstanceId]) -> Result<Done> {
    let (mut deleted, signals) = deletes::delete(transaction, instances).await?;
    let result = |&id: &InstanceId| deleted.remove(&id).map(|_| Receipt::Deleted).ok_or_else(|| Error::no_instance(id));
    Ok((instances.iter().map(result).collect(), signals))
}
