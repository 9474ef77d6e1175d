//! The migration from the schema of release 0.1: who may start it, and what a kill leaves.

use std::time::Duration;

use serde_json::json;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, sqlite::SqliteConnectOptions};
use wfms::model::Filter;

use crate::support::{Database, MockHost, Wfms, on_both_stores};

const FOR_EVER: i64 = i64::MAX / 2;

async fn execute(db: &Database, script: &str) {
    if db.is_postgres() {
        let mut connection = PgConnection::connect(db.url()).await.unwrap();
        let script = AssertSqlSafe(format!("SET search_path = wfms; {script}"));
        sqlx::raw_sql(script).execute(&mut connection).await.and(connection.close().await).unwrap();
    } else {
        let file = SqliteConnectOptions::new().filename(db.url().strip_prefix("sqlite:").unwrap());
        let mut connection = file.create_if_missing(true).connect().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut connection).await.and(connection.close().await).unwrap();
    }
}

/// A store of schema 1 with `count` idle orders, whose keys are `order:1` and so on.
async fn old_store(db: &Database, count: usize) {
    let (schema, id) = match db.is_postgres() {
        true => (include_str!("../../src/provider/postgres/schema-1.sql"), "lpad(to_hex(n), 32, '0')::uuid"),
        false => (include_str!("../../src/provider/sqlite/schema-1.sql"), "format('00000000-0000-0000-0000-%012x', n)"),
    };
    let numbers =
        format!("WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})");
    let script = format!(
        r#"{schema};
        INSERT INTO services (site, path, site_key, path_key) VALUES ('shop', '/orders', 'shop', '/orders');
        {numbers} INSERT INTO instances (id, service_id, version, created_at, updated_at, fence, status, workflow, keys,
                                         properties, waiting_for, timers, state)
        SELECT {id}, 1, 1, n, n, 0, 'idle', 'order', '["order:' || n || '"]', '{{}}', '[]', '{{}}', 'null' FROM numbers;
        {numbers} INSERT INTO keys (instance_id, key, workflow) SELECT {id}, 'order:' || n, 'order' FROM numbers"#
    );
    execute(db, &script).await;
}

async fn it_waits_for_the_processes_of_the_old_release_and_names_them(db: Database) {
    old_store(&db, 1).await;
    let id = "00000000-0000-0000-0000-000000000001";
    let alive = format!(
        r#"INSERT INTO owners (id, lease, started_at, expires_at, machine) VALUES ('{id}', 1, 0, {FOR_EVER}, 'web-07');
           INSERT INTO daemons (id, started_at, seen_at, info) VALUES ('{id}', 0, {FOR_EVER}, '{{"machine": "web-08"}}')"#
    );
    execute(&db, &alive).await;
    let wfms = Wfms::new(&db);
    let refusal = wfms.run(&["migrate"]).await;
    assert!(!refusal.status.success(), "{refusal:?}");
    assert!(refusal.stderr.contains(r#"stop a daemon on "web-08", a host on "web-07""#), "{refusal:?}");

    let daemon = wfms.spawn(&["serve"]);
    daemon.wait_for_output("while wfms 0.1 uses it").await;
    execute(&db, "UPDATE owners SET expires_at = 0; DELETE FROM daemons").await;
    daemon.wait_for_output("daemon started").await;
}

async fn a_kill_at_any_moment_leaves_a_store_that_migrates_whole(db: Database) {
    const INSTANCES: usize = 40_000;
    old_store(&db, INSTANCES).await;
    let wfms = Wfms::new(&db);
    // Each try lives a little longer than the one before, until one gets through.
    let mut kills = 0;
    loop {
        let migrating = wfms.spawn(&["migrate"]);
        let life = Duration::from_millis(10).mul_f64(1.4_f64.powi(kills));
        if let Ok(status) = tokio::time::timeout(life, migrating.wait_exit()).await {
            break assert!(status.success(), "{}", migrating.output());
        }
        // Dropping it sends SIGKILL, unless it has ended in this very moment.
        drop(migrating);
        kills += 1;
    }
    assert!(kills > 1, "it was killed {kills} times");
    let client = wfms::Client::of(db.open().await).in_site("shop");
    assert_eq!(client.count(&Filter::default()).await, Ok(INSTANCES as u64));
    for number in [1, INSTANCES / 2, INSTANCES] {
        assert_eq!(client.find("order", &format!("order:{number}")).await.unwrap().0.as_u128(), number as u128);
    }
}

async fn a_service_that_was_stored_with_space_around_it_is_served(db: Database) {
    old_store(&db, 2).await;
    let padded =
        "INSERT INTO services (site, path, site_key, path_key) VALUES (' shop ', '/orders ', ' shop ', '/orders ');
                  UPDATE instances SET service_id = 2 WHERE created_at = 2";
    execute(&db, padded).await;
    let host = MockHost::start().await;
    let wfms = Wfms::new(&db).site("shop", host.url());
    let groups = wfms.run(&["count", "--by", "service", "--json"]).await.success().json();
    assert_eq!(groups, json!({"site": "shop", "path": "/orders", "count": 2}));
    wfms.run(&["suspend", "--site", "shop", "--key", "order:2", "--yes"]).await.success();
    let _daemon = wfms.serve().await;
    assert!(host.wait_for_requests(1).await[0].path.starts_with("/orders/"));
}

on_both_stores!(
    it_waits_for_the_processes_of_the_old_release_and_names_them,
    a_kill_at_any_moment_leaves_a_store_that_migrates_whole,
    a_service_that_was_stored_with_space_around_it_is_served,
);
