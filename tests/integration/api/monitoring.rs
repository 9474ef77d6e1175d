//! Health checks, metrics and alert rules.

use std::process::Command;

use serde_json::json;

use super::client::{Api, Client, ROOT, new_lock};
use crate::support::{Cluster, Database, MockHost, Output, Process, Wfms, eventually};

async fn promtool(arguments: &[&str], input: &str) {
    Output::of(Process::spawn_with_input(Command::new("promtool").args(arguments).current_dir(ROOT), input))
        .await
        .success();
}

async fn wait_for_samples(client: &Client, samples: &[&str]) -> String {
    for sample in samples {
        eventually(sample, || async { client.get("/metrics").await.text.lines().any(|line| line == *sample) }).await;
    }
    client.get("/metrics").await.text
}

#[tokio::test]
async fn the_metrics_tell_what_happened_and_promtool_accepts_them_and_the_rules() {
    let db = Database::sqlite();
    let host = MockHost::of(&db).await;
    let api = Api::start_with(&db, Wfms::new(&db).site("shop", host.url())).await;
    for fields in [json!({}), json!({"site": "a \"b\"\\\nc"})] {
        api.command(&api.import(fields).await, json!({"action": "suspend"})).await.expect(202);
    }
    api.import(json!({"site": "unserved", "timers": {"late": "2020-01-01T00:00:00Z"}})).await;
    let request = json!({"owner": api.owner().await, "instance": api.import(json!({})).await});
    api.host.put(&new_lock(), request.clone()).await.expect(200);
    api.host.put(&new_lock(), request).await.expect(409);

    let samples = [
        r#"wfms_attempts_total{outcome="applied",path="/orders",site="shop"} 1"#,
        r#"wfms_attempt_duration_seconds_count{path="/orders",site="shop"} 1"#,
        r#"wfms_queue_depth{path="/orders",site="a \"b\"\\\nc",state="queued"} 1"#,
        r#"wfms_overdue_instances{path="/orders",site="unserved"} 1"#,
        r#"wfms_service_unserved{path="/orders",site="unserved"} 1"#,
        r#"wfms_lock_wait_seconds_count{outcome="granted"} 1"#,
        r#"wfms_lock_wait_seconds_count{outcome="locked"} 1"#,
        r#"wfms_api_requests_total{operation="send_command",status="202"} 2"#,
        "wfms_locks 1",
        "wfms_store_up 1",
    ];
    let page = wait_for_samples(&api.viewer, &samples).await;
    promtool(&["check", "metrics"], &page).await;
    promtool(&["check", "rules", "config/alerts.yml"], "").await;
    promtool(&["test", "rules", "tests/integration/api/alerts_test.yml"], "").await;

    let read = |file| std::fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
    let (rules, manual) = (read("config/alerts.yml"), read("docs/metrics.md"));
    let exported: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    for name in rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("wfms_")) {
        assert!(exported.contains(&name), "the rules use {name}");
    }
    for name in exported {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

#[tokio::test]
async fn during_an_outage_the_api_is_alive_but_not_ready_and_calls_no_token_wrong() {
    let cluster = Cluster::new().await;
    let db = cluster.database();
    let api = Api::start(&db).await;
    api.viewer.get("/v1/queue").await.expect(200);
    let status = async |client: &Client, path| client.get(path).await.status;

    cluster.stop().await;
    eventually("it is not ready", || async { status(&api.viewer, "/readyz").await == 503 }).await;
    api.viewer.get("/healthz").await.expect(200);
    api.viewer.get("/v1/queue").await.problem(503, "unavailable");
    wait_for_samples(&api.viewer, &["wfms_store_up 0"]).await;
    Client::new(&api.viewer.url, "wfms_unheard-of").get("/metrics").await.problem(503, "unavailable");

    let late = Wfms::new(&db);
    let (daemon, newcomer) = (late.spawn(&["serve"]), Client::new(&late.api_url(), &api.viewer.token));
    daemon.wait_for_output("the API is listening").await;
    newcomer.get("/healthz").await.expect(200);
    newcomer.get("/readyz").await.problem(503, "unavailable");
    newcomer.get("/v1/queue").await.problem(503, "unavailable");

    cluster.start().await;
    for client in [&api.viewer, &newcomer] {
        for path in ["/readyz", "/v1/queue"] {
            eventually("it answers again", || async { status(client, path).await == 200 }).await;
        }
    }
}
