//! Tests instances against filters, and finds the groups that they count in.

use std::cmp::Ordering;

use serde_json::json;
use wfms::{model::*, provider::protocol::PropertyValue};

use crate::data::{Data, Entry};

pub fn matches(data: &Data, entry: &Entry, filter: &Filter) -> bool {
    let it = &entry.instance;
    let has = |condition: &Condition| {
        it.searchable().any(|(name, value)| name == condition.name && passes(&value, condition))
    };
    filter.site.iter().all(|site| site_key(site) == site_key(&it.site))
        && filter.path.iter().all(|path| path.normalized() == it.path.normalized())
        && filter.workflow.iter().all(|workflow| *workflow == it.workflow)
        && filter.workflow_version.is_none_or(|version| version == it.version)
        && (filter.status.is_empty() || filter.status.contains(&it.status))
        && (filter.machine.is_none() || filter.machine == it.machine)
        && filter.key.iter().all(|key| it.keys.contains(key))
        && filter.waiting_for.iter().all(|thing| it.waiting_for.contains(thing))
        && filter.fault.iter().all(|code| it.fault_code() == Some(code))
        && filter.reason_contains.iter().all(|part| it.reason.iter().any(|reason| reason.contains(part)))
        && filter.created_before.is_none_or(|time| it.created_at < time)
        && filter.created_after.is_none_or(|time| it.created_at >= time)
        && filter.updated_before.is_none_or(|time| it.updated_at < time)
        && filter.updated_after.is_none_or(|time| it.updated_at >= time)
        && (!filter.failed || entry.error.iter().any(|(error, _)| error.gave_up))
        && (!filter.queued || entry.queued.is_some())
        && (!filter.overdue || overdue_since(data, entry).is_some())
        && (!filter.retrying || is_retrying(entry))
        && (filter.parent.is_none() || filter.parent == it.parent)
        && filter.conditions.iter().all(has)
}

pub fn is_retrying(entry: &Entry) -> bool {
    entry.instance.status.is_running() && entry.progress.retrying.worst().is_some()
}

pub fn overdue_since(data: &Data, entry: &Entry) -> Option<Timestamp> {
    entry
        .progress
        .due_at(&entry.instance)
        .filter(|due| *due < data.now - Filter::OVERDUE_AFTER && data.lease_left(entry).is_none())
}

fn passes(value: &PropertyValue, condition: &Condition) -> bool {
    let order = match (value.number, condition.number()) {
        (Some(_), Some(number)) => compare_numbers(&value.text, &number.text),
        (Some(_), None) | (None, Some(_)) if condition.comparison.is_order() => return false,
        _ => value.text.cmp(&condition.value),
    };
    match condition.comparison {
        Comparison::Equal => order.is_eq(),
        Comparison::NotEqual => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::AtMost => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::AtLeast => order.is_ge(),
    }
}

/// Exactly. Neither text has an exponent or needless zeros.
fn compare_numbers(a: &str, b: &str) -> Ordering {
    let whole_digits = |text: &str| text.find('.').unwrap_or(text.len());
    let by_size = (whole_digits(a), a).cmp(&(whole_digits(b), b));
    match (a.starts_with('-'), b.starts_with('-')) {
        (true, true) => by_size.reverse(),
        (false, false) => by_size,
        (a_is_negative, b_is_negative) => b_is_negative.cmp(&a_is_negative),
    }
}

/// The instance's values of a field, each as JSON text.
pub fn values(instance: &Instance, field: &Field) -> Vec<String> {
    let each =
        |list: &[String]| if list.is_empty() { vec![json!(null)] } else { list.iter().map(|it| json!(it)).collect() };
    let values = match field {
        Field::Site => vec![json!(site_key(&instance.site))],
        Field::Path => vec![json!(instance.path.normalized())],
        Field::Workflow => vec![json!(instance.workflow)],
        Field::WorkflowVersion => vec![json!(instance.version)],
        Field::Status => vec![json!(instance.status)],
        Field::Machine => vec![json!(instance.machine)],
        Field::Key => each(&instance.keys),
        Field::WaitingFor => each(&instance.waiting_for),
        Field::Fault => vec![json!(instance.fault_code())],
        Field::Reason => vec![json!(instance.reason)],
        Field::Property(wanted) => match instance.searchable().find(|(name, _)| name == wanted) {
            Some((_, PropertyValue { text, is_string: false, .. })) => return vec![text],
            found => vec![json!(found.map(|(_, value)| value.text))],
        },
    };
    values.iter().map(ToString::to_string).collect()
}
