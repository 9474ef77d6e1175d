//! Puts commands in the queue, one per instance (Q3).

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    db::{Database, Mode, Params, Row, Sql, Transaction, decode, params},
    endings, rows,
};
use crate::model::{
    Action, BulkId, Code, Command, CommandId, CommandState, Error, InstanceId, Outcome, Receipt, Request, Result,
    ServiceId, Signal, Status, Timestamp,
};

/// Queues the commands that meet no obstacle.
const ENQUEUE: Sql = Sql {
    postgres: "SELECT * FROM wfms.enqueue(_instance_id => :instance_id, _action => :action, _actor => :actor,
                                          _reason => :reason, _traceparent => :traceparent, _announce => :announce)",
    sqlite: "DELETE FROM errors WHERE instance_id IN (
                 SELECT instances.id FROM json_each(:instance_id) CROSS JOIN instances ON instances.id = value
                 WHERE status NOT IN ('completed', 'canceled', 'terminated')
                   AND NOT EXISTS (SELECT 1 FROM commands WHERE instance_id = instances.id));
             INSERT OR IGNORE INTO commands (instance_id, action, actor, reason, traceparent, service_id, queued_at)
             SELECT instances.id, value ->> 'action', value ->> 'actor', value ->> 'reason', value ->> 'traceparent',
                    service_id, :now
             FROM jsonb_each(:rows) CROSS JOIN instances ON instances.id = value ->> 'instance_id'
             WHERE status NOT IN ('completed', 'canceled', 'terminated')
               AND NOT EXISTS (SELECT 1 FROM commands WHERE instance_id = instances.id)
             RETURNING instance_id, id, service_id, queued_at",
};
/// Queues commands that have been admitted under their instances' locks, in half the time.
const ENQUEUE_ADMITTED: Sql = Sql {
    postgres: "WITH cleared AS (DELETE FROM errors WHERE instance_id = ANY (:instance_id))
               INSERT INTO commands (instance_id, action, actor, reason, traceparent, bulk_id, service_id, queued_at)
               SELECT *, :now FROM unnest(:instance_id, :action, :actor, :reason, :traceparent, :bulk_id, :service_id)
               RETURNING instance_id, id, service_id, queued_at",
    sqlite: "DELETE FROM errors WHERE instance_id IN (SELECT value FROM json_each(:instance_id));
             INSERT INTO commands (instance_id, action, actor, reason, traceparent, bulk_id, service_id, queued_at)
             SELECT value ->> 'instance_id', value ->> 'action', value ->> 'actor', value ->> 'reason',
                    value ->> 'traceparent', value ->> 'bulk_id', value ->> 'service_id', :now
             FROM jsonb_each(:rows)
             RETURNING instance_id, id, service_id, queued_at",
};
const LOCK_COMMANDS: Sql = Sql {
    postgres: "SELECT * FROM queue WHERE instance_id = ANY (:ids) FOR UPDATE",
    sqlite: "SELECT * FROM queue WHERE instance_id IN (SELECT value FROM json_each(:ids))",
};
const LOCK_INSTANCES: Sql = Sql {
    postgres: "SELECT id, status, service_id FROM instances WHERE id = ANY (:ids) FOR UPDATE",
    sqlite: "SELECT id, status, service_id FROM instances WHERE id IN (SELECT value FROM json_each(:ids))",
};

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
    /// The signal that tells of it, unless its own commit did.
    pub(super) signal: Option<Signal>,
}

/// Usually one statement. A transaction follows only for what is refused or replaces another command.
pub(super) async fn enqueue(db: &Database, orders: &[Order]) -> Result<Vec<Result<Enqueued>>> {
    let mut round = Round::new(orders);
    let mut turn = round.turn();
    // Rows are locked by ascending id. These orders came at the same time, so they have no order to keep.
    turn.sort_by_key(|&place| orders[place].instance);
    // That saves the round trip of a signal. It is for lone commands only, since commits that notify go one at a time.
    let mut announce = orders.len() == 1 && db.dialect.announces();
    let rows = loop {
        match db.call(Mode::Write, ENQUEUE, round.rows(&turn, &Locked::new()).set("announce", announce)).await {
            // The server's queue of notifications is full, which must not keep a command out.
            Err(error) if announce && error.code == Code::TooLarge => announce = false,
            rows => break rows?,
        }
    };
    round.take_in(&turn, rows, announce)?;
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
    let rows = transaction.fetch(LOCK_COMMANDS, params().list("ids", instances.iter().copied())).await?;
    decode(rows, |row| rows::command(row, transaction.now()).map(|command| (command.instance, command)))
}

/// The statuses and services of those instances that exist and that a transaction has locked.
pub(super) type Locked = HashMap<InstanceId, (Status, ServiceId)>;

/// Locks by ascending id. Until the transaction ends, nobody else can change them or give them a command.
pub(super) async fn lock_instances(transaction: &mut Transaction<'_>, instances: &[InstanceId]) -> Result<Locked> {
    let rows = transaction.fetch(LOCK_INSTANCES, params().list("ids", instances.iter().copied())).await?;
    decode(rows, |row| Ok((row.get("id")?, (row.get("status")?, row.get("service_id")?))))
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

    fn rows(&self, turn: &[usize], locked: &Locked) -> Params<'a> {
        params()
            .rows(turn.iter().map(|&place| &self.orders[place]))
            .column("instance_id", |order| order.instance)
            .column("action", |order| order.action)
            .column("actor", |order| &order.request.actor)
            .column("reason", |order| order.request.reason.as_ref())
            .column("traceparent", |order| order.request.traceparent)
            .column("bulk_id", |order| order.bulk)
            .column("service_id", |order| locked.get(&order.instance).map(|&(_, service)| service))
            .done()
    }

    fn take_in(&mut self, turn: &[usize], rows: Vec<Row>, announced: bool) -> Result<()> {
        let queued: HashMap<InstanceId, (CommandId, ServiceId, Timestamp)> = decode(rows, |row| {
            Ok((row.get("instance_id")?, (row.get("id")?, row.get("service_id")?, row.get("queued_at")?)))
        })?;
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
                traceparent: request.traceparent,
            };
            let receipt = Receipt::Queued { command, replaced: self.replaced.remove(&place) };
            self.results[place] =
                Some(Ok(Enqueued { receipt, signal: (!announced).then_some(Signal::Queued(service, id)) }));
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
            self.take_in(&admitted, transaction.fetch(ENQUEUE_ADMITTED, self.rows(&admitted, locked)).await?, false)?;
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
                    replacing.push((&existing).into());
                    self.replaced.insert(place, existing);
                }
                (Ok(()), None) => {}
            }
        }
        endings::end(transaction, Outcome::Replaced, replacing).await?;
        turn.retain(|&place| self.results[place].is_none());
        Ok(turn)
    }

    fn results(self) -> Vec<Result<Enqueued>> {
        self.results.into_iter().flatten().collect()
    }
}
