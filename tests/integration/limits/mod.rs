//! The limits of `docs/limits.md`, each at its value and far over it, on processes whose memory and time are capped.

mod instances;
mod queries;
mod streams;

use std::time::Duration;

use crate::support::{Database, Wfms};

/// Twice what the largest request takes on SQLite, and less than the input that overruns a limit would.
const MEMORY: usize = 512 << 20;
const PROCESSOR_TIME: Duration = Duration::from_secs(30);
/// How many times a limit is far over it.
const FAR: usize = 25;

fn capped(db: &Database) -> Wfms {
    Wfms::new(db).capped(MEMORY, PROCESSOR_TIME)
}

fn letters(count: usize) -> String {
    "x".repeat(count)
}

/// A refusal names the limit, and does not repeat what it refuses.
#[track_caller]
fn assert_refusal(said: &str, words: &str) {
    assert!(said.contains(words) && said.len() < 1000, "{words:?}: {}", &said[..said.floor_char_boundary(1000)]);
}
