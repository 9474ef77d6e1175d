//! The two calls around each step.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Api, Client, Reply, merged, new_lock, text};
use crate::support::{Database, Wfms, eventually, on_both_stores};

on_both_stores!(
    a_step_may_lock_at_one_daemon_and_save_at_another,
    state_comes_back_byte_for_byte,
    a_repeated_call_gets_the_same_answer_and_a_stale_save_is_refused,
    a_kept_lock_is_wanted_and_then_handed_over,
    control_requests_apply_the_stored_command,
    timers_and_unfinished_work_are_granted_to_run,
    a_lock_that_renewals_leave_out_is_freed,
    an_instance_that_outlived_two_hosts_is_to_run_alone,
    the_largest_values_are_kept,
    a_lock_request_that_makes_no_sense_holds_nothing,
);

/// One lock's path, its request and its answer.
pub(super) struct Lock {
    pub(super) path: String,
    request: Value,
    pub(super) reply: Reply,
}

impl Lock {
    pub(super) async fn ask(api: &Api, owner: &str, request: Value) -> Self {
        let (path, request) = (new_lock(), merged(json!({"owner": owner}), request));
        Self { reply: api.host.put(&path, request.clone()).await, path, request }
    }

    pub(super) fn grant(&self) -> Value {
        self.reply.expect(200)
    }

    pub(super) async fn save(&self, through: &Client, changes: Value) -> Reply {
        let grant = self.grant();
        let body = merged(json!({"instance": grant["instance"]["id"], "fence": grant["fence"]}), changes);
        through.post(&format!("{}/save", self.path), body).await
    }
}

pub(super) fn order(more: Value) -> Value {
    merged(json!({"workflow": "order", "key": "order:1", "create": {"site": "shop", "path": "/orders"}}), more)
}

async fn a_step_may_lock_at_one_daemon_and_save_at_another(db: Database) {
    let (api, second) = (Api::start(&db).await, Wfms::new(&db));
    let (_daemon, owner) = (second.serve().await, api.owner().await);

    let lock = Lock::ask(&api, &owner, order(json!({"version": 2, "message_id": "m1"}))).await;
    let grant = lock.grant();
    assert_eq!((&grant["do"], &grant["created"]), (&json!("message"), &json!(true)));
    assert_eq!((&grant["instance"]["status"], grant["instance"].get("state")), (&json!("idle"), Some(&Value::Null)));
    let changes = json!({"state": [1], "timers": {"a": "3d", "b": "2099-01-01T00:00:00Z"}, "reply": "thanks",
        "properties": {"x": 1, "y": 2}, "waiting_for": ["payment"]});
    let saved = lock.save(&Client::new(&second.api_url(), &api.host.token), changes).await.expect(200);
    assert_eq!(saved, json!({"fence": grant["fence"].as_i64().unwrap() + 1}));

    let repeat = Lock::ask(&api, &owner, order(json!({"message_id": "m1"}))).await;
    assert_eq!(repeat.grant(), json!({"do": "replay", "reply": "thanks"}));
    Lock::ask(&api, &owner, order(json!({"version": 1}))).await.reply.problem(409, "too-new");

    let next = Lock::ask(&api, &owner, order(json!({}))).await;
    next.save(&api.host, json!({"timers": {"a": null}, "properties": {"x": null}})).await.expect(200);
    let shown = api.show(&text(&grant["instance"]["id"])).await;
    assert_eq!(
        json!([shown["state"], shown["version"], shown["timers"], shown["properties"], shown["waiting_for"]]),
        json!([[1], 2, {"b": "2099-01-01T00:00:00Z"}, {"y": 2}, ["payment"]])
    );
}

async fn state_comes_back_byte_for_byte(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    let state = "{ \"z\":1.50, \"a\":\t[1e400, -0, 12345678901234567890123],\r\n \"z\": \"\\u0000\\ud800\\/é\" }";

    let lock = Lock::ask(&api, &owner, order(json!({"message_id": "m"}))).await;
    let (id, fence) = (text(&lock.grant()["instance"]["id"]), &lock.grant()["fence"]);
    let body = format!(r#"{{"instance": "{id}", "fence": {fence}, "state": {state}, "reply": {state}}}"#);
    api.host.send(Method::POST, &format!("{}/save", lock.path), body).await.expect(200);

    for (reply, field) in [
        (Lock::ask(&api, &owner, order(json!({"message_id": "m"}))).await.reply, "reply"),
        (Lock::ask(&api, &owner, order(json!({}))).await.reply, "state"),
        (api.operator.get(&format!("/v1/instances/{id}")).await, "state"),
        (api.operator.get("/v1/export").await, "state"),
    ] {
        assert!(reply.text.contains(&format!("\"{field}\":{state}")), "{}", reply.text);
    }
}

async fn a_repeated_call_gets_the_same_answer_and_a_stale_save_is_refused(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    let lock = Lock::ask(&api, &owner, order(json!({}))).await;
    assert_eq!(api.host.put(&lock.path, lock.request.clone()).await.expect(200), lock.grant());
    assert!(Lock::ask(&api, &owner, order(json!({}))).await.reply.problem(409, "locked").contains("web-01"));

    lock.save(&api.host, json!({"state": 0, "fence": 99})).await.problem(409, "lock-lost");
    lock.save(&api.host, json!({"state": 0, "instance": api.import(json!({})).await})).await.problem(409, "lock-lost");
    let detail = lock.save(&api.host, json!({"stat": 0})).await.problem(400, "invalid");
    assert!(detail.ends_with("did you mean \"state\"?"), "{detail}");
    lock.save(&api.host, json!({"fault": {"code": "c", "detail": "d"}})).await.problem(400, "invalid");
    assert!(lock.save(&api.host, json!({"timers": {"a": "soon"}})).await.problem(400, "invalid").contains("timers.a"));

    let saved = lock.save(&api.host, json!({"state": 1})).await.expect(200);
    Lock::ask(&api, &owner, order(json!({}))).await.save(&api.host, json!({"state": 2})).await.expect(200);
    assert_eq!(lock.save(&api.host, json!({"state": 1})).await.expect(200), saved);
    let detail = lock.save(&api.host, json!({"state": 3})).await.problem(409, "unknown");
    assert!(detail.ends_with("differs from this one, and that save stands"), "{detail}");
    assert_eq!(api.show(&text(&lock.grant()["instance"]["id"])).await["state"], 2);
}

async fn a_kept_lock_is_wanted_and_then_handed_over(db: Database) {
    let api = Api::start(&db).await;
    let (holder, waiter) = (api.owner().await, api.owner().await);
    let mut lock = Lock::ask(&api, &holder, order(json!({}))).await;
    lock.save(&api.host, json!({"state": 1, "keep_lock": true})).await.expect(200);
    lock.reply = api.host.put(&lock.path, merged(lock.request.clone(), json!({"message_id": "kept"}))).await;

    let waiting = Lock::ask(&api, &waiter, order(json!({"on_locked": "basic-retry", "lock_wait": "1m"})));
    let holding = async {
        let (path, locks) = (format!("/v1/owners/{holder}"), json!([lock.path.rsplit('/').next()]));
        let renew = async || api.host.put(&path, json!({"locks": locks})).await.expect(200);
        eventually("the lock is wanted", || async { renew().await == json!({"lost": [], "wanted": locks}) }).await;
        lock.save(&api.host, json!({"state": 2, "reply": "r"})).await.expect(200);
    };
    let (handed_over, ()) = tokio::join!(waiting, holding);
    assert_eq!(handed_over.grant()["instance"]["state"], 2);

    api.host.delete(&format!("/v1/owners/{waiter}")).await.expect(204);
    assert_eq!(Lock::ask(&api, &holder, order(json!({"message_id": "kept"}))).await.grant()["reply"], "r");
}

async fn control_requests_apply_the_stored_command(db: Database) {
    let api = Api::start(&db).await;
    let (owner, id) = (api.owner().await, api.import(json!({})).await);
    let control = async || Lock::ask(&api, &owner, json!({"instance": id, "for": "control"})).await;
    assert_eq!(control().await.grant(), json!({"do": "nothing"}));

    api.command(&id, json!({"action": "suspend"})).await.expect(202);
    assert_eq!(control().await.grant(), json!({"do": "nothing"}));
    Lock::ask(&api, &owner, json!({"instance": id})).await.reply.problem(409, "suspended");

    api.command(&id, json!({"action": "cancel", "reason": "too late"})).await.expect(202);
    let cancel = control().await;
    assert_eq!((&cancel.grant()["do"], &cancel.grant()["reason"]), (&json!("cancel"), &json!("too late")));
    cancel.save(&api.host, json!({"state": "refunded"})).await.expect(200);
    let shown = api.show(&id).await;
    assert_eq!(json!([shown["status"], shown["state"], shown["command"]]), json!(["canceled", "refunded", null]));
    Lock::ask(&api, &owner, json!({"instance": id})).await.reply.problem(409, "finished");

    let step = Lock::ask(&api, &owner, order(json!({}))).await;
    let id = text(&step.grant()["instance"]["id"]);
    api.command(&id, json!({"action": "terminate"})).await.expect(202);
    Lock::ask(&api, &owner, json!({"instance": id, "for": "control"})).await.grant();
    step.save(&api.host, json!({"state": 1})).await.problem(409, "lock-lost");
    assert_eq!(api.show(&id).await["status"], "terminated");
}

async fn timers_and_unfinished_work_are_granted_to_run(db: Database) {
    let api = Api::start(&db).await;
    let owner = api.owner().await;
    let id = api.import(json!({"timers": {"remind": "2020-01-01T00:00:00Z", "later": "2099-01-01T00:00:00Z"}})).await;
    let run = async || Lock::ask(&api, &owner, json!({"instance": id, "for": "run"})).await;

    let timer = run().await;
    assert_eq!((&timer.grant()["do"], &timer.grant()["timer"]), (&json!("timer"), &json!("remind")));
    assert_eq!(api.host.put(&timer.path, timer.request.clone()).await.expect(200), timer.grant());
    timer.save(&api.host, json!({"status": "active"})).await.expect(200);

    let work = run().await;
    assert_eq!(work.grant()["do"], "run");
    assert_eq!(work.grant()["instance"]["timers"], json!({"later": "2099-01-01T00:00:00Z"}));
    work.save(&api.host, json!({"fault": {"code": "bad-total", "message": "below zero"}})).await.expect(200);
    assert_eq!(run().await.grant(), json!({"do": "nothing"}));
    assert_eq!(api.show(&id).await["fault"]["code"], "bad-total");
}

async fn a_lock_that_renewals_leave_out_is_freed(db: Database) {
    let api = Api::start(&db).await;
    let registered = api.host.post("/v1/owners", json!({"machine": "m"})).await;
    assert!(registered.text.contains("\"lease_seconds\":10}"), "{}", registered.text);
    let owner = api.host.post("/v1/owners", json!({"machine": "m", "lease_seconds": 1.5})).await.expect(201);
    let (owner, id) = (text(&owner["id"]), api.import(json!({})).await);
    let renew = async || api.host.put(&format!("/v1/owners/{owner}"), json!({"locks": []})).await.expect(200);

    eventually("the lock is granted", || async {
        renew().await;
        Lock::ask(&api, &owner, json!({"instance": id})).await.reply.status == 200
    })
    .await;
    eventually("the lock is freed", || async {
        renew().await;
        api.show(&id).await["lock"].is_null()
    })
    .await;
}

async fn an_instance_that_outlived_two_hosts_is_to_run_alone(db: Database) {
    let api = Api::start(&db).await;
    let id = api.import(json!({})).await;
    let request = json!({"instance": id, "on_locked": "aggressive-retry"});
    for _ in 0..2 {
        eventually("a host that then dies gets the lock", || async {
            let dying = api.host.post("/v1/owners", json!({"machine": "m", "lease_seconds": 1})).await.expect(201);
            let reply = Lock::ask(&api, &text(&dying["id"]), request.clone()).await.reply;
            assert!(!reply.text.contains("alone"));
            reply.status == 200
        })
        .await;
    }
    assert_eq!(Lock::ask(&api, &api.owner().await, request).await.grant()["alone"], true);
}

async fn a_lock_request_that_makes_no_sense_holds_nothing(db: Database) {
    let api = Api::start(&db).await;
    let (owner, id) = (api.owner().await, api.import(json!({})).await);
    for (request, status, code) in [
        (json!({"instance": id, "workflow": "invoice"}), 404, "not-found"),
        (json!({"workflow": "order", "key": "unheard-of"}), 404, "not-found"),
        (json!({"instance": id, "owner": id}), 404, "not-found"),
        (json!({"key": "order:1"}), 400, "invalid"),
        (order(json!({"instance": id})), 400, "invalid"),
        (order(json!({"for": "control"})), 400, "invalid"),
        (order(json!({"key": "a\0b"})), 400, "invalid"),
        (order(json!({"create": {"site": "shop", "path": "/../admin"}})), 400, "invalid"),
        (order(json!({"lock_wait": "1y"})), 400, "invalid"),
        (order(json!({"key": "k".repeat(513)})), 413, "too-large"),
    ] {
        Lock::ask(&api, &owner, request).await.reply.problem(status, code);
    }
    assert_eq!(api.viewer.get("/v1/status").await.expect(200)["hosts"][0]["locks"], 0);

    let lock = Lock::ask(&api, &owner, json!({"instance": id})).await;
    api.host.put(&lock.path, order(json!({"owner": owner}))).await.problem(400, "invalid");
    lock.save(&api.host, json!({"state": 1})).await.expect(200);
}

async fn the_largest_values_are_kept(db: Database) {
    let api = Api::start(&db).await;
    let (long, end) = ("é".repeat(256), "9999-12-31T23:59:59Z");
    let request = order(json!({"version": u32::MAX, "message_id": long, "workflow": long, "key": long}));
    let lock = Lock::ask(&api, &api.owner().await, request).await;
    lock.save(&api.host, json!({"fence": i64::MAX})).await.problem(409, "lock-lost");
    lock.save(&api.host, json!({"timers": {"a": "99999y"}})).await.problem(400, "invalid");
    let properties = json!({&long: u64::MAX, "nested": {"nul": "\0"}, "huge": 1e308});
    lock.save(&api.host, json!({"timers": {&long: end}, "properties": properties})).await.expect(200);

    let shown = api.show(&text(&lock.grant()["instance"]["id"])).await;
    assert_eq!(
        json!([shown["version"], shown["timers"][&long], shown["properties"]]),
        json!([u32::MAX, end, properties])
    );
    for list in ["instances", "export", "queue", "errors", "history", "bulk"] {
        for cursor in ["7fffffffffffffff-ffffffffffffffffffffffffffffffff", "8000000000000000-0"] {
            api.operator.get(&format!("/v1/{list}?cursor={cursor}")).await.expect(200);
        }
    }
    let everything = json!({"action": "suspend", "filter": {"workflow_version": u32::MAX}, "limit": u64::MAX});
    assert_eq!(api.operator.post("/v1/bulk", everything).await.expect(202)["total"], 1);
}
