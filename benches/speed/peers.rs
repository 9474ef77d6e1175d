//! Sets the peers' results beside ours.

use std::{fs, path::Path};

use anyhow::Context;
use serde_json::{Value, json};

use crate::figures::Figure;

/// Our workload and figure; then the peer's workload, name, and the field of its result.
const PAIRS: &[(&str, &str, &str, &str, &str)] = &[
    ("deliver", "commands", "dispatch", "graphile-worker", "value"),
    ("deliver", "daemon's peak memory", "dispatch", "graphile-worker", "peak_rss_mb"),
    ("deliver-tuned", "commands", "dispatch", "pg-boss", "value"),
    ("latency", "p50", "latency", "graphile-worker", "value"),
    ("latency", "p99", "latency", "graphile-worker", "p99_ms"),
    ("steps", "steps", "checkpoint", "restate", "value"),
    ("messages", "messages", "checkpoint", "restate", "value"),
    ("messages-http", "messages", "checkpoint", "dbos", "value"),
    ("posts", "messages", "post", "restate", "value"),
    ("posts-http", "messages", "post", "restate", "value"),
    ("children", "children", "children", "restate", "value"),
    ("short", "workflows", "short", "restate", "value"),
    ("procedure-steps", "steps", "checkpoint", "restate", "value"),
    ("procedure-short", "workflows", "short", "restate", "value"),
    ("typescript-steps", "steps", "checkpoint", "restate", "value"),
    ("typescript-calls", "calls", "call", "restate", "value"),
    ("typescript-short", "workflows", "short", "restate", "value"),
    ("python-steps", "steps", "checkpoint", "restate-python", "value"),
    ("python-calls", "calls", "call", "restate-python", "value"),
    ("python-short", "workflows", "short", "restate-python", "value"),
    ("terminate", "instances", "bulk", "temporal", "value"),
    ("enqueue-filter", "commands", "bulk", "dbos", "value"),
    ("enqueue-single", "commands", "enqueue", "graphile-worker", "value"),
];

/// Lines such as `{"workload": "dispatch", "peer": "pg-boss", "config": {…}, "value": 27000}`.
#[derive(Default)]
pub struct Peers(Vec<Value>);

impl Peers {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let read = || -> anyhow::Result<_> {
            Ok(serde_json::Deserializer::from_str(&fs::read_to_string(file)?).into_iter().collect::<Result<_, _>>()?)
        };
        read().map(Self).with_context(|| format!("cannot read {}", file.display()))
    }

    /// The peer's best comparable result, and how many times better ours is.
    pub fn beside(&self, workload: &str, figure: &Figure) -> String {
        let Some(&(.., theirs, peer, field)) = PAIRS.iter().find(|pair| (pair.0, pair.1) == (workload, &figure.what))
        else {
            return String::new();
        };
        let results = self.0.iter().filter(|result| result["workload"] == theirs && result["peer"] == peer);
        let values = results
            .filter(|result| is_comparable(workload, &result["config"]))
            .filter_map(|result| result[field].as_f64());
        let compared = match figure.unit {
            "/s" => values.reduce(f64::max).map(|best| (best, figure.value / best)),
            _ => values.reduce(f64::min).map(|best| (best, best / figure.value)),
        };
        compared.map(|(best, ratio)| format!("  {peer} {best} {}: {ratio:.2}×", figure.unit)).unwrap_or_default()
    }
}

fn is_comparable(workload: &str, config: &Value) -> bool {
    match workload {
        "deliver" => config["jobs"] == 200_000 && config["localQueue"] == json!({"size": 10}),
        "deliver-tuned" => config["jobs"] == 200_000,
        "enqueue-single" => config["batch"] == 1,
        "typescript-calls" | "python-calls" => config["ids"] == true,
        _ => true,
    }
}
