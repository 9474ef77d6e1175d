//! The providers for SQL databases. `postgres` and `sqlite` supply connections, schemas and signals: see [`db::Dialect`].

mod acts;
mod cancels;
mod claims;
mod contest;
mod control;
mod counts;
pub(super) mod db;
mod deletes;
mod duplicates;
mod endings;
mod enqueue;
mod filter;
mod grouping;
mod inbox;
mod inserts;
mod journal;
mod listing;
mod locks;
mod logs;
mod migration;
mod moves;
mod named;
mod numbers;
mod operate;
mod owners;
mod pages;
mod post_rows;
mod provider;
mod query;
mod records;
mod replies;
mod retention;
mod rewrites;
mod rows;
mod saves;
mod services;
mod snapshots;
mod store;
mod upgrade;
mod wakes;
mod workload;

use std::sync::Arc;

use self::{
    db::{Database, Dialect},
    provider::SqlStore,
};
use super::{factory::Open, providers::Providers};
use crate::model::Result;

/// Connects, migrates, and starts the tasks that end when the providers are dropped.
pub(super) async fn open(name: &str, dialect: impl Dialect + 'static, open: Open) -> Result<Providers> {
    open_on(name, Database::new(name, dialect), open).await
}

pub(super) async fn open_on(name: &str, db: Arc<Database>, open: Open) -> Result<Providers> {
    let migrated = migration::migrate(&db, open).await?;
    Ok(Providers::of(name, Arc::new(SqlStore::start(db, migrated))))
}
