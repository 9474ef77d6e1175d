//! Actions on a filter: their list, and the progress of one.

use axum::{
    Extension,
    extract::Path,
    response::{IntoResponse, Redirect},
};
use maud::html;

use crate::{
    model::{Actor, Bulk, NewBulk},
    web::{
        params::Params,
        view::{
            commands::asked_by,
            icons::Icon,
            layout::list_page,
            parts::{self, fact},
            progress::{self, Tally},
            words::{counted, label},
        },
        visit::{Reply, Visit},
    },
};

fn tally(&Bulk { applied, failed, refused, withdrawn, left, .. }: &Bulk) -> Tally {
    Tally { applied, failed, refused, withdrawn, left }
}

pub async fn list(Extension(visit): Extension<Visit>) -> Reply {
    let page = visit.providers.bulks.list(visit.page_request()?).await?;
    let rows = html! {
        @if page.items.is_empty() {
            (parts::empty(Icon::BULK, "No bulk actions yet", "Filter the instances, then act on every match."))
        } @else {
            table {
                thead { tr { th { "Action" } th { "State" } th { "Progress" } th { "Filter" } th.end { "Started" } } }
                tbody { @for bulk in &page.items {
                    @let NewBulk { request, filter, .. } = &bulk.asked;
                    tr {
                        td.lead {
                            a href={ "/bulk/" (bulk.id) } {
                                (label(request.action)) " " (counted(bulk.total, "instance"))
                            }
                            small { (asked_by(&request.actor, request.reason.as_deref(), None)) }
                        }
                        td { (parts::badge(bulk.state)) }
                        td.meter { (tally(bulk).bar()) }
                        td.fill { (parts::filter_chips(&filter.into())) }
                        td.end { (parts::time(bulk.created_at, visit.now)) }
                    }
                } }
            }
        }
    };
    list_page(&visit, "Bulk actions", "Actions on every instance that matches a filter.", rows, page.next)
}

pub async fn show(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Reply {
    let bulk = visit.providers.bulks.get(id.parse()?).await?;
    let NewBulk { request, filter, limit, rate } = &bulk.asked;
    let filter = Params::from(filter);
    let facts = html! {
        dl.facts {
            (fact("Filter", parts::filter_chips(&filter)))
            (fact("Asked by", &request.actor))
            @if let Some(reason) = &request.reason { (fact("Reason", reason)) }
            @if let Some(limit) = limit { (fact("At most", counted(*limit, "instance"))) }
            @if let Some(rate) = rate { (fact("Rate", rate.to_string())) }
            (fact("Started", parts::exact_time(bulk.created_at, visit.now)))
        }
    };
    let matches = html! { a href=(filter.url("/instances")) { "View what matches now" } };
    let details = parts::card(&format!("Bulk action {}", bulk.id), matches, facts);
    progress::page(&visit, request.action, &bulk.state.to_string(), &tally(&bulk), details)
}

pub async fn stop(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Reply {
    visit.require_operator()?;
    let bulk = visit.providers.clone().acting_as(Actor::new(&visit.token.name, None)?).bulks.stop(id.parse()?).await?;
    Ok(Redirect::to(&format!("/bulk/{}", bulk.id)).into_response())
}
