//! `test-server`: the daemon behind the Python and TypeScript test kits, on a store in memory with a clock that they move.
//!
//! It prints its address and tokens, answers each line of its input with `{}` or `{"error": …}`, and stops when that ends.

use std::{net::Ipv4Addr, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    time::{Instant, sleep},
};

use super::{dev::Access, output::Output};
use crate::{
    daemon::Daemon,
    model::Span,
    provider::{Memory, Outlook},
    settings::Settings,
};

const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn run() -> Result<ExitCode> {
    let (memory, mut settings, out) = (Memory::open().await?, Settings::for_store("memory:"), Output::new(true));
    settings.api.listen = (Ipv4Addr::LOCALHOST, 0).into();
    let mut access = Access::default();
    access.renew(&memory.providers).await?;
    let daemon = Daemon::start(settings, memory.providers.clone()).await?;
    access.url = format!("http://{}", daemon.api_address().context("there is no free port")?);
    out.result(&access, || Ok(()))?;
    out.flush()?;
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let answer =
            obey(&memory, line.trim()).await.map_or_else(|error| json!({"error": error.to_string()}), |()| json!({}));
        out.result(&answer, || Ok(()))?;
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn obey(memory: &Memory, command: &str) -> Result<()> {
    match command.split_once(' ').unwrap_or((command, "")) {
        ("settle", "") => settle(memory).await.map(drop),
        ("advance", time) => advance(memory, time.parse::<Span>()?.0).await,
        ("crash", "") => Ok(memory.forget_hosts().await?),
        _ => bail!("the commands are settle, advance DURATION and crash"),
    }
}

/// Says how soon there is something to do again.
async fn settle(memory: &Memory) -> Result<Option<Duration>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        // The daemon would look at them only once a second.
        memory.providers.schedules.fire().await?;
        match memory.outlook().await? {
            Outlook::Idle(next) => return Ok(next),
            Outlook::Busy(cause) if Instant::now() > deadline => bail!("after {} s, {cause}", PATIENCE.as_secs()),
            Outlook::Busy(_) => sleep(Duration::from_micros(500)).await,
        }
    }
}

async fn advance(memory: &Memory, by: Duration) -> Result<()> {
    let mut passed = Duration::ZERO;
    while let Some(next) = settle(memory).await?.filter(|next| passed + *next <= by + Memory::SLACK) {
        memory.skip(next).await?;
        passed += next;
    }
    memory.skip(by.saturating_sub(passed)).await?;
    settle(memory).await.map(drop)
}
