//! Opens a store in memory.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sqlx::sqlite::SqliteConnectOptions;

use super::{
    clock::StoreClock,
    connection::SqliteConnection,
    dialect::{Place, Sqlite},
};
use crate::{
    model::Result,
    provider::{
        Factory, Open, Providers,
        sql::{self, db::Database},
    },
    settings::StoreSettings,
};

/// A new, empty store in this process's memory, with a clock that tests can move. It holds up to a gigabyte.
pub struct Memory {
    /// The store.
    pub providers: Providers,
    clock: StoreClock,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the test server reads it"))]
    pub(super) db: Arc<Database>,
}

impl Memory {
    /// A timer is set from the late end of the store's clock, so it may fall due this much after the exact duration.
    pub(crate) const SLACK: Duration = Duration::from_millis(250);

    /// Opens one.
    pub async fn open() -> Result<Self> {
        // With the leading slash, all this process's connections to that name share one database.
        let options = SqliteConnectOptions::new().filename(format!("/wfms-{}", uuid::Uuid::now_v7())).vfs("memdb");
        let (options, clock) = (options.create_if_missing(true), StoreClock::default());
        let _keeper = SqliteConnection::open(&options, &clock, None, false).await?.into();
        let sqlite = Sqlite { options, clock: clock.clone(), place: Place::Memory { _keeper } };
        let db = Database::new("memory:", sqlite);
        Ok(Self { providers: sql::open_on("memory:", db.clone(), Open::Create).await?, clock, db })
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
