//! The life of the daemon's process: its start, outages of the store, reloads and the drain.

use std::fs;

use serde_json::Value;
use tokio::net::UnixDatagram;
use url::Url;
use wfms::model::{Action, CommandState, Request};

use super::rig::{Store, instance_at, order, shop};
use crate::support::{
    Answer, Cluster, Database, MockHost, PATIENCE, Process, Signal, Wfms, eventually, free_port, on_both_stores,
};

on_both_stores!(
    a_drain_finishes_the_calls_in_flight_and_claims_no_more,
    f17_at_the_deadline_the_claims_are_given_back,
    a_second_signal_skips_the_wait,
    a_reload_changes_the_sites_and_the_log_level,
);

async fn assert_given_back(store: &Store, count: usize) {
    let queue = store.queue().await;
    assert_eq!(queue.len(), count);
    assert!(queue.iter().all(|command| command.state != CommandState::Locked && command.attempts == 0), "{queue:?}");
    assert_eq!(store.errors().await, []);
}

async fn a_drain_finishes_the_calls_in_flight_and_claims_no_more(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer(Answer::hang());
    store.suspend_new(&order(), 100).await;
    let daemon = wfms.serve().await;
    host.wait_for_requests(64).await;
    daemon.signal(Signal::SIGTERM);
    daemon.wait_for_output("draining").await;
    host.release();
    assert!(daemon.wait_exit().await.success());
    assert_eq!((store.history().await.len(), host.requests().len()), (64, 64));
    assert_given_back(&store, 36).await;
}

async fn f17_at_the_deadline_the_claims_are_given_back(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("shutdown.timeout", "200ms").set("dispatch.max_attempts", 1);
    host.answer(Answer::hang());
    store.suspend_new(&order(), 30).await;
    let daemon = wfms.serve().await;
    host.wait_for_requests(30).await;
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait_exit().await.success());
    assert_given_back(&store, 30).await;

    host.release();
    let _next = wfms.serve().await;
    store.wait_for_applied(30).await;
}

async fn a_second_signal_skips_the_wait(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("shutdown.timeout", "1h");
    host.answer(Answer::hang());
    store.suspend_new(&order(), 5).await;
    let daemon = wfms.serve().await;
    host.wait_for_requests(5).await;
    daemon.signal(Signal::SIGINT);
    daemon.wait_for_output("draining").await;
    daemon.signal(Signal::SIGINT);
    assert!(daemon.wait_exit().await.success());
    assert_given_back(&store, 5).await;
}

async fn a_reload_changes_the_sites_and_the_log_level(db: Database) {
    let (store, old_host, wfms) = shop(&db).await;
    store.suspend_new(&order(), 1).await;
    store.suspend_new(&instance_at("depot", "/stock"), 1).await;
    let daemon = wfms.serve().await;
    store.wait_for_applied(1).await;
    assert!(!daemon.stderr().contains("suspend applied"), "a success is not worth a line at info");

    let new_host = MockHost::of(&db).await;
    let replacement = Wfms::new(&db).site("shop", new_host.url()).site("depot", new_host.url());
    let replacement = replacement.set("log.level", "info,wfms=debug");
    fs::copy(replacement.settings_file(), wfms.settings_file()).unwrap();
    daemon.signal(Signal::SIGHUP);
    store.wait_for_applied(2).await;
    store.suspend_new(&order(), 1).await;
    store.wait_for_applied(3).await;
    assert_eq!((old_host.requests().len(), new_host.requests().len()), (1, 2));
    daemon.wait_for_output("suspend applied").await;
    eventually("the heartbeat has both sites", || async {
        store.0.query.daemons().await.unwrap()[0].sites == ["depot", "shop"]
    })
    .await;
}

#[tokio::test]
async fn a_bad_or_missing_file_leaves_the_old_settings_in_force() {
    let db = Database::sqlite();
    let (store, _host, wfms) = shop(&db).await;
    let daemon = wfms.serve().await;
    fs::write(wfms.settings_file(), "[dispatch]\nbatch_sise = 5").unwrap();
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_output("batch_sise").await;
    fs::remove_file(wfms.settings_file()).unwrap();
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_output("cannot be read").await;
    store.suspend_new(&order(), 1).await;
    store.wait_for_applied(1).await;
}

#[tokio::test]
async fn the_json_log_has_one_object_a_line_and_names_the_store() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db).set("log.format", "json");
    let daemon = wfms.serve().await;
    daemon.signal(Signal::SIGTERM);
    daemon.wait_exit().await;
    let lines: Vec<Value> = daemon.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().find(|line| line["message"] == "daemon started").unwrap()["store"], db.url());
    assert_eq!(daemon.stdout(), "");
}

/// Stands where systemd does.
struct Supervisor(UnixDatagram);

impl Supervisor {
    fn start(wfms: &Wfms) -> (Self, Process) {
        let path = wfms.folder().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        // Through a shell, since the variable must hold the daemon's own process id.
        let mut command = wfms.command_of("sh");
        command.args(["-c", r#"WATCHDOG_PID=$$ exec "$0" serve"#, env!("CARGO_BIN_EXE_wfms")]);
        (Self(socket), Process::spawn(command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "900000")))
    }

    async fn wait_for(&self, state: &str) -> String {
        let mut buffer = [0; 4096];
        let receiving = async {
            loop {
                let length = self.0.recv(&mut buffer).await.unwrap();
                let message = String::from_utf8_lossy(&buffer[..length]);
                if message.lines().any(|line| line == state) {
                    return message.into_owned();
                }
            }
        };
        tokio::time::timeout(PATIENCE, receiving).await.unwrap_or_else(|_| panic!("systemd was not told {state}"))
    }
}

#[tokio::test]
async fn systemd_hears_ready_the_watchdog_and_stopping() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db);
    let (systemd, daemon) = Supervisor::start(&wfms);
    assert!(systemd.wait_for("READY=1").await.contains(db.url()));
    for _ in 0..2 {
        systemd.wait_for("WATCHDOG=1").await;
    }
    daemon.signal(Signal::SIGTERM);
    systemd.wait_for("STOPPING=1").await;
    assert!(daemon.wait_exit().await.success());
}

#[tokio::test]
async fn f2_while_it_waits_for_the_store_it_is_ready_and_obeys_signals() {
    let wfms = Wfms::new(&Database::at(format!("postgres://wfms:hunter2@127.0.0.1:{}/wfms", free_port())));
    let (systemd, daemon) = Supervisor::start(&wfms);
    let status = systemd.wait_for("READY=1").await;
    assert!(status.contains("waiting for the store") && !status.contains("hunter2"), "{status}");
    systemd.wait_for("WATCHDOG=1").await;
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_output("settings reloaded").await;
    daemon.signal(Signal::SIGTERM);
    drop(systemd);
    assert!(daemon.wait_exit().await.success());
    assert!(!daemon.output().contains("hunter2"));
}

#[tokio::test]
async fn f2_an_outage_at_the_start_or_later_loses_nothing_and_needs_no_restart() {
    let cluster = Cluster::new().await;
    let db = cluster.database();
    let (store, host, wfms) = shop(&db).await;
    let ids = store.seed(&order(), 20).await;
    store.enqueue(&Request::new(Action::Suspend, "test"), &ids[..10]).await;
    host.answer(Answer::status(500).held());
    cluster.stop().await;
    let daemon = wfms.spawn(&["serve"]);
    daemon.wait_for_output("waiting for the store").await;
    cluster.start().await;
    host.wait_for_requests(10).await;

    // The answers come while nothing can be reported. Were they dropped, their claims would outlast this test.
    cluster.stop().await;
    host.release();
    daemon.wait_for_output("cannot ").await;
    host.answer(Answer::ok());
    cluster.start().await;
    let store = Store::open(&db).await;
    store.enqueue(&Request::new(Action::Suspend, "test"), &ids[10..]).await;
    store.wait_for_applied(20).await;
    let first_attempts = host.requests().iter().filter(|request| request.body["attempt"] == 1).count();
    assert_eq!(first_attempts, 20);
    daemon.wait_for_output("the store answers again").await;
}

#[tokio::test]
async fn a_wrong_password_or_a_missing_database_ends_the_start() {
    let cluster = Cluster::new().await;
    cluster.stop().await;
    let rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
    fs::write(cluster.folder().join("pg_hba.conf"), rules).unwrap();
    cluster.start().await;
    for (user, database, cause) in [("wfms", "postgres", "password"), ("postgres", "nowhere", "does not exist")] {
        let mut url = Url::parse(&cluster.url()).unwrap();
        url.set_username(user).and(url.set_password(Some("hunter2"))).unwrap();
        url.set_path(database);
        let ended = Wfms::new(&Database::at(url)).run(&["serve"]).await;
        assert!(matches!(ended.status.code(), Some(1 | 2)), "{ended:?}");
        assert!(ended.stderr.contains(cause) && !ended.stderr.contains("hunter2"), "{ended:?}");
    }
}

fn unit_setting(name: &str) -> &'static str {
    let unit = include_str!("../../../systemd/wfms.service");
    unit.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

#[tokio::test]
async fn the_unit_reloads_with_no_program_but_the_shell() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db);
    let (daemon, words) = (wfms.serve().await, shlex::split(unit_setting("ExecReload")).unwrap());
    assert_eq!(words[0], "/bin/sh");
    let mut reload = wfms.command_of(&words[0]);
    reload.args(&words[1..]).env("PATH", wfms.folder()).env("MAINPID", daemon.id().to_string());
    assert!(Process::spawn(&mut reload).wait_exit().await.success());
    daemon.wait_for_output("settings reloaded").await;
}

#[test]
fn the_unit_gives_the_drain_time_to_end() {
    let stop = unit_setting("TimeoutStopSec");
    let drain = wfms::settings::ShutdownSettings::default().timeout;
    assert!(humantime::parse_duration(stop).unwrap() >= drain + std::time::Duration::from_secs(15));
}
