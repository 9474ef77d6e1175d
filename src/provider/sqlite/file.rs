//! Opens a store in a file.

use std::{
    fs, io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::sqlite::SqliteConnectOptions;

use super::{
    clock::StoreClock,
    dialect::{Place, Sqlite},
    identity::StoreFile,
    signals::SignalTable,
};
use crate::{
    model::{Code, Error, Result},
    provider::{Factory, Open, Providers, sql},
    settings::StoreSettings,
};

const OWNER_AND_GROUP: u32 = 0o660;
/// Set-group-id and writable by the group: a folder whose files are meant for all its members.
const GROUP_FOLDER: u32 = 0o2020;

/// Opens `sqlite:PATH`.
pub(in crate::provider) struct SqliteFactory;

#[async_trait]
impl Factory for SqliteFactory {
    async fn open(&self, settings: &StoreSettings, open: Open) -> Result<Providers> {
        let name = settings.url.to_string();
        let blame = |code, message: String| Error::new(code, message).at(format_args!("store {name}"));
        let path = settings.url.sqlite_path().ok_or_else(|| blame(Code::Invalid, "write it as sqlite:PATH".into()))?;
        let found = find(&path, open).and_then(|path| Ok((StoreFile::at(&path)?, path)));
        let (file, path) = found.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => blame(Code::NotFound, "it does not exist yet; `wfms migrate` creates it".into()),
            io::ErrorKind::PermissionDenied => blame(Code::Forbidden, error.to_string()),
            io::ErrorKind::StorageFull | io::ErrorKind::ResourceBusy => blame(Code::Unavailable, error.to_string()),
            _ => blame(Code::Invalid, error.to_string()),
        })?;
        let options = SqliteConnectOptions::new().filename(&path);
        let place = Place::File(file, SignalTable::of(path));
        sql::open(&name, Sqlite { options, clock: StoreClock::default(), place }, open).await
    }
}

fn find(path: &Path, open: Open) -> io::Result<PathBuf> {
    // Closing a new file would drop the locks that SQLite has taken on it meanwhile for another of this process's stores.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let path = std::path::absolute(path)?;
    if path.to_str().is_none() {
        return Err(io::Error::other("its full path is not valid UTF-8, which SQLite needs"));
    }
    let _turn = ONE_AT_A_TIME.lock();
    match open {
        Open::Create => create(&path).map(|()| path),
        Open::Existing => fs::metadata(&path).map(|_| path),
    }
}

/// SQLite itself would make the file readable by everybody. Its `-wal` and `-shm` files take this one's mode.
fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let shared = fs::metadata(folder)?.permissions().mode() & GROUP_FOLDER == GROUP_FOLDER;
    match fs::File::options().write(true).create_new(true).mode(OWNER_AND_GROUP).open(path) {
        // Otherwise the umask of whoever comes first, such as root, would shut the daemon out.
        Ok(file) if shared => file.set_permissions(fs::Permissions::from_mode(OWNER_AND_GROUP)),
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
