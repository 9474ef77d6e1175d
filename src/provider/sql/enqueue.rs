//! Puts commands in the queue, one per instance (Q3).

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    columns::{self, command_columns},
    db::{Arguments, Database, Mode, Routine, Row, Transaction, arguments, decode},
    logs,
};
use crate::model::{
    Action, BulkId, Code, Command, CommandId, CommandState, Error, InstanceId, Outcome, Receipt, Request, Result,
    ServiceId, Signal, Status, Timestamp,
};

/// Queues the commands that meet no obstacle. The row lock keeps a delete from leaving a command behind, and `IS FALSE`
/// keeps the planner off the index by status. A command that is just failing counts as an obstacle, since this
/// statement's snapshot could not clear the error that it leaves (Q7).
pub(super) const ENQUEUE: Routine = Routine {
    name: "enqueue",
    batch: "instance_id uuid, action text, actor text, reason text, bulk_id bigint, service_id bigint",
    statement: "INSERT INTO commands (instance_id, action, actor, reason, bulk_id, service_id, queued_at)
                SELECT b.instance_id, b.action, b.actor, b.reason, b.bulk_id, instances.service_id, clock()
                FROM batch b CROSS JOIN instances
                WHERE instances.id == b.instance_id AND (instances.status IN ('completed', 'canceled', 'terminated')) IS FALSE
                  AND (SELECT id FROM commands WHERE commands.instance_id = b.instance_id) IS NULL
                FOR KEY SHARE OF instances
                ON CONFLICT (instance_id) DO NOTHING
                RETURNING instance_id, id, service_id, queued_at",
    returns: "instance_id uuid, id bigint, service_id bigint, queued_at bigint",
    followers: &["DELETE FROM errors WHERE instance_id = ANY (ARRAY(SELECT c.instance_id FROM changed c))"],
    ..Routine::PLAIN
};

/// Queues commands that have been admitted under their instances' locks, in half the time.
pub(super) const ENQUEUE_ADMITTED: Routine = Routine {
    name: "enqueue_admitted",
    statement: "INSERT INTO commands (instance_id, action, actor, reason, bulk_id, service_id, queued_at)
                SELECT batch.*, clock() FROM batch
                RETURNING instance_id, id, service_id, queued_at",
    ..ENQUEUE
};

/// Saves the round trip of a signal. It is for lone commands only, since commits that notify go one at a time.
pub(super) const ENQUEUE_ALOUD: Routine =
    Routine { name: "enqueue_aloud", announcement: r#"'[{"queued":[' || service_id || ',' || id || ']}]'"#, ..ENQUEUE };

/// A command to queue.
pub(super) struct Order {
    pub(super) instance: InstanceId,
    pub(super) action: Action,
    pub(super) request: Arc<Request>,
    pub(super) bulk: Option<BulkId>,
}

/// A command that has been queued.
pub(super) struct Enqueued {
    pub(super) receipt: Receipt,
    /// Its place in the queue, unless daemons have been told of that.
    pub(super) unannounced: Option<(ServiceId, CommandId)>,
}

/// For each service, the signal that names its first command among these.
pub(super) fn signals(places: impl IntoIterator<Item = (ServiceId, CommandId)>) -> Vec<Signal> {
    let mut first = HashMap::new();
    for (service, command) in places {
        first.entry(service).and_modify(|first: &mut CommandId| *first = command.min(*first)).or_insert(command);
    }
    first.into_iter().map(|(service, command)| Signal::Queued(service, command)).collect()
}

/// Usually one statement. A transaction follows only for what is refused or replaces another command.
pub(super) async fn enqueue(db: &Database, orders: &[Order]) -> Result<Vec<Result<Enqueued>>> {
    let mut round = Round::new(orders);
    let mut turn = round.turn();
    // Rows are locked by ascending id. These orders came at the same time, so they have no order to keep.
    turn.sort_by_key(|&place| orders[place].instance);
    let mut aloud = orders.len() == 1 && db.announces();
    let rows = loop {
        let routine = if aloud { &ENQUEUE_ALOUD } else { &ENQUEUE };
        match db.call(Mode::Write, routine, round.rows(&turn, &Locked::new())).await {
            // The server's queue of notifications is full, which must not keep a command out.
            Err(error) if aloud && error.code == Code::TooLarge => aloud = false,
            rows => break rows?,
        }
    };
    round.take_in(&turn, rows, aloud)?;
    if round.turn().is_empty() {
        return Ok(round.results());
    }
    // Those queued so far stay queued, whatever becomes of the rest.
    let open: Vec<_> = (0..orders.len()).filter(|&place| round.results[place].is_none()).collect();
    let rest = async {
        let mut transaction = db.begin(Mode::Write).await?;
        let instances: Vec<_> = open.iter().map(|&place| orders[place].instance).collect();
        let locked = lock_instances(&mut transaction, &instances).await?;
        round.finish(&mut transaction, &locked).await?;
        transaction.commit().await
    };
    if let Err(error) = rest.await {
        open.into_iter().for_each(|place| round.results[place] = Some(Err(error.clone())));
    }
    Ok(round.results())
}

/// The same, in the caller's transaction, which has locked the instances.
pub(super) async fn enqueue_in(
    transaction: &mut Transaction<'_>,
    orders: &[Order],
    locked: &Locked,
) -> Result<Vec<Result<Enqueued>>> {
    let mut round = Round::new(orders);
    round.finish(transaction, locked).await?;
    Ok(round.results())
}

/// The instances' commands, locked until the transaction ends.
pub(super) async fn lock_commands(
    transaction: &mut Transaction<'_>,
    instances: &[InstanceId],
) -> Result<HashMap<InstanceId, Command>> {
    let statement = concat!(
        "SELECT ",
        command_columns!(),
        " FROM commands WHERE instance_id = ANY (ARRAY(SELECT id FROM batch)) FOR UPDATE"
    );
    let rows = transaction.fetch(statement, arguments().ids(instances.iter().copied())).await?;
    decode(rows, |row| columns::command(row).map(|command| (command.instance, command)))
}

/// The statuses and services of those instances that exist and that a transaction has locked.
pub(super) type Locked = HashMap<InstanceId, (Status, ServiceId)>;

/// Locks by ascending id. Until the transaction ends, nobody else can change them or give them a command.
pub(super) async fn lock_instances(transaction: &mut Transaction<'_>, instances: &[InstanceId]) -> Result<Locked> {
    let statement =
        "SELECT id, status, service_id FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch)) FOR UPDATE";
    decode(transaction.fetch(statement, arguments().ids(instances.iter().copied())).await?, |row| {
        Ok((row.take()?, (row.take()?, row.take()?)))
    })
}

/// Some orders, and what has become of them so far.
struct Round<'a> {
    orders: &'a [Order],
    results: Vec<Option<Result<Enqueued>>>,
    replaced: HashMap<usize, Command>,
}

impl<'a> Round<'a> {
    fn new(orders: &'a [Order]) -> Self {
        Self { orders, results: orders.iter().map(|_| None).collect(), replaced: HashMap::new() }
    }

    /// The places of the open orders that are first in line for their instance.
    fn turn(&self) -> Vec<usize> {
        let mut seen = HashSet::new();
        (0..self.orders.len())
            .filter(|&place| self.results[place].is_none() && seen.insert(self.orders[place].instance))
            .collect()
    }

    fn rows(&self, turn: &[usize], locked: &Locked) -> Arguments<'a> {
        let rows = turn.iter().map(|&place| {
            let Order { instance, action, request, bulk } = &self.orders[place];
            [
                (*instance).into(),
                (*action).into(),
                (&request.actor).into(),
                request.reason.as_ref().into(),
                (*bulk).into(),
                locked.get(instance).map(|&(_, service)| service).into(),
            ]
        });
        arguments().batch(ENQUEUE.batch, rows)
    }

    fn take_in(&mut self, turn: &[usize], rows: Vec<Row>, announced: bool) -> Result<()> {
        let queued: HashMap<InstanceId, (CommandId, ServiceId, Timestamp)> =
            decode(rows, |row| Ok((row.take()?, (row.take()?, row.take()?, row.take()?))))?;
        for &place in turn {
            let Order { instance, action, ref request, bulk } = self.orders[place];
            let Some(&(id, service, queued_at)) = queued.get(&instance) else { continue };
            let (actor, reason, state) = (request.actor.clone(), request.reason.clone(), CommandState::Queued);
            let command = Command {
                id,
                instance,
                action,
                state,
                attempts: 0,
                actor,
                reason,
                bulk,
                queued_at,
                next_attempt_at: None,
                deferred: None,
            };
            let receipt = Receipt::Queued { command, replaced: self.replaced.remove(&place) };
            self.results[place] = Some(Ok(Enqueued { receipt, unannounced: (!announced).then_some((service, id)) }));
        }
        Ok(())
    }

    async fn finish(&mut self, transaction: &mut Transaction<'_>, locked: &Locked) -> Result<()> {
        loop {
            let turn = self.turn();
            if turn.is_empty() {
                return Ok(());
            }
            let admitted = self.admit(transaction, locked, turn).await?;
            self.take_in(&admitted, transaction.call(&ENQUEUE_ADMITTED, self.rows(&admitted, locked)).await?, false)?;
        }
    }

    /// Refuses some orders, makes room for the others, and returns those.
    async fn admit(
        &mut self,
        transaction: &mut Transaction<'_>,
        locked: &Locked,
        mut turn: Vec<usize>,
    ) -> Result<Vec<usize>> {
        let instances: Vec<_> = turn.iter().map(|&place| self.orders[place].instance).collect();
        let mut commands = lock_commands(transaction, &instances).await?;
        let mut replacing = Vec::new();
        for &place in &turn {
            let Order { instance, ref request, .. } = self.orders[place];
            let existing = commands.remove(&instance);
            let found = locked.get(&instance).ok_or_else(|| Error::no_instance(instance));
            match (found.and_then(|&(status, _)| request.admit(instance, status, existing.as_ref())), existing) {
                (Err(refusal), _) => self.results[place] = Some(Err(refusal)),
                (Ok(()), Some(existing)) => {
                    replacing.push((instance, existing.id));
                    self.replaced.insert(place, existing);
                }
                (Ok(()), None) => {}
            }
        }
        logs::end(transaction, Outcome::Replaced, &replacing).await?;
        super::cancels::abandon(transaction, replacing.iter().map(|&(instance, _)| instance).collect()).await?;
        turn.retain(|&place| self.results[place].is_none());
        Ok(turn)
    }

    fn results(self) -> Vec<Result<Enqueued>> {
        self.results.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_path_leaves_out_the_finished_statuses() {
        assert!(ENQUEUE.statement.contains(&format!("IN ({})", columns::status_list(Status::FINISHED))));
    }
}
