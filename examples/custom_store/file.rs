//! Transactions on the file.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use chrono::{SubsecRound, Utc};
use wfms::{
    model::{Code, Error, Result},
    provider::Open,
};

use crate::data::Data;

pub struct JsonStore {
    path: PathBuf,
}

impl JsonStore {
    pub async fn open(path: PathBuf, open: Open) -> Result<Self> {
        if open == Open::Existing && !path.exists() {
            return Err(Error::new(Code::NotFound, format!("{} does not exist yet", path.display())));
        }
        let store = Self { path };
        store.transaction(|_| Ok(())).await?;
        Ok(store)
    }

    /// Runs `work` while no other process or task can, and keeps its changes unless it fails.
    ///
    /// There is no `.await` between taking the lock and releasing it, so a caller that goes away leaves nothing half done.
    pub async fn transaction<T>(&self, work: impl FnOnce(&mut Data) -> Result<T>) -> Result<T> {
        let failed = |error: io::Error| Error::unavailable(format!("store {}: {error}", self.path.display()));
        let lock = File::create(self.path.with_extension("lock")).map_err(failed)?;
        while let Err(error) = lock.try_lock() {
            if let fs::TryLockError::Error(error) = error {
                return Err(failed(error));
            }
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        let before = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.map_err(failed)?),
        };
        let damaged = |error| Error::new(Code::Internal, format!("store {}: {error}", self.path.display()));
        let mut data: Data =
            before.as_deref().map(serde_json::from_str).transpose().map_err(damaged)?.unwrap_or_default();
        data.now = Utc::now().trunc_subsecs(6);
        let result = work(&mut data)?;
        let after = serde_json::to_string(&data).map_err(damaged)?;
        if before.as_ref() != Some(&after) {
            replace(&self.path, &after).map_err(failed)?;
        }
        Ok(result)
    }
}

/// A crash leaves either the old text or the new.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let new = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(new, path)?;
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}
