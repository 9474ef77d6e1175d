//! Hosts that want the same instance: the policies, the hand-over and the lease.

use wfms::model::{Operation, OwnerId};
use wfms::provider::protocol::{Attempt, LockRequest, Owner, Purpose, Target, Waiting};

use super::*;
use crate::support::{Posting, on_both_stores};

on_both_stores!(
    i1_no_retry_answers_locked_without_waiting_for_the_holder,
    i1_the_step_of_a_deleted_instance_is_dropped,
    i3_a_step_keeps_its_lock_for_many_leases,
    i3_a_host_that_the_store_has_forgotten_registers_again,
    a_waiter_gets_the_lock_when_the_step_ends,
    a_waiter_gives_up_after_lock_wait,
    a_second_waiter_does_not_sit_out_its_interval_after_the_first_has_been_served,
    a_holder_lets_go_of_an_idle_instance_for_a_waiter_only,
    a_holder_lets_go_between_the_steps_of_long_work,
    an_idle_instance_is_released_after_unload_after,
);

async fn i1_no_retry_answers_locked_without_waiting_for_the_holder(db: Database) {
    let mut impatient = settings(&db, OnLocked::NoRetry, Duration::ZERO);
    impatient.host.lock_wait = FOR_EVER;
    let (holder, other) = (host_on(&db).await, host_with(impatient).await);
    let step = Stalled::on(&holder, "a").await;

    assert_eq!(code(other.send::<Puppet>("a", count()).await), "locked");
    assert_eq!(step.finish().await, Ok(1));
    assert_eq!(other.send::<Puppet>("a", count()).await, Ok(2));
}

async fn i1_the_step_of_a_deleted_instance_is_dropped(db: Database) {
    let (host, store) = (host_on(&db).await, db.open().await);
    let step = Stalled::on(&host, "a").await;
    store.operate_on(&Request::new(Operation::Delete, "test"), id_of(&store, "a").await).await.unwrap();

    assert_eq!(code(step.answer.await.unwrap()), "lock-lost");
    assert_eq!(host.start::<Puppet>("a", count()).await, Ok(1));
}

async fn i3_a_step_keeps_its_lock_for_many_leases(db: Database) {
    let mut brief = Settings::for_store(db.url());
    brief.host.lease = Duration::from_secs(2);
    let (holder, other) = (host_with(brief).await, host_on(&db).await);
    let step = Stalled::on(&holder, "a").await;

    eventually("more than two leases pass", || async {
        assert_eq!(code(other.send::<Puppet>("a", count()).await), "locked");
        let seen = detail(other.providers(), "a").await;
        (seen.now - seen.lock.unwrap().since).num_seconds() >= 5
    })
    .await;
    assert_eq!(step.finish().await, Ok(1));
}

async fn i3_a_host_that_the_store_has_forgotten_registers_again(db: Database) {
    let mut brief = Settings::for_store(db.url());
    brief.host.lease = Duration::from_secs(1);
    let (host, store) = (host_with(brief).await, db.open().await);
    let step = Stalled::on(&host, "a").await;
    store.store.remove_owner(detail(&store, "a").await.lock.unwrap().owner).await.unwrap();

    assert_eq!(code(step.answer.await.unwrap()), "lock-lost");
    eventually("the host is back", || async { !store.query.farm().await.unwrap().hosts.is_empty() }).await;
    assert_eq!(host.start::<Puppet>("a", count()).await, Ok(1));
}

async fn a_waiter_gets_the_lock_when_the_step_ends(db: Database) {
    let holder = host_on(&db).await;
    for (key, policy) in [("a", OnLocked::BasicRetry), ("b", OnLocked::AggressiveRetry)] {
        let waiter = host_with(settings(&db, policy, Duration::ZERO)).await;
        let step = Stalled::on(&holder, key).await;
        let mut waiting = Box::pin(waiter.send::<Puppet>(key, count()));
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut waiting).await.is_err());

        assert_eq!(step.finish().await, Ok(1));
        assert_eq!(waiting.await, Ok(2));
    }
}

async fn a_waiter_gives_up_after_lock_wait(db: Database) {
    let mut brief = settings(&db, OnLocked::BasicRetry, Duration::ZERO);
    brief.host.lock_wait = Duration::from_millis(300);
    let (holder, waiter) = (host_on(&db).await, host_with(brief).await);
    let _step = Stalled::on(&holder, "a").await;

    let started = std::time::Instant::now();
    assert_eq!(code(waiter.send::<Puppet>("a", count()).await), "locked");
    assert!(started.elapsed() >= Duration::from_millis(300));
}

async fn a_second_waiter_does_not_sit_out_its_interval_after_the_first_has_been_served(db: Database) {
    const INTERVAL: Duration = Duration::from_secs(1);
    let (second, providers) = (host_with(settings(&db, OnLocked::BasicRetry, Duration::ZERO)).await, db.open().await);
    second.start::<Puppet>("a", count()).await.unwrap();
    let (store, id, owner) = (&providers.store, id_of(&providers, "a").await, OwnerId::generate());
    store.register_owner(&Owner { serves: None, id: owner, machine: "web-01".into(), lease: FOR_EVER }).await.unwrap();
    let request =
        |waiting| LockRequest { waiting, ..LockRequest::new(owner, Target::Id(id), Purpose::Message { id: None }) };
    let gets = async |request: &LockRequest| matches!(store.lock(request).await.unwrap(), Attempt::Taken(_));

    // A busy machine makes some rounds slow. The fault makes them all slow.
    eventually("the second is served within its interval", || async {
        let (holder, first) = (request(None), request(Some(Waiting { waited: FOR_EVER, hold: FOR_EVER })));
        assert!(gets(&holder).await && !gets(&first).await);
        store.release(holder.lock).await.unwrap();
        let started = std::time::Instant::now();
        let (answer, ()) = tokio::join!(second.send::<Puppet>("a", count()), async {
            tokio::time::sleep(INTERVAL / 10).await;
            assert!(gets(&first).await);
            store.release(first.lock).await.unwrap();
        });
        answer.unwrap();
        started.elapsed() < INTERVAL
    })
    .await;
}

async fn a_holder_lets_go_of_an_idle_instance_for_a_waiter_only(db: Database) {
    let holder = host_with(settings(&db, OnLocked::NoRetry, FOR_EVER)).await;
    let (impatient, waiter) = (host_on(&db).await, host_with(settings(&db, OnLocked::BasicRetry, FOR_EVER)).await);
    holder.start::<Puppet>("a", count()).await.unwrap();

    assert_eq!(code(impatient.send::<Puppet>("a", count()).await), "locked");
    assert_eq!(holder.send::<Puppet>("a", count()).await, Ok(2));
    assert_eq!(waiter.send::<Puppet>("a", count()).await, Ok(3));
}

async fn a_holder_lets_go_between_the_steps_of_long_work(db: Database) {
    let (holder, waiter) = (host_on(&db).await, host_with(settings(&db, OnLocked::BasicRetry, Duration::ZERO)).await);
    holder.start::<Ledger>("a", Posting::Work { steps: u32::MAX, millis: 1 }).await.unwrap();
    assert_eq!(waiter.send::<Ledger>("a", Posting::add("x")).await, Ok(1));

    holder.shutdown().await;
    let done = Ledger::read(waiter.providers(), "a").await.work_done;
    eventually("the work goes on", || async { Ledger::read(waiter.providers(), "a").await.work_done > done }).await;
}

async fn an_idle_instance_is_released_after_unload_after(db: Database) {
    let host = host_with(settings(&db, OnLocked::NoRetry, Duration::from_millis(300))).await;
    let started = std::time::Instant::now();
    host.start::<Puppet>("a", count()).await.unwrap();

    eventually("the lock is free", || async { detail(host.providers(), "a").await.lock.is_none() }).await;
    assert!(started.elapsed() >= Duration::from_millis(300));
}
