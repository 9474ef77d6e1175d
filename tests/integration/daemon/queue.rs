//! The daemon's side of the queue rules.

use std::time::Duration;

use serde_json::Value;
use wfms::daemon::Daemon;
use wfms::model::{Action, Code, CommandState, Outcome, Request};
use wfms::settings::{Overrides, Settings};

use super::rig::{instance_at, order, shop};
use crate::support::{Answer, Database, Signal, Wfms, eventually, on_both_stores};

on_both_stores!(
    q2_commands_are_delivered_oldest_first,
    q2_a_notification_starts_a_delivery_without_a_poll,
    f5_polling_alone_finds_commands_and_new_services,
    q3_a_command_in_flight_yields_only_to_a_forced_terminate,
    q4_the_claim_of_a_killed_daemon_runs_out_and_counts_as_an_attempt,
    q4_the_report_of_a_frozen_daemon_changes_nothing,
    q6_a_command_gets_five_attempts_ever_further_apart,
    q6_not_yet_costs_no_attempt,
    q6_finished_ends_the_command_at_once,
    q7_the_error_log_holds_the_last_failure_until_a_success,
    q8_no_more_is_claimed_than_there_are_free_slots,
    q8_a_few_hanging_calls_do_not_stall_the_rest,
    q8_concurrency_below_the_batch_size_still_empties_the_queue,
    q9_only_configured_sites_are_served_whatever_their_letter_case,
);

fn attempts(requests: &[crate::support::Request]) -> Vec<Value> {
    requests.iter().map(|request| request.body["attempt"].clone()).collect()
}

async fn q2_commands_are_delivered_oldest_first(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let mut ids = store.seed(&order(), 30).await;
    fastrand::Rng::with_seed(2).shuffle(&mut ids);
    for id in &ids {
        store.enqueue(&Request::new(Action::Suspend, "test"), &[*id]).await;
    }
    let wfms = wfms.set("dispatch.concurrency", 1);
    let _daemon = wfms.serve().await;
    store.wait_for_applied(30).await;
    let delivered: Vec<_> = host.requests().iter().map(|request| request.instance().parse().unwrap()).collect();
    assert_eq!(ids, delivered);
}

async fn q2_a_notification_starts_a_delivery_without_a_poll(db: Database) {
    let (store, _host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.poll_interval", "1h");
    let _daemon = wfms.serve().await;
    // The first and the last are for services that the daemon has not heard of.
    for (count, path) in (1..).zip(["/orders", "/orders", "/returns"]) {
        store.suspend_new(&instance_at("shop", path), 1).await;
        store.wait_for_applied(count).await;
    }
}

async fn f5_polling_alone_finds_commands_and_new_services(db: Database) {
    let (store, _host, wfms) = shop(&db).await;
    let settings = Settings::load_with(Overrides { config: Some(wfms.settings_file()), store: None }).unwrap();
    // It listens to another store, where nothing ever happens.
    let mut deaf = db.open().await;
    deaf.store = Database::at("memory:").open().await.store;
    let daemon = Daemon::start(settings, deaf).await.unwrap();
    for (count, path) in (1..).zip(["/orders", "/orders", "/returns"]) {
        store.suspend_new(&instance_at("shop", path), 1).await;
        store.wait_for_applied(count).await;
    }
    daemon.drain().await;
}

async fn q3_a_command_in_flight_yields_only_to_a_forced_terminate(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer_with(|request| if request.action() == "suspend" { Answer::hang() } else { Answer::ok() });
    let id = store.suspend_new(&order(), 1).await[0];
    let daemon = wfms.serve().await;
    host.wait_for_requests(1).await;
    let terminate = Request::new(Action::Terminate, "test");
    assert_eq!(store.0.operate_on(&terminate, id).await.unwrap_err().code, Code::Busy);
    store.enqueue(&Request { force: true, ..terminate }, &[id]).await;
    store.wait_until_empty().await;
    host.release();
    daemon.signal(Signal::SIGTERM);
    daemon.wait_exit().await;
    let ended: Vec<_> = store.history().await.iter().map(|entry| (entry.action, entry.outcome)).collect();
    assert_eq!(ended, [(Action::Terminate, Outcome::Applied), (Action::Suspend, Outcome::Replaced)]);
}

async fn q4_the_claim_of_a_killed_daemon_runs_out_and_counts_as_an_attempt(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.lock_timeout", "4s").set("dispatch.request_timeout", "3900ms");
    host.answer(Answer::hang());
    let first = wfms.serve().await;
    store.suspend_new(&order(), 1).await;
    host.wait_for_requests(1).await;
    drop(first);
    let [claimed] = store.queue().await.try_into().unwrap();
    assert_eq!(claimed.state, CommandState::Locked);

    host.release();
    let _second = wfms.serve().await;
    store.wait_for_applied(1).await;
    assert_eq!(attempts(&host.requests()), [1, 2]);
    assert!(store.history().await[0].ended_at >= claimed.next_attempt_at.unwrap());
}

async fn q4_the_report_of_a_frozen_daemon_changes_nothing(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let hasty = wfms.set("dispatch.lock_timeout", "3s").set("dispatch.request_timeout", "2900ms");
    // It makes no further claims, so it is not frozen while it holds SQLite's write lock.
    let hasty = hasty.set("dispatch.poll_interval", "1h").set("dispatch.concurrency", 1);
    host.answer(Answer::hang());
    let frozen = hasty.serve().await;
    store.suspend_new(&order(), 1).await;
    host.wait_for_requests(1).await;
    frozen.signal(Signal::SIGSTOP);

    let patient = Wfms::new(&db).site("shop", host.url());
    let _second = patient.serve().await;
    host.wait_for_requests(2).await;
    let before = (store.queue().await, store.errors().await);
    frozen.signal(Signal::SIGCONT);
    frozen.signal(Signal::SIGTERM);
    assert!(frozen.wait_exit().await.success());
    assert_eq!((store.queue().await, store.errors().await), before);
    host.release();
    store.wait_for_applied(1).await;
}

async fn q6_a_command_gets_five_attempts_ever_further_apart(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    // Without polls, only the daemon's own note of each retry brings it back.
    let wfms = wfms.set("dispatch.retry_delay", "20ms").set("dispatch.poll_interval", "1h");
    host.answer(Answer::status(500));
    store.suspend_new(&order(), 1).await;
    let daemon = wfms.serve().await;
    let error = store.wait_for_failure().await;
    assert_eq!((error.code.as_str(), error.attempts), ("http-500", 5));
    assert_eq!(store.history().await[0].outcome, Outcome::Failed);
    let requests = host.requests();
    assert_eq!(attempts(&requests), [1, 2, 3, 4, 5]);
    for (pair, least) in requests.windows(2).zip([20, 80, 320, 1280]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(least), "sooner than {least} ms");
    }
    daemon.wait_for_output("gave up on suspend").await;
}

async fn q6_not_yet_costs_no_attempt(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.retry_delay", "10ms").set("dispatch.max_attempts", 1);
    let mut refusals = ["locked", "too-new", "locked"].into_iter();
    host.answer_with(move |_| refusals.next().map_or_else(Answer::ok, |code| Answer::problem(409, code, "not yet")));
    store.suspend_new(&order(), 1).await;
    let _daemon = wfms.serve().await;
    store.wait_for_applied(1).await;
    assert_eq!(attempts(&host.requests()), [1; 4]);
}

async fn q6_finished_ends_the_command_at_once(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer(Answer::problem(409, "finished", "it has completed"));
    store.suspend_new(&order(), 1).await;
    let _daemon = wfms.serve().await;
    let error = store.wait_for_failure().await;
    assert_eq!((error.code.as_str(), error.attempts, host.requests().len()), ("finished", 1, 1));
}

async fn q7_the_error_log_holds_the_last_failure_until_a_success(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.retry_delay", "10ms").set("machine", "web-07");
    let mut failures = [Answer::status(500), Answer::problem(422, "no-stock", "the shelf is empty")].into_iter();
    host.answer_with(move |_| failures.next().unwrap_or_else(Answer::hang));
    let id = store.suspend_new(&order(), 1).await[0];
    let _daemon = wfms.serve().await;
    host.wait_for_requests(3).await;
    let [error] = store.errors().await.try_into().unwrap();
    assert_eq!((error.instance, error.action, error.attempts, error.gave_up), (id, Action::Suspend, 2, false));
    assert_eq!([error.code, error.message, error.machine], ["no-stock", "the shelf is empty", "web-07"]);
    host.release();
    store.wait_for_applied(1).await;
    assert_eq!(store.errors().await, []);
}

async fn q8_no_more_is_claimed_than_there_are_free_slots(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.concurrency", 25);
    host.answer_with(|request| if request.path.starts_with("/orders") { Answer::hang() } else { Answer::ok() });
    store.suspend_new(&order(), 100).await;
    let _daemon = wfms.serve().await;
    host.wait_for_requests(25).await;
    // Another service's round trip gives the daemon time to claim more, if it were going to.
    store.suspend_new(&instance_at("shop", "/returns"), 1).await;
    store.wait_for_applied(1).await;
    let states: Vec<_> = store.queue().await.iter().map(|command| command.state).collect();
    assert_eq!(states, [vec![CommandState::Locked; 25], vec![CommandState::Queued; 75]].concat());
    host.release();
    store.wait_for_applied(101).await;
    assert_eq!(host.requests().len(), 101);
}

async fn q8_a_few_hanging_calls_do_not_stall_the_rest(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.concurrency", 12).set("dispatch.poll_interval", "1h");
    let mut hanging = 0..11;
    host.answer_with(move |_| hanging.next().map_or_else(Answer::ok, |_| Answer::hang()));
    store.suspend_new(&order(), 111).await;
    let _daemon = wfms.serve().await;
    store.wait_for_applied(100).await;
}

async fn q8_concurrency_below_the_batch_size_still_empties_the_queue(db: Database) {
    let (store, _host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.concurrency", 3).set("dispatch.poll_interval", "1h");
    store.suspend_new(&order(), 100).await;
    let _daemon = wfms.serve().await;
    store.wait_for_applied(100).await;
}

async fn q9_only_configured_sites_are_served_whatever_their_letter_case(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let unserved = store.suspend_new(&instance_at("depot", "/orders"), 1).await[0];
    store.suspend_new(&instance_at("SHOP", "/orders"), 1).await;
    let _daemon = wfms.serve().await;
    store.wait_for_applied(1).await;
    let [waiting] = store.queue().await.try_into().unwrap();
    assert_eq!((waiting.instance, waiting.state, host.requests().len()), (unserved, CommandState::Queued, 1));
    eventually("status names the site", || async { store.0.status().await.unwrap().unserved_sites == ["depot"] }).await;
}
