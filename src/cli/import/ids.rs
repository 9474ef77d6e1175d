//! Ids for the lines that have none, the same in every run of an import.

use std::collections::HashMap;

use serde_json::Value;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::model::{Fingerprint, InstanceId};

/// Release 0.1 hashed a longer line as it was written.
const CANONICAL_BYTES: usize = 1 << 20;

/// Counts equal lines, so that each is an instance of its own wherever it stands.
#[derive(Default)]
pub(super) struct DerivedIds(HashMap<Fingerprint, u32>);

impl DerivedIds {
    pub fn next(&mut self, text: &str) -> InstanceId {
        let fingerprint = Fingerprint::of(text);
        let seen = self.0.entry(fingerprint).or_default();
        *seen += 1;
        fingerprint.id(*seen - 1)
    }
}

/// The id under which release 0.1 stored the line, given its place among the lines that are not blank.
pub(super) fn former_id(text: &str, ordinal: u64) -> InstanceId {
    let value = (text.len() <= CANONICAL_BYTES).then(|| serde_json::from_str::<Value>(text).ok()).flatten();
    let canonical = value.and_then(|mut value| {
        value.sort_all_objects();
        serde_json::to_vec(&value).ok()
    });
    let hash = xxh3_128_with_seed(canonical.as_deref().unwrap_or(text.as_bytes()), ordinal);
    InstanceId(Uuid::new_v8(hash.to_be_bytes()))
}
