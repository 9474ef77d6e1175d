//! A PostgreSQL that is slow, or in which transactions meet at an awkward moment.

use std::time::Duration;

use wfms::model::*;
use wfms::provider::protocol::*;

use super::steps::*;
use crate::support::{Database, eventually};

async fn wait_until_blocked(db: &Database, calls: i64) {
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("the calls wait for a lock", || async { number(db, blocked).await == calls }).await;
}

/// Has PostgreSQL evaluate `expression` after each row of `event`.
async fn after(db: &Database, event: &str, expression: &str) {
    let script = format!(
        "CREATE FUNCTION hold_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM {expression}; RETURN NULL; END $$;
         CREATE TRIGGER hold_up AFTER {event} FOR EACH ROW EXECUTE FUNCTION hold_up()"
    );
    execute(&mut connect(db).await, &script).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn i3_a_store_that_is_always_slow_does_not_put_off_takeovers_for_good() {
    let db = Database::postgres().await;
    let store = db.open().await;
    let (id, dead, heir) = (add(&store, 1).await[0], owner(&store).await, owner(&store).await);
    take(&store, &lock_request(dead, id)).await.unwrap();
    let lease = Duration::from_secs(2);
    store.store.register_owner(&Owner { serves: None, id: dead, machine: "doomed".into(), lease }).await.unwrap();
    after(&db, "UPDATE ON wfms.owners", "pg_sleep(1.1)").await;

    eventually("the lock is taken over, right after a slow call", || async {
        store.store.renew(heir, &[]).await.unwrap();
        matches!(store.store.lock(&lock_request(heir, id)).await.unwrap(), Attempt::Taken(_))
    })
    .await;
}

/// Changes every instance while `call` waits for one, which a snapshot from before cannot accept.
async fn overtaken<T>(db: &Database, call: impl Future<Output = T>) -> T {
    let mut rival = connect(db).await;
    execute(&mut rival, "BEGIN; UPDATE wfms.instances SET crashes = crashes").await;
    let commit = async {
        wait_until_blocked(db, 1).await;
        execute(&mut rival, "COMMIT").await;
    };
    tokio::join!(call, commit).0
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_serialization_failure_is_retried_where_the_default_isolation_is_strict() {
    let db = Database::postgres().await;
    let name = db.url().rsplit('/').next().unwrap().split('?').next().unwrap();
    let strict = format!("ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'");
    execute(&mut connect(&db).await, &strict).await;
    let store = db.open().await;
    let (id, owner) = (add(&store, 1).await[0], owner(&store).await);

    let held = overtaken(&db, take(&store, &lock_request(owner, id))).await.unwrap();
    overtaken(&db, store.store.save(&save_of(&held, &7))).await.unwrap();
    assert_eq!(state(&store, id).await, "7");
}

/// Stops `report` with its entry written but not committed, until `call` waits for the command's row.
async fn behind_an_error_entry<R, C>(
    db: &Database,
    report: impl Future<Output = R>,
    call: impl Future<Output = C>,
) -> (R, C) {
    after(db, "INSERT ON wfms.errors", "pg_advisory_xact_lock(1)").await;
    let mut gate = connect(db).await;
    execute(&mut gate, "SELECT pg_advisory_lock(1)").await;
    let calling = async {
        wait_until_blocked(db, 1).await;
        call.await
    };
    let opening = async {
        wait_until_blocked(db, 2).await;
        execute(&mut gate, "SELECT pg_advisory_unlock(1)").await;
    };
    let (reported, called, ()) = tokio::join!(report, calling, opening);
    (reported, called)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn q7_a_failure_reported_while_a_save_applies_the_command_leaves_no_entry() {
    let db = Database::postgres().await;
    let store = db.open().await;
    let (id, owner) = (backlog(&store, 1).await[0], owner(&store).await);
    let claim = store.control.claim(&claim_request(&store).await).await.unwrap().remove(0);
    let held = take(&store, &LockRequest::new(owner, Target::Id(id), Purpose::Control)).await.unwrap();
    let save = held.prepare_command(&store.store.find(id, &Purpose::Control).await.unwrap().command.unwrap());
    let reports = [claim.report(Verdict::Retry(Failure::new("timeout", "no answer"), LONG))];

    let (reported, saved) =
        behind_an_error_entry(&db, store.control.report("daemon-01", &reports), store.store.save(&save)).await;
    reported.and(saved).unwrap();

    wait_until_applied(&store, id).await;
    assert_eq!(store.query.get(id, false).await.unwrap().error, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn q7_a_command_queued_while_the_one_before_fails_clears_its_entry() {
    let db = Database::postgres().await;
    let store = db.open().await;
    let id = backlog(&store, 1).await[0];
    let claim = store.control.claim(&claim_request(&store).await).await.unwrap().remove(0);
    let reports = [claim.report(Verdict::GiveUp(Failure::new("timeout", "no answer")))];

    let (reported, queued) =
        behind_an_error_entry(&db, store.control.report("daemon-01", &reports), store.operate_on(&suspend(), id)).await;
    reported.and(queued).unwrap();
    assert_eq!(store.query.get(id, false).await.unwrap().error, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn i3_a_row_that_somebody_has_left_locked_does_not_put_off_takeovers_for_good() {
    let db = Database::postgres().await;
    let store = db.open().await;
    let (ids, dead, heir) = (add(&store, 2).await, owner(&store).await, owner(&store).await);
    take(&store, &lock_request(dead, ids[0])).await.unwrap();
    let lease = Duration::from_secs(2);
    store.store.register_owner(&Owner { serves: None, id: dead, machine: "doomed".into(), lease }).await.unwrap();
    let mut careless = connect(&db).await;
    let impatient = "ALTER FUNCTION wfms.enqueue SET lock_timeout = 50";
    execute(&mut careless, impatient).await;
    execute(&mut careless, &format!("BEGIN; SELECT FROM wfms.instances WHERE id = '{}' FOR UPDATE", ids[1])).await;

    eventually("the lock is taken over, right after a call has timed out", || async {
        assert_eq!(store.operate_on(&suspend(), ids[1]).await.unwrap_err().code, Code::Unavailable);
        matches!(store.store.lock(&lock_request(heir, ids[0])).await.unwrap(), Attempt::Taken(_))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bulk_action_spares_an_instance_that_stops_matching_after_it_was_found() {
    let change = "UPDATE wfms.instances SET status = 'active', machine = 'web-02' WHERE id = '{}';
                  UPDATE wfms.properties SET value = 'no' WHERE instance_id = '{}'";
    for test in [("status", "idle"), ("machine", "web-01"), ("where", "stale=yes")] {
        let db = Database::postgres().await;
        let store = db.open().await;
        let stale = serde_json::json!({"site": "shop", "path": "/", "workflow": "w", "machine": "web-01", "properties": {"stale": "yes"}});
        store.admin.import(vec![serde_json::from_value(stale).unwrap(); 3]).await.unwrap();
        let newest = async || store.query.list(&Filter::default(), PageRequest::first(3)).await.unwrap().items;
        let revived = newest().await[0].id;
        let mut host = connect(&db).await;
        execute(&mut host, &format!("BEGIN; {}", change.replace("{}", &revived.to_string()))).await;

        let filter = Filter::parse([test], Timestamp::UNIX_EPOCH).unwrap();
        let asked = NewBulk { request: Request::new(Operation::Delete, "bob"), filter, limit: None, rate: None };
        let bulk = store.bulks.start(&asked).await.unwrap().id;
        let commit = async {
            wait_until_blocked(&db, 1).await;
            execute(&mut host, "COMMIT").await;
        };
        tokio::join!(store.drive_bulk(bulk), commit).0.unwrap();

        assert_eq!(newest().await.iter().map(|left| left.id).collect::<Vec<_>>(), [revived], "{test:?}");
        let Bulk { state, total, applied, .. } = store.bulks.get(bulk).await.unwrap();
        assert_eq!((state, total, applied), (BulkState::Done, 2, 2), "{test:?}");
    }
}
