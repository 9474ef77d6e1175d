//! Opens a store in memory.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::SqliteConnectOptions;

use super::{
    clock::StoreClock,
    connection::SqliteConnection,
    dialect::{Place, Sqlite},
};
use crate::{
    model::Result,
    provider::{Factory, Open, Providers, sql},
    settings::StoreSettings,
};

/// A new, empty store in this process's memory, with a clock that tests can move. It holds up to a gigabyte.
pub struct Memory {
    /// The store.
    pub providers: Providers,
    clock: StoreClock,
}

impl Memory {
    /// Opens one.
    pub async fn open() -> Result<Self> {
        // With the leading slash, all this process's connections to that name share one database.
        let options = SqliteConnectOptions::new().filename(format!("/wfms-{}", uuid::Uuid::now_v7())).vfs("memdb");
        let (options, clock) = (options.create_if_missing(true), StoreClock::default());
        let _keeper = SqliteConnection::open(&options, &clock, None, false).await?.into();
        let sqlite = Sqlite { options, clock: clock.clone(), place: Place::Memory { _keeper } };
        Ok(Self { providers: sql::open("memory:", sqlite, Open::Create).await?, clock })
    }

    /// Moves the store's clock forward: timers fall due, and leases and claims run out.
    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
    }
}

/// Opens `memory:`.
pub(in crate::provider) struct MemoryFactory;

#[async_trait]
impl Factory for MemoryFactory {
    async fn open(&self, _: &StoreSettings, _: Open) -> Result<Providers> {
        Ok(Memory::open().await?.providers)
    }
}
