//! The list of instances: filtered, grouped, paged and ready to be acted on.

use axum::{Extension, response::IntoResponse};
use maud::{Markup, html};

use super::{
    filters,
    groups::{self, total},
};
use crate::{
    model::{Error, Field, Filter, Group, Instance, Operation, Page, PropertyValue, Status},
    web::{
        cache::Answer,
        params::Params,
        view::{
            icons::Icon,
            layout,
            parts::{self, badge, when_read},
            selection, words,
        },
        visit::{Reply, Visit},
    },
};

const GROUPS: usize = 60;
const PROPERTIES_IN_A_ROW: usize = 3;

pub async fn show(Extension(visit): Extension<Visit>) -> Reply {
    let typed = visit.params.without(&["after"]);
    let (matching, by) = (typed.without(&["by"]), typed.get("by").unwrap_or_default());
    let (filter, fields) = match (matching.filter(visit.now), Field::parse_list(by)) {
        (Ok(filter), Ok(fields)) => (filter, fields),
        (Err(mistake), _) | (_, Err(mistake)) => return correct(&visit, &typed, &mistake),
    };
    // One count of every status gives both the tabs and the total.
    let any_status = matching.without(&["status"]);
    let (page, counts, grouped) = tokio::join!(
        visit.providers.query.list(&filter, visit.page_request()?),
        visit.count(&any_status, "status", None),
        async { if fields.is_empty() { None } else { Some(visit.count(&matching, by, Some(GROUPS + 1)).await) } },
    );
    let page = page?;
    let content = html! {
        (heading())
        (filters::form(&typed, &filter.status, &page.items, false))
        (filters::chips(&typed))
        div #counts .stack data-live {
            (tabs(&typed, &filter, &counts))
            @if let Some(grouped) = grouped { (group_card(&matching, &fields, &grouped)) }
        }
        div #rows .card data-live { (list(&visit, &matching, &filter, &counts, &page)) }
    };
    Ok(layout::page(&visit, "Instances", content))
}

fn heading() -> Markup {
    layout::heading("Instances", "Every run of every workflow, newest first.", html! {})
}

/// Shows a mistake in the filter above the form that holds it.
fn correct(visit: &Visit, typed: &Params, mistake: &Error) -> Reply {
    let statuses = Filter::parse(typed.all("status").map(|status| ("status", status)), visit.now).unwrap_or_default();
    let content = html! {
        (heading())
        p.notice.bad role="alert" { (words::capitalized(&mistake.message)) }
        (filters::form(typed, &statuses.status, &[], true))
        (filters::chips(typed))
    };
    Ok((layout::status_of(mistake), layout::page(visit, "Instances", content)).into_response())
}

fn tabs(typed: &Params, filter: &Filter, counts: &Answer<Vec<Group>>) -> Markup {
    let all = typed.without(&["status"]);
    let tab = |name: &str, list: Params, statuses: &[Status], chosen: bool| {
        html! {
            a href=(list.url("/instances")) aria-current=[chosen.then_some("true")] {
                (words::label(name))
                span class={ "count " (name) } { (total(counts, statuses).map_or("…".to_owned(), words::number)) }
            }
        }
    };
    html! {
        nav.tabs aria-label="Status" {
            (tab("all", all.clone(), Status::ALL, filter.status.is_empty()))
            @for status in Status::ALL {
                (tab(status.into(), all.clone().with("status", status), &[*status], filter.status.contains(status)))
            }
        }
        @if let Err(error) = counts { p.notice.bad { "The instances could not be counted: " (error.message) } }
    }
}

fn group_card(matching: &Params, fields: &[Field], grouped: &Answer<Vec<Group>>) -> Markup {
    let names: Vec<_> = fields.iter().map(Field::to_string).collect();
    let content = when_read(grouped, |groups| {
        html! {
            div.groups { (groups::ranking(matching, &groups[..groups.len().min(GROUPS)], "info")) }
            @if groups.len() > GROUPS {
                p.footnote {
                    "These are the " (GROUPS) " largest groups. " code { "wfms count --all --by FIELD" } " lists every one."
                }
            }
        }
    });
    parts::card(&format!("By {}", names.join(", ")), parts::age_note(grouped), content)
}

fn list(
    visit: &Visit,
    matching: &Params,
    filter: &Filter,
    counts: &Answer<Vec<Group>>,
    page: &Page<Instance>,
) -> Markup {
    if page.items.is_empty() {
        let advice = html! { "Keys and values must match exactly. " a href="/instances" { "Clear the filters" } };
        let nothing = match filter.is_empty() && visit.params.get("after").is_none() {
            true => filters::nothing_stored(),
            false => parts::empty(Icon::SEARCH, "No instances match", advice),
        };
        return html! { (nothing) (parts::pager(visit, None)) };
    }
    let statuses = if filter.status.is_empty() { Status::ALL } else { &filter.status };
    let others = [(Operation::Retry, filter.failed), (Operation::Withdraw, filter.queued), (Operation::Delete, true)];
    let others = others.into_iter().filter_map(|(operation, applies)| applies.then_some(operation));
    let operations: Vec<_> = selection::commands_for(statuses).chain(others).collect();
    let total = total(counts, statuses).map_or("Counting…".to_owned(), |total| words::counted(total, "instance"));
    let matches = html! {
        span {
            strong #total { (total) }
            " " (parts::age_note(counts))
        }
        @if !filter.is_empty() {
            (selection::action_links(visit, &operations, matching, " all"))
        } @else if visit.is_operator() {
            span.muted { "Select rows to act on them, or filter to act on every match." }
        }
    };
    let table = html! {
        table {
            thead { tr {
                (selection::tick_all(visit))
                th { "Instance" } th { "Status" } th { "Details" } th.optional { "Properties" } th.end { "Updated" }
            } }
            tbody { @for instance in &page.items { (row(visit, instance)) } }
        }
    };
    html! { (selection::selectable(visit, &operations, matches, table)) (parts::pager(visit, page.next)) }
}

fn row(visit: &Visit, instance: &Instance) -> Markup {
    let name = words::name_of(instance);
    html! {
        tr {
            (selection::tick(visit, instance.id, &name))
            td.lead {
                a.clip href=(words::instance_url(instance.id)) { (name) }
                small.clip { (instance.workflow) " · " (instance.service()) }
            }
            td { (badge(instance.status)) }
            td.fill { span.clip { (details(visit, instance)) } }
            td.optional { span.pairs.clip {
                @for (name, value) in instance.properties.iter().take(PROPERTIES_IN_A_ROW) {
                    span { span.muted { (name) } " " bdi { (PropertyValue::of(value).text) } }
                }
            } }
            td.end { (parts::time(instance.updated_at, visit.now)) }
        }
    }
}

/// The one thing most worth knowing about an instance, beside its status.
fn details(visit: &Visit, instance: &Instance) -> Markup {
    html! {
        @if let Some(fault) = &instance.fault {
            code { (fault.code) } " " (fault.message)
        } @else if let Some(reason) = &instance.reason {
            (reason)
        } @else if instance.status.is_running() && !instance.waiting_for.is_empty() {
            span.muted { "Waits for " } (instance.waiting_for.join(", "))
        } @else if let Some((name, due)) = instance.next_timer().filter(|_| instance.status.is_running()) {
            span.muted { "Timer " } (name) " " (parts::time(due, visit.now))
        }
    }
}
