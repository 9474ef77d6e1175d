//! The protocol for procedures, spoken by hand.

use serde_json::{Value, json};

use crate::api::client::{Api, Reply, new_lock, text};
use crate::support::{Database, on_both_stores};

on_both_stores!(
    a_repeated_report_is_recorded_once_and_still_gives_its_results,
    a_report_that_cannot_be_read_faults_the_instance,
    a_sent_message_is_refused,
    a_repeated_message_that_is_first_in_line_at_a_grant_leaves_the_line_once,
    a_report_without_a_step_does_not_clear_a_suspect,
);

/// Starts a procedure and pulls its first grant.
async fn begin(api: &Api) -> Value {
    let serving =
        json!({"machine": "m", "site": "shop", "path": "/", "workflows": ["p"], "pull": true, "lease_seconds": 600});
    let owner = api.host.post("/v1/owners", serving).await.expect(201)["id"].take();
    api.host.post("/v1/messages", json!({"workflow": "p", "key": "k", "message": 5, "start": true})).await.expect(202);
    let pull = json!({"owner": owner, "site": "shop", "path": "/", "room": 1, "procedures": ["p"], "wait": "30s"});
    api.host.post("/v1/pull", pull).await.expect(200)["steps"][0].take()
}

async fn report(api: &Api, grant: &Value, fence: &Value, procedure: Value) -> Reply {
    let body = json!({"instance": grant["instance"]["id"], "fence": fence, "procedure": procedure});
    api.host.post(&format!("/v1/locks/{}/save", text(&grant["lock"])), body).await
}

async fn a_repeated_report_is_recorded_once_and_still_gives_its_results(db: Database) {
    let api = Api::start(&db).await;
    let grant = begin(&api).await;
    assert_eq!((&grant["do"], &grant["input"]), (&json!("procedure"), &json!(5)));
    let step = json!({"status": "running", "steps": [{"name": "step:a", "value": 1}]});
    let first = report(&api, &grant, &grant["fence"], step.clone()).await.expect(200);
    let again = report(&api, &grant, &grant["fence"], step).await.expect(200);
    assert_eq!((&again["fence"], &again["procedure"]["results"]), (&first["fence"], &first["procedure"]["results"]));
    assert_eq!(again["procedure"]["results"]["step:a"]["value"], 1);

    let idle = json!({"status": "idle", "waits": [{"name": "sleep:s", "until": "1h"}]});
    for _ in 0..2 {
        assert_eq!(
            report(&api, &grant, &first["fence"], idle.clone()).await.expect(200)["procedure"]["released"],
            true
        );
    }
    let shown = api.show(&text(&grant["instance"]["id"])).await;
    assert_eq!((&shown["status"], &shown["state"]["results"]), (&json!("idle"), &first["procedure"]["results"]));
    assert!(text(&shown["why"]).starts_with("It waits for its timer \"sleep:s\" at"), "{shown}");
    assert_eq!(shown["timers"]["sleep:s"], shown["state"]["waiting"]["sleep:s"]["until"]);
}

async fn a_report_that_cannot_be_read_faults_the_instance(db: Database) {
    let api = Api::start(&db).await;
    let grant = begin(&api).await;
    let idle = json!({"status": "idle", "waits": [{"name": "sleep:s", "until": "a fortnight"}]});
    let detail = report(&api, &grant, &grant["fence"], idle).await.problem(400, "invalid");
    assert!(detail.contains("a fortnight") && detail.ends_with("the instance is now faulted"), "{detail}");
    let shown = api.show(&text(&grant["instance"]["id"])).await;
    assert_eq!((&shown["status"], &shown["waiting_messages"]), (&json!("faulted"), &json!(1)));
}

async fn a_sent_message_is_refused(db: Database) {
    let api = Api::start(&db).await;
    let id = api.import(json!({"workflow": "p"})).await;
    let lock = json!({"owner": api.owner().await, "instance": id, "procedures": ["p"]});
    assert!(api.host.put(&new_lock(), lock).await.problem(400, "invalid").contains("post the message"));
    assert_eq!(api.show(&id).await["lock"], Value::Null);
}

async fn a_report_without_a_step_does_not_clear_a_suspect(db: Database) {
    let api = Api::start(&db).await;
    let id = api.import(json!({"workflow": "p", "status": "active", "state": {"results": {"input": {}}}})).await;
    let mut are_alone = Vec::new();
    for _ in 0..3 {
        let owner =
            api.host.post("/v1/owners", json!({"machine": "m", "lease_seconds": 2})).await.expect(201)["id"].take();
        let (lock, request) = (new_lock(), json!({"owner": owner, "instance": id, "for": "run", "procedures": ["p"]}));
        let grant = api.host.put(&lock, request).await.expect(200);
        are_alone.push(grant["alone"] == true);
        let report = json!({"instance": id, "fence": grant["fence"], "procedure": {"status": "running"}});
        api.host.post(&format!("{lock}/save"), report).await.expect(200);
        api.wait_until(&id, "/lock/live", json!(false)).await;
    }
    assert_eq!(are_alone, [false, false, true]);
}

async fn a_repeated_message_that_is_first_in_line_at_a_grant_leaves_the_line_once(db: Database) {
    let api = Api::start(&db).await;
    let inbox = json!([{"message": "a", "id": "x"}, {"message": "a", "id": "x"}, {"message": "b"}]);
    let id = api.import(json!({"workflow": "p", "state": {"results": {"input": {}}}, "inbox": inbox})).await;
    api.wait_until(&id, "/waiting_messages", json!(3)).await;
    for expected in ["a", "b"] {
        let request =
            json!({"owner": api.owner().await, "instance": id, "for": "run", "inbox": true, "procedures": ["p"]});
        let lock = new_lock();
        let grant = api.host.put(&lock, request).await.expect(200);
        let report = json!({"instance": id, "fence": grant["fence"], "procedure": {"status": "running"}});
        let results = api.host.post(&format!("{lock}/save"), report).await.expect(200)["procedure"]["results"].take();
        assert_eq!(results.as_object().unwrap().values().map(|it| &it["value"]).collect::<Vec<_>>(), [expected]);
        api.host.delete(&lock).await;
    }
    assert_eq!(api.show(&id).await["waiting_messages"], 0);
}
