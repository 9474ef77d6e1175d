//! A SQLite file that is moved, deleted or replaced under a process that has it open.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use wfms::{
    model::{Code, Result, Role},
    provider::Providers,
};

use crate::support::{Database, Ledger, LedgerHost, Posting, Signal, Wfms, eventually};

/// A place for a store, `live/wfms.db`, with room beside its folder.
struct Disk(TempDir);

const FILE: &str = "live/wfms.db";
const WAL: &str = "live/wfms.db-wal";

impl Disk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn db(&self, name: &str) -> Database {
        Database::at(format!("sqlite:{}", self.path(name).display()))
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Opens a store and saves one token in it, which is then only in the WAL.
    async fn store_with(&self, name: &str, token: &str) -> Providers {
        let store = self.db(name).open().await;
        save(&store, token).await.unwrap();
        assert_eq!(saved(&store).await.unwrap(), [token]);
        store
    }

    async fn saved_in(&self, name: &str) -> Vec<String> {
        let store = self.db(name).open().await;
        let names = saved(&store).await.unwrap();
        store.admin.close().await;
        assert_sound(&self.path(name));
        names
    }
}

async fn save(store: &Providers, name: &str) -> Result<()> {
    store.admin.add_token(name, Role::Viewer, name).await
}

async fn saved(store: &Providers) -> Result<Vec<String>> {
    Ok(store.admin.tokens().await?.into_iter().map(|token| token.name).collect())
}

fn assert_sound(file: &Path) {
    let checked = Command::new("sqlite3").arg(file).arg("PRAGMA integrity_check").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&checked.stdout), "ok\n", "{checked:?}");
}

async fn assert_refuses(store: &Providers, cause: &str) {
    for error in [save(store, "late").await.unwrap_err(), saved(store).await.unwrap_err()] {
        assert!(error.code == Code::Unavailable && error.message.contains(cause), "{error:?}");
    }
}

#[tokio::test]
async fn a_file_that_is_moved_alone_takes_its_saves_along_and_gets_no_more() {
    let disk = Disk::new();
    let store = disk.store_with(FILE, "early").await;
    disk.rename(FILE, "aside.db");
    assert!(saved(&store).await.is_err(), "a read notices as well as a write");
    assert_refuses(&store, "moved or deleted").await;
    store.admin.close().await;
    assert!(!disk.path(FILE).exists());
    assert_eq!(disk.saved_in("aside.db").await, ["early"]);
}

#[tokio::test]
async fn a_file_that_is_moved_back_is_whole() {
    let disk = Disk::new();
    let old = disk.store_with(FILE, "early").await;
    disk.rename(FILE, "aside.db");
    save(&old, "late").await.unwrap_err();
    disk.rename("aside.db", FILE);
    let new = disk.db(FILE).open().await;
    save(&new, "new").await.unwrap();
    new.admin.close().await;
    assert_refuses(&old, "restart").await;
    old.admin.close().await;
    assert_eq!(disk.saved_in(FILE).await, ["early", "new"]);
}

#[tokio::test]
async fn the_saves_of_a_file_that_is_copied_and_deleted_are_kept() {
    let disk = Disk::new();
    let store = disk.store_with(FILE, "early").await;
    // As `mv` does between file systems. Another process, since closing the file here would drop its locks.
    assert!(Command::new("cp").args([disk.path(FILE), disk.path("aside.db")]).status().unwrap().success());
    fs::remove_file(disk.path(FILE)).unwrap();
    assert_refuses(&store, "moved or deleted").await;
    let mut names = fs::read_dir(disk.path("live")).unwrap().map(|file| file.unwrap().file_name().into_string());
    let copy = names.find_map(|name| name.ok().filter(|name| name.starts_with("wfms.db-wal."))).unwrap();
    disk.rename(&format!("live/{copy}"), "aside.db-wal");
    assert_eq!(disk.saved_in("aside.db").await, ["early"]);
}

#[tokio::test]
async fn a_store_in_a_new_folder_at_the_same_path_is_left_alone() {
    let disk = Disk::new();
    let old = disk.store_with(FILE, "early").await;
    disk.rename("live", "aside");
    let new = disk.store_with(FILE, "restored").await;
    assert_refuses(&old, "replaced by another").await;
    old.admin.close().await;
    assert!(disk.path(WAL).exists() && disk.path("live/wfms.db-shm").exists());
    save(&new, "second").await.unwrap();
    new.admin.close().await;
    assert_eq!(disk.saved_in(FILE).await, ["restored", "second"]);
    assert_eq!(disk.saved_in("aside/wfms.db").await, ["early"]);
}

#[tokio::test]
async fn a_link_that_is_pointed_at_another_file_is_noticed() {
    let disk = Disk::new();
    for name in ["first.db", "second.db"] {
        disk.store_with(name, name).await.admin.close().await;
        std::os::unix::fs::symlink(name, disk.path(&format!("to-{name}"))).unwrap();
    }
    let store = disk.db("to-first.db").open().await;
    disk.rename("to-second.db", "to-first.db");
    assert_refuses(&store, "replaced by another").await;
}

#[tokio::test]
async fn a_deleted_wal_loses_no_save() {
    let disk = Disk::new();
    let store = disk.store_with(FILE, "early").await;
    fs::remove_file(disk.path(WAL)).unwrap();
    assert_refuses(&store, "-wal file").await;
    store.admin.close().await;
    let listed = Wfms::new(&disk.db(FILE)).run(&["token", "list"]).await.success().stdout;
    assert!(listed.contains("early") && !listed.contains("late"), "{listed}");
}

#[tokio::test]
async fn a_restored_file_is_never_opened_with_the_old_files_wal() {
    let disk = Disk::new();
    disk.store_with("backup.db", "restored").await.admin.close().await;
    let (old, wfms) = (disk.store_with(FILE, "early").await, Wfms::new(&disk.db(FILE)));
    disk.rename("backup.db", FILE);
    let too_soon = wfms.run(&["token", "create", "lost", "--role", "viewer"]).await;
    assert!(!too_soon.status.success() && too_soon.stderr.contains("wfms.db-wal holds saves"), "{too_soon:?}");

    save(&old, "late").await.unwrap_err();
    wfms.run(&["token", "create", "second", "--role", "viewer"]).await.success();
    assert_refuses(&old, "replaced by another").await;
    old.admin.close().await;
    assert_eq!(disk.saved_in(FILE).await, ["restored", "second"]);
}

#[tokio::test]
async fn a_copy_of_a_crashed_stores_folder_opens_with_its_wal() {
    let disk = Disk::new();
    let wfms = Wfms::new(&disk.db(FILE));
    let daemon = wfms.serve().await;
    wfms.run(&["token", "create", "early", "--role", "viewer"]).await.success();
    daemon.signal(Signal::SIGKILL);
    daemon.wait_exit().await;
    assert!(Command::new("cp").arg("-a").args([disk.path("live"), disk.path("copy")]).status().unwrap().success());
    assert_eq!(disk.saved_in("copy/wfms.db").await, ["early"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_host_and_a_daemon_say_that_their_file_has_moved_and_a_restore_is_unharmed() {
    let disk = Disk::new();
    disk.store_with("backup.db", "restored").await.admin.close().await;
    let wfms = Wfms::new(&disk.db(FILE));
    let (daemon, host) = (wfms.serve().await, LedgerHost::start(&wfms).await);
    assert_eq!(host.send("a", None, Posting::add("early")).await, Ok(1));

    disk.rename(FILE, "aside.db");
    assert_eq!(host.send("a", None, Posting::add("late")).await, Err("unavailable".into()));
    for process in [&daemon, &host.process] {
        process.wait_for_output("its file was moved or deleted").await;
    }
    let client = crate::dashboard::client().build().unwrap();
    let ready = || async { client.get(format!("{}/readyz", wfms.api_url())).send().await.unwrap().status() };
    assert_eq!(ready().await, 503);
    eventually("the WAL is emptied", || async { fs::metadata(disk.path(WAL)).unwrap().len() == 0 }).await;
    assert!(!disk.path(FILE).exists());

    disk.rename("backup.db", FILE);
    let restarted = LedgerHost::start(&wfms).await;
    assert_eq!(restarted.send("a", None, Posting::add("anew")).await, Ok(1));
    assert_eq!(host.send("a", None, Posting::add("late")).await, Err("unavailable".into()));
    daemon.signal(Signal::SIGTERM);
    daemon.wait_exit().await;
    assert_eq!(Ledger::read(&disk.db(FILE).open().await, "a").await.entries, ["anew"]);
    assert_eq!(Ledger::read(&disk.db("aside.db").open().await, "a").await.entries, ["early"]);
    assert_eq!(disk.saved_in(FILE).await, ["restored"]);
}
