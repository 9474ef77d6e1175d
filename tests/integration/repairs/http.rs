//! The journal and repairs over HTTP: what a host adds, and what a viewer may see.

use serde_json::{Value, json};

use crate::api::client::{Api, merged, new_lock};
use crate::support::{Database, eventually, on_both_stores};

on_both_stores!(a_host_gives_inputs_and_stacks_and_a_viewer_sees_none_of_them);

/// One step for the instance's posted message, or else for a sent one.
async fn step(api: &Api, id: &str, is_posted: bool, save: Value) {
    let (lock, purpose) = (new_lock(), if is_posted { json!({"for": "run", "inbox": true}) } else { json!({}) });
    let grant =
        api.host.put(&lock, merged(json!({"owner": api.owner().await, "instance": id}), purpose)).await.expect(200);
    api.host
        .post(&format!("{lock}/save"), merged(json!({"instance": id, "fence": grant["fence"]}), save))
        .await
        .expect(200);
}

async fn a_host_gives_inputs_and_stacks_and_a_viewer_sees_none_of_them(db: Database) {
    let api = Api::start(&db).await;
    let id = api.import(json!({"keys": ["k"]})).await;
    step(&api, &id, false, json!({"input": {"type": "pay", "card": "classified"}, "state": {"card": "classified"}}))
        .await;
    api.host.post("/v1/messages", json!({"instance": id, "message": "classified"})).await.expect(202);
    api.wait_until(&id, "/waiting_messages", json!(1)).await;
    step(&api, &id, true, json!({"fault": {"code": "bad", "stack": "line 1\nclassified"}})).await;
    let repairs = format!("/v1/instances/{id}/repairs");
    let patch = json!({"action": "patch", "with": {"merge": {"card": "classified too"}}});
    let rehearsed = api.operator.post(&repairs, merged(patch.clone(), json!({"dry_run": true}))).await.expect(200);
    assert_eq!(api.operator.post(&repairs, patch).await.expect(200), rehearsed);
    let failing = json!({"action": "patch", "with": {"jq": ".card + 1 # classified"}, "filter": {"key": "k"}});
    api.operator.post("/v1/bulk", failing).await.expect(202);
    eventually("it is refused", || async { api.viewer.get("/v1/bulk/1").await.expect(200)["refused"] == 1 }).await;

    let steps = format!("/v1/instances/{id}/steps?diff=true");
    let entries = api.operator.get(&steps).await.expect(200)["items"].take();
    assert_eq!(
        json!([entries[0]["name"], entries[1]["input"], entries[1]["stack"]]),
        json!(["pay", "classified", "line 1\nclassified"])
    );
    assert_eq!(entries[2]["changes"], rehearsed["changes"]);
    for path in [&steps, "/v1/audit", "/v1/bulk", "/v1/bulk/1", "/v1/inbox"] {
        let (operators, viewers) = (api.operator.get(path).await, api.viewer.get(path).await);
        assert!(
            operators.text.contains("classified") && viewers.status == 200 && !viewers.text.contains("classified"),
            "{viewers:?}"
        );
    }

    let other = api.import(json!({})).await;
    step(&api, &other, false, json!({"input": "classified", "state": "classified", "journal_data": false})).await;
    let kept = api.operator.get(&format!("/v1/instances/{other}/steps")).await;
    assert!(kept.expect(200)["items"][0]["outcome"] == "ok" && !kept.text.contains("classified"));
}

#[tokio::test]
async fn a_repair_and_its_action_must_agree() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let id = api.import(json!({})).await;
    for (action, with) in [("patch", json!({"to": 1})), ("suspend", json!({"merge": {}})), ("move", json!({}))] {
        let body = json!({"action": action, "with": with});
        api.operator.post(&format!("/v1/instances/{id}/repairs"), body.clone()).await.problem(400, "invalid");
        api.operator.post("/v1/bulk", merged(body, json!({"filter": {"site": "shop"}}))).await.problem(400, "invalid");
    }
    assert!(api.command(&id, json!({"action": "patch"})).await.problem(400, "invalid").contains("/repairs"));
}
