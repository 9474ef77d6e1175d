//! A host's start and end, and outages of its store.

use super::*;
use crate::support::{Cluster, Posting, on_both_stores};

on_both_stores!(
    a_shutdown_refuses_new_work_saves_what_runs_and_leaves_nothing_locked,
    a_shutdown_drops_a_step_that_outlasts_the_timeout,
    a_dropped_host_stops_renewing,
);

async fn a_shutdown_refuses_new_work_saves_what_runs_and_leaves_nothing_locked(db: Database) {
    let (host, store) = (host_with(settings(&db, OnLocked::NoRetry, FOR_EVER)).await, db.open().await);
    host.start::<Ledger>("idle", Posting::add("x")).await.unwrap();
    host.start::<Ledger>("working", Posting::Work { steps: u32::MAX, millis: 1 }).await.unwrap();
    let step = Stalled::on(&host, "stalled").await;

    tokio::join!(biased; host.shutdown(), host.shutdown(), async {
        assert_eq!(code(host.start::<Puppet>("late", count()).await), "unavailable");
        assert_eq!(step.finish().await, Ok(1));
    });
    for (key, status) in [("idle", Status::Idle), ("working", Status::Active), ("stalled", Status::Idle)] {
        let left = detail(&store, key).await;
        assert_eq!((left.instance.status, left.lock), (status, None), "{key}");
    }
    assert_eq!(store.query.farm().await.unwrap().hosts, []);
}

async fn a_shutdown_drops_a_step_that_outlasts_the_timeout(db: Database) {
    let mut hasty = Settings::for_store(db.url());
    hasty.shutdown.timeout = Duration::from_secs(2);
    let (host, next) = (host_with(hasty).await, host_with(settings(&db, OnLocked::BasicRetry, Duration::ZERO)).await);
    let step = Stalled::on(&host, "a").await;

    host.shutdown().await;
    assert_eq!(code(step.finish().await), "unavailable");
    assert_eq!(next.start::<Puppet>("a", count()).await, Ok(1));
}

async fn a_dropped_host_stops_renewing(db: Database) {
    let mut brief = settings(&db, OnLocked::NoRetry, FOR_EVER);
    brief.host.lease = Duration::from_secs(1);
    let (host, next) = (host_with(brief).await, host_on(&db).await);
    host.start::<Ledger>("a", Posting::Work { steps: u32::MAX, millis: 1 }).await.unwrap();
    let _router = host.control_router();

    drop(host);
    eventually("the lock is free", || async { next.send::<Ledger>("a", Posting::Complete).await.is_ok() }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn i3_a_host_waits_for_its_store_and_carries_on_after_an_outage_longer_than_its_lease() {
    let cluster = Cluster::new().await;
    let mut brief = settings(&cluster.database(), OnLocked::NoRetry, Duration::ZERO);
    brief.host.lease = Duration::from_millis(500);
    cluster.stop().await;
    let (host, ()) = tokio::join!(host_with(brief), cluster.start());
    host.start::<Ledger>("working", Posting::Work { steps: u32::MAX, millis: 5 }).await.unwrap();
    let step = Stalled::on(&host, "stalled").await;

    cluster.crash().await;
    let outage = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        cluster.start().await;
    };
    assert_eq!(tokio::join!(step.finish(), outage).0, Ok(1));

    let store = cluster.database().open().await;
    let done = Ledger::read(&store, "working").await.work_done;
    eventually("the work goes on", || async { Ledger::read(&store, "working").await.work_done > done + 3 }).await;
    assert_eq!(host.send::<Puppet>("stalled", count()).await, Ok(2));
}
