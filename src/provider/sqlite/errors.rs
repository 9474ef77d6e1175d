//! Sorts SQLite's errors, and waits out the one that only says that another process is writing.

use std::time::Duration;

use sqlx::Executor;
use tokio::time::sleep;

use crate::model::{Code, Error, Result};

/// SQLite's own waiting backs off to 100 ms, and then loses every turn to a busy rival.
pub(super) const TRY_AGAIN: Duration = Duration::from_millis(1);
const BUSY: i32 = 5;

/// Runs a script as soon as no other process is writing.
pub(super) async fn when_free(connection: &mut sqlx::SqliteConnection, script: &'static str) -> Result<()> {
    loop {
        match connection.execute(sqlx::query(script)).await {
            Err(error) if primary_code(&error) == Some(BUSY) => sleep(TRY_AGAIN).await,
            result => return result.map(drop).map_err(classify),
        }
    }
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
        Some(19) if error.to_string().contains("UNIQUE constraint failed: keys.key") => Code::KeyTaken,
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
