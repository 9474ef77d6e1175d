//! Small pieces that several pages share.

use std::time::Duration;

use chrono::SecondsFormat;
use maud::{Markup, Render, html};

use super::{icons::Icon, words};
use crate::{
    model::{Cursor, Service, Timestamp},
    web::{cache::Answer, params::Params, visit::Visit},
};

/// From this age on, a shared count says how old it is.
const NOTABLE_AGE: Duration = Duration::from_secs(10);

/// One of wfms's own words for a status, state or outcome, in its colour.
pub fn badge(word: impl ToString) -> Markup {
    let word = word.to_string();
    html! { span class={ "badge " (word) } { (word) } }
}

/// `3m ago` or `in 2h`, with the exact time on hover.
pub fn time(at: Timestamp, now: Timestamp) -> Markup {
    html! {
        time datetime=(at.to_rfc3339_opts(SecondsFormat::Secs, true)) title=(exact(at)) {
            (words::relative(at, now))
        }
    }
}

pub fn exact_time(at: Timestamp, now: Timestamp) -> Markup {
    html! { (exact(at)) " " span.muted { "· " (time(at, now)) } }
}

fn exact(at: Timestamp) -> String {
    at.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn service_filter(service: &Service) -> Params {
    Params::default().with("site", &service.site).with("path", service.path.normalized())
}

/// A link if there is somewhere to go, else the bare content.
pub fn link(url: Option<String>, content: impl Render) -> Markup {
    html! { @if let Some(url) = url { a href=(url) { (content) } } @else { (content) } }
}

pub fn card(title: &str, aside: Markup, content: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } (aside) } (content) } }
}

/// One row of a `dl.facts`.
pub fn fact(name: &str, value: impl Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub fn empty(icon: Icon, title: &str, advice: impl Render) -> Markup {
    html! { div.empty { (icon) strong { (title) } p { (advice) } } }
}

/// Draws a shared read once it is there, and says so while it is not.
pub fn when_read<T>(answer: &Answer<T>, draw: impl FnOnce(&T) -> Markup) -> Markup {
    html! {
        @match answer {
            Ok(Some(aged)) => (draw(&aged.value)),
            Ok(None) => p.empty.waiting { "Still reading. This appears with the next refresh." },
            Err(error) => p.notice.bad { (words::capitalized(&error.message)) },
        }
    }
}

/// Says how old a count is, once that matters.
pub fn age_note<T>(answer: &Answer<T>) -> Markup {
    html! {
        @if let Ok(Some(aged)) = answer {
            @if aged.age >= NOTABLE_AGE { small.muted { "Counted " (words::span(aged.age.as_secs())) " ago" } }
        }
    }
}

/// A bar of coloured parts. SVG takes widths as attributes, where HTML would need the inline style that we forbid.
pub fn bar(parts: &[(&str, u64)], whole: u64) -> Markup {
    let share = |count: u64| format!("{:.2}%", 100.0 * count as f64 / whole.max(1) as f64);
    let starts = parts.iter().scan(0, |sum, (_, count)| Some(std::mem::replace(sum, *sum + count)));
    html! {
        svg.bar aria-hidden="true" {
            @for ((class, count), start) in parts.iter().zip(starts) {
                rect class=(class) x=(share(start)) width=(share(*count)) height="100%" {}
            }
        }
    }
}

pub fn pager(visit: &Visit, next: Option<Cursor>) -> Markup {
    let first = visit.params.without(&["after"]);
    let later = visit.params.get("after").is_some();
    html! {
        @if later || next.is_some() {
            nav.pager aria-label="Pages" {
                @if later { a.button href=(first.url(&visit.path)) { "First page" } }
                @if let Some(next) = next {
                    a.button rel="next" href=(first.with("after", next).url(&visit.path)) { "Next page" }
                }
            }
        }
    }
}

/// A filter as it would be typed on the command line, for reading only.
pub fn filter_chips(filter: &Params) -> Markup {
    html! { span.chips { @for (name, value) in filter.iter() { span.chip { (chip_text(name, value)) } } } }
}

pub fn chip_text(name: &str, value: &str) -> Markup {
    html! { span.muted { (name.replace('_', " ")) } " " bdi { (value) } }
}
