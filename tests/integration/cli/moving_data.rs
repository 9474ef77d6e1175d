//! `export` and `import`.

use wfms::model;

use super::*;
use crate::{
    api::client::Api,
    support::{Output, on_both_stores},
};

on_both_stores!(
    an_import_can_be_run_again_even_without_ids,
    removing_or_adding_a_line_doubles_no_other,
    a_line_that_only_equals_an_earlier_one_is_not_dropped_silently,
    a_file_that_the_first_release_imported_adds_nothing,
    a_repeated_request_without_an_id_makes_no_second_instance,
    bad_lines_are_named_and_the_others_imported,
    files_saved_on_windows_give_the_same_instances,
    json_that_is_not_json_lines_gets_one_message,
);

const BARE: &str = r#"{"site": "shop", "path": "/orders", "workflow": "order"}"#;

async fn import(wfms: &Wfms, input: impl AsRef<[u8]>) -> Output {
    wfms.run_with_input(&["import", "-", "--json"], input).await
}

async fn import_again(wfms: &Wfms, input: impl AsRef<[u8]>) -> Value {
    wfms.run_with_input(&["import", "-", "--json", "--again"], input).await.success().json()
}

fn summary(imported: u64, existing: u64, refused: u64) -> Value {
    json!({"imported": imported, "existing": existing, "refused": refused})
}

#[tokio::test]
async fn an_export_is_the_same_after_moving_to_the_other_store_and_back() {
    let state = r#"{"z": 1.10,  "a": [12345678901234567890123, "\u0000é"], "z": null}"#;
    let full = order(
        1,
        json!({
            "version": 2, "status": "faulted", "resumes_as": "active", "reason": "line one\nline two",
            "fault": {"code": "bad-total", "message": "no", "at": "2021-06-01T00:00:00.123456Z"},
            "keys": ["b", "a"], "properties": {"total": 99.5, "vip": true, "name": "Zoë"}, "waiting_for": ["payment"],
            "timers": {"remind": "2030-03-01T09:00:00Z"}, "machine": "web-01", "updated_at": "2021-06-01T00:00:00Z",
            "replies": [{"message_id": "m1", "reply": {"ok": true}}],
        }),
    );
    let input = full.to_string().replacen('{', &format!(r#"{{"state": {state},"#), 1) + "\n";
    let input = input + &lines((2..=2500).map(|n| order(n, json!({"state": n}))));

    let stores = [Database::sqlite(), Database::postgres().await, Database::sqlite()];
    let mut exports = vec![input];
    for db in &stores {
        let wfms = Wfms::new(db);
        assert_eq!(import(&wfms, exports.last().unwrap()).await.success().json(), summary(2500, 0, 0));
        exports.push(wfms.run(&["export"]).await.success().stdout);
    }
    assert!(exports[1] == exports[2] && exports[2] == exports[3], "the exports differ");
    let oldest = exports[3].lines().last().unwrap();
    assert_says(oldest, state);
    let exported: Value = serde_json::from_str(oldest).unwrap();
    for (name, value) in full.as_object().unwrap() {
        assert_eq!(&exported[name], value, "{name}");
    }
}

#[tokio::test]
async fn a_state_with_line_breaks_is_exported_on_one_line() {
    let db = Database::sqlite();
    let mut instance = model::NewInstance::new(&model::Service::new("shop", "/").unwrap(), "order");
    instance.state = Some(model::Json::from_text("{\r\n  \"note\": \"a\\nb\"\n}").unwrap());
    db.open().await.admin.import(vec![instance]).await.unwrap();

    let exported = Wfms::new(&db).run(&["export"]).await.success().json_lines();
    assert_eq!(exported.iter().map(|line| &line["state"]).collect::<Vec<_>>(), [&json!({"note": "a\nb"})]);
}

async fn an_import_can_be_run_again_even_without_ids(db: Database) {
    let wfms = Wfms::new(&db);
    let input = format!("{BARE}\n{BARE}\n{}\n", order(1, json!({"state": "first"})));
    assert_eq!(import(&wfms, &input).await.success().json(), summary(3, 0, 0));
    let again = input.replace("first", "second").replace('\n', "\r\n\r\n");
    assert_eq!(import_again(&wfms, again).await, summary(0, 3, 0));
    assert_eq!(listed(&wfms, &["show", &id(1), "--state"]).await[0]["state"], "first");
}

async fn removing_or_adding_a_line_doubles_no_other(db: Database) {
    let wfms = Wfms::new(&db);
    let refund = BARE.replace("\"order\"", "\"refund\"");
    let good = format!("{BARE}\n{refund}\n{BARE}\n");
    assert_eq!(import(&wfms, format!("oops\n{good}")).await.exits_with(1).json(), summary(3, 0, 1));
    assert_eq!(import(&wfms, &good).await.exits_with(1).json(), summary(0, 3, 0));
    assert_eq!(import_again(&wfms, format!("{refund}\n{good}")).await, summary(1, 3, 0));
}

async fn a_line_that_only_equals_an_earlier_one_is_not_dropped_silently(db: Database) {
    let wfms = Wfms::new(&db);
    let keyed = BARE.replace('}', r#", "keys": ["a"]}"#);
    import(&wfms, format!("{BARE}\n{BARE}\n{keyed}")).await.success();
    assert_eq!(import(&wfms, &keyed).await.success().json(), summary(0, 1, 0));
    let other_file = import(&wfms, format!("{BARE}\n{BARE}\n{keyed}\n{BARE}")).await.exits_with(1);
    assert_eq!(other_file.json(), summary(1, 3, 0));
    assert_says(&other_file.stderr, "lines 1 to 2: not imported");
}

async fn a_file_that_the_first_release_imported_adds_nothing(db: Database) {
    let wfms = holding(&db, [order(1, json!({"id": "afacd872-0a74-804b-bc7c-7c1e4ffc2b6e", "keys": []}))]).await;
    assert_eq!(import_again(&wfms, lines(idle_orders(1)) + BARE).await, summary(1, 1, 0));
}

async fn a_repeated_request_without_an_id_makes_no_second_instance(db: Database) {
    let api = Api::start(&db).await;
    let post =
        async |keys: Value| api.operator.post("/v1/instances", order(1, json!({"id": null, "keys": keys}))).await;
    let first = post(json!([])).await.expect(201);
    assert_says(&post(json!([])).await.problem(409, "key-taken"), first["id"].as_str().unwrap());
    assert_eq!(post(json!(["a"])).await.expect(201), post(json!(["a"])).await.expect(200));
    assert_eq!(count(&api.wfms, &[]).await, 2);
}

async fn bad_lines_are_named_and_the_others_imported(db: Database) {
    let with = |fields| order(9, fields).to_string().into_bytes();
    let bad = [
        (b"{\"site\": ".to_vec(), "not valid JSON"),
        (b"id,site".to_vec(), "not a JSON object"),
        (br#"{"site": "shop", "path": "/"}"#.to_vec(), "missing field `workflow`"),
        (with(json!({"propertys": {}})), "did you mean \"properties\"?"),
        (with(json!({"status": "idel"})), "did you mean \"idle\"?"),
        (with(json!({"version": "two"})), "version: "),
        (with(json!({"id": "17"})), "not an instance id"),
        (with(json!({"keys": ["order:1"]})), "order:1"),
        (with(json!({"reason": "a\0b"})), "NUL"),
        (b"{\"site\": \"caf\xe9\", \"path\": \"/\", \"workflow\": \"order\"}".to_vec(), "not UTF-8"),
        (vec![b'x'; (64 << 20) + 1], "longer than the limit"),
    ];
    let mut input = vec![order(1, json!({})).to_string().into_bytes(), Vec::new()];
    input.extend(bad.iter().map(|(line, _)| line.clone()));
    input.push(BARE.into());

    let output = import(&Wfms::new(&db), input.join(&b'\n')).await.exits_with(1);
    assert_eq!(output.json(), summary(2, 0, bad.len() as u64));
    assert_eq!(output.stderr.lines().count(), bad.len() + 1);
    for (index, ((_, cause), said)) in bad.iter().zip(output.stderr.lines()).enumerate() {
        assert_says(said, &format!("line {}: ", index + 3));
        assert_says(said, cause);
    }
}

async fn files_saved_on_windows_give_the_same_instances(db: Database) {
    let wfms = Wfms::new(&db);
    let text = BARE.replace("shop", "café") + "\n" + BARE;
    assert_eq!(import(&wfms, &text).await.success().json(), summary(2, 0, 0));
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for saved in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        std::fs::write(wfms.folder().join("orders.jsonl"), saved).unwrap();
        assert_eq!(listed(&wfms, &["import", "orders.jsonl", "--again"]).await, [summary(0, 2, 0)]);
    }
    assert_eq!(count(&wfms, &["--site", "café"]).await, 1);
}

async fn json_that_is_not_json_lines_gets_one_message(db: Database) {
    let wfms = Wfms::new(&db);
    let array = Value::from_iter(idle_orders(3));
    for input in [format!("{array}"), format!("{array:#}"), format!("{:#}", array[0])] {
        let said = import(&wfms, input).await.exits_with(1).stderr;
        assert_says(&said, "jq -c");
        assert_eq!(said.lines().count(), 1, "{said}");
    }
    assert_eq!(count(&wfms, &[]).await, 0);
}
