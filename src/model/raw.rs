//! Edits JSON as text, so that what an edit does not touch stays exactly as it was written.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{Error, Json, Result};

type Members<'a> = IndexMap<String, &'a RawValue>;

/// The outermost level of a value.
pub(super) enum Shape<'a> {
    Object(Members<'a>),
    Array(Vec<&'a RawValue>),
    /// Also an object with a key that is not Unicode.
    Other,
}

impl<'a> Shape<'a> {
    pub(super) fn of(value: &'a RawValue) -> Self {
        match value.get().as_bytes() {
            [b'{', ..] => serde_json::from_str(value.get()).map_or(Self::Other, Self::Object),
            [b'[', ..] => serde_json::from_str(value.get()).map_or(Self::Other, Self::Array),
            _ => Self::Other,
        }
    }
}

/// Whether both are the same string, however it is escaped.
pub(super) fn is_same_string(one: &RawValue, other: &RawValue) -> bool {
    let read = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok();
    read(one).is_some_and(|one| Some(one) == read(other))
}

/// Applies a JSON Merge Patch (RFC 7396).
pub(super) fn merge(target: Option<&RawValue>, patch: &RawValue) -> Result<Json> {
    let members = |value| match Shape::of(value) {
        Shape::Object(members) => Ok(Some(members)),
        _ if value.get().starts_with('{') => Err(Error::invalid("an object has a key that is not valid Unicode")),
        _ => Ok(None),
    };
    let Some(changes) = members(patch)? else { return Ok(patch.into()) };
    let old = target.map(members).transpose()?.flatten().unwrap_or_default();
    let mut new = IndexMap::new();
    for name in old.keys().chain(changes.keys().filter(|name| !old.contains_key(*name))) {
        match (old.get(name).copied(), changes.get(name)) {
            (_, Some(change)) if change.get() == "null" => {}
            (old, Some(change)) => _ = new.insert(name, merge(old, change)?),
            (old, None) => new.extend(old.map(|old| (name, old.into()))),
        }
    }
    Json::of(&new)
}

/// Puts the original text back into what a program made of it. `unedited` is how that program writes the original.
#[cfg(feature = "cli")]
pub(crate) fn restore(original: &RawValue, unedited: &RawValue, edited: &RawValue) -> Result<Json> {
    if unedited.get() == edited.get() {
        return Ok(original.into());
    }
    let part =
        |original: Option<&&RawValue>, unedited: Option<&&RawValue>, edited: &RawValue| match (original, unedited) {
            (Some(original), Some(unedited)) => restore(original, unedited, edited),
            _ => Ok(edited.into()),
        };
    match [original, unedited, edited].map(Shape::of) {
        [Shape::Object(original), Shape::Object(unedited), Shape::Object(edited)] => {
            let kept = original.keys().filter(|name| edited.contains_key(*name));
            let names = kept.chain(edited.keys().filter(|name| !original.contains_key(*name)));
            let members = names.map(|name| Ok((name, part(original.get(name), unedited.get(name), edited[name])?)));
            Json::of(&members.collect::<Result<IndexMap<_, _>>>()?)
        }
        [Shape::Array(original), Shape::Array(unedited), Shape::Array(edited)] => {
            let items = edited.iter().enumerate().map(|(at, item)| part(original.get(at), unedited.get(at), item));
            Json::of(&items.collect::<Result<Vec<_>>>()?)
        }
        _ => Ok(edited.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(target: &str, patch: &str) -> String {
        let [target, patch] = [target, patch].map(|text| Json::from_text(text).unwrap());
        merge(Some(target.raw()), patch.raw()).unwrap().text().to_owned()
    }

    #[test]
    fn a_merge_patch_sets_removes_and_descends() {
        assert_eq!(
            merged(r#"{"a":1,"b":{"c":2,"d":3}}"#, r#"{"a":null,"b":{"c":[null]}}"#),
            r#"{"b":{"c":[null],"d":3}}"#
        );
        assert_eq!(merged("[1]", r#"{"a":{"b":null,"c":1}}"#), r#"{"a":{"c":1}}"#);
        assert_eq!(merged(r#"{"a":{"b":1}}"#, r#"{"a":"text"}"#), r#"{"a":"text"}"#);
    }

    #[test]
    fn what_a_merge_patch_does_not_touch_keeps_its_text_and_its_place() {
        let state = r#"{"z":1.10,"id":179000000000000000001,"n":-0,"s":"\ud83d","a":[1e2, 2]}"#;
        assert_eq!(merged(state, r#"{"new":0.50}"#), state.replace("]}", r#"],"new":0.50}"#));
    }
}
