//! Messages: durability, repeats, keys, and taking turns inside one host.

use futures_util::future::join_all;
use serde_json::json;
use wfms::host::Address;

use super::*;
use crate::support::{Posting, on_both_stores};

on_both_stores!(
    i2_a_reply_means_that_the_state_is_saved_and_the_lock_free,
    i2_a_repeated_message_id_gets_the_same_reply_without_a_step,
    i11_hosts_that_start_one_key_at_once_share_one_instance,
    i11_a_key_names_one_instance_of_each_workflow,
    i12_a_finished_instance_stays_and_keeps_its_key,
    messages_by_key_and_by_id_take_turns_under_no_retry,
    messages_get_in_between_the_steps_of_long_work,
    a_key_that_was_given_up_no_longer_leads_to_the_instance_in_memory,
    a_sender_that_goes_away_leaks_no_lock,
    a_step_can_send_to_another_instance,
    a_message_that_cannot_be_delivered_says_why,
);

async fn i2_a_reply_means_that_the_state_is_saved_and_the_lock_free(db: Database) {
    let (host, store) = (host_on(&db).await, db.open().await);
    let describe = act(|cx| {
        cx.set_property("customer", "acme");
        cx.waiting_for(["payment"]);
        cx.set_timer("remind", FOR_EVER);
        Ok(())
    });
    assert_eq!(host.start::<Puppet>("a", describe).await, Ok(1));

    let saved = detail(&store, "a").await;
    assert_eq!(saved.lock, None);
    let instance = saved.instance;
    assert_eq!((instance.status, instance.state.unwrap().text()), (Status::Idle, r#"{"count":1}"#));
    assert_eq!((&*instance.properties["customer"], &instance.waiting_for[0]), (&json!("acme"), &"payment".to_owned()));
    assert!((3500..=3600).contains(&(instance.timers["remind"] - saved.now).num_seconds()));
}

async fn i2_a_repeated_message_id_gets_the_same_reply_without_a_step(db: Database) {
    let (first, second) = (host_on(&db).await, host_on(&db).await);
    assert_eq!(first.start_once::<Ledger>("a", "m1", Posting::add("x")).await, Ok(1));
    assert_eq!(first.send_once::<Ledger>("a", "m2", Posting::add("y")).await, Ok(2));
    first.send::<Ledger>("a", Posting::Complete).await.unwrap();

    assert_eq!(second.send_once::<Ledger>("a", "m1", Posting::add("x")).await, Ok(1));
    assert_eq!(Ledger::read(first.providers(), "a").await.entries, ["x", "y"]);
}

async fn i11_hosts_that_start_one_key_at_once_share_one_instance(db: Database) {
    let hosts = join_all((0..3).map(|_| host_with(settings(&db, OnLocked::AggressiveRetry, Duration::ZERO)))).await;
    for key in ["a", "b", "c", "d", "e"] {
        let counts = join_all(hosts.iter().map(|host| host.start::<Puppet>(key, count()))).await;
        let mut counts: Vec<u32> = counts.into_iter().map(Result::unwrap).collect();
        counts.sort_unstable();
        assert_eq!(counts, [1, 2, 3]);
    }
}

async fn i11_a_key_names_one_instance_of_each_workflow(db: Database) {
    let host = host_on(&db).await;
    let add_key = |key: &'static str| act(move |cx| Ok(key).map(|key| cx.add_key(key)));
    host.start::<Puppet>("a", add_key("alias")).await.unwrap();
    assert_eq!(host.send::<Puppet>("alias", count()).await, Ok(2));

    assert_eq!(code(host.start::<Puppet>("b", add_key("alias")).await), "key-taken");
    assert_eq!(host.start::<Puppet>("b", count()).await, Ok(1), "the refused step left no trace");
    assert_eq!(host.start::<Ledger>("alias", Posting::add("x")).await, Ok(1));
}

async fn i12_a_finished_instance_stays_and_keeps_its_key(db: Database) {
    let host = host_on(&db).await;
    host.start::<Ledger>("a", Posting::add("x")).await.unwrap();
    host.send::<Ledger>("a", Posting::Complete).await.unwrap();

    assert_eq!(code(host.start::<Ledger>("a", Posting::add("y")).await), "finished");
    assert_eq!(status(host.providers(), "a").await, Status::Completed);
    assert_eq!(Ledger::read(host.providers(), "a").await.entries, ["x"]);
}

async fn messages_by_key_and_by_id_take_turns_under_no_retry(db: Database) {
    let host = host_on(&db).await;
    host.start::<Puppet>("a", act(|cx| Ok("alias").map(|key| cx.add_key(key)))).await.unwrap();
    let names: [Address; 3] = ["a".into(), "alias".into(), id_of(host.providers(), "a").await.into()];

    let senders = names.iter().cycle().take(6).map(async |name| {
        let mut counts = Vec::new();
        for _ in 0..30 {
            counts.push(host.send::<Puppet>(name.clone(), count()).await.unwrap());
        }
        counts
    });
    let mut counts = join_all(senders).await.concat();
    counts.sort_unstable();
    assert_eq!(counts, (2..=181).collect::<Vec<_>>());
}

async fn messages_get_in_between_the_steps_of_long_work(db: Database) {
    let host = host_on(&db).await;
    host.start::<Ledger>("a", Posting::Work { steps: u32::MAX, millis: 1 }).await.unwrap();
    for n in 1..=5 {
        assert_eq!(host.send::<Ledger>("a", Posting::add("x")).await, Ok(n));
    }
    let done = Ledger::read(host.providers(), "a").await.work_done;
    eventually("the work goes on", || async { Ledger::read(host.providers(), "a").await.work_done > done }).await;
}

async fn a_key_that_was_given_up_no_longer_leads_to_the_instance_in_memory(db: Database) {
    let host = host_with(settings(&db, OnLocked::NoRetry, FOR_EVER)).await;
    let rename = act(|cx| {
        cx.remove_key("a");
        cx.add_key("b");
        Ok(())
    });
    host.start::<Puppet>("a", rename).await.unwrap();

    assert_eq!(code(host.send::<Puppet>("a", count()).await), "not-found");
    assert_eq!(host.start::<Puppet>("a", count()).await, Ok(1));
    assert_eq!(host.send::<Puppet>("b", count()).await, Ok(2));
}

async fn a_sender_that_goes_away_leaks_no_lock(db: Database) {
    let host = host_on(&db).await;
    let step = Stalled::on(&host, "a").await;
    step.answer.abort();
    assert!(step.answer.await.unwrap_err().is_cancelled());
    step.end.send(()).unwrap();

    eventually("the lock is free", || async { detail(host.providers(), "a").await.lock.is_none() }).await;
    assert_eq!(host.send::<Puppet>("a", count()).await, Ok(2));
}

async fn a_step_can_send_to_another_instance(db: Database) {
    let host = host_on(&db).await;
    let tell = Act::new(Box::new(|cx| {
        Box::pin(async { Ok(cx.host().start::<Ledger>("b", Posting::add("x")).await.map(drop)?) })
    }));
    host.start::<Puppet>("a", tell).await.unwrap();
    assert_eq!(Ledger::read(host.providers(), "b").await.entries, ["x"]);
}

async fn a_message_that_cannot_be_delivered_says_why(db: Database) {
    let host = host_on(&db).await;
    host.start::<Ledger>("a", Posting::add("x")).await.unwrap();
    let ledger = id_of(host.providers(), "a").await;

    assert_eq!(code(host.send::<Puppet>("nobody", count()).await), "not-found");
    assert_eq!(code(host.send::<Puppet>(InstanceId::generate(), count()).await), "not-found");
    assert_eq!(code(host.send::<Puppet>(ledger, count()).await), "not-found");
    assert_eq!(code(host.start::<Puppet>("", count()).await), "invalid");
    assert_eq!(code(host.start::<Puppet>("nul\0", count()).await), "invalid");
    assert_eq!(code(host.start_once::<Puppet>("b", "m".repeat(513), count()).await), "too-large");
    assert_eq!(host.send::<Ledger>(ledger, Posting::add("y")).await, Ok(2));
}

#[tokio::test]
async fn a_line_of_messages_is_kept_up_to_its_limit_and_refused_past_it() {
    const LIMIT: usize = 10_000;
    let db = Database::sqlite();
    let host = host_with(settings(&db, OnLocked::NoRetry, Duration::ZERO)).await;
    let step = Stalled::on(&host, "a").await;
    let mut waiting = Vec::new();
    for sent in 0..3 * LIMIT {
        let mut sending = Box::pin(host.send::<Puppet>("a", count()));
        match futures_util::FutureExt::now_or_never(&mut sending) {
            None => waiting.push(sending),
            Some(answer) => assert!(sent >= LIMIT && answer.unwrap_err().to_string().contains("10000 messages")),
        }
    }
    assert_eq!(waiting.len(), LIMIT);

    // The other senders go away, which spares the test their saves.
    let last = waiting.pop().unwrap();
    drop(waiting);
    assert_eq!((step.finish().await, last.await), (Ok(1), Ok(2)));
}
