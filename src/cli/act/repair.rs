//! `patch`, `rewind` and `move`: their flags, and what they print.

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::{ActArgs, by_id::print_refusal, ids::Ids};
use crate::{
    cli::{
        exit::exit_status,
        output::{Cell, Output, complain, note, text::tally},
        post::parse_message,
        session::Session,
        steps::{describe_post, print_changes},
    },
    model::{
        self, AuditFilter, Bulk, BulkId, Json, Operation, PageRequest, Rehearsed, Repair, Repaired, Request,
        VirtualPath, parse_past,
    },
};

/// How many of a bulk action's refusals are printed at its end.
const REFUSALS_SHOWN: usize = 5;

#[derive(Args)]
#[command(group(ArgGroup::new("patch").required(true)))]
pub(in crate::cli) struct PatchArgs {
    /// A JSON Merge Patch: its values are set, and null removes one
    #[arg(long, value_name = "JSON", group = "patch", value_parser = parse_message)]
    merge: Option<Json>,
    /// A jq program that makes the new state of the old
    #[arg(long, value_name = "EXPR", group = "patch")]
    jq: Option<String>,
    /// Also resume those that are faulted or suspended, in the same commit
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    args: ActArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("entry").required(true)))]
pub(in crate::cli) struct RewindArgs {
    /// To this entry, as `wfms steps` numbers them
    #[arg(long, value_name = "NUMBER", group = "entry")]
    to: Option<u64>,
    /// To the last entry before this time, date or age
    #[arg(long, value_name = "WHEN", group = "entry")]
    before: Option<String>,
    /// To the entry before the one that this bulk action left
    #[arg(long, value_name = "N", group = "entry")]
    before_bulk: Option<BulkId>,
    #[command(flatten)]
    args: ActArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("destination").required(true).multiple(true)))]
pub(in crate::cli) struct MoveArgs {
    /// The virtual path at which their host is now mounted
    #[arg(long, value_name = "PATH", group = "destination", value_parser = path)]
    to_path: Option<VirtualPath>,
    /// The name that their workflow now has
    #[arg(long, value_name = "NAME", group = "destination")]
    to_workflow: Option<String>,
    #[command(flatten)]
    args: ActArgs,
}

/// An unset shell variable must not stand for `/`.
fn path(text: &str) -> model::Result<VirtualPath> {
    model::limits::check_name("the path", text.trim()).and_then(|()| text.parse())
}

impl PatchArgs {
    pub(in crate::cli) async fn run(self, session: &Session) -> Result<ExitCode> {
        let Self { merge, jq, resume, args } = self;
        super::repair(Repair { merge, jq, resume, ..Repair::default() }, args, session).await
    }
}

impl RewindArgs {
    pub(in crate::cli) async fn run(self, session: &Session) -> Result<ExitCode> {
        let Self { to, before, before_bulk, args } = self;
        let before = before.map(|text| parse_past(&text, session.now)).transpose()?;
        super::repair(Repair { to, before, before_bulk, ..Repair::default() }, args, session).await
    }
}

impl MoveArgs {
    pub(in crate::cli) async fn run(self, session: &Session) -> Result<ExitCode> {
        let Self { to_path, to_workflow, args } = self;
        super::repair(Repair { to_path, to_workflow, ..Repair::default() }, args, session).await
    }
}

pub(super) async fn by_id(request: &Request, mut ids: Ids, dry_run: bool, session: &Session) -> Result<ExitCode> {
    let (repairs, out, mut done, mut refused) = (&session.providers.repairs, &session.out, 0, 0);
    while let Some((chunk, malformed)) = ids.next_chunk().await {
        refused += malformed.len() as u64;
        malformed.iter().try_for_each(|error| print_refusal(None, error, out))?;
        let results =
            if dry_run { repairs.rehearse(request, &chunk).await? } else { repairs.apply(request, &chunk).await? };
        for (id, result) in chunk.into_iter().zip(results) {
            *if result.is_ok() { &mut done } else { &mut refused } += 1;
            match result {
                Ok(repaired) if out.json => out.object(&repaired)?,
                Ok(repaired) => print_repaired(request.action, &repaired, dry_run, out)?,
                Err(error) => out.flush().and_then(|()| print_refusal(Some(id), &error, out))?,
            }
        }
        out.flush()?;
    }
    match done + refused {
        0 => note("There were no ids on standard input, so nothing was done."),
        1 => {}
        _ => note(tally(&[(done, if dry_run { "would be repaired" } else { "repaired" }), (refused, "refused")])),
    }
    Ok(exit_status(refused == 0))
}

pub(super) fn print_sample(action: Operation, sample: &[Rehearsed], out: &Output) -> Result<()> {
    sample.iter().try_for_each(|rehearsed| match rehearsed {
        Rehearsed::Repaired(repaired) => print_repaired(action, repaired, true, out),
        Rehearsed::Refused { instance, message, .. } => {
            out.line(Cell::bad(format!("{instance}  would be refused: {message}")))
        }
    })
}

fn print_repaired(action: Operation, repaired: &Repaired, dry_run: bool, out: &Output) -> Result<()> {
    let Repaired { instance, key, changes, undo, handled_since, posted_since } = repaired;
    let done = match action {
        Operation::Rewind => "rewound",
        Operation::Move => "moved",
        _ => "patched",
    };
    let key = key.as_ref().map(|key| format!("  {key}")).unwrap_or_default();
    out.line(format_args!("{instance}{key}  {}{done}", if dry_run { "would be " } else { "" }))?;
    print_changes(changes, out)?;
    if changes.is_empty() {
        out.line("    nothing changes")?;
    }
    for message in handled_since {
        let (name, id) = (message.name.as_deref().unwrap_or("a message"), message.message_id.as_ref());
        let id = id.map(|id| format!(" (id {id})")).unwrap_or_default();
        out.line(Cell::notable(format!("    handled in #{}, and does not come again: {name}{id}", message.number)))?;
    }
    for post in posted_since {
        out.line(Cell::notable(format!("    posted since, and not taken back: {}", describe_post(post))))?;
    }
    match undo {
        Some(number) if !dry_run => out.line(format_args!("    to undo it: wfms rewind {instance} --to {number}")),
        None if action != Operation::Move => {
            out.line(Cell::notable("    the journal does not hold its state, so no rewind undoes this"))
        }
        _ => Ok(()),
    }
}

/// Says why a repair by filter refused instances, and how it is undone.
pub(super) async fn explain_bulk(bulk: &Bulk, session: &Session) -> Result<()> {
    if bulk.refused > 0 {
        let refused =
            AuditFilter { bulk: Some(bulk.id), outcome: Some("refused".to_owned()), ..AuditFilter::default() };
        let first = session.providers.query.audit(&refused, PageRequest::first(REFUSALS_SHOWN)).await?;
        first.items.iter().filter_map(|entry| entry.refusal.as_ref()).for_each(complain);
        note(format_args!("`wfms audit --bulk {} --outcome refused` lists every refusal.", bulk.id));
    }
    if bulk.applied > 0 && bulk.asked.request.action != Operation::Move {
        let id = bulk.id;
        note(format_args!(
            "To undo it: wfms audit --bulk {id} --outcome done --json | wfms rewind - --before-bulk {id}"
        ));
    }
    Ok(())
}
