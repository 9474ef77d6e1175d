//! Finding and controlling instances.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Api, text};
use crate::support::{Answer, Database, MockHost, Wfms, eventually, on_both_stores};

on_both_stores!(
    instances_are_filtered_paged_and_counted,
    commands_are_replaced_and_withdrawn_in_the_tokens_name,
    a_failed_command_is_in_the_error_log_and_can_be_retried,
    an_action_on_a_filter_is_tried_carried_out_and_stopped,
);

fn column(page: &Value, name: &str) -> Value {
    page["items"].as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

async fn instances_are_filtered_paged_and_counted(db: Database) {
    let api = Api::start(&db).await;
    let mut ids = Vec::new();
    for total in 1..=5 {
        let (status, day) = (if total > 3 { "completed" } else { "idle" }, format!("2020-01-0{total}T00:00:00Z"));
        ids.push(api.import(json!({"status": status, "properties": {"total": total}, "created_at": day})).await);
    }
    let list = async |query: &str| api.viewer.get(&format!("/v1/instances?{query}")).await;

    let first = list("where=total>1&site=SHOP&limit=3").await.expect(200);
    assert_eq!(column(&first, "id"), json!([ids[4], ids[3], ids[2]]));
    let rest = list(&format!("where=total>1&site=SHOP&limit=3&cursor={}", text(&first["next"]))).await.expect(200);
    assert_eq!((column(&rest, "id"), &rest["next"]), (json!([ids[1]]), &Value::Null));
    assert_eq!(column(&list("status=finished&created_before=2020-01-05").await.expect(200), "id"), json!([ids[3]]));

    let counts = api.viewer.get("/v1/counts?by=status").await.expect(200);
    assert_eq!(counts["items"], json!([{"status": "idle", "count": 3}, {"status": "completed", "count": 2}]));

    for (query, complaint) in [
        ("stauts=idle", "did you mean \"status\"?"),
        ("limt=3", "did you mean \"limit\"?"),
        ("status=", "status: the value is empty"),
        ("limit=0", "from 1 to 1000"),
        ("cursor=2", "is not a cursor"),
        ("key=%ff", "UTF-8"),
    ] {
        assert!(list(query).await.problem(400, "invalid").contains(complaint), "{query}");
    }

    let exported = api.operator.get("/v1/export?where=total=1").await.expect(200)["items"][0].clone();
    api.operator.post("/v1/instances", exported.clone()).await.expect(200);
    api.operator.delete(&format!("/v1/instances/{}", ids[0])).await.expect(204);
    api.operator.delete(&format!("/v1/instances/{}", ids[0])).await.problem(404, "not-found");
    api.operator.post("/v1/instances", exported.clone()).await.expect(201);
    assert_eq!(api.operator.get("/v1/export?where=total=1").await.expect(200)["items"], json!([exported]));
}

async fn commands_are_replaced_and_withdrawn_in_the_tokens_name(db: Database) {
    let api = Api::start(&db).await;
    let id = api.import(json!({})).await;

    let suspend = api.command(&id, json!({"action": "suspend", "reason": "fraud check"})).await.expect(202);
    assert_eq!((&suspend["state"], &suspend["replaced"]), (&json!("queued"), &Value::Null));
    let cancel = api.command(&id, json!({"action": "cancel"})).await.expect(202);
    assert_eq!(cancel["replaced"]["id"], suspend["id"]);
    assert_eq!(column(&api.viewer.get("/v1/queue").await.expect(200), "id"), json!([cancel["id"]]));
    assert_eq!(api.viewer.get("/v1/status").await.expect(200)["unserved_sites"], json!(["shop"]));
    assert_eq!(api.command(&id, json!({"action": "withdraw"})).await.expect(200)["id"], cancel["id"]);

    let history = api.viewer.get(&format!("/v1/history?instance={id}")).await.expect(200);
    assert_eq!(column(&history, "outcome"), json!(["withdrawn", "replaced"]));
    assert_eq!(column(&history, "actor"), json!(["the-operator", "the-operator"]));
    assert_eq!(column(&history, "reason"), json!([null, "fraud check"]));

    let finished = api.import(json!({"status": "completed"})).await;
    api.command(&finished, json!({"action": "suspend"})).await.problem(409, "finished");
    api.command(&id, json!({"action": "suspend", "force": true})).await.problem(400, "invalid");
    api.command(&id, json!({"action": "suspend", "reason": "x".repeat(5000)})).await.problem(413, "too-large");
    let detail = api.command(&id, json!({"action": "suspend", "reasn": "x"})).await.problem(400, "invalid");
    assert!(detail.ends_with("did you mean \"reason\"?"), "{detail}");
    let with_bom = "\u{feff}{\"action\": \"suspend\"}\r\n";
    api.operator.send(Method::POST, &format!("/v1/instances/{id}/commands"), with_bom).await.expect(202);
}

async fn a_failed_command_is_in_the_error_log_and_can_be_retried(db: Database) {
    let host = MockHost::of(&db).await;
    host.answer(Answer::problem(500, "broken", "out of order"));
    let api = Api::start_with(&db, Wfms::new(&db).site("shop", host.url()).set("dispatch.max_attempts", 1)).await;
    let id = api.import(json!({})).await;

    api.command(&id, json!({"action": "cancel"})).await.expect(202);
    api.wait_until(&id, "/error/gave_up", json!(true)).await;
    assert_eq!(column(&api.viewer.get("/v1/errors").await.expect(200), "code"), json!(["broken"]));

    host.answer(Answer::ok());
    assert_eq!(api.command(&id, json!({"action": "retry"})).await.expect(202)["action"], "cancel");
    api.wait_until(&id, "/command", Value::Null).await;
    assert_eq!(column(&api.viewer.get("/v1/history").await.expect(200), "outcome"), json!(["applied", "failed"]));
}

async fn an_action_on_a_filter_is_tried_carried_out_and_stopped(db: Database) {
    let api = Api::start(&db).await;
    for total in 1..=6 {
        api.import(json!({"properties": {"total": total}})).await;
    }
    let start = async |body| api.operator.post("/v1/bulk", body).await;
    let count = async |query: &str| {
        api.viewer.get(&format!("/v1/counts?{query}")).await.expect(200)["items"][0]["count"].clone()
    };

    for filter in [json!({}), json!({"site": "shop", "key": null}), json!({"site": "shop", "status": []})] {
        start(json!({"action": "delete", "filter": filter})).await.problem(400, "invalid");
    }
    let all = json!({"action": "delete", "filter": {"site": "shop"}});
    api.operator.post("/v1/bulk?dry_run=true", all).await.problem(400, "invalid");
    let filter = json!({"where": ["total>1", "total<4"], "workflow_version": 1});
    let mut plan = start(json!({"action": "delete", "filter": filter, "limit": 1, "dry_run": true})).await.expect(200);
    assert_eq!((&plan["dry_run"], &plan["matched"], &plan["total"]), (&json!(true), &json!(2), &json!(1)));
    let flags = "delete --where total>1 --where total<4 --workflow-version 1 --limit 1 --dry-run --json";
    let printed = api.wfms.run(&flags.split(' ').collect::<Vec<_>>()).await.success().json();
    plan["actor"] = printed["actor"].clone();
    assert_eq!(plan, printed);
    assert_eq!(api.viewer.get("/v1/bulk").await.expect(200)["items"], json!([]));

    let started = start(json!({"action": "delete", "filter": filter})).await;
    assert_eq!(started.expect(202)["actor"], "the-operator");
    let progress = async || api.viewer.get(started.headers["location"].to_str().unwrap()).await.expect(200);
    eventually("the deletion is done", || async { progress().await["state"] == "done" }).await;
    assert_eq!((&progress().await["applied"], count("").await), (&json!(2), json!(4)));

    let slow = start(json!({"action": "suspend", "filter": {"status": "idle"}, "rate": "1/h"})).await.expect(202);
    eventually("the first is queued", || async { count("queued=true").await == 1 }).await;
    let stopped = api.operator.post(&format!("/v1/bulk/{}/stop", slow["id"]), json!({})).await.expect(200);
    assert_eq!((&stopped["state"], count("queued=true").await), (&json!("stopped"), json!(0)));
    assert_eq!(column(&api.viewer.get("/v1/bulk").await.expect(200), "action"), json!(["suspend", "delete"]));
}
