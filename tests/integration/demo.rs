//! `wfms demo`, as a newcomer runs it.

use std::{fs, net::TcpListener, process::Command};

use serde_json::Value;
use tempfile::TempDir;
use wfms::Settings;

use crate::support::{Database, Output, Process, Signal, Wfms, eventually};

/// Starts the demo with its scratch folder under `scratch`, beside settings that it must not read.
fn demo(args: &[&str], scratch: &TempDir) -> (Process, Wfms) {
    let wfms = Wfms::new(&Database::at("nonsense:")).toml("not even TOML");
    (Process::spawn(wfms.command(args).env("TMPDIR", scratch.path())), wfms)
}

#[tokio::test]
async fn the_tour_applies_each_action_fails_one_command_and_leaves_nothing_behind() {
    let scratch = TempDir::new().unwrap();
    let (process, _home) = demo(&["demo", "--once", "--json"], &scratch);
    let report = Output::of(process).await.success().json();
    let words = |list: &str, fields: &[&str]| -> Vec<String> {
        let row = |row: &Value| fields.iter().map(|field| row[field].to_string().replace('"', "")).collect::<Vec<_>>();
        report[list].as_array().unwrap().iter().map(|item| row(item).join(" ")).collect()
    };
    let commands = [
        "suspend applied suspended",
        "suspend applied suspended",
        "resume applied idle",
        "cancel applied canceled",
        "terminate applied terminated",
        "cancel failed idle",
    ];
    assert_eq!(words("commands", &["action", "outcome", "status"]), commands);
    assert_eq!(
        words("instances", &["status"]),
        ["suspended", "idle", "canceled", "terminated", "idle", "faulted", "idle"]
    );
    assert_eq!(words("errors", &["code", "attempts", "gave_up"]), ["already-shipped 5 true"]);
    assert_eq!(words("inbox", &["state", "instance_status"]), ["waiting suspended", "dead canceled"]);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[tokio::test]
async fn the_link_and_commands_that_it_prints_work_until_ctrl_c() {
    let scratch = TempDir::with_prefix("with a space ").unwrap();
    // Whether this or something else has the usual port, the demo must find another.
    let _usual_port = TcpListener::bind(Settings::default().api.listen);
    let (process, _home) = demo(&["demo"], &scratch);
    process.wait_for_output("Ctrl-C").await;
    let printed = process.stdout();
    let line = |text: &str| printed.lines().find(|line| line.contains(text)).unwrap().trim();
    let user = Wfms::new(&Database::sqlite());
    let paste = async |line: &str| {
        let mut shell: Command = user.command_of("sh");
        Output::of(Process::spawn(shell.args(["-c", line]))).await.success().stdout
    };
    assert!(paste(line(" show ")).await.contains("fraud check"));
    assert!(paste(line(" errors")).await.contains("already-shipped"));
    let list = line(" list ").replace("--status faulted", "--key order:1130");
    eventually("more orders arrive", || async { paste(&list).await.contains("order:1130") }).await;

    let client = crate::dashboard::client().build().unwrap();
    let signed_in = client.get(line("/sign-in?token=")).send().await.unwrap();
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let farm = client.get(signed_in.url().join("/farm").unwrap()).header("cookie", cookie);
    assert_eq!(farm.send().await.unwrap().status(), 200);

    process.signal(Signal::SIGINT);
    assert!(process.wait_exit().await.success());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}
