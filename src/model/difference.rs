//! How two versions of an instance differ.

use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    Instance, Json,
    raw::{self, Shape},
};

/// Past this many, a value is shown whole rather than part by part.
const MOST: usize = 200;

/// One value that was added, removed or changed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Difference {
    /// Where, as jq would write it: `.state.items[2].price`, `.status`, `.timers.remind`.
    pub path: String,
    /// Absent if it was added.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub before: Option<Json>,
    /// Absent if it was removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub after: Option<Json>,
}

impl Instance {
    /// What has changed since `before`. States are compared only if both have one.
    pub fn differences_from(&self, before: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        for ((path, old), (_, new)) in before.parts().into_iter().zip(self.parts()) {
            compare(path, old.as_ref().map(Json::raw), new.as_ref().map(Json::raw), &mut found);
        }
        if let (Some(old), Some(new)) = (&before.state, &self.state) {
            let empty = Json::from_text("{}").ok().filter(|_| old.text() == "null" && new.text().starts_with('{'));
            compare(".state", Some(empty.as_ref().unwrap_or(old).raw()), Some(new.raw()), &mut found);
            compare(".result", before.result.as_ref().map(Json::raw), self.result.as_ref().map(Json::raw), &mut found);
        }
        found
    }

    fn parts(&self) -> [(&'static str, Option<Json>); 8] {
        [
            (".status", Json::of(&self.status).ok()),
            (".workflow", Json::of(&self.workflow).ok()),
            (".path", Json::of(&self.path).ok()),
            (".version", Json::of(&self.version).ok()),
            (".keys", Json::of(&self.keys).ok()),
            (".properties", Json::of(&self.properties).ok()),
            (".timers", Json::of(&self.timers).ok()),
            (".waiting_for", Json::of(&self.waiting_for).ok()),
        ]
    }
}

fn compare(path: &str, before: Option<&RawValue>, after: Option<&RawValue>, found: &mut Vec<Difference>) {
    if before.map(RawValue::get) == after.map(RawValue::get) {
        return;
    }
    let (start, is_full) = (found.len(), |found: &Vec<_>, start| found.len() > start + MOST);
    match (before.map(Shape::of), after.map(Shape::of)) {
        (Some(Shape::Object(old)), Some(Shape::Object(new))) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                if !is_full(found, start) {
                    compare(&member(path, name), old.get(name).copied(), new.get(name).copied(), found);
                }
            }
        }
        (Some(Shape::Array(old)), Some(Shape::Array(new))) => {
            // An item that is put in or taken out must not make all those after it differ.
            let same_end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a.get() == b.get()).count();
            let same_start = old.iter().zip(&new).take_while(|(a, b)| a.get() == b.get()).count();
            let same_end = same_end.min(old.len().min(new.len()) - same_start);
            let (old, new) = (&old[..old.len() - same_end], &new[..new.len() - same_end]);
            for index in same_start..old.len().max(new.len()) {
                if !is_full(found, start) {
                    compare(&format!("{path}[{index}]"), old.get(index).copied(), new.get(index).copied(), found);
                }
            }
        }
        _ if before.zip(after).is_some_and(|(old, new)| raw::is_same_string(old, new)) => {}
        _ => return found.push(whole(path, before, after)),
    }
    if is_full(found, start) {
        found.truncate(start);
        found.push(whole(path, before, after));
    }
}

fn whole(path: &str, before: Option<&RawValue>, after: Option<&RawValue>) -> Difference {
    Difference { path: path.to_owned(), before: before.map(Json::from), after: after.map(Json::from) }
}

fn member(path: &str, name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { format!("{path}.{name}") } else { format!("{path}[{}]", serde_json::Value::from(name)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(before: &str, after: &str) -> Vec<String> {
        let (before, after, mut found) =
            (Json::from_text(before).unwrap(), Json::from_text(after).unwrap(), Vec::new());
        compare("", Some(before.raw()), Some(after.raw()), &mut found);
        let text = |json: &Option<Json>| json.as_ref().map_or("-", Json::text).to_owned();
        found.iter().map(|it| format!("{} {} {}", it.path, text(&it.before), text(&it.after))).collect()
    }

    #[test]
    fn only_what_differs_is_listed_with_its_exact_digits() {
        let before = r#"{"id": 179000000000000000001, "a b": {"x": "\u00e9", "gone": null}, "list": [1, 2, 3]}"#;
        let after = r#"{"list":[1,9,2,3],"a b":{"x":"é"},"id":179000000000000000002}"#;
        let expected = [".id 179000000000000000001 179000000000000000002", r#"["a b"].gone null -"#, ".list[1] - 9"];
        assert_eq!(between(before, after), expected);
    }

    #[test]
    fn a_value_that_differs_all_over_is_shown_whole() {
        let list = |first| format!("{:?}", Vec::from_iter(first..first + 2 * MOST));
        assert_eq!(between(&list(0), &list(1)), [format!(" {} {}", list(0), list(1))]);
    }
}
