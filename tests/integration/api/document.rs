//! The OpenAPI document: that it changes only on purpose, and that the daemon keeps to it.

use serde_json::json;

use super::client::{Api, ROOT, finish_slowly};
use crate::support::{Database, Language, Process, on_both_stores};

on_both_stores!(schemathesis_finds_no_server_error_and_no_mismatch);

#[tokio::test]
async fn the_document_matches_its_snapshot() {
    let db = Database::sqlite();
    let mut document = Api::start(&db).await.viewer.get("/openapi.json").await.expect(200);
    assert_eq!(document["info"]["version"].take(), env!("CARGO_PKG_VERSION"));
    insta::assert_json_snapshot!("openapi", document);
}

#[tokio::test]
async fn every_route_but_the_health_checks_refuses_a_parameter_that_it_does_not_know() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let document = api.viewer.get("/openapi.json").await.expect(200);
    let uuid = uuid::Uuid::now_v7().to_string();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path
            .replace("bulk/{id}", "bulk/1")
            .replace("{id}", &uuid)
            .replace("{lock}", &uuid)
            .replace("{number}", "1");
        for (method, operation) in operations.as_object().unwrap() {
            let client = if operation["tags"][0] == "hosts" { &api.host } else { &api.operator };
            let reply = client.send(method.to_uppercase().parse().unwrap(), &format!("{path}?dry_run=true"), "").await;
            if ["/healthz", "/readyz", "/metrics"].contains(&path.as_str()) {
                assert_eq!(
                    (reply.status, client.get(&format!("{path}?_=%ff&probe")).await.status),
                    (200, 200),
                    "{path}"
                );
            } else {
                assert!(reply.problem(400, "invalid").starts_with("unknown parameter \"dry_run\""), "{method} {path}");
            }
        }
    }
    api.viewer.get("/openapi.json?dry_run=true").await.problem(400, "invalid");
}

/// `positive_data_acceptance` is left out: no schema can say which cursors, times and filters make sense.
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_headers_conformance,response_schema_conformance,unsupported_method";

async fn schemathesis_finds_no_server_error_and_no_mismatch(db: Database) {
    Language::Python.prepare().await;
    let api = Api::start(&db).await;
    let fault = json!({"code": "bad-total", "message": "below zero", "at": "2020-01-01T00:00:00Z"});
    let id = api.import(json!({"status": "faulted", "fault": fault, "keys": ["k"], "state": {"a": 1}})).await;
    for action in ["suspend", "cancel"] {
        api.command(&id, json!({"action": action})).await.expect(202);
    }
    let (owner, lock) = (api.owner().await, uuid::Uuid::now_v7());
    let request = json!({"owner": owner, "instance": api.import(json!({})).await});
    let grant = api.host.put(&format!("/v1/locks/{lock}"), request).await.expect(200);
    let bulk = api.operator.post("/v1/bulk", json!({"action": "resume", "filter": {"site": "other"}})).await;

    // Random ids would only ever get `not-found`, so real ones are put in as examples and parameters.
    let mut document = api.viewer.get("/openapi.json").await.expect(200);
    let due = api.import(json!({"timers": {"remind": "2020-01-01T00:00:00Z"}})).await;
    let schemas = &mut document["components"]["schemas"];
    schemas["NewInstance"]["examples"] = json!([{"site": "shop", "path": "/", "workflow": "order"}]);
    schemas["SaveBody"]["examples"] = json!([{"instance": grant["instance"]["id"], "fence": grant["fence"]}]);
    schemas["LockBody"]["examples"] = json!([
        {"owner": owner, "workflow": "order", "key": "new", "create": {"site": "shop", "path": "/"}},
        {"owner": owner, "instance": due, "for": "run"},
        {"owner": owner, "instance": id, "for": "control"},
    ]);
    schemas["PullBody"]["examples"] = json!([{"owner": owner, "site": "idle", "path": "/", "room": 1}]);
    schemas["Post"]["examples"] = json!([{"workflow": "order", "key": "k", "message": 1}]);
    schemas["Schedule"]["examples"] = json!([{"name": "new", "cron": "@yearly", "workflow": "order"}]);
    for name in ["kept", "deleted"] {
        api.operator
            .post("/v1/schedules", json!({"name": name, "cron": "@yearly", "workflow": "order"}))
            .await
            .expect(200);
    }
    let (finished, mut dead) = (api.import(json!({"status": "completed"})).await, Vec::new());
    for _ in 0..2 {
        api.operator
            .post("/v1/messages", json!({"instance": finished, "message": 1, "wait": "30s"}))
            .await
            .problem(422, "finished");
        dead = api.operator.get("/v1/inbox?dead=true").await.expect(200)["items"].as_array().unwrap().clone();
    }
    let as_host = format!(
        r#"include-tag = "hosts"
        headers.Authorization = "Bearer {}""#,
        api.host.token
    );
    let mut settings =
        format!("headers.Authorization = \"Bearer {}\"\n[[operations]]\n{as_host}\n", api.operator.token);
    for (operations, name, value) in [
        (json!(["show_instance", "list_steps", "repair_instance"]), "id", json!(id)),
        (json!(["send_command"]), "id", json!(api.import(json!({})).await)),
        (json!(["delete_instance"]), "id", json!(api.import(json!({})).await)),
        (json!(["show_bulk", "stop_bulk"]), "id", bulk.expect(202)["id"].clone()),
        (json!(["renew_owner"]), "id", json!(api.owner().await)),
        (json!(["remove_owner"]), "id", json!(api.owner().await)),
        (json!(["save"]), "lock", json!(lock)),
        (json!(["await_result"]), "instance", json!(finished)),
        (json!(["retry_message"]), "number", dead[0]["id"].clone()),
        (json!(["discard_message"]), "number", dead[1]["id"].clone()),
        (json!(["list_ticks", "pause_schedule", "resume_schedule", "run_schedule"]), "name", json!("kept")),
        (json!(["delete_schedule"]), "name", json!("deleted")),
    ] {
        settings += &format!("[[operations]]\ninclude-operation-id = {operations}\nparameters.{name} = {value}\n");
    }
    std::fs::write(api.wfms.folder().join("schemathesis.toml"), settings).unwrap();
    std::fs::write(api.wfms.folder().join("openapi.json"), document.to_string()).unwrap();

    let mut command = api.wfms.command_of(format!("{ROOT}/target/tools/python/bin/schemathesis"));
    command.env("no_proxy", "*").args(["run", "openapi.json", "--url", &api.wfms.api_url(), "--max-redirects", "0"]);
    command.args(["--checks", CHECKS, "--seed", "1", "--max-examples", "40", "--phases", "examples,coverage,fuzzing"]);
    command.args(["--generation-database", "none", "--suppress-health-check", "all"]);
    finish_slowly(Process::spawn(&mut command)).await.success();

    let metrics = api.viewer.get("/metrics").await.text;
    let operations =
        document["paths"].as_object().unwrap().values().flat_map(|item| item.as_object().unwrap().values());
    for operation in operations.filter(|operation| operation.get("security").is_some()) {
        let success = format!("operation={},status=\"2", operation["operationId"]);
        assert!(metrics.contains(&success), "{} was never answered with success", operation["operationId"]);
    }
}
