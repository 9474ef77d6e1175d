//! What the pages show and do for a browser without JavaScript.

use serde_json::json;
use wfms::model::{PageRequest, Role};

use super::{Dashboard, faulted};
use crate::support::{Database, eventually, on_both_stores};

on_both_stores!(a_failed_command_shows_on_every_page_and_can_be_retried);

async fn a_failed_command_shows_on_every_page_and_can_be_retried(db: Database) {
    let dashboard = Dashboard::start(db).await;
    let operator = dashboard.sign_in(Role::Operator).await;
    operator.wait_for("/", "No instances yet").await;
    let lost = dashboard.add(1, json!({"path": "/nowhere", "keys": ["order:lost"]})).await[0];
    let instance = operator.post(&format!("/act?action=suspend&id={lost}"), "reason=fraud+check").await;
    operator.wait_for("/history", "badge failed").await;
    operator.wait_for(instance.header("location"), "Its last suspend failed").await;
    assert!(operator.wait_for("/errors", "http-404").await.contains("/act?failed=true&amp;action=retry"));
    operator.wait_for("/errors", "order:lost").await;
    operator.wait_for("/", "1 command in the error log").await;
    operator.wait_for("/", "0 commands applied and 1 failed").await;
    operator.wait_for("/farm", "shop/nowhere").await;

    let retry = operator.post("/act?failed=true&action=retry", "").await;
    operator.wait_for(retry.header("location"), "badge done").await;
    operator.wait_for("/bulk", "Retry 1 instance").await;
    assert_eq!(dashboard.providers.query.history(Some(lost), PageRequest::first(9)).await.unwrap().items.len(), 2);
}

#[tokio::test]
async fn instances_are_found_grouped_and_paged_by_the_address() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    dashboard.add(52, json!({"properties": {"customer": "acme & co"}})).await;
    let id = dashboard.add(1, json!({"keys": ["a=b"], "state": {"notes": "x".repeat(1 << 20)}})).await[0];
    let operator = dashboard.sign_in(Role::Operator).await;
    for (typed, found) in [
        ("q=&site=+shop+&key=&status=idle&status=active&by=", "/instances?site=shop&status=idle%2Cactive"),
        ("q=total%3E9", "/instances?where=total%3E9"),
        ("q=total%3D%3E9", "/instances?where=total%3D%3E9"),
        ("q=a%3Db", "/instances?key=a%3Db"),
        (&format!("q=+{id}"), &format!("/instances/{id}")),
    ] {
        assert_eq!(operator.get(&format!("/find?{typed}")).await.header("location"), found);
    }
    for mistaken in ["/instances?site=&status=idle", "/instances?where=customer!%3D", "/act?action=delete&where=a!%3D"]
    {
        let answer = operator.get(mistaken).await;
        assert!(answer.status == 400 && answer.body.contains("empty"), "{mistaken}");
    }
    let group = "/instances?where=customer%3Dacme+%26+co";
    operator.wait_for("/instances?by=property.customer", group).await;
    let first = operator.wait_for(group, "52 instances").await;
    let next = first.split("rel=\"next\" href=\"").nth(1).unwrap().split('"').next().unwrap().replace("&amp;", "&");
    let rows = |page: &str| page.matches("name=\"id\"").count();
    assert_eq!((rows(&first), rows(&operator.get(&next).await.body)), (50, 2));

    assert!(operator.wait_for(&format!("/instances/{id}"), "the first part of 1.00 MiB").await.len() < 100_000);
    let mistaken = operator.get("/instances?status=fualted&site=shop").await;
    assert!(
        mistaken.status == 400 && mistaken.body.contains("did you mean") && mistaken.body.contains("value=\"shop\"")
    );
    assert_eq!(operator.get("/instances/01941f29-7c00-7a3e-8d52-6b1f0c9e4a77").await.status, 404);
}

#[tokio::test]
async fn stop_withdraws_what_is_left_of_a_selection_and_of_all_matches() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let operator = dashboard.sign_in(Role::Operator).await;
    let waiting = dashboard.add(1, json!({"site": "unserved"})).await[0];
    let finished = dashboard.add(1, json!({"status": "completed"})).await[0];
    let started = operator.post(&format!("/act?action=cancel&id={waiting}&id={finished}"), "").await;
    let progress = started.header("location");
    assert!(operator.wait_for(progress, "It had already finished").await.contains("badge running"));
    operator.wait_for("/queue", &waiting.to_string()).await;
    operator.wait_for("/", "No daemon serves the site unserved").await;
    operator.post(progress, "").await;
    operator.wait_for(progress, "badge withdrawn").await;

    dashboard.add(5, faulted("bad-total")).await;
    let mistaken = operator.post("/act?action=resume&status=faulted", "reason=kept&rate=fast").await;
    assert!(mistaken.status == 400 && mistaken.body.contains("not a rate") && mistaken.body.contains("value=\"kept\""));
    let started = operator.post("/act?action=resume&status=faulted", "rate=1%2Fh&limit=").await;
    eventually("the first is resumed", || async { dashboard.count("status", "faulted").await == 4 }).await;
    operator.post(started.header("location"), "").await;
    assert!(!operator.wait_for(started.header("location"), "badge stopped").await.contains("id=\"stop\""));
    assert_eq!(dashboard.count("status", "faulted").await, 4);
}

#[tokio::test]
async fn every_action_asks_for_a_reason() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let operator = dashboard.sign_in(Role::Operator).await;
    let id = dashboard.add(1, json!({})).await[0];
    for action in ["cancel", "delete", "withdraw"] {
        let page = operator.wait_for(&format!("/act?action={action}&id={id}"), "id=\"confirm\"").await;
        assert!(page.contains("name=\"reason\""), "{action}");
    }
    operator.wait_for("/act?action=delete&site=shop", "name=\"reason\"").await;
}
