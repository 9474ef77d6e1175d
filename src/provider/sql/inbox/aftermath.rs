//! Deals with what an instance leaves when it finishes or is deleted: the messages in its line, and its children.

use std::{sync::Arc, time::Duration};

use super::{
    settling::{self, Settlement},
    turn,
};
use crate::{
    model::{Code, InstanceId, OnParentEnd, Posted, Request, Result, Route},
    provider::sql::{
        db::{Database, Mode, Sql, Transaction, column, decode, params},
        enqueue::{self, Order},
        operate, post_rows,
    },
};

const INSTANCES_AT_ONCE: usize = 200;
const ROWS_AT_ONCE: usize = 2000;
/// How long a child whose own command is being delivered is left alone.
const BUSY_CHILD: Duration = Duration::from_secs(1);

const ENDED: &str = "SELECT instance_id FROM ended WHERE due_at <= :now ORDER BY due_at LIMIT :most";
const IN_LINE: Sql = Sql {
    postgres: "SELECT * FROM posts WHERE instance_id = ANY (:ids) AND place >= 0 LIMIT :most",
    sqlite: "SELECT * FROM posts WHERE instance_id IN (SELECT value FROM json_each(:ids)) AND place >= 0 LIMIT :most",
};
const EMPTIED: Sql = Sql {
    postgres: "WITH emptied AS (UPDATE instances SET waiting_posts = 0 WHERE id = ANY (:ids) AND waiting_posts > 0)
               UPDATE ended SET deleted = 0 WHERE instance_id = ANY (:ids)",
    sqlite:
        "UPDATE instances SET waiting_posts = 0 WHERE id IN (SELECT value FROM json_each(:ids)) AND waiting_posts > 0;
             UPDATE ended SET deleted = 0 WHERE instance_id IN (SELECT value FROM json_each(:ids))",
};
const CHILDREN: Sql = Sql {
    postgres: "SELECT id, parent_id, on_parent_end FROM instances
               WHERE parent_id = ANY (:ids) AND (status IN ('active', 'idle', 'suspended', 'faulted') AND on_parent_end <> 'leave') IS TRUE
               LIMIT :most",
    sqlite: "SELECT id, parent_id, on_parent_end FROM instances INDEXED BY instances_by_parent
             WHERE parent_id IN (SELECT value FROM json_each(:ids)) AND parent_id IS NOT NULL
               AND status IN ('active', 'idle', 'suspended', 'faulted') AND on_parent_end <> 'leave' LIMIT :most",
};
/// A child gets its command once. If that fails, the error log has it.
const LEAVE: Sql = Sql {
    postgres: "UPDATE instances SET on_parent_end = 'leave' WHERE id = ANY (:ids)",
    sqlite: "UPDATE instances SET on_parent_end = 'leave' WHERE id IN (SELECT value FROM json_each(:ids))",
};
const DONE: Sql = Sql {
    postgres: "DELETE FROM ended WHERE instance_id = ANY (:ids) AND deleted = 0
                 AND (SELECT waiting_posts > 0 AND status IN ('completed', 'canceled', 'terminated')
                      FROM instances WHERE id = instance_id) IS NOT TRUE",
    sqlite: "DELETE FROM ended WHERE instance_id IN (SELECT value FROM json_each(:ids)) AND deleted = 0
               AND (SELECT waiting_posts > 0 AND status IN ('completed', 'canceled', 'terminated')
                    FROM instances WHERE id = instance_id) IS NOT TRUE",
};

/// For a parent that had ended by the time that its child was created.
pub(super) async fn note_orphans(transaction: &mut Transaction<'_>, parent: InstanceId) -> Result<()> {
    let statement = "INSERT INTO ended (instance_id, due_at, deleted) VALUES (:id, 0, 0)
                     ON CONFLICT (instance_id) DO UPDATE SET due_at = 0";
    transaction.fetch(statement, params().set("id", parent)).await.map(drop)
}

pub(super) async fn clear_lines(db: &Database) -> Result<()> {
    let mut transaction = turn::take(db, Mode::Relaxed).await?;
    let mut ended = due(&mut transaction).await?;
    let mut locked = turn::lock(&mut transaction, ended.clone()).await?;
    // One that has been imported again is another instance, and the line is its own once the old one's is gone.
    locked.retain(|_, it| !it.was_deleted);
    ended.retain(|id| locked.get(id).is_none_or(|it| it.recipient.status.is_finished()));
    let ids = || params().list("ids", ended.iter().copied());
    let in_line: Vec<Posted> =
        decode(transaction.fetch(IN_LINE, ids().set("most", ROWS_AT_ONCE)).await?, post_rows::posted)?;
    if in_line.len() < ROWS_AT_ONCE {
        transaction.fetch(EMPTIED, ids()).await?;
    }
    let recipient = |posted: &Posted| locked.get(&posted.to.instance?).map(|it| &it.recipient);
    let messages: Vec<_> = in_line.into_iter().map(|posted| (posted.clone(), recipient(&posted))).collect();
    let (routes, mut settlement) = (settling::routes(&mut transaction, &messages).await?, Settlement::default());
    for ((posted, _), route) in messages.into_iter().zip(routes) {
        if let Route::End(fate, told) = route {
            settlement.end(posted, &fate, told, transaction.now());
        }
    }
    settlement.write(&mut transaction).await?;
    transaction.commit().await?;
    db.signals.send_later(settlement.signals);
    Ok(())
}

pub(super) async fn end_children(db: &Database) -> Result<()> {
    let mut transaction = turn::take(db, Mode::Write).await?;
    let mut parents = due(&mut transaction).await?;
    let rows =
        transaction.fetch(CHILDREN, params().list("ids", parents.iter().copied()).set("most", ROWS_AT_ONCE)).await?;
    let children: Vec<(InstanceId, InstanceId, OnParentEnd)> =
        decode(rows, |row| Ok((row.get("id")?, row.get("parent_id")?, row.get("on_parent_end")?)))?;
    let locked =
        enqueue::lock_instances(&mut transaction, &children.iter().map(|(id, ..)| *id).collect::<Vec<_>>()).await?;
    let order = |&(instance, _, what): &(_, _, OnParentEnd)| {
        let action = what.action()?;
        let request =
            Request { reason: Some(OnParentEnd::REASON.to_owned()), ..Request::new(action, OnParentEnd::ACTOR) };
        Some(Order { instance, action, request: Arc::new(request), bulk: None })
    };
    let orders: Vec<_> = children.iter().filter_map(order).collect();
    let (results, signals) = operate::receipts(enqueue::enqueue_in(&mut transaction, &orders, &locked).await?);
    let (busy, told): (Vec<_>, Vec<_>) = children
        .iter()
        .zip(results)
        .partition(|(_, result)| result.as_ref().is_err_and(|error| error.code == Code::Busy));
    transaction.fetch(LEAVE, params().list("ids", told.iter().map(|((id, ..), _)| *id))).await?;
    let waiting: std::collections::BTreeSet<_> = busy.iter().map(|((_, parent, _), _)| *parent).collect();
    for &parent in &waiting {
        let later = params().set("id", parent).set("wait", BUSY_CHILD);
        transaction.fetch("UPDATE ended SET due_at = :now + :wait WHERE instance_id = :id", later).await?;
    }
    parents.retain(|parent| children.len() < ROWS_AT_ONCE && !waiting.contains(parent));
    transaction.fetch(DONE, params().list("ids", parents)).await?;
    transaction.commit().await?;
    db.signals.send_later(signals);
    Ok(())
}

async fn due(transaction: &mut Transaction<'_>) -> Result<Vec<InstanceId>> {
    column(transaction.fetch(ENDED, params().set("most", INSTANCES_AT_ONCE)).await?, "instance_id")
}
