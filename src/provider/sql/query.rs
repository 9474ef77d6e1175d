//! The query provider.

use std::time::Duration;

use async_trait::async_trait;

use super::{
    SqlStore,
    columns::{self, command_columns, instance_columns},
    counts,
    db::{Database, Mode, Row, arguments, decode},
    farm, listing, locks, logs,
};
use crate::{
    model::{
        Activity, Command, CommandId, Cursor, DaemonInfo, Detail, Error, ErrorEntry, Farm, Field, Filter, Group,
        HistoryEntry, Instance, InstanceId, LockInfo, Page, PageRequest, Result, Timestamp, WakeInfo,
    },
    provider::Query,
};

const ERRORS: &str =
    "SELECT instance_id, command_id, action, code, message, last_attempt_at, machine, attempts, gave_up FROM errors";
const HISTORY: &str =
    "SELECT history.id, history.instance_id, action, outcome, actor, reason, bulk_id, queued_at, ended_at FROM history";
/// Sorts after every row, for a list that runs from the newest to the oldest.
const NEWEST: Cursor = Cursor { major: i64::MAX, minor: 0 };

pub(super) async fn now(db: &Database) -> Result<Timestamp> {
    db.fetch(Mode::Read, "SELECT clock()", arguments()).await?.remove(0).take()
}

#[async_trait]
impl Query for SqlStore {
    async fn now(&self) -> Result<Timestamp> {
        now(&self.db).await
    }

    async fn list(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>> {
        listing::list(&self.db, filter, page, false).await
    }

    async fn export(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>> {
        listing::list(&self.db, filter, page, true).await
    }

    async fn count(&self, filter: &Filter, by: &[Field], limit: Option<usize>) -> Result<Vec<Group>> {
        counts::count(&self.db, filter, by, limit).await
    }

    async fn existing(&self, ids: &[InstanceId]) -> Result<Vec<InstanceId>> {
        let statement = "SELECT id FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch))";
        decode(self.db.fetch(Mode::Read, statement, arguments().ids(ids.iter().copied())).await?, |row| row.take())
    }

    async fn get(&self, id: InstanceId, with_state: bool) -> Result<Detail> {
        let statement = concat!(
            "SELECT ",
            instance_columns!(),
            ", CASE WHEN $2 = 1 THEN instances.state END, clock(),
               owners.id, owners.machine, (SELECT taken_at FROM locks WHERE locks.id = instances.lock_id), owners.expires_at,
               instances.due_at, instances.wake_at, instances.wakes, instances.failure
             FROM instances LEFT JOIN owners ON owners.id = instances.owner_id WHERE instances.id = $1"
        );
        let mut transaction = self.db.begin(Mode::Read).await?;
        let row = transaction.fetch_one(statement, arguments().bind(id).bind(with_state)).await?;
        let command = transaction
            .call(&locks::FIND_COMMANDS, arguments().ids([id]))
            .await?
            .first_mut()
            .map(columns::command)
            .transpose()?;
        let error = transaction.fetch_one(&format!("{ERRORS} WHERE instance_id = $1"), arguments().bind(id)).await?;
        transaction.commit().await?;

        let mut row = row.ok_or_else(|| Error::no_instance(id))?;
        let mut instance = columns::instance(&mut row)?;
        instance.state = row.take()?;
        let now = row.take()?;
        let lock = match (row.take()?, row.take()?, row.take()?, row.take()?) {
            (Some(owner), Some(machine), Some(since), Some(expires_at)) => {
                Some(LockInfo { owner, machine, since, expires_at, live: expires_at > now })
            }
            _ => None,
        };
        let wake = match (row.take()?, row.take()?) {
            (Some(due_at), Some(next_at)) => {
                Some(WakeInfo { due_at, next_at, attempts: row.take()?, failure: row.take_json()? })
            }
            _ => None,
        };
        Ok(Detail {
            instance,
            lock,
            command,
            error: error.map(|mut row| error_entry(&mut row)).transpose()?,
            wake,
            now,
        })
    }

    async fn queue(&self, page: PageRequest) -> Result<Page<Command>> {
        // The index has each service's commands in order. The page ends where the first of them would fill it.
        let statement = concat!(
            "SELECT ",
            command_columns!(),
            " FROM services CROSS JOIN commands
              WHERE commands.service_id == services.id AND commands.id > $1 AND commands.id <= (
                  SELECT coalesce(min((SELECT id FROM commands WHERE service_id = s.id AND id > $1 ORDER BY id LIMIT 1 OFFSET $2)), $3)
                  FROM services s)
              ORDER BY commands.id LIMIT $2 + 1"
        );
        let range = arguments()
            .bind(page.after.map_or(0, |after| after.major))
            .bind(page.limit.min(u32::MAX as usize))
            .bind(i64::MAX);
        let commands = decode(self.db.fetch(Mode::Read, statement, range).await?, columns::command)?;
        Ok(Page::cut(commands, page.limit, |command: &Command| Cursor { major: command.id.0, minor: 0 }))
    }

    async fn errors(&self, page: PageRequest) -> Result<Page<ErrorEntry>> {
        let after = page.after.unwrap_or(NEWEST);
        let statement = format!(
            "{ERRORS} WHERE {} AND (last_attempt_at, instance_id) < ($1, $2)
             ORDER BY last_attempt_at DESC, instance_id DESC LIMIT $3",
            columns::any_time("last_attempt_at")
        );
        let range = arguments().bind(after.major).bind(listing::instance_at(&after)).bind(page.limit.saturating_add(1));
        let entries = decode(self.db.fetch(Mode::Read, &statement, range).await?, error_entry)?;
        Ok(Page::cut(entries, page.limit, |entry: &ErrorEntry| Cursor {
            major: entry.last_attempt_at.timestamp_micros(),
            minor: entry.instance.0.as_u128(),
        }))
    }

    async fn history(&self, instance: Option<InstanceId>, page: PageRequest) -> Result<Page<HistoryEntry>> {
        let after = page.after.unwrap_or(NEWEST);
        let range = arguments()
            .bind(after.major)
            .bind(u64::try_from(after.minor).unwrap_or(u64::MAX))
            .bind(page.limit.saturating_add(1));
        // Adding zero keeps SQLite from walking everybody's history by age to find one instance's.
        let (tail, range) = match instance {
            Some(instance) => (
                "instance_id = $4 AND (ended_at + 0, id) < ($1, $2) ORDER BY ended_at + 0 DESC".into(),
                range.bind(instance),
            ),
            None => (
                format!("{} AND (ended_at, id) < ($1, $2) ORDER BY ended_at DESC", columns::any_time("ended_at")),
                range,
            ),
        };
        let entries = decode(
            self.db.fetch(Mode::Read, &format!("{HISTORY} WHERE {tail}, id DESC LIMIT $3"), range).await?,
            history_entry,
        )?;
        Ok(Page::cut(entries, page.limit, |entry: &HistoryEntry| Cursor {
            major: entry.ended_at.timestamp_micros(),
            minor: entry.id.0.unsigned_abs().into(),
        }))
    }

    async fn outcomes(&self, commands: &[(InstanceId, CommandId)]) -> Result<Vec<HistoryEntry>> {
        let statement =
            format!("{HISTORY} JOIN batch b ON history.instance_id == b.instance_id AND history.id == b.id");
        decode(self.db.fetch(Mode::Read, &statement, logs::pairs(commands)).await?, history_entry)
    }

    async fn activity(&self, since: Timestamp, step: Duration) -> Result<Vec<Activity>> {
        let statement = "SELECT $1 + (ended_at - $1) / $2 * $2, count(*) FILTER (WHERE outcome = 'applied'), count(*) FILTER (WHERE outcome = 'failed')
                         FROM history WHERE ended_at >= $1 AND outcome IN ('applied', 'failed') GROUP BY 1 ORDER BY 1";
        let rows = self
            .db
            .fetch(Mode::Scan, statement, arguments().bind(since).bind(step.max(Duration::from_micros(1))))
            .await?;
        decode(rows, |row| Ok(Activity { from: row.take()?, applied: row.take()?, failed: row.take()? }))
    }

    async fn daemons(&self) -> Result<Vec<DaemonInfo>> {
        let mut transaction = self.db.begin(Mode::Read).await?;
        let daemons = farm::daemons(&mut transaction).await?;
        transaction.commit().await?;
        Ok(daemons)
    }

    async fn farm(&self) -> Result<Farm> {
        farm::farm(&self.db).await
    }
}

fn error_entry(row: &mut Row) -> Result<ErrorEntry> {
    Ok(ErrorEntry {
        instance: row.take()?,
        command: row.take()?,
        action: row.take()?,
        code: row.take()?,
        message: row.take()?,
        last_attempt_at: row.take()?,
        machine: row.take()?,
        attempts: row.take()?,
        gave_up: row.take()?,
    })
}

fn history_entry(row: &mut Row) -> Result<HistoryEntry> {
    Ok(HistoryEntry {
        id: row.take()?,
        instance: row.take()?,
        action: row.take()?,
        outcome: row.take()?,
        actor: row.take()?,
        reason: row.take()?,
        bulk: row.take()?,
        queued_at: row.take()?,
        ended_at: row.take()?,
    })
}
