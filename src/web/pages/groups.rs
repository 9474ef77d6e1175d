//! Counts by any fields, each leading to the list of its instances.

use maud::{Markup, html};
use serde_json::Value;

use crate::{
    model::{Comparison, Condition, Field, Filter, Group, Property, PropertyValue, Status, Timestamp},
    web::{
        cache::Answer,
        params::Params,
        view::{parts, words::number},
    },
};

/// Adds up the groups whose first field is one of these statuses.
pub(super) fn with_status(groups: &[Group], statuses: &[Status]) -> u64 {
    let wanted = |value: &Value| statuses.iter().any(|status| value.as_str() == Some(status.into()));
    let matching = groups.iter().filter(|group| group.values.first().is_some_and(|(_, value)| wanted(value)));
    matching.map(|group| group.count).sum()
}

/// The same from a shared count, if it is there yet.
pub(super) fn total(counts: &Answer<Vec<Group>>, statuses: &[Status]) -> Option<u64> {
    counts.as_ref().ok()?.as_ref().map(|aged| with_status(&aged.value, statuses))
}

/// `filter` narrowed to the instances with this value, if a filter can say that.
pub(super) fn narrowed(filter: Params, field: &Field, value: &Property) -> Option<Params> {
    let text = (!value.is_null()).then(|| PropertyValue::of(value).text)?;
    let name = match field {
        Field::Property(name) => {
            let condition = Condition { name: name.clone(), comparison: Comparison::Equal, value: text };
            return Some(filter.with("where", condition));
        }
        Field::Reason => "reason_contains".to_owned(),
        _ => field.to_string(),
    };
    // An instance has several of these, but a filter takes one: replacing it would list other instances.
    let clashes = matches!(field, Field::Key | Field::WaitingFor) && filter.get(&name).is_some_and(|own| own != text);
    (!clashes && Filter::parse([(&name, &text)], Timestamp::UNIX_EPOCH).is_ok())
        .then(|| filter.without(&[&name]).with(&name, text))
}

/// The groups, largest first, each with a bar in the colour of `tone`.
pub(super) fn ranking(filter: &Params, groups: &[Group], tone: &str) -> Markup {
    let most = groups.first().map_or(0, |group| group.count);
    let list = |group: &Group| {
        group.values.iter().try_fold(filter.clone(), |list, (field, value)| narrowed(list, field, value))
    };
    html! {
        ol.ranking {
            @for group in groups {
                li { a href=[list(group).map(|list| list.url("/instances"))] {
                    span.name { @for (field, value) in &group.values { (shown(field, value)) } }
                    strong { (number(group.count)) }
                    (parts::bar(&[(tone, group.count)], most))
                } }
            }
        }
    }
}

fn shown(field: &Field, value: &Property) -> Markup {
    html! {
        bdi title=(field) { @if value.is_null() { em.muted { "none" } } @else { (PropertyValue::of(value).text) } }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_group_leads_to_its_own_instances_or_nowhere() {
        let url = |field: &str, value: Value| {
            let filter = Params::parse("status=running&key=a");
            narrowed(filter, &field.parse().unwrap(), &value.into()).map(|list| list.url(""))
        };
        assert_eq!(url("status", json!("idle")).unwrap(), "?key=a&status=idle");
        assert_eq!(url("property.total", json!(9.0)).unwrap(), "?status=running&key=a&where=total%3D9");
        assert_eq!(url("property.a<b", json!("")).unwrap(), "?status=running&key=a&where=%27a%3Cb%27%3D%27%27");
        for (field, value) in [("fault", json!(null)), ("key", json!("b")), ("reason", json!(" "))] {
            assert_eq!(url(field, value), None, "{field}");
        }
    }
}
