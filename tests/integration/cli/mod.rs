//! The command line, run as the real program on both stores.

mod actions;
mod administration;
mod finding;
mod incident;
mod moving_data;
mod terminal;
mod typed_input;

use serde_json::{Value, json};

use crate::support::{Database, Wfms};

/// The id of order number `n`.
fn id(n: usize) -> String {
    format!("00000000-0000-4000-8000-{n:012}")
}

/// An idle order, with `fields` on top. Higher numbers are newer.
fn order(n: usize, fields: Value) -> Value {
    let mut order = json!({
        "id": id(n), "site": "shop", "path": "/orders", "workflow": "order", "keys": [format!("order:{n}")],
        "created_at": "2020-01-01T00:00:00Z",
    });
    order.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    order
}

fn idle_orders(count: usize) -> impl Iterator<Item = Value> {
    (1..=count).map(|n| order(n, json!({})))
}

fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

/// An installation whose store holds `instances`.
async fn holding(db: &Database, instances: impl IntoIterator<Item = Value>) -> Wfms {
    let wfms = Wfms::new(db);
    wfms.run_with_input(&["import", "-"], lines(instances)).await.success();
    wfms
}

/// The lines that a command prints under `--json`.
async fn listed(wfms: &Wfms, args: &[&str]) -> Vec<Value> {
    wfms.run(&[args, &["--json"]].concat()).await.success().json_lines()
}

async fn count(wfms: &Wfms, filter: &[&str]) -> u64 {
    listed(wfms, &[&["count"], filter].concat()).await[0]["count"].as_u64().unwrap()
}

/// One text field of each line.
fn column<'a>(lines: &'a [Value], field: &str) -> Vec<&'a str> {
    lines.iter().map(|line| line[field].as_str().unwrap_or("null")).collect()
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
