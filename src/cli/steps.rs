//! `steps`: an instance's journal, as a table or as a story.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::{
    output::{
        Cell,
        Column::{Number, Sentence, Text, Whole},
        Output, note,
    },
    paging::{Listing, PAGE},
    session::Session,
};
use crate::model::{Difference, Ended, Event, InstanceId, JournalEntry, Json, PageRequest, SentPost, limits::storable};

/// A longer value is cut in a story. `--json` has all of it.
const VALUE_BYTES: usize = 300;
const EMPTY: &str = "Its journal is empty: it has had no step since it was imported or upgraded, or journal.keep is 0.";

#[derive(Args)]
pub(super) struct StepsArgs {
    /// The instance
    id: InstanceId,
    /// Tell each step in full: what arrived, what it changed and what it sent
    #[arg(long)]
    diff: bool,
}

pub(super) async fn run(StepsArgs { id, diff }: StepsArgs, session: &Session) -> Result<ExitCode> {
    let (out, fetch) = (&session.out, async |page| session.providers.query.steps(id, page, true, diff).await);
    if out.json || !diff {
        let columns = &[
            Number("N"),
            Whole("AT"),
            Text("STEP"),
            Whole("OUTCOME"),
            Whole("STATUS"),
            Sentence("ERROR"),
            Whole("TOOK"),
            Text("BY"),
        ];
        let row = |entry: &JournalEntry| {
            let event = &entry.event;
            vec![
                entry.number.into(),
                session.time(entry.at),
                title(event).into(),
                painted(event.outcome, outcome(entry)),
                Cell::status(entry.status),
                Cell::optional(event.failure.as_ref().map(|it| format!("{}: {}", it.code, it.message))),
                Cell::optional(event.duration_ms.map(took)),
                Cell::optional(event.actor.as_ref().or(entry.machine.as_ref())),
            ]
        };
        Listing { out, limit: None, columns, if_empty: EMPTY }.print(fetch, row).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut page = fetch(PageRequest::first(PAGE)).await?;
    match page.items.first().map(|entry| entry.number) {
        None => note(EMPTY),
        Some(1) => {}
        Some(first) => note(format_args!("The entries before #{first} are no longer kept.")),
    }
    loop {
        page.items.iter().try_for_each(|entry| tell(entry, session))?;
        out.flush()?;
        let Some(after) = page.next.filter(|_| !out.is_closed()) else { return Ok(ExitCode::SUCCESS) };
        page = fetch(PageRequest { limit: PAGE, after: Some(after) }).await?;
    }
}

fn tell(entry: &JournalEntry, session: &Session) -> Result<()> {
    let (event, out) = (&entry.event, &session.out);
    let mut headline =
        format!("#{}  {}  {}: {}", entry.number, session.full_time(entry.at), title(event), outcome(entry));
    if let (Some(duration), Some(machine)) = (event.duration_ms, &entry.machine) {
        headline += &format!(", in {} on {machine}, version {}", took(duration), entry.version);
    }
    out.line(painted(event.outcome, headline))?;
    let line = |name: &str, text: &dyn std::fmt::Display| out.line(format_args!("    {name:7} {text}"));
    let by = event
        .actor
        .iter()
        .cloned()
        .chain(event.bulk.map(|bulk| format!("bulk action {bulk}")))
        .chain(event.reason.clone());
    let by = Some(by.collect::<Vec<_>>().join(", ")).filter(|by| !by.is_empty());
    let facts = [
        ("by", by),
        ("id", event.message_id.clone()),
        ("input", entry.input.as_ref().map(short)),
        ("error", event.failure.as_ref().map(|it| format!("{}: {}", it.code, it.message))),
        ("last", (entry.count > 1).then(|| session.full_time(entry.last_at))),
    ];
    facts.iter().try_for_each(|(name, text)| text.iter().try_for_each(|text| line(name, text)))?;
    for (index, text) in event.stack.iter().flat_map(|stack| stack.lines()).enumerate() {
        line(if index == 0 { "at" } else { "" }, &text.replace('\t', "  "))?;
    }
    match (&entry.changes, &entry.state) {
        (Some(changes), Some(_)) => print_changes(changes, out)?,
        (None, Some(state)) => line("state", &short(state))?,
        (changes, None) => {
            print_changes(changes.as_deref().unwrap_or_default(), out).and_then(|()| line("state", &"not kept"))?
        }
    }
    event
        .posts
        .iter()
        .try_for_each(|post| line(if post.child { "started" } else { "posted" }, &describe_post(post)))?;
    event.more_posts.iter().try_for_each(|more| line("", &format_args!("and {more} more")))?;
    event.trace_id.iter().try_for_each(|trace| line("trace", trace))?;
    out.line("")
}

pub(super) fn print_changes(changes: &[Difference], out: &Output) -> Result<()> {
    changes.iter().try_for_each(|Difference { path, before, after }| {
        out.line(match (before.as_ref().map(short), after.as_ref().map(short)) {
            (Some(before), Some(after)) => Cell::from(format!("    ~ {path}: {before} → {after}")),
            (Some(before), None) => Cell::bad(format!("    - {path}: {before}")),
            (None, after) => Cell::good(format!("    + {path}: {}", after.unwrap_or_default())),
        })
    })
}

pub(super) fn describe_post(SentPost { name, workflow, key, instance, .. }: &SentPost) -> String {
    let to: Vec<_> = workflow.iter().chain(key).cloned().chain(instance.map(|id| id.to_string())).collect();
    format!("{}{}", to.join(" "), name.as_ref().map(|name| format!(": {name}")).unwrap_or_default())
}

fn title(Event { trigger, name, .. }: &Event) -> String {
    name.as_ref().map_or_else(|| trigger.to_string(), |name| format!("{trigger} {name}"))
}

fn outcome(JournalEntry { event, count, .. }: &JournalEntry) -> String {
    if *count > 1 { format!("{} ×{count}", event.outcome) } else { event.outcome.to_string() }
}

fn painted(outcome: Ended, text: String) -> Cell {
    match outcome {
        Ended::Ok => text.into(),
        Ended::Reject | Ended::Retry | Ended::Error => Cell::notable(text),
        Ended::Fault => Cell::bad(text),
    }
}

fn took(millis: f64) -> String {
    if millis < 1000.0 { format!("{millis:.1} ms") } else { format!("{:.1} s", millis / 1000.0) }
}

fn short(json: &Json) -> String {
    let shown = storable(json.text(), VALUE_BYTES).replace(['\n', '\r', '\t'], " ");
    if json.text().len() > VALUE_BYTES { format!("{shown}… ({} bytes)", json.text().len()) } else { shown }
}
