//! One connection to SQLite, and how writers in several processes take turns (F21).

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Executor, sqlite::SqliteConnectOptions};
use tokio::time::sleep;

use super::{
    clock::StoreClock,
    errors::{TRY_AGAIN, classify, when_free},
    identity::{OpenFiles, StoreFile},
    values::bind,
};
use crate::{
    model::Result,
    provider::sql::db::{Connection, Mode, Params, Reading, Row},
};

/// A writer that has kept the file to itself for this long pauses, for two of a rival's tries.
const TURN: Duration = Duration::from_millis(25);
/// Past this size, the WAL is emptied even if readers must be waited for.
const WAL_BYTES: u64 = 64 << 20;
/// Where a script notes the rows of its batch that passed its first statement. It is empty between scripts.
const PICKED: &str = "PRAGMA temp_store = MEMORY; CREATE TEMP TABLE IF NOT EXISTS picked (id TEXT, row BLOB)";

pub(super) struct SqliteConnection {
    inner: sqlx::SqliteConnection,
    clock: StoreClock,
    /// Set for every connection to a file.
    files: Option<OpenFiles>,
    /// Set for the connection that writes to a file.
    written: Option<Arc<StoreFile>>,
    writing: bool,
    relaxed: bool,
    turn_began: Instant,
    committed_at: Instant,
    checkpoint_after: Instant,
}

impl SqliteConnection {
    pub(super) async fn open(
        options: &SqliteConnectOptions,
        clock: &StoreClock,
        file: Option<&Arc<StoreFile>>,
        writer: bool,
    ) -> Result<Self> {
        let options = options.clone().row_buffer_size(4096).disable_statement_logging();
        let inner = options.connect().await;
        let files = file.map(OpenFiles::of).transpose()?;
        let mut inner = inner.map_err(classify)?;
        super::encoding::check(&mut inner).await?;
        let now = Instant::now();
        let (turn_began, committed_at, checkpoint_after) = (now, now, now);
        let mut connection = Self {
            inner,
            clock: clock.clone(),
            files,
            written: file.filter(|_| writer).cloned(),
            writing: false,
            relaxed: false,
            turn_began,
            committed_at,
            checkpoint_after,
        };
        if connection.written.is_some() {
            // Without fullfsync, a commit on macOS gets no further than the drive's cache.
            let settings =
                "PRAGMA busy_timeout = 0; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                            PRAGMA cache_size = -8192;
                            PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432";
            when_free(&mut connection.inner, settings).await?;
        }
        if writer {
            when_free(&mut connection.inner, PICKED).await?;
        }
        Ok(connection)
    }

    async fn check_files(&mut self) -> Result<()> {
        match &mut self.files {
            Some(files) => files.check(&mut self.inner).await,
            None => Ok(()),
        }
    }

    fn reading(&self) -> Reading {
        Reading { now: self.clock.now(), uptime: Duration::MAX }
    }

    /// With readers that overlap, SQLite's own checkpoints never get to start the WAL afresh.
    async fn bound_wal(&mut self) {
        let overgrown = |file: &StoreFile| file.wal.bytes() > WAL_BYTES;
        if Instant::now() >= self.checkpoint_after && self.written.as_deref().is_some_and(overgrown) {
            let _readers_remain = self.script("PRAGMA busy_timeout = 250; PRAGMA wal_checkpoint(TRUNCATE)").await;
            let _stays_patient = self.script("PRAGMA busy_timeout = 0").await;
            self.checkpoint_after = Instant::now() + Duration::from_secs(1);
        }
    }
}

#[async_trait]
impl Connection for SqliteConnection {
    async fn begin(&mut self, mode: Mode) -> Result<Reading> {
        self.check_files().await?;
        self.writing = mode.writes();
        if !self.writing {
            return when_free(&mut self.inner, "BEGIN").await.map(|()| self.reading());
        }
        if self.relaxed != (mode == Mode::Relaxed) {
            self.script(if self.relaxed { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" }).await?;
            self.relaxed = !self.relaxed;
        }
        let rested = self.committed_at.elapsed() > 2 * TRY_AGAIN;
        if rested || self.turn_began.elapsed() > TURN {
            if !rested && self.written.is_some() {
                sleep(2 * TRY_AGAIN).await;
            }
            self.turn_began = Instant::now();
        }
        when_free(&mut self.inner, "BEGIN IMMEDIATE").await.map(|()| self.reading())
    }

    async fn commit(&mut self) -> Result<()> {
        when_free(&mut self.inner, "COMMIT").await?;
        if self.writing {
            // The file may have moved since the transaction began.
            self.check_files().await?;
            self.bound_wal().await;
            self.committed_at = Instant::now();
        }
        Ok(())
    }

    async fn script(&mut self, script: &str) -> Result<()> {
        self.inner.execute(sqlx::raw_sql(AssertSqlSafe(script))).await.map(drop).map_err(classify)
    }

    async fn fetch(&mut self, statement: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        let query = bind(statement, params)?;
        Ok(query.fetch_all(&mut self.inner).await.map_err(classify)?.into_iter().map(Row::new).collect())
    }

    async fn call(&mut self, mode: Mode, statement: &str, params: Params<'_>) -> Result<Vec<Row>> {
        if !mode.writes() {
            self.check_files().await?;
            return self.fetch(statement, &params.set("now", self.clock.now())).await;
        }
        let Reading { now, .. } = self.begin(mode).await?;
        let mut result = self.fetch(statement, &params.set("now", now)).await;
        if result.is_ok() {
            result = self.commit().await.and(result);
        }
        if result.is_err() {
            let _already_rolled_back = self.script("ROLLBACK").await;
        }
        result
    }

    async fn close(self: Box<Self>) {
        let _already_closed = self.inner.close().await;
    }
}
