//! Ids for imported instances that have none, derived from their content so that a repeat is recognized.

use std::fmt;

use serde::{Deserializer as _, de};
use serde_json::value::RawValue;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{InstanceId, decimal};

/// A hash of a JSON value rather than of its spelling: the tool that corrects one line may reformat them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint([u8; 16]);

/// Keeps a string from hashing like a number or a list.
enum Kind {
    Text,
    Number,
    Other,
    Pair,
    Array,
    Object,
}

impl Fingerprint {
    /// The JSON must have been checked for its nesting. No tree is built, which would take many times its size.
    pub(crate) fn of(json: &str) -> Self {
        let parsed = match json.as_bytes().first() {
            Some(b'[' | b'{') => serde_json::Deserializer::from_str(json).deserialize_any(Members).ok(),
            Some(b'"') => serde_json::from_str::<String>(json).ok().map(|text| Self::hash(Kind::Text, text)),
            _ => decimal::plain(json).map(|number| Self::hash(Kind::Number, number)),
        };
        parsed.unwrap_or_else(|| Self::hash(Kind::Other, json))
    }

    /// The id of the instance that follows `earlier` equal ones in its input.
    pub(crate) fn id(self, earlier: u32) -> InstanceId {
        InstanceId(Uuid::new_v8(xxh3_128_with_seed(&self.0, earlier.into()).to_be_bytes()))
    }

    fn hash(kind: Kind, bytes: impl AsRef<[u8]>) -> Self {
        Self(xxh3_128_with_seed(bytes.as_ref(), kind as u64).to_be_bytes())
    }

    fn then(self, next: Self) -> Self {
        Self::hash(Kind::Pair, [self.0, next.0].as_flattened())
    }
}

struct Members;

impl<'de> de::Visitor<'de> for Members {
    type Value = Fingerprint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Fingerprint, A::Error> {
        let mut so_far = Fingerprint::hash(Kind::Array, []);
        while let Some(item) = items.next_element::<&RawValue>()? {
            so_far = so_far.then(Fingerprint::of(item.get()));
        }
        Ok(so_far)
    }

    /// A sum does not depend on the order of the fields.
    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<Fingerprint, A::Error> {
        let mut sum = 0_u128;
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            let field = Fingerprint::hash(Kind::Text, name).then(Fingerprint::of(value.get()));
            sum = sum.wrapping_add(u128::from_be_bytes(field.0));
        }
        Ok(Fingerprint::hash(Kind::Object, sum.to_be_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn only_the_value_counts_and_all_of_it() {
        assert_eq!(Fingerprint::of(r#"{"a":"/","b":[1.50]}"#), Fingerprint::of(r#"{ "b": [ 1.5 ], "a": "\/" }"#));
        let different = [
            "1",
            r#""1""#,
            "[1]",
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            "[]",
            "{}",
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            "179000000000000000001",
            "179000000000000000002",
        ];
        assert_eq!(HashSet::from(different.map(Fingerprint::of)).len(), different.len());
    }

    /// Stores keep these ids, so another hash would double what is imported again.
    #[test]
    fn a_derived_id_never_changes() {
        assert_eq!(
            Fingerprint::of(r#"{"a":["b",1.5,null]}"#).id(1).to_string(),
            "2caa77d1-6906-8c92-9de9-826bb20763b7"
        );
    }
}
