//! The forms that find instances, and the redirect that turns what was typed into a tidy address.

use std::collections::BTreeSet;

use axum::{Extension, response::Redirect};
use maud::{Markup, html};

use crate::{
    model::{Condition, Field, Filter, Instance, InstanceId, Status},
    web::{
        params::Params,
        view::{
            icons::Icon,
            parts,
            words::{self, label},
        },
        visit::Visit,
    },
};

/// One for each of [`Filter::SWITCHES`], in its order.
const SWITCH_LABELS: [&str; Filter::SWITCHES.len()] =
    ["Its last command failed", "Has a queued command", "Is overdue", "Is retrying a step"];

pub async fn find(Extension(visit): Extension<Visit>) -> Redirect {
    let typed = visit.params.filled_in();
    let mut list = typed.without(&["q", "status", "by"]);
    for name in ["status", "by"] {
        let values: Vec<_> = typed.all(name).collect();
        if !values.is_empty() {
            list = list.with(name, values.join(","));
        }
    }
    if let Some(sought) = typed.get("q") {
        // A key may look like an id or a condition too, and then it is what was meant.
        let keyed = Filter::parse([("key", sought)], visit.now);
        let is_key = async { visit.providers.total(&keyed?).await }.await.is_ok_and(|count| count > 0);
        list = match sought.parse::<InstanceId>() {
            Ok(id) if !is_key => return Redirect::to(&words::instance_url(id)),
            // A test with a mistake goes there too, so that the list can say what is wrong.
            _ if !is_key && Condition::has_sign(sought) => list.with("where", sought),
            _ => list.without(&["key"]).with("key", sought),
        };
    }
    Redirect::to(&list.url("/instances"))
}

pub(super) fn search() -> Markup {
    html! { form action="/find" role="search" { (search_box()) } }
}

fn search_box() -> Markup {
    html! {
        label.search {
            (Icon::SEARCH)
            input type="search" name="q" placeholder="Key, id or property=value" aria-label="Search instances";
            kbd aria-hidden="true" { "/" }
        }
    }
}

/// Every filter, filled in as `typed`. `sample` lends the names of its properties to the choice of grouping.
pub(super) fn form(typed: &Params, statuses: &[Status], sample: &[Instance], open: bool) -> Markup {
    let is_text = |name: &&&str| !["status", "where"].contains(name) && !Filter::SWITCHES.contains(name);
    html! {
        form.filters action="/find" role="search" {
            (search_box())
            (grouping(typed.get("by").unwrap_or_default(), sample))
            button.button { "Apply" }
            details open[open] {
                summary.button { "Filters" }
                div.card.padded.stack {
                    div.fields {
                        @for name in Filter::NAMES.iter().filter(is_text) {
                            (field(&label(name), name, typed.get(name)))
                        }
                        @for condition in typed.all("where").map(Some).chain([None]) {
                            (field("Property", "where", condition))
                        }
                        (field("Also group by", "by", None))
                    }
                    fieldset {
                        legend { "Status" }
                        @for status in Status::ALL {
                            (switch(&label(status), "status", status.into(), statuses.contains(status)))
                        }
                    }
                    fieldset {
                        legend { "Commands and timers" }
                        @for (name, text) in Filter::SWITCHES.into_iter().zip(SWITCH_LABELS) {
                            (switch(text, name, "true", typed.get(name).is_some()))
                        }
                    }
                    p { button.button.primary { "Apply filters" } }
                }
            }
        }
    }
}

fn grouping(chosen: &str, sample: &[Instance]) -> Markup {
    let properties: BTreeSet<_> = sample.iter().flat_map(|instance| instance.properties.keys()).collect();
    let named = ["service"].into_iter().chain(Field::NAMED.map(|(name, _)| name)).map(str::to_owned);
    let mut choices: Vec<_> = named.chain(properties.into_iter().map(|name| format!("property.{name}"))).collect();
    if !chosen.is_empty() && !choices.iter().any(|choice| choice == chosen) {
        choices.push(chosen.to_owned());
    }
    html! {
        select name="by" aria-label="Group by" {
            option value="" { "No grouping" }
            @for choice in choices { option value=(choice) selected[choice == chosen] { "Group by " (choice) } }
        }
    }
}

fn field(text: &str, name: &str, value: Option<&str>) -> Markup {
    let example = match name {
        "where" => Some("total>100"),
        "by" => Some("fault,property.customer"),
        _ => (name.ends_with("_before") || name.ends_with("_after")).then_some("7d or 2027-03-01"),
    };
    html! { label.field { span { (text) } input type="text" name=(name) value=[value] placeholder=[example]; } }
}

fn switch(text: &str, name: &str, value: &str, on: bool) -> Markup {
    html! { label.switch { input type="checkbox" name=(name) value=(value) checked[on]; (text) } }
}

/// The filters in force, each a link that removes it.
pub(super) fn chips(typed: &Params) -> Markup {
    let without = |index| typed.iter().enumerate().filter(move |(own, _)| *own != index).map(|(_, pair)| pair);
    html! {
        @if typed.iter().next().is_some() {
            div.chips {
                @for (index, (name, value)) in typed.iter().enumerate() {
                    a.chip href=(without(index).collect::<Params>().url("/instances")) title="Remove" {
                        (parts::chip_text(name, value)) (Icon::CLOSE)
                    }
                }
                a href="/instances" { "Clear all" }
            }
        }
    }
}

pub(super) fn nothing_stored() -> Markup {
    let advice = html! { "They appear when a host starts a workflow, or with " code { "wfms import" } "." };
    parts::empty(Icon::INSTANCES, "No instances yet", advice)
}
