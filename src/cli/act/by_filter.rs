//! An action on a filter: counted, confirmed, recorded in the store and then followed.

use std::{
    io::{self, IsTerminal},
    pin::pin,
    process::ExitCode,
};

use anyhow::{Context, Result, bail};

use super::{
    Manner, repair,
    wait::{Watch, note_if_no_daemon, patiently},
};
use crate::{
    cli::{
        bulk::progress_of,
        exit::exit_status,
        filter::{as_flags, hint_at_typos},
        list,
        output::{Progress, Table, confirm, note, text::counted},
        session::Session,
    },
    model::{self, Bulk, BulkPlan, BulkState, Error, Filter, InstanceId, NewBulk, PageRequest},
};

/// How many of the instances a dry run shows.
const SAMPLE: u64 = 10;

/// `resume the newest 10 of 40,000 instances matching --status faulted`.
fn describe(&BulkPlan { ref asked, matched, total, .. }: &BulkPlan) -> String {
    let NewBulk { request, filter, rate, .. } = asked;
    let part = if total < matched { format!("the newest {total} of ") } else { String::new() };
    let pace = rate.map(|rate| format!(", at {rate}")).unwrap_or_default();
    format!("{} {part}{} matching {}{pace}", request.action, counted(matched, "instance"), as_flags(filter))
}

pub(super) async fn run(asked: NewBulk, manner: Manner, session: &Session) -> Result<ExitCode> {
    let plan = session.providers.plan(&asked).await?;
    if plan.matched == 0 {
        hint_at_typos(&asked.filter, session).await?;
    }
    if manner.dry_run {
        print_plan(&plan, session).await?;
        return Ok(ExitCode::SUCCESS);
    }
    if manner.yes {
        note(format_args!("Going to {}.", describe(&plan)));
    } else if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        bail!(Error::invalid(format!("this would {}; there is no terminal to ask on, so add --yes", describe(&plan))));
    } else if plan.matched == 0 {
        note(list::NO_MATCH);
        return Ok(ExitCode::SUCCESS);
    } else if !confirm(&format!("This will {}. Go on?", describe(&plan)))? {
        note("Nothing was done.");
        return Ok(ExitCode::FAILURE);
    }

    let bulk = session.providers.bulks.start(&asked).await?;
    if bulk.total > 0 {
        note(format_args!(
            "Bulk action {0}: a daemon finishes it if you leave; `wfms bulk stop {0}` stops it.",
            bulk.id
        ));
    }
    follow(bulk, manner.wait, session).await
}

async fn print_plan(plan: &BulkPlan, session: &Session) -> Result<()> {
    let out = &session.out;
    let page = PageRequest::first(plan.total.clamp(1, SAMPLE) as usize);
    let sample = session.providers.query.list(&plan.asked.filter, page).await?.items;
    out.result(plan, || {
        let first = if sample.is_empty() { "" } else { ", starting with:" };
        out.line(format_args!("Would {}{first}", describe(plan)))?;
        if plan.asked.request.action.is_repair() {
            return repair::print_sample(plan.asked.request.action, &plan.sample, out);
        }
        Table::new(out, list::COLUMNS).print(sample.iter().map(|instance| list::row(instance, session)))
    })
}

/// Carries a bulk action on until it has taken up all its instances, or with `wait` to its end, and prints the result.
pub(in crate::cli) async fn follow(bulk: Bulk, wait: bool, session: &Session) -> Result<ExitCode> {
    let id = bulk.id;
    let bulk =
        watch(bulk, wait, session).await.with_context(|| format!("lost track of bulk action {id}, which goes on"))?;
    let summary = format!("Bulk action {id} is {}: {}", bulk.state, progress_of(&bulk));
    session.out.result(&bulk, || session.out.line(summary))?;
    if bulk.asked.request.action.is_repair() {
        repair::explain_bulk(&bulk, session).await?;
    } else if bulk.refused > 0 {
        note("An instance refuses when it has finished, or while another command is being delivered to it.");
    }
    if bulk.failed > 0 {
        note("`wfms errors` says why commands failed, and `wfms retry` queues them again.");
    }
    if bulk.left > 0 {
        note_if_no_daemon(session).await;
    }
    let complete = if wait { bulk.applied == bulk.total } else { bulk.state != BulkState::Stopped };
    Ok(exit_status(complete && bulk.refused + bulk.failed == 0))
}

async fn watch(started: Bulk, wait: bool, session: &Session) -> model::Result<Bulk> {
    let (providers, id) = (&session.providers, started.id);
    let progress = Progress::bar(started.total);
    let mut watching = pin!(async {
        let mut watch = Watch::new();
        loop {
            watch.pause().await;
            let bulk = patiently(|| providers.bulks.get(id)).await?;
            if bulk.state != BulkState::Running && bulk.left == 0 {
                return Ok(bulk);
            }
            progress.advance_to(bulk.total.saturating_sub(bulk.left), bulk.total, &progress_of(&bulk));
            if watch.is_stalled(bulk.left) {
                watch.explain(waiting_instance(&bulk, session).await, &progress, session).await;
            }
        }
    });
    tokio::select! {
        ended = &mut watching => return ended,
        driven = patiently(|| providers.drive_bulk(id)) => driven?,
    }
    tokio::select! {
        ended = watching => ended,
        so_far = providers.bulks.get(id), if !wait => so_far,
    }
}

/// One of the instances whose command the action waits for.
async fn waiting_instance(bulk: &Bulk, session: &Session) -> Option<InstanceId> {
    // Its new command has cleared its entry in the error log (Q7).
    let filter = Filter { queued: true, failed: false, ..bulk.asked.filter.clone() };
    Some(session.providers.query.list(&filter, PageRequest::first(1)).await.ok()?.items.first()?.id)
}
