//! Transactions and single calls on pooled connections, each with a deadline.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    dialect::{Dialect, Link, Mode, Reading},
    params::Params,
    pool::{Health, Loan, Pool},
    row::Row,
    signals::Signals,
    sql::Sql,
};
use crate::model::{Error, Result, Timestamp};

const DEADLINE: Duration = Duration::from_secs(10);
const SCAN_DEADLINE: Duration = Duration::from_secs(120);
const MIGRATION_DEADLINE: Duration = Duration::from_hours(6);
/// Scans get only some of the connections, so that they cannot hold up hosts and daemons.
const SCANS_AT_ONCE: usize = 4;

/// An open database.
pub struct Database {
    name: String,
    pub dialect: Arc<dyn Dialect>,
    pub signals: Signals,
    writers: Pool,
    readers: Option<Pool>,
    scans: Semaphore,
    health: Arc<Health>,
}

impl Database {
    pub fn new(name: &str, dialect: impl Dialect + 'static) -> Arc<Self> {
        let (dialect, health): (Arc<dyn Dialect>, _) = (Arc::new(dialect), Arc::default());
        let (writers, readers) = dialect.connections();
        Arc::new_cyclic(|db| Self {
            name: name.to_owned(),
            writers: Pool::new(&dialect, true, writers, &health),
            readers: (readers > 0).then(|| Pool::new(&dialect, false, readers, &health)),
            scans: Semaphore::new(SCANS_AT_ONCE),
            signals: Signals::start(dialect.clone(), Arc::new(db.clone())),
            dialect,
            health,
        })
    }

    /// How long this process has seen the store answer promptly. Takeovers wait until that is a lease (I3).
    pub fn healthy_for(&self) -> Duration {
        self.health.healthy_for()
    }

    pub async fn begin(&self, mode: Mode) -> Result<Transaction<'_>> {
        let turn = if mode == Mode::Scan { Some(self.turn_to_scan().await?) } else { None };
        let mut loan = self.lend(mode).await?;
        loan.in_transaction = true;
        let reading = loan.run(|connection| connection.begin(mode)).await.map_err(|error| self.blame(error))?;
        Ok(Transaction { db: self, loan, reading, _turn: turn })
    }

    /// The store's time.
    pub async fn now(&self) -> Result<Timestamp> {
        let transaction = self.begin(Mode::Read).await?;
        let now = transaction.now();
        transaction.commit().await.map(|()| now)
    }

    /// Runs one statement in a transaction.
    pub async fn fetch<'s>(&self, mode: Mode, sql: impl Into<Sql<'s>>, params: Params<'_>) -> Result<Vec<Row>> {
        if params.has_empty_list() {
            return Ok(Vec::new());
        }
        let mut transaction = self.begin(mode).await?;
        let rows = transaction.fetch(sql, params).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    /// The same in one round trip: see [`Connection::call`](super::Connection::call).
    pub async fn call(&self, mode: Mode, sql: Sql<'_>, params: Params<'_>) -> Result<Vec<Row>> {
        if params.has_empty_list() {
            return Ok(Vec::new());
        }
        let (statement, mut loan) = (self.dialect.pick(sql), self.lend(mode).await?);
        loan.run(|connection| connection.call(mode, statement, params)).await.map_err(|error| self.blame(error))
    }

    pub async fn close(&self) {
        self.signals.stop();
        if let Some(readers) = &self.readers {
            readers.close().await;
        }
        self.writers.close().await;
    }

    /// Says which store an error is from.
    pub fn blame(&self, error: Error) -> Error {
        error.at(format_args!("store {}", self.name))
    }

    async fn turn_to_scan(&self) -> Result<SemaphorePermit<'_>> {
        let turn = tokio::time::timeout(SCAN_DEADLINE, self.scans.acquire()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| self.blame(Error::unavailable("it is busy with other searches")))
    }

    async fn lend(&self, mode: Mode) -> Result<Loan> {
        let pool = self.readers.as_ref().filter(|_| !mode.writes()).unwrap_or(&self.writers);
        let deadline = match mode {
            Mode::Scan => SCAN_DEADLINE,
            Mode::Migrate => MIGRATION_DEADLINE,
            Mode::Write | Mode::Relaxed | Mode::Read => DEADLINE,
        };
        pool.lend(DEADLINE, deadline, deadline == DEADLINE).await.map_err(|error| self.blame(error))
    }
}

#[async_trait]
impl Link for Weak<Database> {
    async fn call(&self, mode: Mode, statement: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let db = self.upgrade().ok_or_else(|| Error::unavailable("the store has been closed"))?;
        db.call(mode, statement.into(), params).await
    }
}

/// A transaction. Dropping it rolls it back.
pub struct Transaction<'a> {
    db: &'a Database,
    loan: Loan,
    reading: Reading,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Transaction<'_> {
    /// The store's time when it began, which statements have as `:now`.
    pub fn now(&self) -> Timestamp {
        self.reading.now
    }

    /// [`Database::healthy_for`], but no longer than the server has been up.
    pub fn healthy_for(&self) -> Duration {
        self.db.healthy_for().min(self.reading.uptime)
    }

    /// This database's text of a piece of a statement.
    pub fn pick<'s>(&self, sql: Sql<'s>) -> &'s str {
        self.db.dialect.pick(sql)
    }

    pub async fn fetch<'s>(&mut self, sql: impl Into<Sql<'s>>, params: Params<'_>) -> Result<Vec<Row>> {
        if params.has_empty_list() {
            return Ok(Vec::new());
        }
        let (statement, params) = (self.pick(sql.into()), params.set("now", self.now()));
        self.loan.run(|connection| connection.fetch(statement, &params)).await.map_err(|error| self.db.blame(error))
    }

    /// For a statement that returns at most one row.
    pub async fn fetch_one<'s>(&mut self, sql: impl Into<Sql<'s>>, params: Params<'_>) -> Result<Option<Row>> {
        Ok(self.fetch(sql, params).await?.pop())
    }

    pub async fn script(&mut self, script: &str) -> Result<()> {
        self.loan.run(|connection| connection.script(script)).await.map_err(|error| self.db.blame(error))
    }

    pub async fn commit(mut self) -> Result<()> {
        self.loan.run(|connection| connection.commit()).await.map_err(|error| self.db.blame(error))?;
        self.loan.in_transaction = false;
        Ok(())
    }
}
