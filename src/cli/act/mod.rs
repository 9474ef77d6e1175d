//! The commands that act on instances: what they share, and their targets.

mod by_filter;
mod by_id;
mod ids;
mod repair;
mod wait;

use std::{num::NonZeroU64, process::ExitCode};

use anyhow::{Result, bail};
use clap::Args;

use self::ids::Ids;
pub(super) use self::{
    by_filter::follow,
    repair::{MoveArgs, PatchArgs, RewindArgs},
};
use super::{
    filter::FilterArgs,
    session::{Session, Why},
};
use crate::model::{Error, NewBulk, Operation, Rate, Repair, Request};

#[derive(Args)]
pub(super) struct ActArgs {
    /// Instance ids, or - to read ids or --json lines from standard input; or else give a filter
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    manner: Manner,
    /// With a filter: only the newest N that match
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU64>,
    /// With a filter: at most this many a second (or 100/m), across the farm
    #[arg(long, value_name = "N/s")]
    rate: Option<Rate>,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Args, Clone, Copy)]
struct Manner {
    /// Wait for the commands to end; the exit status is 0 only if all were applied
    #[arg(long)]
    wait: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With a filter: do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(action: Operation, force: bool, args: ActArgs, session: &Session) -> Result<ExitCode> {
    act(Request { force, ..Request::new(action, "") }, args, session).await
}

pub(super) async fn repair(repair: Repair, args: ActArgs, session: &Session) -> Result<ExitCode> {
    act(Request::repair(repair, "")?, args, session).await
}

async fn act(request: Request, args: ActArgs, session: &Session) -> Result<ExitCode> {
    let (action, actor) = (request.action, args.why.actor()?);
    let request = Request { actor: actor.name, reason: actor.reason, traceparent: session.traceparent, ..request };
    request.check()?;
    let filter = args.filter.parse(session.now)?;
    if args.ids.is_empty() {
        if filter.is_empty() {
            bail!(Error::invalid(format!(
                "{action} needs instance ids, - for standard input, or a filter such as --status; it never means \"all\""
            )));
        }
        let bulk = NewBulk { request, filter, limit: args.limit.map(u64::from), rate: args.rate };
        return by_filter::run(bulk, args.manner, session).await;
    }
    if !filter.is_empty() {
        bail!(Error::invalid("give either ids or a filter, not both"));
    }
    if args.limit.is_some() || args.rate.is_some() {
        bail!(Error::invalid("--limit and --rate go with a filter, not with ids"));
    }
    match Ids::from_args(&args.ids)? {
        ids if action.is_repair() => repair::by_id(&request, ids, args.manner.dry_run, session).await,
        ids => by_id::run(&request, ids, args.manner, session).await,
    }
}
