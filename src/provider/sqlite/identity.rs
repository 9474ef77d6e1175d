//! Notices when the file that a store has open is no longer at the store's path.
//!
//! SQLite would go on reading and writing it, wherever it is. The store then refuses everything until it is opened
//! again: the process's locks, leases and caches are of the old file, and would be wrong for a restored one.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use sqlx::SqliteConnection;

use super::{
    errors::{classify, when_free},
    wal::{FileId, Wal},
};
use crate::model::{Error, Result};

/// The file that a store was opened on.
pub(super) struct StoreFile {
    path: PathBuf,
    id: FileId,
    pub(super) wal: Wal,
    lost: OnceLock<Error>,
}

impl StoreFile {
    /// Takes whatever is at `path` now for the store.
    pub(super) fn at(path: &Path) -> io::Result<Arc<Self>> {
        let id = FileId::at(path)?.ok_or(io::ErrorKind::NotFound)?;
        let wal = Wal::of(path)?;
        wal.clear_if_foreign()?;
        Ok(Arc::new(Self { path: path.to_owned(), id, wal, lost: OnceLock::new() }))
    }

    /// Fails once the path has been seen to lead elsewhere.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(error) = self.lost.get() {
            return Err(error.clone());
        }
        match FileId::at(&self.path).map_err(cannot_tell)? {
            Some(id) if id == self.id => Ok(()),
            Some(_) => Err(self.lose("its file was replaced by another")),
            None => Err(self.lose("its file was moved or deleted")),
        }
    }

    fn lose(&self, what: &str) -> Error {
        let report = || {
            let message = format!(
                "{what} while this process had it open, so nothing more is read or written; \
                 see that the right file is at that path, then restart the process"
            );
            tracing::error!("store sqlite:{}: {message}", self.path.display());
            Error::unavailable(message)
        };
        self.lost.get_or_init(report).clone()
    }
}

fn cannot_tell(error: io::Error) -> Error {
    Error::unavailable(format!("cannot tell whether its file is still in place: {error}"))
}

/// The files that one connection has open.
pub(super) struct OpenFiles {
    store: Arc<StoreFile>,
    /// Not the store's to keep: SQLite makes a new WAL whenever all connections have closed.
    wal: Option<FileId>,
}

impl OpenFiles {
    /// Call it before the connection's first read, which would apply this store's WAL to whatever file was opened.
    pub(super) fn of(store: &Arc<StoreFile>) -> Result<Self> {
        store.check().map(|()| Self { store: store.clone(), wal: None })
    }

    /// Fails unless both files are in place, at the cost of a `stat` for each. No transaction may be open.
    pub(super) async fn check(&mut self, connection: &mut SqliteConnection) -> Result<()> {
        let store = &self.store;
        let Some(wal) = self.wal else { return self.open_wal(connection).await };
        let checked = store.check().and_then(|()| match store.wal.id().map_err(cannot_tell)? {
            Some(found) if found == wal => Ok(()),
            // A folder that has moved since the line above is reported as such.
            _ => store.check().and_then(|()| Err(store.lose("its -wal file was moved, deleted or replaced"))),
        });
        if store.lost.get().is_some()
            && checked.is_err()
            && let Err(error) = store.wal.empty_into(store.id, wal, connection).await
        {
            tracing::error!(%error, "the store's latest saves are still in {}", store.wal.path().display());
        }
        checked
    }

    /// A new or restored file has no WAL until its first writer comes.
    async fn open_wal(&mut self, connection: &mut SqliteConnection) -> Result<()> {
        self.store.check()?;
        when_free(connection, "SELECT count(*) FROM sqlite_schema").await?;
        let mode: String = sqlx::query_scalar("PRAGMA journal_mode").fetch_one(connection).await.map_err(classify)?;
        let wal = if mode == "wal" { self.store.wal.id().map_err(cannot_tell)? } else { None };
        self.store.check()?;
        if let Some(wal) = wal {
            self.store.wal.label(self.store.id, wal);
        }
        self.wal = wal;
        Ok(())
    }
}
