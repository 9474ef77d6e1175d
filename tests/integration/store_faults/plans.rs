//! PostgreSQL reads no more rows than a call needs, whatever its snapshots and statistics: F7 and F8.

use sqlx::Connection;
use wfms::provider::protocol::*;
use wfms::{model::*, provider::Providers};

use super::steps::*;
use crate::support::{Database, eventually};

/// The table rows and index entries read so far, dead ones included. A connection reports its own when it closes, so
/// this closes `store` and waits until only `others` are left.
async fn rows_read(db: &Database, store: Providers, others: i64) -> i64 {
    store.admin.close().await;
    drop(store);
    let connections = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
    eventually("the connections have closed", || async { number(db, connections).await <= others }).await;
    let sum = "SELECT ((SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes))::bigint";
    number(db, sum).await
}

/// Claims from the request's cursor, moves that on, and ends the commands by giving up on them.
async fn deliver(store: &Providers, request: &mut ClaimRequest) -> usize {
    let claims = store.control.claim(request).await.unwrap();
    request.after = claims.last().map_or(request.after, |claim| claim.command);
    let verdict = Verdict::GiveUp(Failure::new("timeout", "no answer"));
    let reports: Vec<_> = claims.into_iter().map(|claim| claim.report(verdict.clone())).collect();
    store.control.report("daemon-01", &reports).await.unwrap();
    reports.len()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f7_claims_do_not_wade_through_the_dead_rows_that_an_old_snapshot_keeps() {
    const COMMANDS: usize = 4000;
    let db = Database::postgres().await;
    let store = db.open().await;
    let mut reporter = connect(&db).await;
    execute(&mut reporter, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    backlog(&store, COMMANDS).await;
    let before = rows_read(&db, store, 1).await;

    let store = db.open().await;
    let mut request = claim_request(&store).await;
    for _ in 0..COMMANDS / 10 {
        assert_eq!(deliver(&store, &mut request).await, 10);
    }
    // Starting each claim at the front would read 200 entries for each command.
    let per_command = (rows_read(&db, store, 1).await - before) / COMMANDS as i64;
    assert!((1..20).contains(&per_command), "{per_command} rows were read for each command");
    reporter.close().await.unwrap();
}

/// One of each call that a busy farm makes all the time, on the instances `ids`, which have no command.
async fn everyday_calls(store: &Providers, ids: &[InstanceId]) {
    let (owner, mut request) = (owner(store).await, claim_request(store).await);
    for &id in ids {
        let held = take(store, &lock_request(owner, id)).await.unwrap();
        store.store.renew(owner, &[held.lock]).await.unwrap();
        store.store.save(&save_of(&held, &1)).await.unwrap();
        store.operate_on(&suspend(), id).await.unwrap();
        let held = take(store, &LockRequest::new(owner, Target::Id(id), Purpose::Control)).await.unwrap();
        let command = store.store.find(id, &Purpose::Control).await.unwrap().command.unwrap();
        assert!((1..=10).contains(&deliver(store, &mut request).await));
        store.store.save(&held.prepare_command(&command)).await.unwrap();
        store.query.get(id, false).await.unwrap();
        store.query.outcomes(&[(id, command.id)]).await.unwrap();
        store.control.services().await.unwrap();
        store.control.due(LONG).await.unwrap();
        store.control.claim_wakes(&request.service, 10).await.unwrap();
        store.operate_on(&Request::new(Operation::Delete, "bob"), id).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f8_plans_made_for_an_empty_store_stay_index_scans_when_it_fills() {
    const COMMANDS: usize = 10_000;
    let db = Database::postgres().await;
    let store = db.open().await;
    let mut admin = connect(&db).await;
    let freeze_statistics = "DO $$ DECLARE name regclass; BEGIN FOR name IN SELECT relid FROM pg_stat_user_tables LOOP
        EXECUTE format('ALTER TABLE %s SET (autovacuum_enabled = false)', name); END LOOP; END $$";
    execute(&mut admin, freeze_statistics).await;
    execute(&mut admin, "VACUUM ANALYZE").await;
    admin.close().await.unwrap();
    let ids = add(&store, 24).await;
    // Often enough for PostgreSQL to settle on a plan for each statement.
    everyday_calls(&store, &ids[..12]).await;

    let open = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
    let (kept, filler) = (number(&db, open).await, db.open().await);
    backlog(&filler, COMMANDS).await;
    let before = rows_read(&db, filler, kept).await;
    everyday_calls(&store, &ids[12..]).await;
    let read = rows_read(&db, store, 0).await - before;
    assert!((1..COMMANDS as i64).contains(&read), "{read} rows were read, so some call scans a table");
    // Reading through the whole of an index counts no rows, but for those that match.
    let for_lists = "SELECT sum(idx_scan)::bigint FROM pg_stat_user_indexes WHERE indexrelname ~ '^(instances|errors|history|properties)_by_(age|status|service|value)$'";
    assert_eq!(number(&db, for_lists).await, 0, "some call looks for an id in an index that is made for lists");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_page_reads_only_its_own_part_of_a_list() {
    const ENTRIES: usize = 4000;
    let db = Database::postgres().await;
    let store = db.open().await;
    backlog(&store, ENTRIES).await;
    let claims = store.control.claim(&ClaimRequest { limit: ENTRIES, ..claim_request(&store).await }).await.unwrap();
    let give_up = |claim: Claim| claim.report(Verdict::GiveUp(Failure::new("timeout", "no answer")));
    store.control.report("daemon-01", &claims.into_iter().map(give_up).collect::<Vec<_>>()).await.unwrap();
    execute(&mut connect(&db).await, "VACUUM ANALYZE").await;
    let before = rows_read(&db, store, 0).await;

    let (store, page) = (db.open().await, PageRequest::first(10));
    for filter in [vec![], vec![("status", "idle")], vec![("site", "shop")]] {
        let filter = Filter::parse(filter, Timestamp::UNIX_EPOCH).unwrap();
        let after = store.query.list(&filter, page).await.unwrap().next;
        assert_eq!(store.query.list(&filter, PageRequest { after, ..page }).await.unwrap().items.len(), 10);
    }
    assert_eq!(store.query.errors(page).await.unwrap().items.len(), 10);
    assert_eq!(store.query.history(None, page).await.unwrap().items.len(), 10);
    let read = rows_read(&db, store, 0).await - before;
    assert!((1..ENTRIES as i64 / 4).contains(&read), "{read} rows were read");
}
