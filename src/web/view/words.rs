//! Numbers and names as people read them.

use indicatif::HumanCount;

use crate::model::{Instance, InstanceId};
pub(crate) use crate::readable::{counted, relative, span};

pub fn instance_url(id: InstanceId) -> String {
    format!("/instances/{id}")
}

pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// A name from the API, such as `waiting_for`, as a label.
pub fn label(name: impl ToString) -> String {
    let name = name.to_string();
    name.strip_prefix("property.").map_or_else(|| capitalized(&name.replace('_', " ")), str::to_owned)
}

/// The end of an id. The beginning is a time, which neighbours share.
pub fn short_id(id: InstanceId) -> String {
    format!("…{}", id.to_string().rsplit('-').next().unwrap_or_default())
}

/// What people call an instance: its first key, if it has one.
pub fn name_of(instance: &Instance) -> String {
    instance.keys.first().cloned().unwrap_or_else(|| short_id(instance.id))
}
