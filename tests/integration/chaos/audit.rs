//! Has the database itself note every save and delete in its own transaction, so that the record misses none whoever dies.

use std::collections::BTreeMap;

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use wfms::model::{AuditFilter, Cause, Code, Detail, Filter, Instance, InstanceId, PageRequest, Repair};
use wfms::provider::Providers;
use wfms::provider::protocol::StoredEntry;

use super::diary::{Diary, WORKFLOW};
use super::record::{Ended, Entry, Journaled, Life, Position, Save, Standing};
use crate::support::Database;

const ON_POSTGRES: &str = "
    CREATE TABLE wfms.audit (place bigserial, id text, keys text, status text, reason text, state text);
    CREATE FUNCTION wfms.audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO wfms.audit (id, keys, status, reason, state)
        VALUES (OLD.id, OLD.keys, NEW.status, NEW.reason, coalesce(NEW.state, OLD.state));
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER UPDATE OF state OR DELETE ON wfms.instances FOR EACH ROW
    WHEN (OLD.workflow IN ('diary', 'account')) EXECUTE FUNCTION wfms.audit()";

const ON_SQLITE: &str = "
    CREATE TABLE audit (place INTEGER PRIMARY KEY, id TEXT, keys TEXT, status TEXT, reason TEXT, state TEXT);
    CREATE TRIGGER audit_saves AFTER UPDATE OF state ON instances WHEN OLD.workflow IN ('diary', 'account') BEGIN
        INSERT INTO audit (id, keys, status, reason, state) VALUES (NEW.id, NEW.keys, NEW.status, NEW.reason, NEW.state);
    END;
    CREATE TRIGGER audit_deletes AFTER DELETE ON instances WHEN OLD.workflow IN ('diary', 'account') BEGIN
        INSERT INTO audit (id, keys, state) VALUES (OLD.id, OLD.keys, OLD.state);
    END";

/// An instance's id, keys, status, reason and state. The note of a delete has no status.
type Note = (String, String, Option<String>, Option<String>, String);

/// More than a run makes of anything.
const EVERYTHING: usize = 1000;

/// A plain connection to the store's database.
pub enum Sql {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

impl Sql {
    pub async fn connect(db: &Database) -> Self {
        if db.is_postgres() {
            Self::Postgres(PgConnection::connect(db.url()).await.unwrap())
        } else {
            Self::Sqlite(SqliteConnection::connect(db.url()).await.unwrap())
        }
    }

    pub async fn execute(self, script: &str) {
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        match self {
            Self::Postgres(mut connection) => script.execute(&mut connection).await.and(connection.close().await),
            Self::Sqlite(mut connection) => script.execute(&mut connection).await.and(connection.close().await),
        }
        .unwrap();
    }

    async fn notes(self) -> Vec<Note> {
        let from = |table| AssertSqlSafe(format!("SELECT id, keys, status, reason, state FROM {table} ORDER BY place"));
        let (rows, closed) = match self {
            Self::Postgres(mut own) => {
                (sqlx::query_as(from("wfms.audit")).fetch_all(&mut own).await, own.close().await)
            }
            Self::Sqlite(mut own) => (sqlx::query_as(from("audit")).fetch_all(&mut own).await, own.close().await),
        };
        closed.and(rows).unwrap()
    }
}

pub async fn install(db: &Database) {
    Sql::connect(db).await.execute(if db.is_postgres() { ON_POSTGRES } else { ON_SQLITE }).await;
}

async fn instances(store: &Providers, with_state: bool) -> Vec<Detail> {
    let diaries = Filter { workflow: Some(WORKFLOW.to_owned()), ..Filter::default() };
    let page = store.query.list(&diaries, PageRequest::first(EVERYTHING)).await.unwrap();
    assert!(page.next.is_none());
    let mut details = Vec::new();
    for listed in page.items {
        match store.query.get(listed.id, with_state).await {
            Ok(detail) => details.push(detail),
            // A delete that sat in a frozen process has arrived.
            Err(error) => assert_eq!(error.code, Code::NotFound, "{error}"),
        }
    }
    details
}

pub async fn standing(store: &Providers) -> Standing {
    let mut standing = Standing::default();
    for detail in instances(store, false).await {
        standing.instances.push(Position {
            id: detail.instance.id,
            key: detail.instance.keys.concat(),
            status: detail.instance.status,
            timers: detail.instance.timers.into_keys().collect(),
            is_locked: detail.lock.is_some_and(|lock| lock.live),
            command: detail.command.map(|command| command.id),
            saved_at: detail.instance.updated_at,
        });
    }
    standing
}

pub async fn lives(db: &Database, store: &Providers) -> Vec<Life> {
    let mut lives = BTreeMap::<InstanceId, Life>::new();
    for (id, keys, status, reason, state) in Sql::connect(db).await.notes().await {
        let (id, keys): (_, Vec<String>) = (id.parse().unwrap(), serde_json::from_str(&keys).unwrap());
        // An account, which has no key.
        if keys.is_empty() {
            continue;
        }
        let (life, diary) = (lives.entry(id).or_insert_with(|| Life::new(id, keys.concat())), Diary::parse(&state));
        match status {
            Some(status) => life.saves.push(Save { status: status.parse().unwrap(), reason, diary }),
            None => (life.is_deleted, life.diary) = (true, diary),
        }
    }
    for Detail { instance: Instance { id, keys, state, .. }, .. } in instances(store, true).await {
        let life = lives.entry(id).or_insert_with(|| Life::new(id, keys.concat()));
        (life.is_deleted, life.diary) = (false, Diary::parse(state.unwrap().text()));
    }
    for life in lives.values_mut() {
        let mut history = store.query.history(Some(life.id), PageRequest::first(EVERYTHING)).await.unwrap().items;
        history.sort_by_key(|entry| entry.id);
        life.ended.extend(history.into_iter().map(|entry| Ended {
            id: entry.id,
            action: entry.action,
            reason: entry.reason,
            outcome: entry.outcome,
        }));
    }
    lives.into_values().collect()
}

/// The commits and the journal of each diary and account. Nothing may run meanwhile.
pub async fn journals(db: &Database, store: &Providers, repairs: &BTreeMap<InstanceId, usize>) -> Vec<Journaled> {
    let mut all = BTreeMap::<InstanceId, Journaled>::new();
    for (id, _, status, _, state) in Sql::connect(db).await.notes().await {
        let own = all.entry(id.parse().unwrap()).or_default();
        match status {
            Some(status) => own.commits.push((status.parse().unwrap(), state)),
            None => (own.is_deleted, own.commits) = (true, Vec::new()),
        }
    }
    repairs.iter().for_each(|(id, count)| all.entry(*id).or_default().repairs = *count);
    for (&id, own) in &mut all {
        let entries = store.query.journal(id, PageRequest::first(EVERYTHING), true).await.unwrap().items;
        own.name = id.to_string();
        own.entries.extend(entries.into_iter().map(|StoredEntry { number, event, input, instance, .. }| Entry {
            number,
            trigger: event.trigger,
            is_commit: event.trigger != Cause::Baseline && event.failure.is_none(),
            rewound_to: input.and_then(|input| serde_json::from_str::<Repair>(input.text()).ok()?.to),
            after: (instance.status, instance.state.unwrap().text().to_owned()),
        }));
        let mut done = AuditFilter::default();
        (done.instance, done.outcome) = (Some(id), Some("done".to_owned()));
        own.acts = store.query.audit(&done, PageRequest::first(EVERYTHING)).await.unwrap().items.len();
    }
    all.into_values().collect()
}
