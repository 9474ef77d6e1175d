//! `bulk`: following and stopping the actions that were given a filter.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use indicatif::HumanCount;

use super::{
    examples::examples,
    filter::as_flags,
    output::{
        Cell,
        Column::{Number, Text, Whole},
        text::tally,
    },
    paging::{Amount, Listing},
    session::{Session, Why},
};
use crate::model::{Bulk, BulkId, NewBulk};

#[derive(Subcommand)]
pub(super) enum BulkCommand {
    /// List the actions, newest first
    #[command(after_help = examples!("wfms bulk list"))]
    List(Amount),
    /// Show how far one has come
    #[command(after_help = examples!("wfms bulk show 3", "wfms bulk show 3 --wait"))]
    Show {
        /// Its number
        #[arg(value_name = "N")]
        id: BulkId,
        /// Follow it to its end; the exit status is 0 only if all was applied
        #[arg(long)]
        wait: bool,
    },
    /// Stop one, and withdraw its commands that are still queued
    #[command(after_help = examples!("wfms bulk stop 3"))]
    Stop {
        /// Its number
        #[arg(value_name = "N")]
        id: BulkId,
        #[command(flatten)]
        why: Why,
    },
}

pub(super) async fn run(command: BulkCommand, session: &Session) -> Result<ExitCode> {
    let bulks = &session.providers.bulks;
    let bulk = match command {
        BulkCommand::List(amount) => return list(amount, session).await,
        BulkCommand::Show { id, wait: true } => return super::act::follow(bulks.get(id).await?, true, session).await,
        BulkCommand::Show { id, .. } => bulks.get(id).await?,
        BulkCommand::Stop { id, why } => session.acting(why)?.bulks.stop(id).await?,
    };
    session.out.result(&bulk, || session.out.fields(fields(&bulk, session)))?;
    Ok(ExitCode::SUCCESS)
}

/// `9 applied, 1 failed, 30 left`.
pub(super) fn progress_of(bulk: &Bulk) -> String {
    tally(&[
        (bulk.applied, "applied"),
        (bulk.failed, "failed"),
        (bulk.refused, "refused"),
        (bulk.withdrawn, "withdrawn"),
        (bulk.left, "left"),
    ])
}

async fn list(amount: Amount, session: &Session) -> Result<ExitCode> {
    let columns = &[
        Number("N"),
        Whole("ACTION"),
        Whole("STATE"),
        Number("APPLIED"),
        Number("FAILED"),
        Number("REFUSED"),
        Number("LEFT"),
        Whole("STARTED"),
        Text("FILTER"),
        Text("ACTOR"),
    ];
    let row = |bulk: &Bulk| {
        let NewBulk { request, filter, .. } = &bulk.asked;
        let mut row = vec![bulk.id.into(), request.action.into(), Cell::bulk_state(bulk.state)];
        row.extend([bulk.applied, bulk.failed, bulk.refused, bulk.left].map(Cell::from));
        row.extend([session.time(bulk.created_at), as_flags(filter).into(), request.actor.as_str().into()]);
        row
    };
    let out = &session.out;
    let listing =
        Listing { out, limit: amount.for_reader(out), columns, if_empty: "No action has been given a filter." };
    listing.print(async |page| session.providers.bulks.list(page).await, row).await?;
    Ok(ExitCode::SUCCESS)
}

fn fields(bulk: &Bulk, session: &Session) -> Vec<(&'static str, Cell)> {
    let NewBulk { request, filter, limit, rate } = &bulk.asked;
    vec![
        ("Number", bulk.id.into()),
        ("Action", format!("{}{}", request.action, if request.force { " --force" } else { "" }).into()),
        ("With", Cell::optional(request.repair.as_ref().and_then(|repair| serde_json::to_string(repair).ok()))),
        ("Filter", as_flags(filter).into()),
        ("Limit", Cell::optional(*limit)),
        ("Rate", Cell::optional(*rate)),
        ("Actor", request.actor.as_str().into()),
        ("Reason", Cell::optional(request.reason.as_ref())),
        ("Started", session.full_time(bulk.created_at).into()),
        ("State", Cell::bulk_state(bulk.state)),
        ("Total", HumanCount(bulk.total).into()),
        ("Applied", HumanCount(bulk.applied).into()),
        ("Failed", HumanCount(bulk.failed).into()),
        ("Refused", HumanCount(bulk.refused).into()),
        ("Withdrawn", HumanCount(bulk.withdrawn).into()),
        ("Left", HumanCount(bulk.left).into()),
    ]
}
