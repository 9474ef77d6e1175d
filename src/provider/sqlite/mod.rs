//! SQLite: the store for one server, in a file that its processes share, or in memory.

mod bell;
mod connection;
mod encoding;
mod file;
mod identity;
mod memory;
mod signals;
mod table;
mod wal;
mod words;

use std::sync::{
    Arc, Weak,
    atomic::{AtomicI64, Ordering},
};

use async_trait::async_trait;
use sqlx::sqlite::SqliteConnectOptions;
use tokio::sync::{Mutex, broadcast};

pub use self::memory::Memory;
use self::{connection::SqliteConnection, identity::StoreFile};
pub(super) use self::{file::SqliteFactory, memory::MemoryFactory};
use super::sql::db::{Connection, Database, Dialect, Schema};
use crate::model::{Result, Signal, Topic};

const READERS: usize = 8;

/// The store's clock. Everything that shares a SQLite store is on one machine, so that machine's clock serves.
#[derive(Clone, Default)]
struct StoreClock {
    ahead_micros: Arc<AtomicI64>,
}

impl StoreClock {
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_micros().saturating_add(self.ahead_micros.load(Ordering::Relaxed))
    }
}

struct Sqlite {
    options: SqliteConnectOptions,
    /// `None` for a store in memory.
    file: Option<Arc<StoreFile>>,
    clock: StoreClock,
    /// Tells this store's own signals from those of other processes.
    origin: i64,
    /// For a store in memory, which lasts only while some connection to it is open.
    keeper: Option<Mutex<SqliteConnection>>,
}

impl Sqlite {
    fn new(options: SqliteConnectOptions, file: Option<Arc<StoreFile>>) -> Self {
        Self { options, file, clock: StoreClock::default(), origin: fastrand::i64(..), keeper: None }
    }

    fn in_memory(&self) -> bool {
        self.keeper.is_some()
    }
}

#[async_trait]
impl Dialect for Sqlite {
    fn connections(&self) -> (usize, usize) {
        // Without a WAL, a reader and the writer would block each other.
        (1, if self.in_memory() { 0 } else { READERS })
    }

    async fn connect(&self, writer: bool) -> Result<Box<dyn Connection>> {
        Ok(Box::new(SqliteConnection::open(&self.options, &self.clock, self.file.as_ref(), writer).await?))
    }

    fn schema(&self) -> Schema {
        Schema {
            objects: "SELECT name FROM sqlite_schema",
            migrations: &[include_str!("schema-1.sql"), include_str!("schema-2.sql")],
            routines: Vec::new(),
        }
    }

    async fn publish(&self, db: &Database, topic: Topic, signals: &[Signal]) -> Result<()> {
        db.deliver(topic, signals);
        if self.in_memory() { Ok(()) } else { signals::record(db, self, topic, signals).await }
    }

    async fn listen(&self, db: &Weak<Database>, topic: Topic, subscribers: &broadcast::Sender<Signal>) -> Result<()> {
        if self.in_memory() {
            let _nobody = subscribers.send(Signal::Missed);
            return Ok(());
        }
        signals::listen(db, self, topic, subscribers).await
    }
}
