//! `patch`, `rewind`, `move` and `audit` as operators type them.

use serde_json::json;

use super::host;
use crate::support::{Database, Wfms, eventually, on_both_stores};

on_both_stores!(a_move_frees_the_timers_that_a_new_path_had_stranded, who_deleted_an_instance_is_found_by_its_key);

const ID: &str = "00000000-0000-0000-0000-000000000001";

async fn holding(db: &Database, fields: &str) -> Wfms {
    let wfms = Wfms::new(db).env("SUDO_USER", "alice");
    let line = format!(r#"{{"id": "{ID}", "site": "bank", "workflow": "loan", "keys": ["loan:1"], {fields}}}"#);
    wfms.run_with_input(&["import", "-"], line).await.success();
    wfms
}

async fn with_state(db: &Database, state: &str) -> Wfms {
    holding(db, &format!(r#""path": "/loans", "state": {state}"#)).await
}

async fn state(wfms: &Wfms) -> String {
    let line = wfms.run(&["export"]).await.success().stdout;
    line.rsplit_once(r#""state":"#).unwrap().1.trim_end().strip_suffix('}').unwrap().to_owned()
}

#[tokio::test]
async fn what_a_patch_does_not_touch_keeps_its_exact_text() {
    let (db, rest) =
        (Database::sqlite(), r#""id":179000000000000000001,"price":1.10,"zero":-0,"e":[1E2, "\u00e9"],"n":"#);
    let wfms = with_state(&db, &format!(r#"{{"gone":1,{rest}1}}"#)).await;
    wfms.run(&["patch", ID, "--jq", "del(.gone) | .n += 1"]).await.success();
    assert_eq!(state(&wfms).await, format!("{{{rest}2}}"));
    let printed = wfms.run(&["patch", ID, "--merge", r#"{"n": 0.10}"#]).await.success().stdout;
    assert_eq!(state(&wfms).await, format!("{{{rest}0.10}}"));
    assert!(
        printed.contains("~ .state.n: 2 → 0.10") && printed.contains(&format!("wfms rewind {ID} --to 2")),
        "{printed}"
    );
}

#[tokio::test]
async fn a_jq_program_that_goes_wrong_refuses_its_instance_and_says_why() {
    let db = Database::sqlite();
    let wfms = with_state(&db, r#"{"total":"five"}"#).await.env("SECRET", "classified");
    for (program, status, cause) in [
        (".total |= tonumber", 1, "five"),
        (".total", 1, "would make it something else"),
        ("select(.total == 1)", 1, "no value"),
        ("., .", 1, "several values"),
        (".total = nan", 1, "not JSON"),
        ("reduce range(200) as $n (.; {a: .})", 1, "nested over 100"),
        ("last(repeat(.))", 1, "the jq program ran"),
        ("def f: 1 + f; f", 1, "the jq program ran"),
        (r#".total = "x" * 4000000000"#, 1, "the jq program ran"),
        (".total = ", 2, "at the end of the program"),
        (".total |= tonumbr", 2, "undefined filter tonumbr"),
        (r#"include "/etc/passwd"; ."#, 2, "modules"),
        (" ", 2, "empty"),
    ] {
        let refusal = wfms.run(&["patch", ID, "--jq", program]).await.exits_with(status);
        assert!(refusal.stderr.contains(cause), "{program}: {refusal:?}");
    }
    assert_eq!(state(&wfms).await, r#"{"total":"five"}"#);
    wfms.run(&["patch", ID, "--jq", ".total = env.SECRET"]).await.success();
    assert_eq!(state(&wfms).await, r#"{"total":null}"#);
}

#[tokio::test]
async fn a_repair_says_what_it_lacks() {
    let db = Database::sqlite();
    let wfms = with_state(&db, "{}").await;
    for (args, status, cause) in [
        (&["patch", "--merge", "{}"][..], 2, "never means \"all\""),
        (&["patch", ID], 2, "--merge"),
        (&["patch", ID, "--merge", "{total: 1}"], 2, "not JSON"),
        (&["rewind", ID, "--to", "4"], 1, "no entry 4; it is empty"),
        (&["move", ID, "--to-path", ""], 2, "empty"),
        (&["move", ID, "--to-workflow", "lona"], 1, "lona"),
        (&["audit", "--action", "delte"], 2, "did you mean \"delete\""),
        (&["audit", "--key", ""], 2, "empty"),
    ] {
        let refusal = wfms.run(args).await.exits_with(status);
        assert!(refusal.stderr.contains(cause), "{args:?}: {refusal:?}");
    }
}

async fn a_move_frees_the_timers_that_a_new_path_had_stranded(db: Database) {
    let wfms = holding(&db, r#""path": "/old", "timers": {"close": "2020-01-01T00:00:00Z"}"#).await;
    let host = host(db.url()).start().await.unwrap();
    let moving = ["move", "--path", "/old", "--to-path", "/loans", "--yes", "--dry-run"];
    assert!(wfms.run(&moving).await.success().stdout.contains(r#"~ .path: "/old" → "/loans""#));
    wfms.run(&moving[..6]).await.success();
    let status = async || wfms.run(&["show", ID, "--json"]).await.json()["status"].clone();
    eventually("its timer fires", || async { status().await == "completed" }).await;
    wfms.run(&["post", "loan", "loan:2", r#"{"type": "close"}"#, "--start", "--wait"]).await.success();
    host.shutdown().await;
}

async fn who_deleted_an_instance_is_found_by_its_key(db: Database) {
    let wfms = with_state(&db, "{}").await;
    wfms.run(&["token", "create", "ci", "--role", "viewer", "--reason", "for builds"]).await.success();
    wfms.run(&["delete", ID, "--reason", "a test loan"]).await.success();
    let of = |entry: &serde_json::Value| json!([entry["actor"], entry["action"], entry["reason"]]);
    assert_eq!(
        of(&wfms.run(&["audit", "--key", "loan:1", "--json"]).await.json()),
        json!(["alice", "delete", "a test loan"])
    );
    let all = wfms.run(&["audit", "--actor", "alice", "--since", "1h", "--json"]).await.json_lines();
    assert_eq!(of(&all[1]), json!(["alice", "create-token", "for builds"]));
    assert_eq!(wfms.run(&["history", "--json"]).await.success().stdout, "");
}
