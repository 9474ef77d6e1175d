//! Tokens and roles.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::json;

use super::client::{Api, Client, text};
use crate::support::{Database, Wfms, eventually, on_both_stores};

on_both_stores!(a_token_works_at_once_on_every_daemon_until_it_is_revoked);

const OPEN: &[&str] = &["none", "unknown", "viewer", "operator", "host"];
const READ: &[&str] = &["viewer", "operator"];
const OPERATE: &[&str] = &["operator"];
const HOST: &[&str] = &["host"];
const SEND: &[&str] = &["operator", "host"];

const ROUTES: &[(&str, &[&str])] = &[
    ("GET /healthz", OPEN),
    ("GET /readyz", OPEN),
    ("GET /metrics", READ),
    ("GET /v1/instances", READ),
    ("GET /v1/instances/{id}", READ),
    ("GET /v1/counts", READ),
    ("GET /v1/queue", READ),
    ("GET /v1/errors", READ),
    ("GET /v1/history", READ),
    ("GET /v1/audit", READ),
    ("GET /v1/instances/{id}/steps", READ),
    ("POST /v1/instances/{id}/repairs", OPERATE),
    ("GET /v1/status", READ),
    ("GET /v1/bulk", READ),
    ("GET /v1/bulk/{id}", READ),
    ("GET /v1/export", OPERATE),
    ("POST /v1/instances", OPERATE),
    ("POST /v1/instances/{id}/commands", OPERATE),
    ("DELETE /v1/instances/{id}", OPERATE),
    ("POST /v1/bulk", OPERATE),
    ("POST /v1/bulk/{id}/stop", OPERATE),
    ("POST /v1/owners", HOST),
    ("PUT /v1/owners/{id}", HOST),
    ("DELETE /v1/owners/{id}", HOST),
    ("PUT /v1/locks/{lock}", HOST),
    ("DELETE /v1/locks/{lock}", HOST),
    ("POST /v1/locks/{lock}/save", HOST),
    ("POST /v1/saves", HOST),
    ("POST /v1/pull", HOST),
    ("POST /v1/messages", SEND),
    ("GET /v1/results", SEND),
    ("GET /v1/inbox", READ),
    ("POST /v1/inbox/{number}/retry", OPERATE),
    ("DELETE /v1/inbox/{number}", OPERATE),
    ("GET /v1/schedules", OPERATE),
    ("POST /v1/schedules", OPERATE),
    ("DELETE /v1/schedules/{name}", OPERATE),
    ("GET /v1/schedules/{name}/ticks", OPERATE),
    ("POST /v1/schedules/{name}/pause", OPERATE),
    ("POST /v1/schedules/{name}/resume", OPERATE),
    ("POST /v1/schedules/{name}/run", OPERATE),
];

#[tokio::test]
async fn every_route_admits_its_roles_and_nobody_else() {
    let db = Database::sqlite();
    let api = Api::start_with(&db, Wfms::new(&db).set("log.level", "trace")).await;
    let (none, unknown) = (Client::new(&api.host.url, ""), Client::new(&api.host.url, "wfms_unheard-of"));

    let document = none.get("/openapi.json").await.expect(200);
    let documented: BTreeSet<String> = (document["paths"].as_object().unwrap().iter())
        .flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |verb| format!("{} {path}", verb.to_uppercase()))
        })
        .collect();
    assert_eq!(documented, ROUTES.iter().map(|(route, _)| (*route).to_owned()).collect());

    let id = uuid::Uuid::now_v7().to_string();
    for (route, admitted) in ROUTES {
        let (method, path) = route.split_once(' ').unwrap();
        let path =
            path.replace("bulk/{id}", "bulk/1").replace("{id}", &id).replace("{lock}", &id).replace("{number}", "1");
        for (who, client) in OPEN.iter().zip([&none, &unknown, &api.viewer, &api.operator, &api.host]) {
            let reply = client.send(method.parse().unwrap(), &path, "{}").await;
            if admitted.contains(who) {
                assert!([200, 204, 400, 404].contains(&reply.status), "{route} as {who}: {reply:?}");
            } else if ["none", "unknown"].contains(who) {
                assert!(!reply.problem(401, "unauthorized").contains("unheard-of"));
                assert_eq!(reply.headers["www-authenticate"], "Bearer");
            } else {
                assert!(reply.problem(403, "forbidden").contains(admitted[0]), "{route} as {who}");
            }
        }
    }
    for client in [&unknown, &api.viewer, &api.operator, &api.host] {
        assert!(!api.daemon.output().contains(&client.token));
    }
}

#[tokio::test]
async fn a_viewer_never_sees_state() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let replies = json!([{"message_id": "m", "reply": "classified"}]);
    let id = api.import(json!({"state": {"card": "classified"}, "replies": replies})).await;
    let one = format!("/v1/instances/{id}");

    for path in [&one, "/v1/instances"] {
        let reply = api.viewer.get(path).await;
        assert!(reply.text.contains(&id) && !reply.text.contains("classified"), "{reply:?}");
    }
    api.viewer.get(&format!("{one}?state=true")).await.problem(403, "forbidden");
    assert_eq!(api.show(&id).await["state"], json!({"card": "classified"}));
    assert!(api.operator.get(&format!("{one}?state=false")).await.expect(200).get("state").is_none());
}

async fn a_token_works_at_once_on_every_daemon_until_it_is_revoked(db: Database) {
    let (api, second) = (Api::start(&db).await, Wfms::new(&db));
    let _daemon = second.serve().await;
    api.viewer.get("/v1/queue").await.expect(200);

    let printed = api.wfms.run(&["token", "create", "alice", "--role", "operator"]).await.success().stdout;
    let token = printed.strip_suffix('\n').unwrap();
    let clients = [&api.wfms, &second].map(|wfms| Client::new(&wfms.api_url(), token));
    for client in &clients {
        client.get("/v1/queue").await.expect(200);
    }

    let listed = api.wfms.run(&["token", "list", "--json"]).await.success().json_lines();
    assert_eq!((text(&listed[0]["name"]), text(&listed[0]["role"])), ("alice".into(), "operator".into()));
    assert!(!format!("{:?}", api.providers.admin.tokens().await.unwrap()).contains(&token[5..]));
    api.wfms.run(&["token", "create", "alice", "--role", "viewer"]).await.exits_with(1);
    assert!(
        api.wfms.run(&["token", "create", "bob", "--role", "oprator"]).await.exits_with(2).stderr.contains("operator")
    );

    api.wfms.run(&["token", "revoke", "alice"]).await.success();
    for client in &clients {
        eventually("the token is refused", || async { client.get("/v1/queue").await.status == 401 }).await;
    }
    api.wfms.run(&["token", "revoke", "alice"]).await.exits_with(1);
}

#[tokio::test]
async fn a_wrong_route_method_or_id_gets_problem_details() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    api.operator.get("/v1/instance").await.problem(404, "not-found");
    let reply = api.operator.send(Method::PATCH, "/v1/bulk", "").await;
    reply.problem(405, "invalid");
    assert_eq!(reply.headers["allow"], "GET,HEAD,POST");
    assert!(api.operator.get("/v1/instances/1042").await.problem(400, "invalid").contains("not an instance id"));
    api.operator.get("/v1/instances/%ff").await.problem(400, "invalid");
}
