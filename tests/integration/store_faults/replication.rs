//! What is acknowledged while a synchronous standby is away.

use futures_util::{FutureExt, future::LocalBoxFuture};
use wfms::model::*;

use super::steps::*;
use crate::support::{Cluster, Database, eventually};

async fn require_standby(db: &Database, name: &str) {
    let mut admin = connect(db).await;
    execute(&mut admin, &format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'")).await;
    execute(&mut admin, "SELECT pg_reload_conf()").await;
}

async fn a_commit_waits(db: &Database) {
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("a commit waits for the standby", || async { number(db, waiting).await > 0 }).await;
}

/// The first try commits on the primary alone, which shows it to everybody once it has restarted.
async fn repeat_waits_for_the_standby<'a>(cluster: &Cluster, write: impl Fn() -> LocalBoxFuture<'a, Result<()>>) {
    let db = cluster.database();
    require_standby(&db, "away").await;
    cluster.stop().await;
    cluster.start().await;
    tokio::select! {
        () = persist(async || write().await) => panic!("the first try was acknowledged"),
        () = a_commit_waits(&db) => {}
    }
    cluster.stop().await;
    cluster.start().await;

    let mut repeat = Box::pin(persist(async || write().await));
    tokio::select! {
        () = &mut repeat => panic!("the repeat was acknowledged, with nothing replicated"),
        () = a_commit_waits(&db) => {}
    }
    require_standby(&db, "").await;
    repeat.await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_repeat_of_a_save_is_acknowledged_only_when_it_is_as_durable_as_a_first_save() {
    let cluster = Cluster::new().await;
    let store = cluster.database().open().await;
    let id = add(&store, 1).await[0];
    let save = save_of(&take(&store, &lock_request(owner(&store).await, id)).await.unwrap(), &1);
    repeat_waits_for_the_standby(&cluster, || async { store.store.save(&save).await.map(drop) }.boxed_local()).await;
    assert_eq!(state(&store, id).await, "1");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn so_is_the_repeat_of_an_import() {
    let cluster = Cluster::new().await;
    let store = cluster.database().open().await;
    let line = NewInstance { id: Some(InstanceId::generate()), ..counter() };
    let import = || async { store.admin.import(vec![line.clone()]).await.map(drop) }.boxed_local();
    repeat_waits_for_the_standby(&cluster, import).await;
    assert_eq!(store.total(&counters()).await, Ok(1));
}
