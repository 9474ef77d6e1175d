//! Only the store can say that a command was applied or that an instance has run, whatever a site answers.

use serde_json::Value;
use tokio::net::TcpListener;
use wfms::model::{Action, NewInstance, Outcome, OwnerId, Request, Status};
use wfms::provider::protocol::{LockRequest, Owner, Purpose, Target};
use wfms::{Host, Settings};

use super::rig::{Store, order, shop};
use crate::support::{Answer, Database, MockHost, PATIENCE, Signal, Wfms, eventually, on_both_stores};

on_both_stores!(
    q5_a_server_that_answers_200_to_everything_applies_nothing,
    q5_a_command_gets_through_once_a_host_answers_in_its_place,
    q5_a_holder_that_saves_after_the_2xx_leaves_no_failure,
    q5_the_2xx_for_a_command_that_was_replaced_is_no_failure,
    i7_a_2xx_that_leaves_an_instance_unrun_is_shown_until_it_runs,
    check_tells_a_host_from_a_web_server,
);

async fn wait_for_sample(wfms: &Wfms, sample: &str) {
    let token = wfms.run(&["token", "create", "scraper", "--role", "viewer"]).await.success().stdout;
    wfms::tls::install_provider();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let scrape = async || {
        let response = http.get(wfms.api_url() + "/metrics").bearer_auth(token.trim()).send().await.unwrap();
        response.text().await.unwrap()
    };
    eventually(sample, || async { scrape().await.contains(sample) }).await;
    assert!(!scrape().await.contains(r#"outcome="applied""#));
}

async fn q5_a_server_that_answers_200_to_everything_applies_nothing(db: Database) {
    let (store, server) = (Store::open(&db).await, MockHost::start().await);
    let wfms = Wfms::new(&db).site("shop", server.url()).set("dispatch.retry_delay", "5ms");
    let id = store.seed(&order(), 1).await[0];
    let daemon = wfms.serve().await;

    let said = wfms.run(&["terminate", &id.to_string(), "--wait"]).await.exits_with(1).stdout;
    assert!(said.contains(&format!("not-applied: {}/orders/_control answered 200 OK", server.url())), "{said}");
    let shown = store.0.show(id, false).await.unwrap();
    assert!(shown.detail.instance.status == Status::Idle && shown.why.contains("other web server"), "{shown:?}");
    let error = store.wait_for_failure().await;
    assert_eq!((error.code.as_str(), error.attempts), ("not-applied", 5));
    assert_eq!(store.history().await[0].outcome, Outcome::Failed);
    daemon.wait_for_output("gave up on terminate").await;
    wait_for_sample(&wfms, r#"wfms_not_applied_total{path="/orders",site="shop"} 5"#).await;
}

async fn q5_a_command_gets_through_once_a_host_answers_in_its_place(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let mut answers = [Answer::status(200), Answer::status(202)].into_iter();
    host.answer_with(move |_| answers.next().unwrap_or_else(Answer::ok));
    let id = store.suspend_new(&order(), 1).await[0];
    let wfms = wfms.set("dispatch.retry_delay", "10ms");
    let daemon = wfms.serve().await;
    store.wait_for_applied(1).await;
    assert_eq!(store.0.query.get(id, false).await.unwrap().instance.status, Status::Suspended);
    assert_eq!((host.requests().len(), store.errors().await), (3, vec![]));
    daemon.wait_for_output("not-applied at shop/orders").await;
}

async fn q5_a_holder_that_saves_after_the_2xx_leaves_no_failure(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer(Answer::status(200));
    let id = store.suspend_new(&order(), 1).await[0];
    let holder = Owner { serves: None, id: OwnerId::generate(), machine: "web-02".into(), lease: PATIENCE };
    store.0.store.register_owner(&holder).await.unwrap();
    let attempt = store.0.store.lock(&LockRequest::new(holder.id, Target::Id(id), Purpose::Control)).await.unwrap();
    let wfms::provider::protocol::Attempt::Taken(held) = attempt else { panic!("{attempt:?}") };
    let _daemon = wfms.serve().await;
    eventually("the attempt has failed", || async { !store.errors().await.is_empty() }).await;

    store.0.store.save(&held.prepare_command(&store.queue().await[0])).await.unwrap();
    store.wait_for_applied(1).await;
    assert_eq!(store.errors().await, []);
}

async fn q5_the_2xx_for_a_command_that_was_replaced_is_no_failure(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer(Answer::hang());
    let id = store.suspend_new(&order(), 1).await;
    let wfms = wfms.set("dispatch.max_attempts", 1);
    let daemon = wfms.serve().await;
    host.wait_for_requests(1).await;
    store.enqueue(&Request { force: true, ..Request::new(Action::Terminate, "test") }, &id).await;
    host.release();
    store.wait_until_empty().await;
    daemon.signal(Signal::SIGTERM);
    daemon.wait_exit().await;
    let outcomes: Vec<_> = store.history().await.iter().map(|entry| entry.outcome).collect();
    assert_eq!((outcomes, store.errors().await), (vec![Outcome::Applied, Outcome::Replaced], vec![]));
    assert!(!daemon.stderr().contains("not-applied"), "{}", daemon.stderr());
}

async fn i7_a_2xx_that_leaves_an_instance_unrun_is_shown_until_it_runs(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    host.answer(Answer::status(200));
    let id = store.seed(&NewInstance { status: Some(Status::Active), ..order() }, 1).await[0];
    let daemon = wfms.serve().await;
    let why = async || store.0.show(id, false).await.unwrap().why;
    eventually("show gives the failure", || async { why().await.contains("not-applied") }).await;
    daemon.wait_for_output("not-applied at shop/orders").await;
    wait_for_sample(&wfms, r#"wfms_not_applied_total{path="/orders",site="shop"}"#).await;

    host.answer(Answer::ok());
    eventually("it has run", || async { why().await == "It waits for a message." }).await;
}

async fn check_tells_a_host_from_a_web_server(db: Database) {
    let check = async |url: &str, status| -> Value {
        Wfms::new(&db).site("shop", url).run(&["check", "--json"]).await.exits_with(status).json()["sites"][0].take()
    };
    let (store, server) = (Store::open(&db).await, MockHost::start().await);
    assert!(check(server.url(), 0).await["unconfirmed"].is_string(), "no path is known yet");
    store.seed(&order(), 1).await;
    assert_eq!(check(server.url(), 1).await["code"], "not-a-host");
    server.answer(Answer::status(401));
    assert_eq!(check(server.url(), 1).await["code"], "http-401");
    // A host in another language may well answer so.
    for answer in [Answer::status(404), Answer::problem(503, "unavailable", "the daemon does not answer")] {
        server.answer(answer);
        assert!(check(server.url(), 0).await["unconfirmed"].is_string());
    }

    let host = Host::builder(Settings::for_store(db.url()), "shop", "/orders").start().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let with_a_catch_all = host.control_router().fallback(async || "Welcome");
    tokio::spawn(axum::serve(listener, with_a_catch_all).into_future());
    assert_eq!(check(&url, 0).await, serde_json::json!({"name": "shop", "ok": true}));
    assert_eq!(check(&format!("{url}/elsewhere"), 1).await["code"], "not-a-host");
}
