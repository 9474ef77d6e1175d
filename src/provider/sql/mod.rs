//! The providers for SQL databases, written once. `postgres` and `sqlite` supply only what differs: see [`db::Dialect`].

mod admin;
mod bulks;
mod cancels;
mod claims;
mod columns;
mod contest;
mod control;
mod counts;
pub(super) mod db;
mod duplicates;
mod enqueue;
mod farm;
mod filter;
mod grouping;
mod inserts;
mod listing;
mod locks;
mod logs;
mod numbers;
mod operate;
mod owners;
mod query;
mod retention;
mod saves;
mod store;
mod wakes;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use self::{
    db::{Database, Dialect, Routine},
    grouping::Grouped,
};
use super::{Open, Providers};
use crate::model::{Held, InstanceId, Json, LockId, LockRequest, Result, Save, Saved};

/// Every statement that a dialect may want to install beforehand.
pub(super) const ROUTINES: &[&Routine] = &[
    &claims::CLAIM,
    &claims::UNAPPLIED,
    &enqueue::ENQUEUE,
    &enqueue::ENQUEUE_ADMITTED,
    &enqueue::ENQUEUE_ALOUD,
    &logs::END,
    &locks::TAKE,
    &locks::RELEASE,
    &locks::HELD,
    &locks::FIND_COMMANDS,
    &locks::FIND_REPLIES,
    &saves::SAVE,
    &wakes::DUE,
    &wakes::WAKE,
];

/// One SQL database as all the providers. Calls that arrive together share a statement and a commit.
struct SqlStore {
    db: Arc<Database>,
    /// Set while no caller of `migrate` has heard that opening the store migrated it.
    migrated: AtomicBool,
    takes: Grouped<LockRequest, Option<Box<Held>>>,
    releases: Grouped<LockId, Option<InstanceId>>,
    holdings: Grouped<LockId, Option<Held>>,
    commands: Grouped<InstanceId, Option<crate::model::Command>>,
    replies: Grouped<(InstanceId, String), Option<Json>>,
    saves: Grouped<Save, Option<Saved>>,
    enqueues: Grouped<enqueue::Order, Result<enqueue::Enqueued>>,
}

/// Connects, migrates, and starts the tasks that end when the providers are dropped.
pub(super) async fn open(name: &str, dialect: impl Dialect + 'static, open: Open) -> Result<Providers> {
    let db = Database::new(name, dialect);
    let migrated = db.migrate(open).await?;
    let store = SqlStore {
        migrated: migrated.into(),
        takes: Grouped::start(&db, |db, requests| Box::pin(locks::take(db, requests))),
        releases: Grouped::start(&db, |db, locks| Box::pin(locks::release(db, locks))),
        holdings: Grouped::start(&db, |db, locks| Box::pin(locks::held(db, locks))),
        commands: Grouped::start(&db, |db, instances| Box::pin(locks::find_commands(db, instances))),
        replies: Grouped::start(&db, |db, messages| Box::pin(locks::find_replies(db, messages))),
        saves: Grouped::start(&db, |db, saves| Box::pin(saves::save(db, saves))),
        enqueues: Grouped::start(&db, |db, orders| Box::pin(enqueue::enqueue(db, orders))),
        db,
    };
    Ok(Providers::of(name, Arc::new(store)))
}

impl SqlStore {
    async fn migrate(&self) -> Result<bool> {
        Ok(self.db.migrate(Open::Create).await? | self.migrated.swap(false, Ordering::Relaxed))
    }
}
