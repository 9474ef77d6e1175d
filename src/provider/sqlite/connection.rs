//! One connection to SQLite, and how writers in several processes take turns (F21).

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Executor, Row as _, TypeInfo, ValueRef,
    sqlite::{SqliteConnectOptions, SqliteRow},
};
use tokio::time::sleep;

use super::{
    StoreClock,
    identity::{OpenFiles, StoreFile},
    table::Table,
    words,
};
use crate::{
    model::{Code, Error, Result},
    provider::sql::db::{Arguments, Cell, Connection, Mode, Routine, Row, Value},
};

/// SQLite's own waiting backs off to 100 ms, and then loses every turn to a busy rival.
const TRY_AGAIN: Duration = Duration::from_millis(1);
/// A writer that has kept the file to itself for this long pauses, for two of a rival's tries.
const TURN: Duration = Duration::from_millis(25);
/// Past this size, the WAL is emptied even if readers must be waited for.
const WAL_BYTES: u64 = 64 << 20;
const BUSY: i32 = 5;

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
            let settings = "PRAGMA busy_timeout = 0; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                            PRAGMA cache_size = -8192;
                            PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432";
            when_free(&mut connection.inner, settings).await?;
        }
        Ok(connection)
    }

    async fn check_files(&mut self) -> Result<()> {
        match &mut self.files {
            Some(files) => files.check(&mut self.inner).await,
            None => Ok(()),
        }
    }

    async fn run(&mut self, shared: &str, values: &[Value<'_>], tables: &[&Table<'_>]) -> Result<Vec<Row>> {
        let mut query = sqlx::query(AssertSqlSafe(words::statement(shared, values.len(), tables)));
        for value in values {
            query = match value {
                Value::Int(number) => query.bind(number),
                Value::Real(number) => query.bind(number),
                Value::Text(text) => query.bind(text.as_deref()),
                Value::Id(id) => query.bind(id.map(|id| id.to_string())),
            };
        }
        query = tables
            .iter()
            .flat_map(|table| table.texts())
            .fold(query.bind(self.clock.now()), |query, text| query.bind(text));
        let row =
            |row: &SqliteRow| (0..row.len()).map(|index| cell(row, index)).collect::<sqlx::Result<_>>().map(Row::new);
        query.fetch_all(&mut self.inner).await.and_then(|rows| rows.iter().map(row).collect()).map_err(classify)
    }

    async fn run_routine(&mut self, routine: &Routine, arguments: &Arguments<'_>) -> Result<Vec<Row>> {
        let batch = Table::of_batch(arguments);
        let rows = self.run(routine.statement, &arguments.values, batch.as_ref().as_slice()).await?;
        for follower in routine.followers.iter().filter(|follower| !rows.is_empty() || !follower.contains("changed")) {
            let read = |(_, (name, _)): &(usize, (&str, &str))| follower.contains(&format!("c.{name}"));
            let (places, columns): (Vec<_>, Vec<_>) =
                routine.changed().enumerate().filter(read).map(|(at, (name, _))| (at, name)).unzip();
            let values = |row| places.iter().map(move |&at| Row::cells(row)[at].as_value());
            let values: Vec<_> = rows.iter().flat_map(values).collect();
            let changed = (!columns.is_empty()).then(|| Table::new("changed", columns, &values));
            let tables: Vec<_> = changed.iter().chain(batch.iter().filter(|_| follower.contains("batch"))).collect();
            self.run(follower, &arguments.values, &tables).await?;
        }
        Ok(rows)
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
    async fn begin(&mut self, mode: Mode) -> Result<()> {
        self.check_files().await?;
        self.writing = mode.writes();
        if !self.writing {
            return when_free(&mut self.inner, "BEGIN").await;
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
        when_free(&mut self.inner, "BEGIN IMMEDIATE").await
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

    async fn fetch(&mut self, statement: &str, arguments: &Arguments<'_>) -> Result<Vec<Row>> {
        self.run(statement, &arguments.values, Table::of_batch(arguments).as_ref().as_slice()).await
    }

    async fn call(&mut self, routine: &Routine, arguments: &Arguments<'_>, alone: Option<Mode>) -> Result<Vec<Row>> {
        let Some(mode) = alone.filter(|mode| mode.writes()) else {
            if alone.is_some() {
                self.check_files().await?;
            }
            return self.run_routine(routine, arguments).await;
        };
        self.begin(mode).await?;
        let mut result = self.run_routine(routine, arguments).await;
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

/// Runs a script as soon as no other process is writing.
pub(super) async fn when_free(connection: &mut sqlx::SqliteConnection, script: &'static str) -> Result<()> {
    loop {
        match connection.execute(sqlx::query(script)).await {
            Err(error) if primary_code(&error) == Some(BUSY) => sleep(TRY_AGAIN).await,
            result => return result.map(drop).map_err(classify),
        }
    }
}

fn cell(row: &SqliteRow, index: usize) -> sqlx::Result<Cell> {
    let value = row.try_get_raw(index)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Cell::Null,
        "TEXT" => Cell::Text(row.try_get_unchecked(index)?),
        _ => Cell::Int(row.try_get_unchecked(index)?),
    })
}

fn primary_code(error: &sqlx::Error) -> Option<i32> {
    Some(error.as_database_error()?.code()?.parse::<i32>().ok()? & 0xff)
}

pub(super) fn classify(error: sqlx::Error) -> Error {
    let code = match primary_code(&error) {
        // Busy, locked, out of memory, I/O, disk full, locking protocol.
        Some(BUSY | 6 | 7 | 10 | 13 | 15) => Code::Unavailable,
        // No permission, read-only.
        Some(3 | 8) => Code::Forbidden,
        // Cannot open, constraint, not a database.
        Some(14 | 19 | 26) => Code::Invalid,
        Some(18) => Code::TooLarge,
        None if matches!(error, sqlx::Error::Io(_) | sqlx::Error::WorkerCrashed) => Code::Unavailable,
        _ => Code::Internal,
    };
    let message = error.as_database_error().map_or_else(|| error.to_string(), |reported| reported.message().to_owned());
    let advice = match primary_code(&error) {
        Some(3 | 8 | 14) => "; this user must be able to write the file, its -wal and -shm files, and their folder",
        _ => "",
    };
    Error::new(code, message + advice)
}
