//! What the daemon sends to a control endpoint, and what it makes of the answers.

use serde_json::json;
use wfms::model::{Action, Request, limits};

use super::rig::{Store, instance_at, order, shop};
use crate::support::{Answer, Database, MockHost, Process, Wfms, free_port, on_both_stores};

on_both_stores!(
    the_request_goes_to_the_sites_url_and_the_virtual_path,
    f10_a_huge_or_binary_reply_is_cut_short_and_holds_up_nothing,
    f20_a_redirect_is_a_failure,
    a_host_that_does_not_answer_in_time_is_a_timeout,
    a_closed_port_is_unreachable,
);

async fn the_request_goes_to_the_sites_url_and_the_virtual_path(db: Database) {
    let (store, host) = (Store::open(&db).await, MockHost::of(&db).await);
    let wfms = Wfms::new(&db).site("Default Web Site", format!("{}/app/", host.url()));
    let id = store.seed(&instance_at("Default Web Site", "/eu west//orders?/"), 1).await[0];
    let request = Request { reason: Some("fraud \"check\"\n".into()), ..Request::new(Action::Cancel, "test") };
    let command = store.enqueue(&request, &[id]).await[0];
    let _daemon = wfms.serve().await;
    store.wait_for_applied(1).await;
    let [sent] = host.requests().try_into().unwrap();
    assert_eq!(format!("{} {}", sent.method, sent.path), format!("POST /app/eu%20west/orders%3F/_control/{id}/cancel"));
    assert_eq!(sent.headers["content-type"], "application/json");
    assert!(!sent.headers.contains_key("authorization"));
    let (reason, site, path) = (request.reason, "Default Web Site", "/eu west//orders?/");
    assert_eq!(sent.body, json!({"command": command, "attempt": 1, "reason": reason, "site": site, "path": path}));
}

async fn f10_a_huge_or_binary_reply_is_cut_short_and_holds_up_nothing(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.max_attempts", 1);
    let mut answers = [
        Answer::status(500).body("<p>Oops</p>".repeat(1 << 20)),
        Answer::status(500).body(&b"\0\xff\xfe"[..]),
        Answer::problem(500, "a\0b", &"\x1b[2J\nERROR forged\0".repeat(1000)),
        Answer::ok().body(vec![0; 10 << 20]),
    ]
    .into_iter();
    host.answer_with(move |_| answers.next().unwrap_or_else(Answer::ok));
    store.suspend_new(&order(), 10).await;
    let daemon = wfms.serve().await;
    store.wait_until_empty().await;
    daemon.wait_for_output("forged").await;
    let errors = store.errors().await;
    assert_eq!(errors.len(), 3);
    assert!(errors.iter().all(|error| error.message.len() <= limits::REASON_BYTES));
    let log = daemon.stderr();
    assert!(log.contains(r"\u{1b}[2J\nERROR forged"), "{log}");
    assert!(log.chars().all(|c| c == '\n' || !c.is_control()), "{log}");
}

async fn f20_a_redirect_is_a_failure(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let (wfms, login) = (wfms.set("dispatch.max_attempts", 1), MockHost::start().await);
    host.answer(Answer::status(302).header("location", &format!("{}/login", login.url())));
    store.suspend_new(&order(), 1).await;
    let _daemon = wfms.serve().await;
    assert_eq!(store.wait_for_failure().await.code, "http-302");
    assert_eq!(login.requests().len(), 0);
}

#[tokio::test]
async fn f20_proxy_variables_are_ignored() {
    let db = Database::sqlite();
    let ((store, host, wfms), proxy) = (shop(&db).await, MockHost::start().await);
    store.suspend_new(&order(), 1).await;
    let variables = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, proxy.url()));
    let _daemon =
        Process::spawn(wfms.command(&["serve"]).envs(variables).env_remove("NO_PROXY").env_remove("no_proxy"));
    store.wait_for_applied(1).await;
    assert_eq!((host.requests().len(), proxy.requests().len()), (1, 0));
}

async fn a_host_that_does_not_answer_in_time_is_a_timeout(db: Database) {
    let (store, host, wfms) = shop(&db).await;
    let wfms = wfms.set("dispatch.max_attempts", 1).set("dispatch.request_timeout", "2s");
    host.answer(Answer::hang());
    store.suspend_new(&order(), 1).await;
    let _daemon = wfms.serve().await;
    let error = store.wait_for_failure().await;
    assert_eq!([error.code, error.message], ["timeout", &format!("{} did not answer within 2s", host.url())]);
}

async fn a_closed_port_is_unreachable(db: Database) {
    let (store, url) = (Store::open(&db).await, format!("http://127.0.0.1:{}", free_port()));
    let wfms = Wfms::new(&db).site("shop", &url).set("dispatch.max_attempts", 1);
    store.suspend_new(&order(), 1).await;
    let _daemon = wfms.serve().await;
    let error = store.wait_for_failure().await;
    assert_eq!(error.code, "unreachable");
    assert!(error.message.starts_with(&format!("cannot reach {url}: Connection refused")), "{}", error.message);
}
