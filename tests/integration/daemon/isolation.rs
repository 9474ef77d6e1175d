//! A service that hangs or is down harms neither the others nor its own backlog.

use wfms::model::{CommandState, Service};

use super::rig::{Store, instance_at, order, shop};
use crate::support::{Answer, Database, MockHost, Wfms, Worker, eventually, free_port, on_both_stores};

on_both_stores!(
    f18_a_hanging_service_with_a_backlog_delays_no_other,
    a_service_that_is_down_keeps_its_backlog_until_a_probe_gets_an_answer,
    a_service_without_a_listener_is_down_until_one_starts,
    a_hosts_own_refusals_do_not_mean_down,
);

async fn wait_for_down(store: &Store, down: &[Service]) {
    let listed = || async { store.0.status().await.unwrap().down_services == down };
    eventually(&format!("the services that are down are {down:?}"), listed).await;
}

fn orders() -> Service {
    Service::new("shop", "/orders").unwrap()
}

async fn f18_a_hanging_service_with_a_backlog_delays_no_other(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer_with(|request| if request.path.starts_with("/orders") { Answer::hang() } else { Answer::ok() });
    store.suspend_new(&order(), 3000).await;
    let _daemon = wfms.serve().await;
    host.wait_for_requests(64).await;
    store.suspend_new(&instance_at("shop", "/returns"), 200).await;
    store.wait_for_applied(200).await;
    assert_eq!(host.requests().len(), 64 + 200);
}

async fn a_service_that_is_down_keeps_its_backlog_until_a_probe_gets_an_answer(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.concurrency", 1).set("dispatch.retry_delay", "1h");
    host.answer(Answer::status(503));
    store.suspend_new(&order(), 100).await;
    let daemon = wfms.serve().await;
    wait_for_down(&store, &[orders()]).await;
    eventually("three probes", || async { host.probes().len() >= 3 }).await;
    assert_eq!((host.requests().len(), host.probes()[0].path.as_str()), (20, "/orders/_control"));
    assert_eq!(store.queue().await.iter().filter(|command| command.state == CommandState::Queued).count(), 80);

    host.answer_with(|request| if request.is_probe() { Answer::status(404) } else { Answer::ok() });
    store.wait_for_applied(80).await;
    wait_for_down(&store, &[]).await;
    assert_eq!(daemon.stderr().matches("the service is").count(), 2, "one line for down and one for up");
}

async fn a_service_without_a_listener_is_down_until_one_starts(db: Database) {
    let (store, port) = (Store::open(&db).await, free_port());
    let wfms = Wfms::new(&db).site("shop", format!("http://127.0.0.1:{port}")).set("dispatch.poll_interval", "100ms");
    let wfms = wfms.set("dispatch.retry_delay", "10ms").set("dispatch.max_attempts", 2);
    store.suspend_new(&order(), 300).await;
    let _daemon = wfms.serve().await;
    wait_for_down(&store, &[orders()]).await;
    // The commands that were already out go on with their attempts, and end.
    let only_fresh = || async { store.queue().await.iter().all(|command| command.state == CommandState::Queued) };
    eventually("only fresh commands are left", only_fresh).await;
    let kept = store.queue().await.len();
    assert!(kept >= 300 - 20 - 64, "only {kept} were kept");

    let worker = Worker::of(&db).await;
    let host = MockHost::start_on(port).await.with(worker);
    store.wait_until_empty().await;
    assert_eq!((host.requests().len(), store.errors().await.len()), (kept, 300 - kept));
}

async fn a_hosts_own_refusals_do_not_mean_down(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.max_attempts", 1);
    host.answer(Answer::problem(503, "unavailable", "the warehouse does not answer"));
    store.suspend_new(&order(), 200).await;
    let _daemon = wfms.serve().await;
    store.wait_until_empty().await;
    assert_eq!((host.requests().len(), host.probes().len()), (200, 0));
}
