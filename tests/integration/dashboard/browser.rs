//! An operator at work in a real browser.

use fantoccini::Locator;
use serde_json::json;
use wfms::model::{PageRequest, Role};

use super::{Dashboard, chromium::Chromium, faulted};
use crate::support::Database;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_operator_finds_the_faulted_orders_resumes_them_all_and_watches_the_count_fall() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    dashboard.add(120, faulted("gateway-timeout")).await;
    dashboard.add(3, faulted("bad-total")).await;
    let browser = Chromium::start().await;
    browser.open(&dashboard.url).await;
    browser.type_into("[name=token]", &format!("{}\n", dashboard.token(Role::Operator).await)).await;
    browser.sees(".tile.faulted strong", "123").await;
    let overview = browser.client.window().await.unwrap();

    // The overview stays open in its tab, so only its own refresh can change it.
    let tab = browser.client.new_window(true).await.unwrap().handle;
    browser.client.switch_to_window(tab).await.unwrap();
    browser.open(&dashboard.url).await;
    browser.click(".ranking a[href$='fault=gateway-timeout']").await;
    browser.sees("#total", "120 instances").await;
    browser.follow("Resume all").await;
    browser.sees("h1", "Resume 120 instances?").await;
    browser.type_into("[name=reason]", "the gateway is back").await;
    browser.click("#confirm").await;
    browser.sees(".tile.applied strong", "120").await;
    browser.sees("h1 .badge", "done").await;
    browser.client.switch_to_window(overview).await.unwrap();
    browser.sees(".tile.faulted strong", "3").await;

    browser.click(".tile.faulted").await;
    browser.sees("#total", "3 instances").await;
    browser.click(".tick-all").await;
    browser.sees(".ticked", "3").await;
    browser.click("button[value=resume]").await;
    browser.click("#confirm").await;
    browser.sees(".tile.applied strong", "3").await;
    browser.follow("Overview").await;
    browser.sees(".tile.faulted strong", "0").await;

    assert_eq!(dashboard.count("status", "idle").await, 123);
    let first = dashboard.providers.query.history(None, PageRequest::first(200)).await.unwrap().items.pop().unwrap();
    assert_eq!((first.actor.as_str(), first.reason.as_deref()), ("operator", Some("the gateway is back")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn markup_in_a_reason_key_or_property_stays_text() {
    let markup = |place: &str| format!("\"'></title></pre><img class=injected src=x onerror=alert(1)>{place}&amp;");
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let order = json!({"keys": [markup("key")], "properties": {markup("name"): markup("value")}, "state": {"a": markup("state")}});
    let id = dashboard.add(1, order).await[0];
    let browser = Chromium::start().await;
    let assert_plain = async || assert!(browser.client.find_all(Locator::Css(".injected")).await.unwrap().is_empty());

    browser.open(&format!("{}/sign-in?token={}", dashboard.url, dashboard.token(Role::Operator).await)).await;
    let traces = browser.client.execute("return [location.href, document.referrer, document.cookie]", vec![]).await;
    assert_eq!(traces.unwrap(), json!([format!("{}/", dashboard.url), "", ""]));

    browser.type_into("[name=q]", &format!("{}\n", markup("key"))).await;
    browser.sees(".chip bdi", &markup("key")).await;
    assert_plain().await;
    browser.follow(&markup("key")).await;
    browser.follow("Suspend").await;
    browser.sees("h1", "Suspend 1 instance?").await;
    assert_plain().await;
    browser.type_into("[name=reason]", &format!("{}\n", markup("reason"))).await;
    browser.sees("h1 .badge", "suspended").await;
    for (selector, place) in [("h1 bdi", "key"), ("dt", "name"), ("dd", "value"), ("dd", "reason")] {
        browser.sees(selector, &markup(place)).await;
    }
    assert_plain().await;
    for path in ["/history", "/instances?by=reason,key", &format!("/instances/{id}")] {
        browser.open(&format!("{}{path}", dashboard.url)).await;
        browser.sees("bdi", &markup("reason")).await;
        assert_plain().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_dashboards_on_one_machine_keep_their_own_sessions() {
    let (first, second) = tokio::join!(Dashboard::start(Database::sqlite()), Dashboard::start(Database::sqlite()));
    let browser = Chromium::start().await;
    for (dashboard, role) in [(&first, Role::Viewer), (&second, Role::Operator)] {
        browser.open(&format!("{}/sign-in?token={}", dashboard.url, dashboard.token(role).await)).await;
        browser.sees(".who strong", role.into()).await;
    }
    browser.click(".account button").await;
    browser.sees("h1", "Sign in").await;
    browser.open(&first.url).await;
    browser.sees(".who strong", "viewer").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn over_plain_http_a_link_signs_in_with_one_click() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let (url, token) = (dashboard.url.replace("127.0.0.1", "wfms.test"), dashboard.token(Role::Viewer).await);
    let browser = Chromium::start().await;
    browser.open(&format!("{url}/sign-in?token={token}")).await;
    browser.sees("button", "Continue as viewer").await;
    assert!(!browser.client.current_url().await.unwrap().as_str().contains(&token));
    browser.click("button").await;
    browser.sees(".who strong", "viewer").await;
}
