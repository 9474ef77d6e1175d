//! All that differs between the databases.

use std::time::Duration;

use async_trait::async_trait;

use super::{params::Params, row::Row, sql::Sql};
use crate::model::{Result, Signal, Timestamp, Topic};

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

/// The store's clock at the start of a transaction.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub now: Timestamp,
    /// How long the database server has been up.
    pub uptime: Duration,
}

/// One kind of database.
#[async_trait]
pub trait Dialect: Send + Sync {
    /// The most connections that write, and that only read. With none of the latter, the former do both.
    fn connections(&self) -> (usize, usize);

    async fn connect(&self, writer: bool) -> Result<Box<dyn Connection>>;

    /// This database's text of a statement.
    fn pick<'a>(&self, sql: Sql<'a>) -> &'a str;

    /// Script number n leads from schema version n to version n + 1.
    fn migrations(&self) -> &'static [&'static str];

    /// Whether a statement can send a signal with its own commit.
    fn announces(&self) -> bool {
        false
    }

    /// Tells every process that listens, this one's `subscribers` included.
    async fn publish(&self, link: &dyn Link, topic: Topic, signals: &[Signal], subscribers: &Subscribers)
    -> Result<()>;

    /// Passes on what is published, beginning with [`Signal::Missed`], until the connection fails.
    async fn listen(&self, link: &dyn Link, topic: Topic, subscribers: &Subscribers) -> Result<()>;
}

/// Those in this process who listen to one topic.
pub type Subscribers = tokio::sync::broadcast::Sender<Signal>;

/// A dialect's way to the pooled connections. It does not keep them open.
#[async_trait]
pub trait Link: Send + Sync {
    async fn call(&self, mode: Mode, statement: &str, params: Params<'_>) -> Result<Vec<Row>>;
}

/// One connection. After an `unavailable` error, or a call that was dropped, it is not used again.
///
/// A `busy` error says that the call may be tried again, but that nothing is wrong with the store.
#[async_trait]
pub trait Connection: Send {
    async fn begin(&mut self, mode: Mode) -> Result<Reading>;

    async fn commit(&mut self) -> Result<()>;

    /// Runs statements that have no parameters.
    async fn script(&mut self, script: &str) -> Result<()>;

    /// Runs a statement in the open transaction.
    async fn fetch(&mut self, statement: &str, params: &Params<'_>) -> Result<Vec<Row>>;

    /// Runs a statement as a transaction of its own, in one round trip. On PostgreSQL it has to call a function of the
    /// schema, which brings its own settings and clock.
    async fn call(&mut self, mode: Mode, statement: &str, params: Params<'_>) -> Result<Vec<Row>>;

    async fn close(self: Box<Self>);
}
