//! Filters, counts and paging.

use std::time::Duration;

use serde_json::{Value, json};

use super::steps::*;
use crate::model::*;

async fn groups(s: &Subject, by: &str, limit: Option<usize>) -> Result<Value> {
    Ok(json!(s.query.count(&Filter::default(), &Field::parse_list(by)?, limit).await?))
}

pub(super) async fn each_filter_finds_its_instance(s: &Subject) -> Result<()> {
    let id = s
        .add(json!({
            "site": "Ärzte", "path": "a//b/", "workflow": "visit", "version": 2, "status": "faulted", "machine": "web-09",
            "keys": ["visit:1"], "waiting_for": ["x", "doctor"], "reason": "100% a_b \\ 'odd'",
            "fault": {"code": "declined", "message": "", "at": "2020-01-01T00:00:00Z"},
            "created_at": "2020-01-01T00:00:00Z", "updated_at": "2999-01-01T00:00:00Z",
        }))
        .await?;
    let decoy = s.add(json!({"reason": "1000 axb 'ODD'", "keys": ["visit:10"], "waiting_for": ["doctors"]})).await?;
    let pairs = [
        ("site", "äRZTE"),
        ("path", "/a/b"),
        ("workflow", "visit"),
        ("workflow_version", "2"),
        ("status", "faulted,finished"),
        ("machine", "web-09"),
        ("key", "visit:1"),
        ("waiting_for", "doctor"),
        ("fault", "declined"),
        ("reason_contains", "0% a_b \\"),
        ("created_before", "2020-01-01T00:00:00.000001Z"),
        ("updated_after", "2999-01-01"),
    ];
    for pair in pairs.into_iter().chain(["%", "a_b", "odd"].map(|part| ("reason_contains", part))) {
        assert_eq!(s.matching(&[pair]).await?, [id], "{pair:?}");
    }
    assert_eq!(s.matching(&pairs).await?, [id]);
    assert_eq!(s.matching(&[("created_after", "2020-01-01"), ("updated_before", "2999-01-01")]).await?, [decoy]);
    assert_eq!(s.matching(&[("created_before", "2020-01-01")]).await?, []);
    assert_eq!(s.matching(&[("site", "nowhere")]).await?, []);
    Ok(())
}

pub(super) async fn properties_compare_as_numbers_or_as_text(s: &Subject) -> Result<()> {
    let values = [json!(9), json!(10), json!(10.0), json!("10"), json!("9"), json!("a"), json!("Z"), json!(true)];
    let mut ids = Vec::new();
    for value in values {
        ids.push(s.add(json!({"properties": {"a.b\"'": value}})).await?);
    }
    s.add(json!({"properties": {"a": {"b\"'": 10}}})).await?;
    for (test, expected) in [
        ("=10", &[3, 2, 1][..]),
        ("=1e1", &[2, 1]),
        ("!=10", &[7, 6, 5, 4, 0]),
        (">9", &[2, 1]),
        ("<=9", &[0]),
        (">Z", &[7, 5]),
        ("<a", &[6, 4, 3]),
        ("=true", &[7]),
    ] {
        let found = s.matching(&[("where", &format!("a.b\"'{test}"))]).await?;
        assert_eq!(found, each(expected, |&index| ids[index]), "{test}");
    }
    Ok(())
}

pub(super) async fn numbers_are_kept_compared_and_counted_exactly(s: &Subject) -> Result<()> {
    let rising = [
        "-179000000000000000002",
        "-179000000000000000001",
        "-0.10000000000000000001",
        "-0.1",
        "-1e-400",
        "0",
        "1e-400",
        "0.1",
        "0.10000000000000000001",
        "9.99999999999999999999",
        "10.0",
        "1790000000000000001",
        "1790000000000000002",
        "179000000000000000001",
        "179000000000000000002",
        "1.7976931348623157e308",
    ];
    for number in rising {
        let properties = Properties::from([("n".to_owned(), Property::from_json(number)?)]);
        s.admin.import(vec![NewInstance { properties: Some(properties), ..order(json!({})) }]).await?.remove(0)?;
    }
    for (place, number) in rising.into_iter().enumerate() {
        let (below, above) = (&rising[..place], &rising[place + 1..]);
        for (sign, expected) in [
            ("=", &[number][..]),
            ("!=", &[below, above].concat()),
            ("<", below),
            ("<=", &rising[..=place]),
            (">", above),
            (">=", &rising[place..]),
        ] {
            let filter = Filter::parse([("where", format!("n{sign}{number}"))], Timestamp::UNIX_EPOCH)?;
            let mut found = s.query.list(&filter, PageRequest::first(rising.len())).await?.items;
            found.reverse();
            assert_eq!(each(&found, |instance| instance.properties["n"].to_string()), expected, "{sign}{number}");
        }
    }
    let groups = s.query.count(&Filter::default(), &Field::parse_list("property.n")?, None).await?;
    let counted = each(&groups, |group| group.values[0].1.to_string());
    assert!(counted.len() == rising.len() && counted.iter().any(|n| n == "179000000000000000001"), "{counted:?}");
    Ok(())
}

pub(super) async fn failed_queued_and_overdue_instances_are_found(s: &Subject) -> Result<()> {
    let ids = each(&s.backlog(2).await?, |command| command.instance);
    s.deliver(Verdict::GiveUp(failure("timeout"))).await?;
    s.deliver(Verdict::Retry(failure("timeout"), LONG)).await?;
    let overdue = s.add(json!({"timers": {"remind": "2020-01-01T00:00:00Z"}})).await?;
    s.add(json!({"timers": {"remind": "2020-01-01T00:00:00Z"}, "status": "suspended"})).await?;
    // Sending `run` does not make it any less late.
    s.control.claim_wakes(&shop(), 10).await?;
    for (name, id) in [("failed", ids[0]), ("queued", ids[1]), ("overdue", overdue)] {
        assert_eq!(s.matching(&[(name, "true")]).await?, [id], "{name}");
    }
    Ok(())
}

pub(super) async fn counts_are_grouped_largest_first(s: &Subject) -> Result<()> {
    assert_eq!((groups(s, "", None).await?, groups(s, "status", None).await?), (json!([{"count": 0}]), json!([])));
    s.add_many(4, json!({"waiting_for": ["a", "b"], "properties": {"n": 5}})).await?;
    s.add_many(2, json!({"status": "completed", "site": "SHOP", "path": "orders/", "properties": {"n": "x"}})).await?;
    s.add(json!({"waiting_for": ["a"], "version": 2})).await?;
    for (by, expected) in [
        ("", json!([{"count": 7}])),
        ("path,workflow", json!([{"path": "/orders", "workflow": "order", "count": 7}])),
        ("status", json!([{"status": "idle", "count": 5}, {"status": "completed", "count": 2}])),
        ("version", json!([{"workflow_version": 1, "count": 6}, {"workflow_version": 2, "count": 1}])),
        (
            "fault,reason,machine,key",
            json!([{"fault": null, "reason": null, "machine": null, "key": null, "count": 7}]),
        ),
        (
            "waiting_for",
            json!([{"waiting_for": "a", "count": 5}, {"waiting_for": "b", "count": 4}, {"waiting_for": null, "count": 2}]),
        ),
        (
            "property.n",
            json!([{"property.n": 5, "count": 4}, {"property.n": "x", "count": 2}, {"property.n": null, "count": 1}]),
        ),
    ] {
        assert_eq!(groups(s, by, None).await?, expected, "by {by}");
    }
    assert_eq!(groups(s, "site", None).await?[0]["count"], 7);
    assert_eq!(groups(s, "status", Some(1)).await?, json!([{"status": "idle", "count": 5}]));
    Ok(())
}

pub(super) async fn paging_is_stable_while_instances_come_and_go(s: &Subject) -> Result<()> {
    // Created in the same microsecond, so that only the id orders them.
    let mut ids = s.add_many(6, json!({"created_at": "2020-01-01T00:00:00Z"})).await?;
    ids.reverse();
    let read = async |after| s.query.list(&Filter::default(), PageRequest { limit: 3, after }).await;
    let first = read(None).await?;
    assert_eq!(each(&first.items, |instance| instance.id), ids[..3]);
    s.order().await?;
    s.operate(Operation::Delete, ids[2]).await?;
    s.step(ids[4], json!({"status": "completed"})).await?;
    let second = read(first.next).await?;
    assert_eq!((&each(&second.items, |instance| instance.id)[..], second.next), (&ids[3..], None));
    Ok(())
}

pub(super) async fn the_queue_the_error_log_and_the_history_are_paged_in_order(s: &Subject) -> Result<()> {
    let commands = s.backlog(7).await?;
    assert_eq!(all_pages(2, async |page| s.query.queue(page).await).await?, commands);
    let give_up = |claim: Claim| claim.report(Verdict::GiveUp(failure("timeout")));
    let mut reports: Vec<Report> = s.claim(7).await?.into_iter().map(give_up).collect();
    let last = reports.remove(0);
    s.control.report("daemon-01", &reports).await?;
    s.wait_out(Duration::from_millis(2)).await?;
    s.control.report("daemon-01", &[last]).await?;

    let errors = all_pages(2, async |page| s.query.errors(page).await).await?;
    let history = all_pages(2, async |page| s.query.history(None, page).await).await?;
    for mut ids in [each(&errors, |entry| entry.command), each(&history, |entry| entry.id)] {
        assert_eq!(ids[0], commands[0].id);
        ids.sort();
        assert_eq!(ids, each(&commands, |command| command.id));
    }
    Ok(())
}

pub(super) async fn any_cursor_and_any_limit_is_safe(s: &Subject) -> Result<()> {
    s.backlog(2).await?;
    let cursors = [i64::MIN, -1, i64::MAX].map(|major| Some(Cursor { major, minor: u128::MAX }));
    for after in cursors.into_iter().chain([None]) {
        for limit in [0, usize::MAX] {
            let page = PageRequest { limit, after };
            let results = [
                s.query.list(&Filter::default(), page).await.map(|page| page.items.len()),
                s.query.export(&Filter::default(), page).await.map(|page| page.items.len()),
                s.query.queue(page).await.map(|page| page.items.len()),
                s.query.errors(page).await.map(|page| page.items.len()),
                s.query.history(None, page).await.map(|page| page.items.len()),
                s.bulks.list(page).await.map(|page| page.items.len()),
            ];
            for result in results {
                assert!(result.as_ref().map_or_else(|e| e.code == Code::Invalid, |&len| len <= limit), "{result:?}");
            }
        }
    }
    Ok(())
}
