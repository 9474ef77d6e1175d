//! Random filters, counts and pages give what a plain evaluation over the same instances gives.

use std::{cmp::Reverse, collections::BTreeMap};

use fastrand::Rng;
use serde_json::{Value, json};
use wfms::{model::*, provider::Providers};

use super::{new_instance, pick, seeds};
use crate::support::{Database, on_both_stores};

const SITES: &[&str] = &["shop", "SHOP", "Ärzte", "äRZTE", "sh_p"];
const PATHS: &[&str] = &["/orders", "orders/", "/Orders", "/", "/a//b"];
const WORDS: &[&str] =
    &["a", "A", "ab", "a%", "a_", "é", "E", "a\\", "'", "\"", "a.b", "$[0]", "1", "null", "😀", "\u{ffff}"];
const TIMES: &[&str] =
    &["1969-12-31T23:59:59.999999Z", "2020-01-01T00:00:00Z", "2020-01-01T00:00:00.000001Z", "2999-01-01T00:00:00Z"];
const NAMES: &[&str] = &["n", "a.b", "\"'"];
const VALUES: &[&str] = &[
    "0",
    "-0.0",
    "1",
    "1.0",
    "9",
    "10",
    "-1.5",
    "-1",
    "-10",
    "1e21",
    "0.1",
    "true",
    "null",
    "[1]",
    r#""1""#,
    r#""1.0""#,
    r#""true""#,
    r#""""#,
    r#""a""#,
    r#""B""#,
    r#""é""#,
    r#""😀""#,
    r#""\uffff""#,
    r#""a b""#,
    r#"{"x":1}"#,
];

fn some_words(random: &mut Rng) -> Vec<&'static str> {
    (0..random.usize(..3)).map(|_| pick(random, WORDS)).collect()
}

fn value(random: &mut Rng) -> Value {
    serde_json::from_str(pick(random, VALUES)).unwrap()
}

fn instance(random: &mut Rng, number: usize) -> NewInstance {
    let properties: Value = (0..random.usize(..4)).map(|_| (pick(random, NAMES), value(random))).collect();
    let keys: Vec<_> = (0..random.usize(..3)).map(|key| format!("key:{number}:{key}")).collect();
    new_instance(&json!({
        "id": uuid::Uuid::from_u128(random.u128(..)), "site": pick(random, SITES), "path": pick(random, PATHS),
        "workflow": pick(random, &WORDS[..3]), "version": random.u32(1..4), "status": pick(random, Status::ALL),
        "machine": some_words(random).pop(), "reason": random.bool().then(|| some_words(random).concat()),
        "fault": some_words(random).pop().map(|code| json!({"code": code, "message": "", "at": TIMES[1]})),
        "keys": keys, "waiting_for": some_words(random), "properties": properties,
        "created_at": pick(random, TIMES), "updated_at": pick(random, TIMES),
    }))
}

fn filter(random: &mut Rng) -> Filter {
    let mut pairs = BTreeMap::new();
    for turn in 0..random.usize(..4) {
        let name = if random.u8(..3) == 0 { "where" } else { pick(random, &Filter::NAMES[..15]) };
        let text = match name {
            "site" => pick(random, SITES).to_owned(),
            "path" => pick(random, PATHS).to_owned(),
            "workflow" => pick(random, &WORDS[..4]).to_owned(),
            "workflow_version" => random.u32(1..4).to_string(),
            "status" => format!("{},{}", pick(random, Status::ALL), pick(random, &["idle", "running", "finished"])),
            "key" => format!("key:{}:0", random.usize(..20)),
            "where" => {
                let (sign, value) = (pick(random, &["=", "!=", "<", "<=", ">", ">="]), value(random));
                let value = value.as_str().map_or(value.to_string(), str::to_owned);
                let comparison = if value.is_empty() { Comparison::Equal } else { sign.parse().unwrap() };
                Condition { name: pick(random, NAMES).to_owned(), comparison, value }.to_string()
            }
            _ if name.contains("ated_") => pick(random, TIMES).to_owned(),
            _ => pick(random, WORDS).to_owned(),
        };
        pairs.insert((name, if name == "where" { turn } else { 0 }), text);
    }
    Filter::parse(pairs.into_iter().map(|((name, _), text)| (name, text)), Timestamp::UNIX_EPOCH).unwrap()
}

fn passes(condition: &Condition, property: &Value) -> bool {
    let text = property.as_str().map_or(property.to_string(), str::to_owned);
    let order = match (property.as_f64(), condition.value.parse::<f64>().ok()) {
        (Some(own), Some(asked)) => own.partial_cmp(&asked),
        (None, None) => Some(text.cmp(&condition.value)),
        _ => None,
    };
    let equal = if property.is_number() { order.is_some_and(|order| order.is_eq()) } else { text == condition.value };
    match condition.comparison {
        Comparison::Equal => equal,
        Comparison::NotEqual => !equal,
        Comparison::Less => order.is_some_and(|order| order.is_lt()),
        Comparison::AtMost => order.is_some_and(|order| order.is_le()),
        Comparison::Greater => order.is_some_and(|order| order.is_gt()),
        Comparison::AtLeast => order.is_some_and(|order| order.is_ge()),
    }
}

fn matches(f: &Filter, i: &Instance) -> bool {
    f.site.iter().all(|site| site.to_lowercase() == i.site.to_lowercase())
        && f.path.iter().all(|path| path.normalized() == i.path.normalized())
        && f.workflow.iter().all(|workflow| *workflow == i.workflow)
        && f.workflow_version.is_none_or(|version| version == i.version)
        && (f.status.is_empty() || f.status.contains(&i.status))
        && (f.machine.is_none() || f.machine == i.machine)
        && f.key.iter().all(|key| i.keys.contains(key))
        && f.waiting_for.iter().all(|name| i.waiting_for.contains(name))
        && f.fault.iter().all(|code| i.status != Status::Suspended && i.fault.iter().any(|fault| fault.code == *code))
        && f.reason_contains.iter().all(|part| i.reason.iter().any(|reason| reason.contains(part)))
        && f.conditions
            .iter()
            .all(|test| i.properties.get(&test.name).is_some_and(|value| !value.is_null() && passes(test, value)))
        && f.created_before.is_none_or(|time| i.created_at < time)
        && f.created_after.is_none_or(|time| i.created_at >= time)
        && f.updated_before.is_none_or(|time| i.updated_at < time)
        && f.updated_after.is_none_or(|time| i.updated_at >= time)
}

fn values_of(field: &Field, i: &Instance) -> Vec<Value> {
    let each =
        |names: &[String]| if names.is_empty() { vec![Value::Null] } else { names.iter().map(|n| json!(n)).collect() };
    vec![match field {
        Field::Key => return each(&i.keys),
        Field::WaitingFor => return each(&i.waiting_for),
        Field::Site => json!(i.site),
        Field::Path => json!(i.path.normalized()),
        Field::Workflow => json!(i.workflow),
        Field::WorkflowVersion => json!(i.version),
        Field::Status => json!(i.status),
        Field::Machine => json!(i.machine),
        Field::Fault => json!(i.fault.as_ref().filter(|_| i.status != Status::Suspended).map(|fault| &fault.code)),
        Field::Reason => json!(i.reason),
        Field::Property(name) => json!(i.properties.get(name)),
    }]
}

/// One spelling for the values that make one group.
fn label(field: &Field, value: &Value) -> String {
    match value.as_f64() {
        Some(number) => (number + 0.0).to_string(),
        None if *field == Field::Site => value.to_string().to_lowercase(),
        None => value.to_string(),
    }
}

fn plain_count(instances: &[&Instance], by: &[Field]) -> Vec<(Vec<String>, u64)> {
    let mut groups = BTreeMap::from_iter(by.is_empty().then_some((Vec::new(), 0)));
    for instance in instances {
        let mut rows = vec![Vec::new()];
        for field in by {
            let extended = |value| rows.iter().map(move |row| [&row[..], &[label(field, &value)]].concat());
            rows = values_of(field, instance).into_iter().flat_map(extended).collect();
        }
        rows.into_iter().for_each(|row| *groups.entry(row).or_default() += 1);
    }
    groups.into_iter().collect()
}

async fn listed(store: &Providers, filter: &Filter, limit: usize) -> Vec<Instance> {
    let (mut instances, mut after) = (Vec::new(), None);
    loop {
        let page = store.query.list(filter, PageRequest { limit, after }).await.unwrap();
        assert!(page.items.len() <= limit);
        instances.extend(page.items);
        after = page.next;
        if after.is_none() {
            return instances;
        }
    }
}

async fn filters_counts_and_pages_agree_with_a_plain_evaluation(db: Database) {
    let (store, mut random) = (db.open().await, Rng::with_seed(0));
    let lines: Vec<_> = (0..200).map(|number| instance(&mut random, number)).collect();
    assert!(store.admin.import(lines.clone()).await.unwrap().iter().all(Result::is_ok));
    let complete = |line: NewInstance| Instance { state: None, ..line.complete(Timestamp::UNIX_EPOCH).unwrap() };
    let mut all: Vec<_> = lines.into_iter().map(complete).collect();
    all.sort_by_key(|instance| Reverse((instance.created_at, instance.id)));
    assert_eq!(listed(&store, &Filter::default(), 64).await, all);
    let properties = NAMES.iter().map(|name| Field::Property((*name).to_owned()));
    let fields: Vec<Field> = Field::NAMED.map(|(_, field)| field).into_iter().chain(properties).collect();

    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        for _ in 0..200 {
            let filter = filter(&mut random);
            let expected: Vec<_> = all.iter().filter(|instance| matches(&filter, instance)).collect();
            let found = listed(&store, &filter, random.usize(1..=expected.len() + 2)).await;
            assert!(found.iter().eq(expected.iter().copied()), "seed {seed}: {:?}", filter.to_pairs());

            let size = random.usize(..4);
            let by = random.choose_multiple(fields.iter().cloned(), size);
            let groups = store.query.count(&filter, &by, None).await.unwrap();
            assert!(groups.is_sorted_by_key(|group| Reverse(group.count)));
            let labels = |group: &Group| group.values.iter().map(|(field, value)| label(field, value)).collect();
            let mut counted: Vec<(Vec<_>, _)> = groups.iter().map(|group| (labels(group), group.count)).collect();
            counted.sort();
            assert_eq!(counted, plain_count(&expected, &by), "seed {seed}: {:?} by {by:?}", filter.to_pairs());
        }
    }
}

on_both_stores!(filters_counts_and_pages_agree_with_a_plain_evaluation);
