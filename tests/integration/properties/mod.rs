//! Seeded property tests: the parsers, and each store beside a plain model of it.

mod invariants;
mod operations;
mod parsers;
mod queries;
mod reference;

use serde_json::Value;
use wfms::model::NewInstance;

/// The seeds of the tests on stores: a few fixed ones, or the first `PROPERTY_SEEDS` for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPERTY_SEEDS").map_or(2, |count| count.parse().expect("PROPERTY_SEEDS is a number"))
}

fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn new_instance(line: &Value) -> NewInstance {
    serde_json::from_str(&line.to_string()).unwrap()
}
