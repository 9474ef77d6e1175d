//! Transactions and routine calls on pooled connections, each with a deadline.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Arguments, Dialect, Mode, Routine, Row,
    pool::{Health, Loan, Pool},
    signals::Signals,
};
use crate::model::{Error, Result};

const DEADLINE: Duration = Duration::from_secs(10);
const LONG_DEADLINE: Duration = Duration::from_secs(120);
/// Scans get only some of the connections, so that they cannot hold up hosts and daemons.
const SCANS_AT_ONCE: usize = 4;

/// An open database.
pub struct Database {
    name: String,
    pub(super) dialect: Arc<dyn Dialect>,
    writers: Pool,
    readers: Option<Pool>,
    scans: Semaphore,
    health: Arc<Health>,
    pub(super) signals: Signals,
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
            signals: Signals::start(db.clone()),
            dialect,
            health,
        })
    }

    /// How long this process has seen the store answer promptly. Takeovers wait until that is a lease (I3).
    pub fn calm(&self) -> Duration {
        self.health.calm()
    }

    pub async fn begin(&self, mode: Mode) -> Result<Transaction<'_>> {
        let turn = if mode == Mode::Scan { Some(self.turn_to_scan().await?) } else { None };
        let mut loan = self.lend(mode).await?;
        loan.in_transaction = true;
        loan.run(|connection| connection.begin(mode)).await.map_err(|error| self.blame(error))?;
        Ok(Transaction { db: self, loan, _turn: turn })
    }

    /// Runs one statement as a transaction.
    pub async fn fetch(&self, mode: Mode, statement: &str, arguments: Arguments<'_>) -> Result<Vec<Row>> {
        let mut transaction = self.begin(mode).await?;
        let rows = transaction.fetch(statement, arguments).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    /// Runs one routine as a transaction.
    pub async fn call(&self, mode: Mode, routine: &Routine, arguments: Arguments<'_>) -> Result<Vec<Row>> {
        let mut loan = self.lend(mode).await?;
        let rows = loan.run(|connection| connection.call(routine, &arguments, Some(mode))).await;
        rows.map_err(|error| self.blame(error))
    }

    pub async fn close(&self) {
        self.signals.stop();
        if let Some(readers) = &self.readers {
            readers.close().await;
        }
        self.writers.close().await;
    }

    async fn turn_to_scan(&self) -> Result<SemaphorePermit<'_>> {
        let turn = tokio::time::timeout(LONG_DEADLINE, self.scans.acquire()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| self.blame(Error::unavailable("it is busy with other searches")))
    }

    async fn lend(&self, mode: Mode) -> Result<Loan> {
        let pool = self.readers.as_ref().filter(|_| !mode.writes()).unwrap_or(&self.writers);
        let quick = !matches!(mode, Mode::Scan | Mode::Migrate);
        pool.lend(DEADLINE, if quick { DEADLINE } else { LONG_DEADLINE }, quick)
            .await
            .map_err(|error| self.blame(error))
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        error.at(format_args!("store {}", self.name))
    }
}

/// A transaction. Dropping it rolls it back.
pub struct Transaction<'a> {
    db: &'a Database,
    loan: Loan,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Transaction<'_> {
    pub async fn fetch(&mut self, statement: &str, arguments: Arguments<'_>) -> Result<Vec<Row>> {
        if arguments.batch.as_ref().is_some_and(|batch| batch.values.is_empty()) {
            return Ok(Vec::new());
        }
        self.loan.run(|connection| connection.fetch(statement, &arguments)).await.map_err(|error| self.db.blame(error))
    }

    /// For a statement that returns at most one row.
    pub async fn fetch_one(&mut self, statement: &str, arguments: Arguments<'_>) -> Result<Option<Row>> {
        Ok(self.fetch(statement, arguments).await?.pop())
    }

    pub async fn call(&mut self, routine: &Routine, arguments: Arguments<'_>) -> Result<Vec<Row>> {
        if arguments.batch.as_ref().is_some_and(|batch| batch.values.is_empty()) {
            return Ok(Vec::new());
        }
        self.loan
            .run(|connection| connection.call(routine, &arguments, None))
            .await
            .map_err(|error| self.db.blame(error))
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
