//! Rust hosts, pulling and pushed.

use std::time::Duration;

use wfms::model::{Action, Awaited, Json, OnParentEnd, Status};
use wfms::{Client, Settings};

use super::*;
use crate::support::{Database, MockHost, PATIENCE, Signal, Wfms, detail, eventually_within, id_of, on_both_stores};

on_both_stores! {
    a_pulling_host_needs_no_daemon,
    a_pushed_host_gets_posts_and_children_through_its_control_endpoint,
    a_daemon_does_not_call_a_service_whose_hosts_all_pull,
    a_parent_joins_10000_children_through_a_kill,
    canceling_a_parent_of_10000_leaves_none_running,
    a_backlog_for_one_instance_delays_no_other,
    a_full_host_takes_no_more_steps_but_commands_get_through,
    a_host_that_keeps_an_idle_instance_hears_of_its_posts,
}

const LONG_WORK: Duration = Duration::from_secs(300);

async fn a_pulling_host_needs_no_daemon(db: Database) {
    let settings = Settings::for_store(db.url());
    let schedule = wfms::Schedule::of::<Family>("clock", "* * * * * *", Errand::Tick).unwrap().key("clock");
    let host = Family::host(&settings).schedule(schedule).pull().start().await.unwrap();
    let (client, store) = (Client::connect(&settings).await.unwrap(), host.providers());
    let reply = client.post_and_wait(&start("a", note(1)), PATIENCE).await.unwrap();
    assert_eq!(reply, Awaited::Reply(Json::of(&1).unwrap()));

    let id = client.find("family", "a").await.unwrap();
    client.command(id, Action::Suspend, None).await.unwrap();
    eventually("it is suspended", || async { detail(store, "a").await.instance.status == Status::Suspended }).await;
    client.post_all(&[start("a", Errand::Reject(String::new())), start("a", Errand::Finish(7))]).await.unwrap();
    assert_eq!(client.result_of(id, Duration::from_millis(200)).await, Ok(None));
    client.command(id, Action::Resume, None).await.unwrap();
    assert_eq!(client.result("family", "a", PATIENCE).await.unwrap().unwrap().result, Json::of(&7).ok());
    assert_eq!(inbox(store, true).await[0].failure.as_ref().unwrap().code, "unwanted");

    eventually("the clock has started", || async { count(store, &[("key", "clock")]).await == 1 }).await;
    eventually("it has ticked twice", || async { Family::read(store, "clock").await.notes.len() >= 2 }).await;
    host.shutdown().await;
}

async fn a_pushed_host_gets_posts_and_children_through_its_control_endpoint(db: Database) {
    let host = Family::host(&Settings::for_store(db.url())).start().await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let wfms = Wfms::new(&db).site(Family::SITE, format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, host.control_router()).into_future());
    host.client().post(&start("parent", Errand::Join(20))).await.unwrap();
    let _daemon = wfms.serve().await;
    assert_eq!(host.client().result("family", "parent", PATIENCE).await.unwrap().unwrap().result, Json::of(&210).ok());
}

async fn a_daemon_does_not_call_a_service_whose_hosts_all_pull(db: Database) {
    let (host, site) =
        (Family::host(&Settings::for_store(db.url())).pull().start().await.unwrap(), MockHost::start().await);
    let _daemon = Wfms::new(&db).site(Family::SITE, site.url()).serve().await;
    host.start::<Family>("parent", Errand::Join(200)).await.unwrap();
    assert!(host.client().result("family", "parent", PATIENCE).await.unwrap().is_some());
    assert_eq!(site.requests().len(), 0);
}

async fn a_parent_joins_10000_children_through_a_kill(db: Database) {
    let (wfms, store) = (Wfms::new(&db).set("host.lease", "2s"), db.open().await);
    let (first, client) = (Family::start_process(&wfms).await, Client::of(store.clone()));
    client.post(&start("parent", Errand::Join(10_000))).await.unwrap();
    eventually("some children have finished", || async { count(&store, &[("status", "completed")]).await > 500 }).await;
    first.signal(Signal::SIGKILL);
    let _second = Family::start_process(&wfms).await;
    let parent = client.result("family", "parent", LONG_WORK).await.unwrap().unwrap();
    assert_eq!(parent.result, Json::of(&(1..=10_000).sum::<u64>()).ok());
    assert_eq!(count(&store, &[("parent", &parent.id.to_string()), ("status", "completed")]).await, 10_000);
    assert_eq!(inbox(&store, true).await, []);
}

async fn canceling_a_parent_of_10000_leaves_none_running(db: Database) {
    let host = Family::host(&Settings::for_store(db.url())).pull().start().await.unwrap();
    let store = host.providers();
    host.start::<Family>("parent", Errand::Adopt(10_000, OnParentEnd::Cancel)).await.unwrap();
    host.client().command(id_of(store, "parent").await, Action::Cancel, None).await.unwrap();
    eventually_within(LONG_WORK, "all are canceled", || async {
        count(store, &[("status", "canceled")]).await == 10_001
    })
    .await;
    assert_eq!(count(store, &[]).await, 10_001);
}

async fn a_backlog_for_one_instance_delays_no_other(db: Database) {
    let mut settings = Settings::for_store(db.url());
    settings.host.max_steps = 1;
    let host = Family::host(&settings).pull().start().await.unwrap();
    let client = host.client();
    client.post_all(&vec![start("busy", Errand::Pause(100)); 2000]).await.unwrap();
    assert!(matches!(client.post_and_wait(&start("other", note(1)), PATIENCE).await, Ok(Awaited::Reply(_))));
    assert!(detail(host.providers(), "busy").await.waiting_messages > 1000);
}

async fn a_full_host_takes_no_more_steps_but_commands_get_through(db: Database) {
    let mut settings = Settings::for_store(db.url());
    settings.host.max_steps = 2;
    let host = Family::host(&settings).pull().start().await.unwrap();
    let (client, store) = (host.client(), host.providers());
    let locks = || async { store.status().await.unwrap().farm.hosts[0].locks };
    client.post_all(&["a", "b"].map(|key| start(key, Errand::Pause(600_000)))).await.unwrap();
    eventually("both run", || async { locks().await == 2 }).await;
    let waited = client.post_and_wait(&start("c", Errand::Finish(1)), Duration::from_millis(500)).await;
    assert_eq!((waited, locks().await), (Ok(Awaited::Pending), 2));
    client.command(id_of(store, "a").await, Action::Terminate, None).await.unwrap();
    assert!(client.result("family", "c", PATIENCE).await.unwrap().is_some());
}

async fn a_host_that_keeps_an_idle_instance_hears_of_its_posts(db: Database) {
    let mut settings = Settings::for_store(db.url());
    settings.host.unload_after = Duration::from_hours(1);
    let host = Family::host(&settings).pull().start().await.unwrap();
    host.start::<Family>("a", note(1)).await.unwrap();
    assert!(matches!(host.client().post_and_wait(&start("a", note(2)), PATIENCE).await, Ok(Awaited::Reply(_))));
}
