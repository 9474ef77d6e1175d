//! Filters, durations and names as people type them, on the command line and in the API.

use reqwest::Method;
use wfms::model::*;
use wfms::provider::{RecordWrite, Which};

use super::*;
use crate::{
    api::client::{Api, new_lock},
    support::{MockHost, on_both_stores},
};

on_both_stores!(
    a_test_on_a_property_selects_what_was_meant,
    long_numbers_keep_their_digits_from_a_save_to_an_export,
    a_padded_site_path_or_workflow_is_the_plain_one,
    the_filters_of_the_first_release_are_listed_and_never_widen,
);

fn regions() -> impl Iterator<Item = Value> {
    let all = [("north", 50), ("south", 150), ("", 200), ("'north'", 0)].into_iter().zip(1..);
    all.map(|((region, total), n)| order(n, json!({"properties": {"region": region, "total": total}})))
}

async fn numbers(wfms: &Wfms, filter: &[&str]) -> Vec<usize> {
    let found = listed(wfms, &[&["list"], filter].concat()).await;
    column(&found, "id").iter().rev().map(|id| id[24..].parse().unwrap()).collect()
}

#[tokio::test]
async fn a_blank_or_doubtful_value_is_refused_and_nothing_is_deleted() {
    let db = Database::sqlite();
    let api = Api::start_with(&db, holding(&db, regions()).await).await;
    for (name, value, cause) in [
        ("where", "region!=", "empty"),
        ("where", "region != ''", "empty"),
        ("where", "region>= ", "empty"),
        ("where", "total=>100", "is not NAME=VALUE"),
        ("where", "region!=north,south", "no lists"),
        ("where", "total!=1,000", "1234.5"),
        ("reason-contains", " ", "empty"),
        ("path", " ", "empty"),
        ("status", "idle,", "status"),
        ("updated-before", "30M", "ambiguous"),
    ] {
        assert_says(
            &api.wfms.run(&["delete", &format!("--{name}={value}"), "--yes"]).await.exits_with(2).stderr,
            cause,
        );
        let refused = api.operator.post("/v1/bulk", json!({"action": "delete", "filter": {name: value}})).await;
        assert_says(&refused.problem(400, "invalid"), cause);
    }
    for flag in ["--limit=", "--rate=", "--rate=5/", "--rate=5/M", "--store=", "--config="] {
        api.wfms.run(&["delete", "--site", "shop", "--yes", flag]).await.exits_with(2);
    }
    for by in ["", "status,"] {
        assert_says(&api.wfms.run(&["count", "--by", by]).await.exits_with(2).stderr, "empty");
        assert_says(&api.viewer.get(&format!("/v1/counts?by={by}")).await.problem(400, "invalid"), "empty");
    }
    let filter = Filter { reason_contains: Some(String::new()), ..Filter::default() };
    let built = NewBulk { request: Request::new(Operation::Delete, "alice"), filter, limit: None, rate: None };
    assert_eq!(api.providers.bulks.start(&built).await.unwrap_err().code, Code::Invalid);

    let twice = r#"{"action": "delete", "dry_run": true, "filter": {"where": "total<100", "where": "total>0"}}"#;
    assert_eq!(api.operator.send(Method::POST, "/v1/bulk", twice).await.expect(200)["matched"], 1);
    assert_eq!(count(&api.wfms, &[]).await, 4);
}

#[tokio::test]
async fn a_capital_m_is_refused_in_a_timer_and_in_the_settings() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let (id, lock) = (api.import(json!({})).await, new_lock());
    let fence = &api.host.put(&lock, json!({"owner": api.owner().await, "instance": id})).await.expect(200)["fence"];
    let save = json!({"instance": id, "fence": fence, "timers": {"remind": "30M"}});
    assert_says(&api.host.post(&format!("{lock}/save"), save).await.problem(400, "invalid"), "ambiguous");
    let wfms = Wfms::new(&db).set("retention.finished", "6M");
    assert_says(&wfms.run(&["count"]).await.exits_with(2).stderr, "ambiguous");
}

async fn a_test_on_a_property_selects_what_was_meant(db: Database) {
    let wfms = holding(&db, regions()).await;
    for (test, meant) in [
        ("region != 'north'", &[2, 3, 4][..]),
        ("region=\"south\"", &[2]),
        ("region=\"'north'\"", &[4]),
        ("region=''", &[3]),
        ("total<>50", &[2, 3, 4]),
        ("total> 100", &[2, 3]),
        ("total <100", &[1, 4]),
    ] {
        assert_eq!(numbers(&wfms, &["--where", test]).await, meant, "{test}");
    }
    assert_says(&wfms.run(&["list", "--where", "totl>1"]).await.success().stderr, "No instance has the property");
    wfms.run(&["delete", "--where", "region=\"'north'\"", "--yes"]).await.success();
    assert_eq!(numbers(&wfms, &[]).await, [1, 2, 3]);
}

async fn long_numbers_keep_their_digits_from_a_save_to_an_export(db: Database) {
    let api = Api::start_with(&db, holding(&db, idle_orders(2)).await).await;
    let owner = api.owner().await;
    let properties = |n| format!(r#"{{"event":17900000000000000000{n},"rates":[0.1000000000000000000{n}]}}"#);
    for n in [1, 2] {
        let lock = new_lock();
        let fence = &api.host.put(&lock, json!({"owner": owner, "instance": id(n)})).await.expect(200)["fence"];
        let save = format!(r#"{{"instance": "{}", "fence": {fence}, "properties": {}}}"#, id(n), properties(n));
        api.host.send(Method::POST, &format!("{lock}/save"), save).await.expect(200);
    }
    let other = Database::sqlite();
    let copy = Wfms::new(&other);
    copy.run_with_input(&["import", "-"], api.wfms.run(&["export"]).await.success().stdout).await.success();
    for wfms in [&api.wfms, &copy] {
        assert_eq!(numbers(wfms, &["--where", "event=179000000000000000001"]).await, [1]);
        assert_eq!(numbers(wfms, &["--where", "event>179000000000000000001"]).await, [2]);
        for args in [&["export"][..], &["list", "--json"], &["show", &id(1), "--json"]] {
            assert_says(&wfms.run(args).await.success().stdout, &properties(1));
        }
        for args in
            [&["show", &id(2)][..], &["count", "--by=property.event"], &["count", "--by=property.event", "--json"]]
        {
            assert_says(&wfms.run(args).await.success().stdout, "179000000000000000002");
        }
    }
}

async fn a_padded_site_path_or_workflow_is_the_plain_one(db: Database) {
    let host = MockHost::start().await;
    let padded = json!({"site": " shop\u{200b} ", "path": " /orders ", "workflow": "order\u{a0}"});
    let api = Api::start_with(&db, holding(&db, [order(1, padded)]).await.site("\u{feff}shop", host.url())).await;
    let create = json!({"site": "shop\n", "path": "/orders\n"});
    let request = json!({"owner": api.owner().await, "workflow": "order", "key": "new", "create": create});
    api.host.put(&new_lock(), request).await.expect(200);

    let groups = listed(&api.wfms, &["count", "--by=service,workflow", "--site= SHOP\r", "--path=/orders "]).await;
    assert_eq!(groups, [json!({"site": "shop", "path": "/orders", "workflow": "order", "count": 2})]);
    api.wfms.run(&["suspend", &id(1)]).await.success();
    assert!(host.wait_for_requests(1).await[0].path.starts_with("/orders/"));
}

async fn the_filters_of_the_first_release_are_listed_and_never_widen(db: Database) {
    let (wfms, store) = (holding(&db, regions()).await, db.open().await);
    for (name, value, state, left) in [
        ("site", " shop ", "stopped", &[1, 2, 3, 4][..]),
        ("path", "/orders ", "stopped", &[1, 2, 3, 4]),
        ("where", "total<179000000000000000001", "stopped", &[1, 2, 3, 4]),
        ("reason_contains", " ", "done", &[1, 2, 3, 4]),
        ("where", "region= north", "done", &[1, 2, 3, 4]),
        ("where", "total<>50", "done", &[1, 2, 3, 4]),
        ("where", "region='north'", "done", &[1, 2, 3]),
        ("where", "region!=", "done", &[3]),
    ] {
        let filter = Filter { status: vec![Status::Idle], ..Filter::default() };
        let asked = NewBulk { request: Request::new(Operation::Delete, "alice"), filter, limit: None, rate: None };
        let number = store.bulks.start(&asked).await.unwrap().id;
        let asked = json!({"action": "delete", "actor": "alice", "force": false, "filter": [[name, value]]});
        let record = store.query.records("bulk", Which::ALL).await.unwrap().items.remove(0);
        let mut stored: Value = serde_json::from_str(record.value.text()).unwrap();
        stored["asked"] = asked;
        let write =
            RecordWrite { due_at: record.due_at, ..RecordWrite::put("bulk", record.name, Json::of(&stored).unwrap()) };
        store.control.write_record(&write).await.unwrap();
        store.drive_bulk(number).await.unwrap();
        assert_eq!(listed(&wfms, &["bulk", "list"]).await[0]["state"], state, "{value}");
        assert_eq!(numbers(&wfms, &[]).await, left, "{value}");
    }
}
