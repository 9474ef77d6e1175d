//! The limits of an instance, through `wfms import` and through the API.

use reqwest::Method;
use serde_json::{Value, json};
use wfms::model::{InstanceId, limits::*};

use super::{FAR, assert_refusal, capped, letters};
use crate::api::client::Api;
use crate::support::{Database, Wfms, on_both_stores};

on_both_stores!(an_import_takes_an_instance_at_each_limit_and_refuses_one_far_over);

const DUE: &str = "2100-01-01T00:00:00Z";

/// A field, its limit, and its value as JSON for a given size.
type Limit = (&'static str, usize, fn(usize) -> String);

const LIMITS: [Limit; 19] = [
    ("state", STATE_BYTES, |bytes| quoted(bytes - 2)),
    ("replies", STATE_BYTES, |bytes| reply(&quoted(bytes - 2))),
    ("replies", NAME_BYTES, |bytes| json!([{"message_id": letters(bytes), "reply": 1}]).to_string()),
    ("keys", ENTRIES, |count| list(count, Value::from)),
    ("keys", NAME_BYTES, |bytes| format!("[{}]", quoted(bytes))),
    ("waiting_for", ENTRIES, |count| list(count, Value::from)),
    ("waiting_for", NAME_BYTES, |bytes| format!("[{}]", quoted(bytes))),
    ("timers", ENTRIES, |count| object(count, DUE)),
    ("timers", NAME_BYTES, |bytes| json!({letters(bytes): DUE}).to_string()),
    ("properties", ENTRIES, |count| object(count, "")),
    ("properties", NAME_BYTES, |bytes| json!({letters(bytes): 1}).to_string()),
    ("properties", PROPERTY_BYTES, |bytes| property(&quoted(bytes))),
    ("site", NAME_BYTES, quoted),
    ("path", NAME_BYTES, quoted),
    ("workflow", NAME_BYTES, quoted),
    ("machine", NAME_BYTES, quoted),
    ("reason", REASON_BYTES, quoted),
    ("fault", NAME_BYTES, |bytes| json!({"code": letters(bytes), "message": "", "at": DUE}).to_string()),
    ("fault", REASON_BYTES, |bytes| json!({"code": "c", "message": letters(bytes), "at": DUE}).to_string()),
];

/// The fields that can nest, and how each holds a value.
type Holder = (&'static str, fn(&str) -> String);

const HOLDERS: [Holder; 3] = [("state", str::to_owned), ("replies", reply), ("properties", property)];

fn quoted(bytes: usize) -> String {
    format!("\"{}\"", letters(bytes))
}

fn reply(value: &str) -> String {
    format!(r#"[{{"message_id":"m","reply":{value}}}]"#)
}

fn property(value: &str) -> String {
    format!(r#"{{"p":{value}}}"#)
}

fn list(count: usize, entry: fn(String) -> Value) -> String {
    (0..count).map(|number| entry(format!("n{number}"))).collect::<Value>().to_string()
}

fn object(count: usize, value: &str) -> String {
    (0..count).map(|number| (format!("n{number}"), value)).collect::<Value>().to_string()
}

fn nested(depth: usize) -> String {
    format!("{}{}", "[".repeat(depth), "]".repeat(depth))
}

/// An instance with one field of interest.
struct Sample {
    id: InstanceId,
    field: &'static str,
    value: String,
}

impl Sample {
    fn new(field: &'static str, value: String) -> Self {
        Self { id: InstanceId::generate(), field, value }
    }

    fn line(&self) -> String {
        let mut rest = json!({"id": self.id, "site": "shop", "path": "/", "workflow": "order"});
        rest.as_object_mut().unwrap().remove(self.field);
        format!("{{\"{}\":{},{}\n", self.field, self.value, &rest.to_string()[1..])
    }
}

fn at_the_limits() -> Vec<Sample> {
    let sizes = LIMITS.map(|(field, most, value)| Sample::new(field, value(most)));
    sizes.into_iter().chain(HOLDERS.map(|(field, holding)| Sample::new(field, holding(&nested(NESTING))))).collect()
}

/// Each with the words of its refusal.
fn far_over() -> Vec<(Sample, String)> {
    let sizes = LIMITS.map(|(field, most, value)| {
        // Any larger, and it would meet the limit of a whole line or body.
        (Sample::new(field, value((most * FAR).min(2 * STATE_BYTES))), format!(" {most}"))
    });
    let depths = HOLDERS.map(|(field, holding)| (Sample::new(field, holding(&nested(100_000))), "nested over".into()));
    // Parsed, these records would take ninety times their size.
    let records = property(&format!("[{}0]", r#"{"n":1},"#.repeat(1 << 20)));
    let flood = (Sample::new("properties", records), "apart from state and replies".into());
    sizes.into_iter().chain(depths).chain([flood]).collect()
}

async fn assert_holds_only(wfms: &Wfms, samples: &[Sample]) {
    let exported = wfms.run(&["export"]).await.success().stdout;
    assert_eq!(exported.lines().count(), samples.len());
    for Sample { id, field, value } in samples {
        let id = id.to_string();
        let line = exported.lines().find(|line| line[..100].contains(&id)).expect("it is exported");
        let same = || serde_json::from_str::<Value>(line).unwrap()[field] == value.parse::<Value>().unwrap();
        assert!(line.contains(value) || same(), "{field} has changed");
    }
}

async fn an_import_takes_an_instance_at_each_limit_and_refuses_one_far_over(db: Database) {
    let (wfms, taken, refused) = (capped(&db), at_the_limits(), far_over());
    let lines: String = refused.iter().map(|(sample, _)| sample).chain(&taken).map(Sample::line).collect();
    let output = wfms.run_with_input(&["import", "-", "--json"], lines).await.exits_with(1);
    assert_eq!(output.json(), json!({"imported": taken.len(), "existing": 0, "refused": refused.len()}));
    for (index, ((_, words), said)) in refused.iter().zip(output.stderr.lines()).enumerate() {
        assert_refusal(said, &format!("line {}: ", index + 1));
        assert_refusal(said, words);
    }
    assert_holds_only(&wfms, &taken).await;
}

#[tokio::test]
async fn the_api_takes_an_instance_at_each_limit_and_refuses_one_far_over() {
    let db = Database::sqlite();
    let (api, taken) = (Api::start_with(&db, capped(&db)).await, at_the_limits());
    let post = async |sample: &Sample| api.operator.send(Method::POST, "/v1/instances", sample.line()).await;
    for (sample, words) in far_over() {
        assert_refusal(&post(&sample).await.problem(413, "too-large"), &words);
    }
    for sample in &taken {
        post(sample).await.expect(201);
    }
    assert_holds_only(&api.wfms, &taken).await;
}

#[tokio::test]
async fn the_longest_fields_that_an_export_can_write_are_imported() {
    // JSON spells each of these characters with six bytes.
    let text = |bytes: usize, number: usize| format!("{number:02}{}", "\u{1}".repeat(bytes - 2));
    let names = || (0..ENTRIES).map(|number| text(NAME_BYTES, number));
    let named = |value: &str| names().map(|name| (name, value)).collect::<Value>();
    let line = json!({
        "site": text(NAME_BYTES, 0), "path": text(NAME_BYTES, 0), "workflow": text(NAME_BYTES, 0),
        "keys": names().collect::<Value>(), "waiting_for": names().collect::<Value>(), "reason": text(REASON_BYTES, 0),
        "timers": named(DUE), "properties": named(&text(PROPERTY_BYTES, 0)),
    });
    let (first, second) = (Database::sqlite(), Database::sqlite());
    let moved = async |db, lines: String| {
        let wfms = capped(db);
        wfms.run_with_input(&["import", "-"], lines).await.success();
        wfms.run(&["export"]).await.success().stdout
    };
    let exported = moved(&first, line.to_string()).await;
    assert!(exported.len() > 2 << 20 && moved(&second, exported.clone()).await == exported);
    let third = Database::sqlite();
    Api::start(&third).await.operator.send(Method::POST, "/v1/instances", exported).await.expect(201);
}
