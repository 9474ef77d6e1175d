//! A backup is restored under a live daemon, and the store's ids come to name other things.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use wfms::model::{Action, BulkState, Filter, NewBulk, NewInstance, Request, Status};

use super::rig::{instance_at, order, shop};
use crate::support::{Answer, Database, Signal, eventually, on_both_stores};

on_both_stores!(
    nothing_goes_to_the_path_of_the_service_that_had_its_id_before,
    a_service_that_is_no_longer_in_the_store_is_no_longer_down,
    a_bulk_action_does_not_wait_out_the_pause_of_the_one_that_had_its_id,
);

/// Takes the store back to when it was new, so that its ids are given out again.
async fn restore_empty_backup(db: &Database) {
    let empty = |schema: &str| {
        ["commands", "errors", "history", "instances", "services", "workflows"]
            .map(|table| format!("DELETE FROM {schema}{table};"))
            .concat()
            + &format!("DELETE FROM {schema}records WHERE kind IN ('bulk', 'counter');")
    };
    if db.is_postgres() {
        let restart = ["services", "commands"].map(|table| format!("ALTER SEQUENCE wfms.{table}_id_seq RESTART;"));
        let script = sqlx::raw_sql(AssertSqlSafe(empty("wfms.") + &restart.concat()));
        script.execute(&mut PgConnection::connect(db.url()).await.unwrap()).await.unwrap();
    } else {
        let script = format!("BEGIN IMMEDIATE; {} DELETE FROM sqlite_sequence; COMMIT", empty(""));
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        script.execute(&mut SqliteConnection::connect(db.url()).await.unwrap()).await.unwrap();
    }
}

async fn nothing_goes_to_the_path_of_the_service_that_had_its_id_before(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.poll_interval", "1h");
    let (a, b) = (instance_at("shop", "/tenant-a"), instance_at("shop", "/tenant-b"));
    store.suspend_new(&a, 1).await;
    let old_id = store.0.control.services().await.unwrap()[0].id;
    let daemon = wfms.serve().await;
    store.wait_for_applied(1).await;

    restore_empty_backup(&db).await;
    let doomed = store.seed(&b, 1).await;
    assert_eq!(store.0.control.services().await.unwrap()[0].id, old_id);
    store.enqueue(&Request::new(Action::Terminate, "test"), &doomed).await;
    let due = store.seed(&store.with_timer(b, Duration::ZERO).await, 1).await;
    host.wait_for_requests(3).await;
    store.suspend_new(&a, 1).await;
    store.wait_for_applied(2).await;
    daemon.signal(Signal::SIGTERM);
    daemon.wait_exit().await;

    for request in &host.requests() {
        let of_b = [doomed[0], due[0]].contains(&request.instance().parse().unwrap());
        assert!(request.path.starts_with(if of_b { "/tenant-b/" } else { "/tenant-a/" }), "{request:?}");
    }
}

async fn a_service_that_is_no_longer_in_the_store_is_no_longer_down(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer(Answer::status(502));
    store.seed(&NewInstance { status: Some(Status::Active), ..order() }, 30).await;
    let _daemon = wfms.serve().await;
    let down = async || store.0.query.daemons().await.unwrap()[0].down.len();
    eventually("the service is down", || async { down().await == 1 }).await;
    restore_empty_backup(&db).await;
    eventually("no service is down", || async { down().await == 0 }).await;
}

async fn a_bulk_action_does_not_wait_out_the_pause_of_the_one_that_had_its_id(db: Database) {
    let (store, _host, wfms) = shop(&db).await;
    let start = async |rate| {
        store.seed(&order(), 3).await;
        let filter = Filter { status: vec![Status::Idle], ..Filter::default() };
        let bulk = NewBulk { request: Request::new(Action::Suspend, "test"), filter, limit: None, rate };
        store.0.bulks.start(&bulk).await.unwrap().id
    };
    let _daemon = wfms.serve().await;
    let slow = start(Some("1/h".parse().unwrap())).await;
    store.wait_for_applied(1).await;
    restore_empty_backup(&db).await;
    assert_eq!(start(None).await, slow);
    eventually("it is done", || async { store.0.bulks.get(slow).await.unwrap().state == BulkState::Done }).await;
}
