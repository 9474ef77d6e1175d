//! Keeps a WAL with the file that it was written for.
//!
//! SQLite pairs the two by name alone. If the file moves without its WAL, it lacks its latest saves, and they are
//! applied to the next file at that path, which corrupts it. Closing does not help: SQLite neither checkpoints nor
//! unlinks anything for a file that has moved.
//!
//! The file and its `-shm` are only ever named here: closing either would drop the locks that SQLite holds on it.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde::{Deserialize, Serialize};
use sqlx::SqliteConnection;

use super::errors::when_free;
use crate::provider::sql::db::json;

/// The extended attribute of a WAL that names its file. It names the WAL too, so that it says nothing of a copy.
const LABEL: &str = "user.wfms.files";

/// A file's device and inode, which no other file can have while it is open.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FileId(u64, u64);

impl FileId {
    pub(super) fn at(path: &Path) -> io::Result<Option<Self>> {
        match fs::metadata(path) {
            Ok(file) => Ok(Some(Self(file.dev(), file.ino()))),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The place of a store's WAL.
pub(super) struct Wal {
    file: PathBuf,
    path: PathBuf,
}

impl Wal {
    pub(super) fn of(file: &Path) -> io::Result<Self> {
        // SQLite keeps it beside the file itself, not beside a link to it.
        let file = file.canonicalize()?;
        Ok(Self { path: suffixed(&file, "-wal"), file })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn id(&self) -> io::Result<Option<FileId>> {
        FileId::at(&self.path)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.path.metadata().map_or(0, |wal| wal.len())
    }

    /// Records which file the WAL belongs to, for a process that finds another in its place.
    pub(super) fn label(&self, file: FileId, wal: FileId) {
        if let Err(error) = setxattr(&self.path, LABEL, json(&[file, wal]).as_bytes(), XattrFlags::empty()) {
            tracing::debug!(%error, "cannot record which file the store's WAL belongs to");
        }
    }

    fn is_foreign(&self) -> io::Result<bool> {
        let mut label = [0; 128];
        let length = getxattr(&self.path, LABEL, &mut label).unwrap_or(0);
        let Ok([file, wal]) = serde_json::from_slice::<[FileId; 2]>(&label[..length]) else { return Ok(false) };
        Ok(self.id()? == Some(wal) && FileId::at(&self.file)?.is_some_and(|found| found != file))
    }

    /// Removes the WAL of a file that has been replaced, or fails with `ResourceBusy` while there are saves in it.
    pub(super) fn clear_if_foreign(&self) -> io::Result<()> {
        if !self.is_foreign()? {
            return Ok(());
        }
        // Otherwise a process could remove the new WAL of one that has just done the same.
        let folder = fs::File::open(self.file.parent().unwrap_or(&self.file))?;
        folder.lock()?;
        if !self.is_foreign()? {
            return Ok(());
        }
        if self.bytes() > 0 {
            let message = format!(
                "{} holds saves of the file that was at this path before, and would corrupt this one; \
                 unless a process that still runs on that file empties it, move it away",
                self.path.display()
            );
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        }
        // The WAL goes last, since others wait only while they see it.
        match fs::remove_file(suffixed(&self.file, "-shm")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::remove_file(&self.path),
        }
    }

    /// Moves the saves from `wal` into `file`, wherever they are now, through a connection that has both open.
    pub(super) async fn empty_into(
        &self,
        file: FileId,
        wal: FileId,
        connection: &mut SqliteConnection,
    ) -> io::Result<()> {
        let (file_stayed, found) = (FileId::at(&self.file)? == Some(file), self.id()?);
        if file_stayed && found.is_some_and(|found| found != wal) {
            // Another process has gone on with the file under a new WAL, and older pages would corrupt it.
            return Ok(());
        }
        if !file_stayed && found == Some(wal) {
            // The write lock keeps other processes from emptying it meanwhile.
            when_free(connection, "BEGIN IMMEDIATE").await.map_err(io::Error::other)?;
            let copied = self.keep_copy();
            when_free(connection, "ROLLBACK").await.map_err(io::Error::other)?;
            copied?;
        }
        let checkpoint = "PRAGMA busy_timeout = 2000; PRAGMA wal_checkpoint(TRUNCATE)";
        when_free(connection, checkpoint).await.map_err(io::Error::other)?;
        // It is not empty if another process is in the middle of the same, and that one then clears it.
        if self.bytes() == 0 { self.clear_if_foreign() } else { Ok(()) }
    }

    /// A move to another file system copies the file and deletes it, so that no checkpoint reaches the copy.
    fn keep_copy(&self) -> io::Result<()> {
        let copy = suffixed(&self.path, &chrono::Utc::now().format(".%Y%m%dT%H%M%SZ").to_string());
        if self.bytes() > 0 && !copy.exists() {
            fs::copy(&self.path, &copy)?;
            fs::File::open(&copy)?.sync_all()?;
            tracing::warn!("a copy of the old file's WAL is kept as {}", copy.display());
        }
        Ok(())
    }
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
