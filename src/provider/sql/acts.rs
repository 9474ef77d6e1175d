//! The record of operators' acts, which is read together with the history of commands.

use std::cmp::Reverse;

use super::{
    db::{Database, Mode, Params, Row, Sql, Transaction, decode, params},
    logs,
};
use crate::model::{Act, AuditEntry, AuditFilter, Cursor, Page, PageRequest, Result, Timestamp};

const RECORD: Sql = Sql {
    postgres: "INSERT INTO acts (action, outcome, actor, reason, instance_id, subject, bulk_id, detail, refusal, at)
               SELECT *, :now FROM unnest(:action, :outcome, :actor, :reason, :instance_id, :subject, :bulk_id, :detail, :refusal)",
    sqlite: "INSERT INTO acts (action, outcome, actor, reason, instance_id, subject, bulk_id, detail, refusal, at)
             SELECT value ->> 'action', value ->> 'outcome', value ->> 'actor', value ->> 'reason', value ->> 'instance_id',
                    value ->> 'subject', value ->> 'bulk_id', value ->> 'detail', value ->> 'refusal', :now
             FROM jsonb_each(:rows)",
};
const HAS_KEY: &str = "instance_id IN (SELECT instance_id FROM keys WHERE key = :key
                                       UNION SELECT instance_id FROM former_keys WHERE key = :key)";
const A_KEY: &str = "coalesce((SELECT min(key) FROM keys WHERE instance_id = page.instance_id),
                              (SELECT min(key) FROM former_keys WHERE instance_id = page.instance_id))";

pub(super) async fn record(transaction: &mut Transaction<'_>, acts: &[Act]) -> Result<()> {
    let rows = params()
        .rows(acts)
        .column("action", |act| act.action)
        .column("outcome", Act::outcome)
        .column("actor", |act| &act.by.name)
        .column("reason", |act| act.by.reason.as_ref())
        .column("instance_id", |act| act.instance)
        .column("subject", |act| act.subject.as_ref())
        .column("bulk_id", |act| act.bulk)
        .column("detail", |act| act.detail.as_ref())
        .column("refusal", |act| act.refusal.clone().map(|error| crate::model::Failure::from(error).message));
    transaction.fetch(RECORD, rows.done()).await.map(drop)
}

pub(super) async fn read(db: &Database, filter: &AuditFilter, page: PageRequest) -> Result<Page<AuditEntry>> {
    let ((commands, acts), after) = (filter.admits_kinds(), page.after.unwrap_or(Cursor { major: i64::MAX, minor: 0 }));
    // A cursor has twice the id, and one more for an act.
    let below = |is_act: bool| u64::try_from(after.minor.saturating_sub(is_act.into()).div_ceil(2)).unwrap_or(u64::MAX);
    let asked = |is_act| {
        values(filter).set("time", after.major).set("id", below(is_act)).set("limit", page.limit.saturating_add(1))
    };
    let (mut transaction, mut entries) = (db.begin(Mode::Scan).await?, Vec::new());
    if commands {
        for row in transaction.fetch(&statement("history", "ended_at", filter), asked(false)).await? {
            entries.push(AuditEntry { key: row.maybe("key")?, ..logs::history_entry(&row)?.into() });
        }
    }
    if acts {
        entries
            .extend(decode::<_, Vec<_>>(transaction.fetch(&statement("acts", "at", filter), asked(true)).await?, act)?);
    }
    transaction.commit().await?;
    entries.sort_by_key(|entry| Reverse(entry.cursor()));
    Ok(Page::cut(entries, page.limit, AuditEntry::cursor))
}

fn statement(table: &str, time: &str, filter: &AuditFilter) -> String {
    let tests = [
        (filter.instance.is_some(), "instance_id = :instance"),
        (filter.key.is_some(), HAS_KEY),
        (filter.actor.is_some(), "actor = :actor"),
        (filter.action.is_some(), "action = :action"),
        (filter.outcome.is_some(), "outcome = :outcome"),
        (filter.bulk.is_some(), "bulk_id = :bulk"),
    ];
    let tests: String = tests.iter().filter(|(given, _)| *given).flat_map(|(_, test)| [" AND ", test]).collect();
    // Adding zero keeps the planner from walking everybody's entries by age to find one instance's.
    let time = if filter.instance.is_some() || filter.key.is_some() { format!("{time} + 0") } else { time.to_owned() };
    format!(
        "SELECT *, {A_KEY} AS key FROM (
             SELECT * FROM {table} WHERE {time} >= :since AND {time} < :until AND ({time}, id) < (:time, :id){tests}
             ORDER BY {time} DESC, id DESC LIMIT :limit) page"
    )
}

fn values(filter: &AuditFilter) -> Params<'_> {
    params()
        .set("instance", filter.instance)
        .set("key", filter.key.as_ref())
        .set("actor", filter.actor.as_ref())
        .set("action", filter.action.as_ref())
        .set("outcome", filter.outcome.as_ref())
        .set("bulk", filter.bulk)
        .set("since", filter.since.unwrap_or(Timestamp::UNIX_EPOCH))
        .set("until", filter.until.unwrap_or(Timestamp::MAX_UTC))
}

fn act(row: &Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        at: row.get("at")?,
        action: row.get("action")?,
        outcome: row.get("outcome")?,
        actor: row.get("actor")?,
        reason: row.maybe("reason")?,
        instance: row.maybe("instance_id")?,
        key: row.maybe("key")?,
        subject: row.maybe("subject")?,
        command: None,
        bulk: row.maybe("bulk_id")?,
        detail: row.maybe("detail")?,
        refusal: row.maybe("refusal")?,
        serial: row.get("id")?,
    })
}
