//! PostgreSQL servers that are set up for another application, or by a careful administrator.

use std::time::Duration;

use url::Url;
use wfms::model::*;
use wfms::provider::protocol::*;

use super::steps::*;
use crate::support::{Cluster, Database, Wfms, eventually};

fn name_of(db: &Database) -> String {
    Url::parse(db.url()).unwrap().path()[1..].to_owned()
}

/// Deferred triggers run just before the commit, and so see the setting that it will have.
const WATCH_COMMITS: &str = "
    CREATE TABLE public.commits (change text, setting text);
    CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.commits VALUES (TG_OP || ' ' || TG_TABLE_NAME, current_setting('synchronous_commit'));
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON wfms.instances INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION public.note();
    CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON wfms.commands INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION public.note()";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_is_acknowledged_is_durable_whatever_the_databases_default() {
    for (default, expected) in [("off", "on"), ("remote_apply", "remote_apply")] {
        let db = Database::postgres().await;
        let mut admin = connect(&db).await;
        execute(&mut admin, &format!("ALTER DATABASE {} SET synchronous_commit = {default}", name_of(&db))).await;
        let store = db.open().await;
        execute(&mut admin, WATCH_COMMITS).await;
        let (id, owner) = (add(&store, 1).await[0], owner(&store).await);
        step(&store, owner, id, &1).await.unwrap();
        store.operate_on(&suspend(), id).await.unwrap();
        store.control.claim(&claim_request(&store).await).await.unwrap();

        let commits: Vec<(String, String)> =
            sqlx::query_as("SELECT DISTINCT * FROM public.commits ORDER BY 1").fetch_all(&mut admin).await.unwrap();
        let commits: Vec<_> = commits.iter().map(|(change, setting)| (change.as_str(), setting.as_str())).collect();
        let claim = ("UPDATE commands", "off");
        assert_eq!(
            commits,
            [("INSERT commands", expected), ("INSERT instances", expected), claim, ("UPDATE instances", expected)]
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lock_is_taken_over_in_a_database_that_publishes_all_its_tables() {
    let db = Database::postgres().await;
    let store = db.open().await;
    execute(&mut connect(&db).await, "CREATE PUBLICATION everything FOR ALL TABLES").await;
    let (id, rival) = (add(&store, 1).await[0], owner(&store).await);
    let holder = Owner { serves: None, id: OwnerId::generate(), machine: "web-02".into(), lease: LONG };
    store.store.register_owner(&holder).await.unwrap();
    take(&store, &lock_request(holder.id, id)).await.unwrap();
    store.store.register_owner(&Owner { lease: Duration::from_millis(1), ..holder }).await.unwrap();
    let request = lock_request(rival, id);
    eventually("the rival takes over", || async {
        matches!(store.store.lock(&request).await.unwrap(), Attempt::Taken(_))
    })
    .await;

    let unfit = "SELECT count(*) FROM pg_class WHERE relnamespace = 'wfms'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
                 AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    assert_eq!(number(&db, unfit).await, 0, "some table has neither a key nor a replica identity");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_scan_whose_caller_has_gone_ends_on_the_server_too() {
    let db = Database::postgres().await;
    let (store, mut blocker) = (db.open().await, connect(&db).await);
    execute(&mut blocker, "BEGIN; LOCK wfms.instances").await;
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let filter = counters();
    tokio::select! {
        total = store.total(&filter) => panic!("the scan did not wait: {total:?}"),
        () = eventually("the scan waits", || async { number(&db, blocked).await == 1 }) => {}
    }
    eventually("the server gives it up", || async { number(&db, blocked).await == 0 }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f2_a_database_that_is_closed_to_connections_is_waited_for() {
    let db = Database::postgres().await;
    let mut server = Url::parse(db.url()).unwrap();
    server.set_path("postgres");
    let (mut admin, wfms) = (connect(&Database::at(server)).await, Wfms::new(&db));
    execute(&mut admin, &format!("ALTER DATABASE {} ALLOW_CONNECTIONS false", name_of(&db))).await;
    let daemon = wfms.spawn(&["serve"]);
    daemon.wait_for_output("waiting for the store").await;
    execute(&mut admin, &format!("ALTER DATABASE {} ALLOW_CONNECTIONS true", name_of(&db))).await;
    daemon.wait_for_output("daemon started").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_role_that_only_reads_can_list_but_cannot_start_a_daemon() {
    let cluster = Cluster::new().await;
    let db = cluster.database();
    db.open().await;
    let grants = "CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA wfms TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA wfms TO reader";
    execute(&mut connect(&db).await, grants).await;
    let wfms = Wfms::new(&Database::at(db.url().replace("postgres@", "reader@")));
    wfms.run(&["list"]).await.success();
    assert!(wfms.run(&["serve"]).await.exits_with(1).stderr.contains("permission denied"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f5_commands_are_queued_where_notifications_are_refused_for_lack_of_room() {
    let db = Database::postgres().await;
    let store = db.open().await;
    // A real queue would take 8 GB to fill. Named last, the catalog's own function is hidden by this one.
    let full = "CREATE FUNCTION wfms.pg_notify(text, text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE program_limit_exceeded; END $$;
        DO $$ DECLARE name regprocedure; BEGIN FOR name IN SELECT oid FROM pg_proc WHERE proname LIKE 'wfms%' LOOP
        EXECUTE format('ALTER FUNCTION %s SET search_path = wfms, pg_catalog', name); END LOOP; END $$";
    execute(&mut connect(&db).await, full).await;
    store.operate_on(&suspend(), add(&store, 1).await[0]).await.unwrap();
    assert_eq!(store.control.claim(&claim_request(&store).await).await.unwrap().len(), 1);
}
