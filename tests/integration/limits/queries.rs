//! The limits of filters, counts and commands, on the command line and in the API.

use serde_json::{Value, json};
use wfms::api::limits::{GROUPS, LOCK_WAIT, PAGE_ITEMS};
use wfms::model::{Field, NewInstance, Service, limits::*};

use super::{FAR, assert_refusal, capped, letters};
use crate::api::client::{Api, new_lock};
use crate::support::{Database, on_both_stores};

on_both_stores!(
    a_query_is_answered_at_each_limit_and_refused_far_over,
    a_reason_is_kept_at_its_limit_and_refused_far_over
);

/// A parameter of a count, its limit, and its values for a given size.
type Limit = (&'static str, usize, fn(usize) -> Vec<String>);

const LIMITS: [Limit; 5] = [
    ("reason-contains", REASON_BYTES, |bytes| vec![letters(bytes)]),
    ("path", NAME_BYTES, |bytes| vec![letters(bytes)]),
    ("where", PROPERTY_BYTES, |bytes| vec![format!("p0={}", letters(bytes))]),
    ("where", ENTRIES, |count| (0..count).map(|number| format!("p{number}!=0")).collect()),
    ("by", Field::MOST, |count| (0..count).map(|number| format!("property.p{number}")).collect()),
];

async fn a_query_is_answered_at_each_limit_and_refused_far_over(db: Database) {
    let api = Api::start_with(&db, capped(&db)).await;
    let properties: Value = (0..ENTRIES).map(|number| (format!("p{number}"), letters(PROPERTY_BYTES))).collect();
    api.import(json!({"path": letters(NAME_BYTES), "reason": letters(REASON_BYTES), "properties": properties})).await;

    for (name, most, values) in LIMITS {
        let run = async |size| {
            let flags: Vec<_> = values(size).iter().map(|value| format!("--{name}={value}")).collect();
            let args: Vec<_> = ["count", "--json"].into_iter().chain(flags.iter().map(String::as_str)).collect();
            api.wfms.run(&args).await
        };
        let get = async |size| {
            let pairs: Vec<_> = values(size).iter().map(|value| format!("{name}={value}")).collect();
            api.viewer.get(&format!("/v1/counts?{}", pairs.join("&"))).await
        };
        // A long text meets the limit of any filter's value first, and in the API then that of a request's line.
        let words = |size| format!(" {}", if size > REASON_BYTES { REASON_BYTES } else { most });
        assert_refusal(&run(most * FAR).await.exits_with(1).stderr, &words(most * FAR));
        assert_refusal(&get(most * 10).await.problem(413, "too-large"), &words(most * 10));
        assert_eq!(run(most).await.success().json()["count"], 1, "{name}");
        assert_eq!(get(most).await.expect(200)["items"][0]["count"], 1, "{name}");
    }
}

async fn a_reason_is_kept_at_its_limit_and_refused_far_over(db: Database) {
    let api = Api::start_with(&db, capped(&db)).await;
    let id = api.import(json!({"path": letters(NAME_BYTES)})).await;
    let suspend =
        async |target: &str, bytes| api.wfms.run(&["suspend", target, "--yes", "--reason", &letters(bytes)]).await;
    // An action on a filter is stored and read back, with its path in the normalized form.
    for target in [id.clone(), format!("--path={}", letters(NAME_BYTES))] {
        suspend(&target, REASON_BYTES).await.success();
        assert_refusal(&suspend(&target, REASON_BYTES * FAR).await.exits_with(1).stderr, "the limit is 4096");
    }
    let refused = api.command(&id, json!({"action": "cancel", "reason": letters(REASON_BYTES * FAR)})).await;
    assert_refusal(&refused.problem(413, "too-large"), "the limit is 4096");
    assert_eq!(api.show(&id).await["command"]["reason"], letters(REASON_BYTES));
    assert_eq!(api.viewer.get("/v1/bulk").await.expect(200)["items"][0]["reason"], letters(REASON_BYTES));
}

#[tokio::test]
async fn pages_groups_and_waits_are_granted_at_their_limits_and_refused_far_over() {
    let db = Database::sqlite();
    let api = Api::start_with(&db, capped(&db)).await;
    let add = async |workflow: &str, count| {
        let with_keys = |number| NewInstance {
            keys: Some((0..ENTRIES).map(|key| format!("{workflow}:{number}:{key}")).collect()),
            ..NewInstance::new(&Service::new("shop", "/").unwrap(), workflow)
        };
        api.providers.admin.import((0..count).map(with_keys).collect()).await.unwrap();
    };
    let items = async |path: &str| api.viewer.get(path).await.expect(200)["items"].as_array().unwrap().len();

    add("order", GROUPS / ENTRIES).await;
    assert_eq!(items("/v1/counts?by=key").await, GROUPS);
    add("invoice", 2 * GROUPS / ENTRIES).await;
    assert_refusal(&api.viewer.get("/v1/counts?by=key").await.problem(413, "too-large"), "over 10000 groups");
    assert_eq!(items("/v1/counts?by=key&limit=10000").await, GROUPS);

    let plain = NewInstance::new(&Service::new("shop", "/").unwrap(), "plain");
    api.providers.admin.import(vec![plain; PAGE_ITEMS]).await.unwrap();
    assert_eq!(items("/v1/instances?limit=1000").await, PAGE_ITEMS);
    assert_refusal(&api.viewer.get("/v1/instances?limit=1000000000").await.problem(400, "invalid"), "to 1000");

    let (owner, id) = (api.owner().await, api.import(json!({})).await);
    let lock = async |wait: String| {
        api.host.put(&new_lock(), json!({"owner": owner, "instance": id, "lock_wait": wait})).await
    };
    assert_refusal(&lock(format!("{}s 1000ms", u64::MAX)).await.problem(400, "invalid"), "at most 10m");
    lock(format!("{}s", LOCK_WAIT.as_secs())).await.expect(200);
}
