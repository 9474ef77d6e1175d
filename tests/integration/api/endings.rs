//! Steps over HTTP that do not succeed, and saves whose answer was lost.

use reqwest::Method;
use serde_json::json;

use super::{
    client::{Api, Reply, text},
    locks::{Lock, order},
};
use crate::support::{Database, eventually, on_both_stores};

on_both_stores!(
    a_save_that_was_made_is_never_denied,
    a_fault_is_recorded_whatever_its_text,
    a_timer_whose_save_is_refused_faults_its_instance,
    a_retry_is_counted_for_its_own_timer,
    a_cancel_that_asks_for_a_retry_keeps_messages_out_until_it_is_rejected,
    a_rejected_first_message_leaves_nothing,
);

const PAST: &str = "2020-01-01T00:00:00Z";

/// Sends a save with these further fields, which need not be JSON.
async fn save_raw(api: &Api, lock: &Lock, fields: &str) -> Reply {
    let grant = lock.grant();
    let body = format!(r#"{{"instance": {}, "fence": {}, {fields}}}"#, grant["instance"]["id"], grant["fence"]);
    api.host.send(Method::POST, &format!("{}/save", lock.path), body).await
}

async fn a_save_that_was_made_is_never_denied(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    let first = Lock::ask(&api, &owner, order(json!({}))).await;
    first.save(&api.host, json!({"state": 0})).await.expect(200);
    save_raw(&api, &first, r#""state":  0"#).await.problem(409, "unknown");
    for state in 1..=16 {
        first.save(&api.host, json!({"state": 0})).await.expect(200);
        Lock::ask(&api, &owner, order(json!({}))).await.save(&api.host, json!({"state": state})).await.expect(200);
    }
    first.save(&api.host, json!({"state": 0})).await.problem(409, "unknown");

    let cut_short = Lock::ask(&api, &owner, order(json!({}))).await;
    api.operator.delete(&format!("/v1/instances/{}", text(&first.grant()["instance"]["id"]))).await.expect(204);
    first.save(&api.host, json!({"state": 0})).await.problem(409, "unknown");
    cut_short.save(&api.host, json!({"state": 17})).await.problem(409, "lock-lost");
}

async fn a_fault_is_recorded_whatever_its_text(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    for (sent, kept) in [(r"cut \ud83d", "cut \u{fffd}"), (r"\udc00\u0000", "\u{fffd}"), (&"x".repeat(3 << 20), "xxx")]
    {
        let id = api.import(json!({})).await;
        let lock = Lock::ask(&api, &owner, json!({"instance": id})).await;
        save_raw(&api, &lock, &format!(r#""fault": {{"code": "bug", "message": "{sent}"}}"#)).await.expect(200);
        let shown = api.show(&id).await;
        assert_eq!(json!([shown["status"], shown["fault"]["code"]]), json!(["faulted", "bug"]));
        assert!(text(&shown["fault"]["message"]).starts_with(kept), "{shown}");
    }
}

async fn a_timer_whose_save_is_refused_faults_its_instance(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    api.import(json!({"keys": ["taken"]})).await;
    let too_long = format!(r#""waiting_for": ["{}"]"#, "x".repeat(2 << 20));
    for (fields, status, code) in [
        (r#""state": NaN"#, 400, "invalid"),
        (r#""timers": {"next": "soon"}"#, 400, "invalid"),
        (r#""status": "suspended""#, 400, "invalid"),
        (r#""keys": ["taken"]"#, 409, "key-taken"),
        (&too_long, 413, "too-large"),
    ] {
        let id = api.import(json!({"timers": {"remind": PAST}, "state": 1})).await;
        let lock = Lock::ask(&api, &owner, json!({"instance": id, "for": "run"})).await;
        assert!(save_raw(&api, &lock, fields).await.problem(status, code).ends_with("the instance is now faulted"));
        let shown = api.show(&id).await;
        assert_eq!(
            json!([shown["status"], shown["fault"]["code"], shown["state"], shown["lock"], shown["timers"]]),
            json!(["faulted", code, 1, null, {"remind": PAST}])
        );
        assert_ne!(save_raw(&api, &lock, fields).await.status, 200, "its repeat is not acknowledged");
    }
}

async fn a_retry_is_counted_for_its_own_timer(db: Database) {
    let api = Api::start(&db).await;
    let (owner, id) = (api.owner().await, api.import(json!({"timers": {"charge": PAST}})).await);
    let counts = std::cell::RefCell::new(Vec::new());
    eventually("the timer has been tried three times", || async {
        let lock = Lock::ask(&api, &owner, json!({"instance": id, "for": "run"})).await;
        if lock.grant()["timer"] == "charge" {
            counts.borrow_mut().push(lock.grant()["retries"].clone());
            lock.save(&api.host, json!({"retry": {"code": "bank"}})).await.expect(200);
            let message = Lock::ask(&api, &owner, json!({"instance": id})).await;
            message.save(&api.host, json!({"timers": {"tick": PAST}})).await.expect(200);
        } else if lock.grant()["timer"] == "tick" {
            assert_eq!(lock.grant()["retries"], 0);
            lock.save(&api.host, json!({})).await.expect(200);
        }
        counts.borrow().len() == 3
    })
    .await;
    assert_eq!(counts.take(), [0, 1, 2]);
}

async fn a_cancel_that_asks_for_a_retry_keeps_messages_out_until_it_is_rejected(db: Database) {
    let api = Api::start(&db).await;
    let (owner, id) = (api.owner().await, api.import(json!({})).await);
    let ask = async |purpose: &str| Lock::ask(&api, &owner, json!({"instance": id, "for": purpose})).await;
    api.command(&id, json!({"action": "cancel"})).await.expect(202);
    for rejects_by_release in [true, false] {
        ask("control").await.save(&api.host, json!({"retry": {"code": "bank"}})).await.expect(200);
        assert!(ask("message").await.reply.problem(409, "suspended").ends_with("is being canceled"));

        let cancel = ask("control").await;
        match rejects_by_release {
            true => api.host.delete(&cancel.path).await.expect(204),
            false => cancel.save(&api.host, json!({"reject": {"code": "too-late"}})).await.expect(200),
        };
        ask("message").await.save(&api.host, json!({"state": 1})).await.expect(200);
    }
}

async fn a_rejected_first_message_leaves_nothing(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    api.host.delete(&Lock::ask(&api, &owner, order(json!({}))).await.path).await.expect(204);
    Lock::ask(&api, &owner, order(json!({"create": null}))).await.reply.problem(404, "not-found");
    assert_eq!(api.viewer.get("/v1/instances").await.expect(200)["items"], json!([]));
    assert_eq!(Lock::ask(&api, &owner, order(json!({}))).await.grant()["created"], true);
}
