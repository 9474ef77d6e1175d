//! Which settings a process reads, when others have left some in its way.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{Database, Output, Process, Wfms};

#[tokio::test]
async fn settings_left_in_the_services_state_folder_never_choose_its_store() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db);
    let state = wfms.folder().join("state");
    fs::create_dir_all(state.join(".config")).unwrap();
    fs::set_permissions(&state, fs::Permissions::from_mode(0o2770)).unwrap();
    for file in [".config/wfms.toml", "wfms.toml"] {
        fs::write(state.join(file), "store.url = 'memory:'").unwrap();
    }
    let spawn = |args: &[&str]| {
        Process::spawn(wfms.command(args).env("HOME", &state).env_remove("XDG_CONFIG_HOME").current_dir(&state))
    };
    let refusal = Output::of(spawn(&["check"])).await.exits_with(2).stderr;
    assert!(refusal.contains(&format!("others can write {};", state.display())), "{refusal}");

    let unit = include_str!("../../systemd/wfms.service");
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/wfms ")).unwrap();
    let start = start.replace("/etc/wfms/wfms.toml", wfms.settings_file().to_str().unwrap());
    let daemon = spawn(&start.split(' ').collect::<Vec<_>>());
    daemon.wait_for_output("daemon started").await;
    assert!(daemon.output().contains(db.url()), "{}", daemon.output());
}
