//! `result`: what an instance finished with.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::Args;

use super::{exit::exit_status, output::note, post::NO_LIMIT, session::Session};
use crate::model::{Finished, Span, Status, Target};

#[derive(Args)]
pub(super) struct ResultArgs {
    /// The instance's id, or its workflow
    #[arg(value_name = "ID|WORKFLOW")]
    name: String,
    /// One of its keys
    key: Option<String>,
    /// The site, if several have the key
    #[arg(long)]
    site: Option<String>,
    /// Wait until it has finished
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
}

pub(super) async fn run(args: ResultArgs, session: &Session) -> Result<ExitCode> {
    let target = match args.key {
        Some(key) => Target::Key { workflow: args.name, key },
        None => Target::Id(args.name.parse()?),
    };
    let wait = if args.wait { args.timeout.map_or(NO_LIMIT, |span| span.0) } else { Duration::ZERO };
    let Some(instance) = session.providers.posts.result(&target, args.site.as_deref(), wait).await? else {
        bail!("the instance has not finished");
    };
    let finished = Finished::from(instance);
    session.out.result(&finished, || session.out.object(&finished.result))?;
    if finished.status != Status::Completed {
        note(format_args!("It is {}.", finished.status));
    }
    Ok(exit_status(finished.status == Status::Completed))
}
