//! Reads the queue, the error log and the history.

use std::{ops::Range, time::Duration};

use super::{
    db::{Database, Mode, Params, Row, Sql, decode, params},
    rows,
};
use crate::{
    model::{
        Activity, BulkId, Command, CommandId, Cursor, ErrorEntry, HistoryEntry, InstanceId, Page, PageRequest, Result,
        Timestamp,
    },
    provider::query::Outcomes,
};

/// Sorts after every row, for a list that runs from the newest to the oldest.
const NEWEST: Cursor = Cursor { major: i64::MAX, minor: 0 };

/// The index has each service's commands in order. The page ends where the first of them would fill it.
const QUEUE: Sql = Sql {
    postgres: "SELECT queue.* FROM services CROSS JOIN queue
               WHERE service_id = ANY (ARRAY[services.id]) AND command_id > :after AND command_id <= (
                   SELECT coalesce(min((SELECT id FROM commands WHERE service_id = s.id AND id > :after
                                        ORDER BY id LIMIT 1 OFFSET :limit)), 9223372036854775807)
                   FROM services s)
               ORDER BY command_id LIMIT :limit + 1",
    sqlite: "SELECT * FROM queue WHERE command_id > :after ORDER BY command_id LIMIT :limit + 1",
};
// PostgreSQL may use an index by age only if the query tests that time on its own.
const ERRORS: &str = "SELECT * FROM errors WHERE last_attempt_at >= 0 AND (last_attempt_at, instance_id) < (:time, :id)
                      ORDER BY last_attempt_at DESC, instance_id DESC LIMIT :limit";
const HISTORY: &str = "SELECT * FROM history WHERE ended_at >= 0 AND (ended_at, id) < (:time, :id)
                       ORDER BY ended_at DESC, id DESC LIMIT :limit";
/// Adding zero keeps SQLite from walking everybody's history by age to find one instance's.
const HISTORY_OF_ONE: &str = "SELECT * FROM history WHERE instance_id = :instance AND (ended_at + 0, id) < (:time, :id)
                              ORDER BY ended_at + 0 DESC, id DESC LIMIT :limit";
const ENDED: Sql = Sql {
    postgres: "SELECT history.* FROM unnest(:instance_id, :id) AS named (instance_id, id)
               JOIN history ON history.instance_id = ANY (ARRAY[named.instance_id]) AND history.id = ANY (ARRAY[named.id])",
    sqlite: "SELECT history.* FROM jsonb_each(:rows)
             CROSS JOIN history ON history.id = value ->> 'id' AND instance_id = value ->> 'instance_id'",
};
const ACTIVITY: &str = "
    SELECT :since + (ended_at - :since) / :step * :step AS began,
           count(*) FILTER (WHERE outcome = 'applied') AS applied, count(*) FILTER (WHERE outcome = 'failed') AS failed
    FROM history WHERE ended_at >= :since AND outcome IN ('applied', 'failed') GROUP BY 1 ORDER BY 1";

async fn commands(db: &Database, sql: Sql<'_>, params: Params<'_>) -> Result<Vec<Command>> {
    let mut transaction = db.begin(Mode::Read).await?;
    let commands = decode(transaction.fetch(sql, params).await?, |row| rows::command(row, transaction.now()))?;
    transaction.commit().await?;
    Ok(commands)
}

pub(super) async fn command_of(db: &Database, instance: InstanceId) -> Result<Option<Command>> {
    Ok(commands(db, "SELECT * FROM queue WHERE instance_id = :id".into(), params().set("id", instance)).await?.pop())
}

pub(super) async fn queue(db: &Database, page: PageRequest) -> Result<Page<Command>> {
    let range = params()
        .set("after", page.after.map_or(0, |after| after.major))
        .set("limit", page.limit.min(u32::MAX as usize));
    Ok(Page::cut(commands(db, QUEUE, range).await?, page.limit, |command| Cursor { major: command.id.0, minor: 0 }))
}

pub(super) async fn errors(db: &Database, page: PageRequest) -> Result<Page<ErrorEntry>> {
    let after = page.after.unwrap_or(NEWEST);
    let range =
        params().set("time", after.major).set("id", after.instance()).set("limit", page.limit.saturating_add(1));
    let entries = decode(db.fetch(Mode::Read, ERRORS, range).await?, error_entry)?;
    Ok(Page::cut(entries, page.limit, |entry: &ErrorEntry| Cursor::of(entry.last_attempt_at, entry.instance)))
}

pub(super) async fn history(
    db: &Database,
    instance: Option<InstanceId>,
    page: PageRequest,
) -> Result<Page<HistoryEntry>> {
    let after = page.after.unwrap_or(NEWEST);
    let range = params()
        .set("instance", instance)
        .set("time", after.major)
        .set("id", u64::try_from(after.minor).unwrap_or(u64::MAX))
        .set("limit", page.limit.saturating_add(1));
    let rows = db.fetch(Mode::Read, if instance.is_some() { HISTORY_OF_ONE } else { HISTORY }, range).await?;
    Ok(Page::cut(decode(rows, history_entry)?, page.limit, HistoryEntry::cursor))
}

pub(super) async fn ended(db: &Database, commands: &[(InstanceId, CommandId)]) -> Result<Vec<HistoryEntry>> {
    let named = params().rows(commands).column("instance_id", |(instance, _)| *instance).column("id", |(_, id)| *id);
    decode(db.fetch(Mode::Read, ENDED, named.done()).await?, history_entry)
}

pub(super) async fn bulk_outcomes(db: &Database, bulk: BulkId, ended: Range<Timestamp>) -> Result<Outcomes> {
    // Without the times, the index alone has the answer. Adding zero keeps SQLite on that index with them.
    let is_all_time = ended == (Timestamp::MIN_UTC..Timestamp::MAX_UTC);
    let when = if is_all_time { "" } else { "AND ended_at + 0 >= :start AND ended_at + 0 < :end" };
    let statement =
        format!("SELECT outcome, count(*) AS total FROM history WHERE bulk_id = :bulk {when} GROUP BY outcome");
    let params = params().set("bulk", bulk).set("start", ended.start).set("end", ended.end);
    let mut outcomes = Outcomes::default();
    for row in db.fetch(Mode::Scan, &statement, params).await? {
        outcomes.add(row.get("outcome")?, row.get("total")?);
    }
    Ok(outcomes)
}

pub(super) async fn activity(db: &Database, since: Timestamp, step: Duration) -> Result<Vec<Activity>> {
    let stretches = params().set("since", since).set("step", step.max(Duration::from_micros(1)));
    decode(db.fetch(Mode::Scan, ACTIVITY, stretches).await?, |row| {
        Ok(Activity { from: row.get("began")?, applied: row.get("applied")?, failed: row.get("failed")? })
    })
}

pub(super) fn error_entry(row: &Row) -> Result<ErrorEntry> {
    Ok(ErrorEntry {
        instance: row.get("instance_id")?,
        command: row.get("command_id")?,
        action: row.get("action")?,
        code: row.get("code")?,
        message: row.get("message")?,
        last_attempt_at: row.get("last_attempt_at")?,
        machine: row.get("machine")?,
        attempts: row.get("attempts")?,
        gave_up: row.get("gave_up")?,
    })
}

pub(super) fn history_entry(row: &Row) -> Result<HistoryEntry> {
    Ok(HistoryEntry {
        id: row.get("id")?,
        instance: row.get("instance_id")?,
        action: row.get("action")?,
        outcome: row.get("outcome")?,
        actor: row.get("actor")?,
        reason: row.maybe("reason")?,
        bulk: row.maybe("bulk_id")?,
        queued_at: row.get("queued_at")?,
        ended_at: row.get("ended_at")?,
    })
}
