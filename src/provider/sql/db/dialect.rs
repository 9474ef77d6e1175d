//! All that differs between the databases.

use std::sync::Weak;

use async_trait::async_trait;
use tokio::sync::broadcast;

use super::{Arguments, Database, Routine, Row};
use crate::model::{Result, Signal, Topic};

/// What a transaction is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Changes that are on disk before the commit returns.
    Write,
    /// Changes whose loss in a crash of the database only repeats a delivery (I4).
    Relaxed,
    /// Short reads through indexes.
    Read,
    /// Reads of one snapshot that may cover a whole table.
    Scan,
    /// Changes to the schema, by one process at a time (F11).
    Migrate,
}

impl Mode {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Scan)
    }
}

/// How a database's schema is found and made.
pub struct Schema {
    /// A query for the names of the tables and routines that exist.
    pub objects: &'static str,
    /// Script number n leads from version n to version n + 1.
    pub migrations: &'static [&'static str],
    /// The name of each routine that this release needs, and the script that installs it.
    pub routines: Vec<(String, String)>,
}

/// One kind of database.
#[async_trait]
pub trait Dialect: Send + Sync {
    /// The most connections that write, and that only read. With none of the latter, the former do both.
    fn connections(&self) -> (usize, usize);

    async fn connect(&self, writer: bool) -> Result<Box<dyn Connection>>;

    fn schema(&self) -> Schema;

    /// Whether a routine's announcement goes out with its commit.
    fn announces(&self) -> bool {
        false
    }

    /// Tells every process that listens.
    async fn publish(&self, db: &Database, topic: Topic, signals: &[Signal]) -> Result<()>;

    /// Passes on what is published, beginning with [`Signal::Missed`], until the connection fails.
    async fn listen(&self, db: &Weak<Database>, topic: Topic, subscribers: &broadcast::Sender<Signal>) -> Result<()>;
}

/// One connection. After an `unavailable` error, or a call that was dropped, it is not used again.
///
/// A `busy` error says that the call may be tried again, but that nothing is wrong with the store.
#[async_trait]
pub trait Connection: Send {
    async fn begin(&mut self, mode: Mode) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;

    /// Runs statements in the database's own words, without arguments.
    async fn script(&mut self, script: &str) -> Result<()>;

    /// Runs one statement of shared SQL.
    async fn fetch(&mut self, statement: &str, arguments: &Arguments<'_>) -> Result<Vec<Row>>;

    /// Runs a routine: as a transaction of its own, given a mode, or else in the open one.
    async fn call(&mut self, routine: &Routine, arguments: &Arguments<'_>, alone: Option<Mode>) -> Result<Vec<Row>>;

    async fn close(self: Box<Self>);
}
