//! Hosts that die or freeze, and instances that kill them.

use wfms::model::OwnerId;
use wfms::provider::protocol::{Attempt, LockRequest, Owner, Purpose, Target};

use super::farm::Node;
use super::*;
use crate::support::{LedgerHost, Posting, Signal, Wfms, on_both_stores};

on_both_stores!(
    i7_the_work_of_a_killed_host_is_taken_over_without_a_message,
    i3_a_host_frozen_past_its_lease_cannot_write,
    i8_an_instance_that_keeps_killing_its_host_is_faulted_and_its_neighbours_are_not,
    i8_a_suspect_waits_for_other_steps_unless_one_of_them_sent_the_message,
);

async fn i7_the_work_of_a_killed_host_is_taken_over_without_a_message(db: Database) {
    let (doomed, _other) =
        tokio::join!(Node::start(&db, "web-1", "no-retry", "0s"), Node::start(&db, "web-2", "no-retry", "0s"));
    let store = db.open().await;
    doomed.host.send("a", None, Posting::Work { steps: 50, millis: 40 }).await.unwrap();
    doomed.kill();

    reaches(&store, "a", Status::Idle).await;
    let done = detail(&store, "a").await;
    assert_eq!((Ledger::of(&done).work_done, done.instance.machine.as_deref()), (50, Some("web-2")));
}

async fn i3_a_host_frozen_past_its_lease_cannot_write(db: Database) {
    let server = Wfms::new(&db).set("host.lease", "3s");
    let other = host_with(settings(&db, OnLocked::AggressiveRetry, Duration::ZERO)).await;
    let frozen = LedgerHost::start(&server).await;

    let slow = frozen.send("a", None, Posting::Slow { entry: "stale".into(), millis: 2000 });
    let (answer, ()) = tokio::join!(slow, async {
        frozen.process.wait_for_output("slow step began").await;
        frozen.process.signal(Signal::SIGSTOP);
        assert_eq!(other.start::<Ledger>("a", Posting::add("fresh")).await, Ok(1));
        frozen.process.signal(Signal::SIGCONT);
    });
    assert_eq!(answer, Err("lock-lost".into()));
    assert_eq!(frozen.send("a", None, Posting::add("awake")).await, Ok(2));
    assert_eq!(Ledger::read(other.providers(), "a").await.entries, ["fresh", "awake"]);
}

/// The test plays the daemon, to wake all the instances at once after each death and without its backoff.
async fn i8_an_instance_that_keeps_killing_its_host_is_faulted_and_its_neighbours_are_not(db: Database) {
    let server = Wfms::new(&db).set("host.lease", "400ms");
    let store = db.open().await;
    let keys = ["left", "right", "poison"];
    let first = LedgerHost::start(&server).await;
    for key in &keys[..2] {
        first.send(key, None, Posting::Work { steps: u32::MAX, millis: 150 }).await.unwrap();
    }
    let _perhaps_unanswered = first.send("poison", None, Posting::Poison).await;
    first.process.wait_exit().await;

    let mut deaths = 1;
    while status(&store, "poison").await != Status::Faulted {
        let host = LedgerHost::start(&server).await;
        eventually("the host dies or faults the instance", || async {
            let prompts = keys.map(async |key| host.client.prompt(id_of(&store, key).await, "run").await);
            futures_util::future::join_all(prompts).await;
            !host.process.is_running() || status(&store, "poison").await == Status::Faulted
        })
        .await;
        deaths += u32::from(!host.process.is_running());
        assert!(deaths < 12, "the instance is never faulted");
    }
    assert!(deaths >= 7, "it was faulted after only {deaths} deaths");
    assert_eq!(detail(&store, "poison").await.instance.fault.unwrap().code, "crash-loop");
    for key in &keys[..2] {
        assert_eq!(status(&store, key).await, Status::Active);
    }
}

/// Has two owners die, one after the other, with the instance's lock.
async fn make_suspect(store: &Providers, key: &str) {
    let target = Target::Id(id_of(store, key).await);
    for _ in 0..2 {
        let owner = Owner {
            serves: None,
            id: OwnerId::generate(),
            machine: "doomed".into(),
            lease: Duration::from_millis(300),
        };
        let request = LockRequest::new(owner.id, target.clone(), Purpose::Run);
        eventually("the owner has the lock", || async {
            store.store.register_owner(&owner).await.unwrap();
            matches!(store.store.lock(&request).await, Ok(Attempt::Taken(_)))
        })
        .await;
    }
    eventually("its lease ends", || async { !detail(store, key).await.lock.unwrap().live }).await;
}

async fn i8_a_suspect_waits_for_other_steps_unless_one_of_them_sent_the_message(db: Database) {
    let host = host_with(settings(&db, OnLocked::AggressiveRetry, Duration::ZERO)).await;
    host.start::<Puppet>("suspect", count()).await.unwrap();

    make_suspect(host.providers(), "suspect").await;
    let neighbour = Stalled::on(&host, "neighbour").await;
    let mut waiting = Box::pin(host.send::<Puppet>("suspect", count()));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut waiting).await.is_err());
    assert_eq!((neighbour.finish().await, waiting.await), (Ok(1), Ok(2)));

    make_suspect(host.providers(), "suspect").await;
    let tell =
        Act::new(Box::new(|cx| Box::pin(async { Ok(cx.host().send::<Puppet>("suspect", count()).await.map(drop)?) })));
    assert_eq!(host.send::<Puppet>("neighbour", tell).await, Ok(2));
}
