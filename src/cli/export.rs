//! `export`: instances with their state, one to a line.

use std::{fs, process::ExitCode};

use anyhow::Result;

use super::{
    filter::{FilterArgs, hint_at_typos},
    output::{Progress, text::counted},
    paging::PAGE,
    session::Session,
};
use crate::model::PageRequest;

pub(super) async fn run(filter: FilterArgs, session: &Session) -> Result<ExitCode> {
    let Session { providers, out, .. } = session;
    let filter = filter.parse(session.now)?;
    let progress = if goes_to_file() { Progress::spinner() } else { Progress::hidden() };
    let (mut exported, mut after) = (0, None);
    loop {
        let page = providers.query.export(&filter, PageRequest { limit: PAGE, after }).await?;
        page.items.iter().try_for_each(|instance| out.verbatim_object(instance))?;
        exported += page.items.len() as u64;
        after = page.next;
        if after.is_none() || out.is_closed() {
            break;
        }
        progress.say(format!("{} exported", counted(exported, "instance")));
    }
    drop(progress);
    out.flush()?;
    if exported == 0 {
        hint_at_typos(&filter, session).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// At the other end of a pipe there may be a pager, or an import with a spinner of its own.
fn goes_to_file() -> bool {
    fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file())
}
