//! The query provider.

use std::{ops::Range, time::Duration};

use async_trait::async_trait;

use super::{
    acts, counts,
    db::{Database, Mode, column, params},
    duplicates, journal, listing, logs,
    provider::SqlStore,
    records, rows, snapshots, workload,
};
use crate::{
    model::{
        Activity, AuditEntry, AuditFilter, BulkId, Command, CommandId, Cursor, Detail, Error, ErrorEntry, Field,
        Filter, Group, HistoryEntry, Instance, InstanceId, LockInfo, Page, PageRequest, Result, Snapshot, StoredEntry,
        Target, Timestamp, WakeInfo, site_key,
    },
    provider::{Outcomes, Query, Records, Which, Workload},
};

const DETAIL: &str = "
    SELECT summaries.*, CASE WHEN :with_state = 1 THEN (SELECT state FROM states WHERE states.id = :id) END AS state,
           result, due_at, posts_at, wake_at, wakes, retries,
           failure, owner_id,
           (SELECT count(*) FROM instances child
            WHERE child.parent_id = :id AND child.status IN ('active', 'idle', 'suspended', 'faulted')) AS running_children,
           EXISTS (SELECT 1 FROM owners JOIN services pulled ON pulled.id = serves JOIN services own ON own.id = service_id
                   WHERE pulls = 1 AND expires_at > :now
                     AND pulled.site_key = own.site_key AND pulled.path_key = own.path_key) AS pulled,
           (SELECT machine FROM owners WHERE owners.id = owner_id) AS owner_machine,
           (SELECT expires_at FROM owners WHERE owners.id = owner_id) AS expires_at,
           (SELECT taken_at FROM locks WHERE locks.id = lock_id) AS taken_at
    FROM summaries CROSS JOIN instances WHERE summaries.id = :id AND instances.id = :id";

#[async_trait]
impl Query for SqlStore {
    async fn now(&self) -> Result<Timestamp> {
        self.db.now().await
    }

    async fn instances(&self, filter: &Filter, page: PageRequest, whole: bool) -> Result<Page<Instance>> {
        listing::list(&self.db, filter, page, whole).await
    }

    async fn count(&self, filter: &Filter, by: &[Field], limit: Option<usize>) -> Result<Vec<Group>> {
        counts::count(&self.db, filter, by, limit).await
    }

    async fn get(&self, id: InstanceId, with_state: bool) -> Result<Detail> {
        detail(&self.db, id, with_state).await
    }

    async fn queue(&self, page: PageRequest) -> Result<Page<Command>> {
        logs::queue(&self.db, page).await
    }

    async fn errors(&self, page: PageRequest) -> Result<Page<ErrorEntry>> {
        logs::errors(&self.db, page).await
    }

    async fn history(&self, instance: Option<InstanceId>, page: PageRequest) -> Result<Page<HistoryEntry>> {
        logs::history(&self.db, instance, page).await
    }

    async fn audit(&self, filter: &AuditFilter, page: PageRequest) -> Result<Page<AuditEntry>> {
        acts::read(&self.db, filter, page).await
    }

    async fn journal(&self, id: InstanceId, page: PageRequest, with_data: bool) -> Result<Page<StoredEntry>> {
        journal::read(&self.db, id, page, with_data).await
    }

    async fn snapshots(&self, ids: &[InstanceId]) -> Result<Vec<Option<Snapshot>>> {
        snapshots::read(&self.db, ids).await
    }

    async fn workload(&self) -> Result<Workload> {
        workload::read(&self.db).await
    }

    async fn records(&self, kind: &str, which: Which<'_>) -> Result<Records> {
        records::read(&self.db, kind, which).await
    }

    async fn cursors(&self, filter: &Filter, page: PageRequest) -> Result<Page<Cursor>> {
        listing::cursors(&self.db, filter, page).await
    }

    async fn named(&self, target: &Target, site: Option<&str>) -> Result<Vec<Instance>> {
        self.named.call((target.clone(), site.map(site_key))).await
    }

    async fn existing(&self, ids: &[InstanceId]) -> Result<Vec<InstanceId>> {
        column(self.db.fetch(Mode::Read, duplicates::EXISTING, params().list("ids", ids.iter().copied())).await?, "id")
    }

    async fn outcomes(&self, commands: &[(InstanceId, CommandId)]) -> Result<Vec<HistoryEntry>> {
        logs::ended(&self.db, commands).await
    }

    async fn bulk_outcomes(&self, bulk: BulkId, ended: Range<Timestamp>) -> Result<Outcomes> {
        logs::bulk_outcomes(&self.db, bulk, ended).await
    }

    async fn activity(&self, since: Timestamp, step: Duration) -> Result<Vec<Activity>> {
        logs::activity(&self.db, since, step).await
    }
}

async fn detail(db: &Database, id: InstanceId, with_state: bool) -> Result<Detail> {
    let mut transaction = db.begin(Mode::Read).await?;
    let (now, of_instance) = (transaction.now(), || params().set("id", id));
    let row = transaction.fetch_one(DETAIL, of_instance().set("with_state", with_state)).await?;
    let command = transaction.fetch_one("SELECT * FROM queue WHERE instance_id = :id", of_instance()).await?;
    let error = transaction.fetch_one("SELECT * FROM errors WHERE instance_id = :id", of_instance()).await?;
    transaction.commit().await?;

    let row = row.ok_or_else(|| Error::no_instance(id))?;
    let lock = match (row.maybe("owner_id")?, row.maybe("taken_at")?, row.maybe("expires_at")?) {
        (Some(owner), Some(since), Some(expires_at)) => {
            Some(LockInfo { owner, machine: row.get("owner_machine")?, since, expires_at, live: expires_at > now })
        }
        _ => None,
    };
    let due_at = row.maybe::<Timestamp>("due_at")?.into_iter().chain(row.maybe("posts_at")?).min();
    let wake = match (due_at, row.maybe("wake_at")?) {
        (Some(due_at), Some(next_at)) => {
            Some(WakeInfo { due_at, next_at, attempts: row.get("wakes")?, failure: row.json("failure")? })
        }
        _ => None,
    };
    Ok(Detail {
        instance: Instance { state: row.maybe("state")?, result: row.maybe("result")?, ..rows::instance(&row)? },
        lock,
        command: command.map(|row| rows::command(&row, now)).transpose()?,
        error: error.as_ref().map(logs::error_entry).transpose()?,
        wake,
        waiting_messages: row.get("waiting_posts")?,
        running_children: row.get("running_children")?,
        retries: row.get("retries")?,
        pulled: row.get("pulled")?,
        now,
    })
}
