//! A real daemon and host through a crash, a failover, a pooler and lost notifications: F2, F3 and F5.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;
use url::Url;
use wfms::model::*;
use wfms::provider::protocol::*;

use super::{farm::*, steps::*};
use crate::support::{
    Cluster, Database, Ledger, LedgerHost, PATIENCE, Posting, Process, Proxy, Wfms, eventually, free_port, id_of,
};

/// A running host and daemon, and what keeps them so.
async fn start_farm(db: &Database) -> (LedgerHost, impl Sized + use<>) {
    let (wfms, port) = server(db);
    let (host, daemon) = tokio::join!(LedgerHost::start_on(&wfms, port), wfms.serve());
    (host, (daemon, wfms))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f2_daemons_and_hosts_carry_on_after_an_outage_longer_than_a_lease() {
    let cluster = Cluster::new().await;
    let db = cluster.database();
    let (store, (host, _daemon)) = (db.open().await, start_farm(&db).await);
    let latecomer = server_of(&db, host.port);
    post(&host, "timer", 0, timer(LEASE)).await;
    post(&host, "commanded", 0, Posting::add("")).await;
    let commanded = id_of(&store, "commanded").await;

    let (entries, sent): (Vec<_>, _) = ((0..200).map(|number| number.to_string()).collect(), std::cell::Cell::new(0));
    let sender = async {
        for (number, entry) in entries.iter().enumerate() {
            post(&host, "steady", number, Posting::Slow { entry: entry.clone(), millis: 5 }).await;
            sent.set(number);
        }
    };
    let outage = async {
        eventually("messages flow", || async { sent.get() > 5 }).await;
        store.operate_on(&suspend(), commanded).await.unwrap();
        cluster.crash().await;
        let starting = latecomer.spawn(&["serve"]);
        // The length of the outage, not a wait for anything.
        tokio::time::sleep(LEASE * 2).await;
        cluster.start().await;
        starting
    };
    let ((), starting) = tokio::join!(sender, outage);
    wait_until_applied(&store, commanded).await;
    assert_eq!(Ledger::read(&store, "steady").await.entries, entries);
    wait_until_fired_once(&store, "timer").await;
    starting.wait_for_output("daemon started").await;
    drop(starting);
    everything_works(&store, &host, "after").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f2_nobody_takes_over_for_one_lease_after_an_outage() {
    let cluster = Cluster::new().await;
    let store = cluster.database().open().await;
    let (id, rival) = (add(&store, 1).await[0], owner(&store).await);
    let holder = Owner { serves: None, id: OwnerId::generate(), machine: "web-02".into(), lease: LEASE };
    store.store.register_owner(&holder).await.unwrap();
    take(&store, &lock_request(holder.id, id)).await.unwrap();
    cluster.crash().await;
    tokio::time::sleep(LEASE).await;
    // The server runs on this machine, so the two clocks are one.
    let restarted = chrono::Utc::now();
    cluster.start().await;
    let request = lock_request(rival, id);
    eventually("the rival takes over", || async { take(&store, &request).await.is_ok() }).await;
    assert!(store.query.get(id, false).await.unwrap().lock.unwrap().since >= restarted + LEASE);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f3_writes_reach_the_new_primary_although_the_old_one_still_answers() {
    let old = Cluster::new().await;
    let proxy = Proxy::to(&old.database()).await;
    let (store, (host, _daemon)) = (proxy.database().open().await, start_farm(&proxy.database()).await);
    let id = everything_works(&store, &host, "before").await;
    let mut signals = store.store.signals(Topic::Queue);
    assert_eq!(signals.recv().await, Ok(Signal::Missed));

    let new = old.standby().await;
    let mut admin = connect(&old.database()).await;
    execute(&mut admin, "ALTER SYSTEM SET default_transaction_read_only = on").await;
    execute(&mut admin, "SELECT pg_reload_conf()").await;
    new.promote().await;
    let refused = || async { store.control.remove_daemon(uuid::Uuid::nil()).await.is_err_and(|e| e.is_transient()) };
    eventually("the old primary refuses writes", refused).await;

    proxy.point_at(&new.database());
    let direct = new.database().open().await;
    everything_works(&direct, &host, "after").await;
    persist(async || store.operate_on(&Request::new(Operation::Delete, "bob"), id).await).await;
    assert_eq!(direct.total(&Filter::default()).await, Ok(1));
    let moved = async { while signals.recv().await != Ok(Signal::Missed) {} };
    tokio::time::timeout(PATIENCE, moved).await.expect("the listener moves to the new primary");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f5_everything_works_when_notifications_never_arrive() {
    let db = Database::postgres().await;
    let proxy = Proxy::to(&db).await;
    proxy.drop_notifications();
    let (host, _daemon) = start_farm(&proxy.database()).await;
    everything_works(&db.open().await, &host, "polled").await;
}

fn pgbouncer_program() -> Command {
    let mut command = Command::new("pgbouncer");
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command
}

/// Its name and version, and whether it can keep track of prepared statements.
fn pgbouncer_version() -> (String, bool) {
    let printed = String::from_utf8(pgbouncer_program().arg("--version").output().unwrap().stdout).unwrap();
    let minor: u32 = printed.split('.').nth(1).unwrap().parse().unwrap();
    (printed.lines().next().unwrap().to_owned(), minor >= 21)
}

/// PgBouncer with these settings, and `db` as seen through it.
async fn pgbouncer(db: &Database, pooling: &str) -> (Process, Database) {
    let (folder, port) = (TempDir::new_in("/tmp").unwrap(), free_port());
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut url = Url::parse(db.url()).unwrap();
    let password = url.password().map(|password| format!("password={password}")).unwrap_or_default();
    let server = format!("host={} port={}", url.host_str().unwrap(), url.port().unwrap_or(5432));
    let settings = format!(
        "[databases]\n* = {server} user={} {password}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = any\n{pooling}\n",
        url.username()
    );
    fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
    let mut command = pgbouncer_program();
    if nix::unistd::geteuid().is_root() {
        command.args(["--user", "nobody"]);
    }
    let process = Process::spawn(command.arg(folder.path().join("pgbouncer.ini")));
    process.wait_for_output("process up").await;
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(port)).unwrap();
    (process, Database::at(url))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f5_everything_works_through_pgbouncer_in_each_mode_that_its_version_allows() {
    // Fewer connections than clients, taken in turn, so that a client keeps meeting another one.
    let shared = "max_prepared_statements = 200\ndefault_pool_size = 3\nserver_round_robin = 1";
    let (version, tracks_statements) = pgbouncer_version();
    for (mode, rest) in [("session", "")].into_iter().chain(tracks_statements.then_some(("transaction", shared))) {
        // Not with `eprintln`, which is shown only after a failure.
        writeln!(std::io::stderr(), "testing {version} in {mode} mode").unwrap();
        let db = Database::postgres().await;
        let (pgbouncer, pooled) = pgbouncer(&db, &format!("pool_mode = {mode}\n{rest}")).await;
        let (store, (host, _daemon)) = (pooled.open().await, start_farm(&pooled).await);
        let mut signals = store.store.signals(Topic::Queue);
        let mut next = async || tokio::time::timeout(PATIENCE, signals.recv()).await.expect("a signal comes").unwrap();
        assert_eq!(next().await, Signal::Missed);
        everything_works(&store, &host, "pooled").await;
        if mode == "session" {
            while !matches!(next().await, Signal::Queued(..)) {}
        }
        assert!(!pgbouncer.output().contains("when not linked"), "a shared session was left listening");
    }
}

/// Without `max_prepared_statements`, clients meet one another's prepared statements.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f5_a_pooler_that_mixes_up_prepared_statements_is_named_as_the_cause() {
    let db = Database::postgres().await;
    // Later versions turn it on by themselves.
    let untracked = if pgbouncer_version().1 { "max_prepared_statements = 0" } else { "" };
    let (_pgbouncer, pooled) = pgbouncer(&db, &format!("pool_mode = transaction\n{untracked}")).await;
    pooled.open().await.admin.close().await;
    let refusal = Wfms::new(&pooled).run(&["list"]).await.exits_with(2).stderr;
    assert!(refusal.contains("through PgBouncer, use session mode"), "{refusal}");
}
