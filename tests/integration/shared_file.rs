//! Who may open a SQLite store, and where. `scripts/check-package` tries the same with real users.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
};

use crate::support::{Database, Output, Process, Wfms};

async fn mode_of_a_store_created_in(folder_mode: u32, umask: &str) -> u32 {
    let db = Database::sqlite();
    let file = Path::new(db.url().strip_prefix("sqlite:").unwrap());
    fs::set_permissions(file.parent().unwrap(), fs::Permissions::from_mode(folder_mode)).unwrap();
    let (wfms, script) = (Wfms::new(&db), format!(r#"umask {umask} && exec "$0" migrate"#));
    Output::of(Process::spawn(wfms.command_of("sh").args(["-c", &script, env!("CARGO_BIN_EXE_wfms")]))).await.success();
    fs::metadata(file).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_store_in_a_groups_folder_is_open_to_the_group_whatever_the_umask() {
    assert_eq!(mode_of_a_store_created_in(0o2770, "022").await, 0o660);
    assert_eq!(mode_of_a_store_created_in(0o2770, "077").await, 0o660);
}

#[tokio::test]
async fn a_store_elsewhere_keeps_to_the_umask_and_is_closed_to_others() {
    assert_eq!(mode_of_a_store_created_in(0o755, "022").await, 0o640);
    assert_eq!(mode_of_a_store_created_in(0o1777, "077").await, 0o600);
}

#[tokio::test]
async fn a_daemon_that_cannot_write_its_store_does_not_start() {
    for (file_mode, folder_mode) in [(0o400, 0o700), (0o400, 0o500), (0o600, 0o500), (0o000, 0o700)] {
        let db = Database::sqlite();
        let (wfms, file) = (Wfms::new(&db), Path::new(db.url().strip_prefix("sqlite:").unwrap()));
        let set_mode = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        wfms.run(&["migrate"]).await.success();
        set_mode(file, file_mode);
        set_mode(file.parent().unwrap(), folder_mode);
        // The namespace makes the modes count for root too.
        let mut command = wfms.command_of("unshare");
        command.args(["--map-user=nobody", env!("CARGO_BIN_EXE_wfms"), "serve"]);
        let Output { status, stderr, .. } = Output::of(Process::spawn(&mut command)).await;
        set_mode(file.parent().unwrap(), 0o700);
        assert!(!status.success() && !stderr.contains("daemon started"), "{stderr}");
        assert!(stderr.contains(db.url()) && stderr.contains("must be able to write the file"), "{stderr}");
    }
}

#[tokio::test]
async fn a_path_that_is_not_utf8_is_refused_rather_than_waited_for() {
    let wfms = Wfms::new(&Database::at("memory:"));
    let folder = wfms.folder().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&folder).unwrap();
    let daemon = Process::spawn(wfms.command(&["serve", "--store", "sqlite:wfms.db"]).current_dir(folder));
    assert!(Output::of(daemon).await.exits_with(2).stderr.contains("not valid UTF-8"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_last_to_close_leaves_everything_in_the_one_file_even_if_it_was_listening() {
    let db = crate::support::Database::sqlite();
    let store = db.open().await;
    store.store.signals(wfms::provider::protocol::Topic::Queue).recv().await.unwrap();
    let wal = std::path::PathBuf::from(format!("{}-wal", db.url().trim_start_matches("sqlite:")));
    assert!(wal.exists());
    store.admin.close().await;
    assert!(!wal.exists());
}
