//! `--wait`: polls until commands have ended, and says why when nothing moves.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use serde::Serialize;

use crate::{
    cli::{
        output::{Cell, Progress, note},
        paging::PAGE,
        session::Session,
    },
    model::{self, CommandId, Error, ErrorEntry, HistoryEntry, InstanceId, Outcome},
};

/// How long nothing must move before that is explained, and between explanations.
const STALL: Duration = Duration::from_secs(3);

/// The pace of polling, and what has been seen and said so far.
pub(super) struct Watch {
    started: Instant,
    polled: Instant,
    moved: Instant,
    left: u64,
    said: String,
}

impl Watch {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { started: now, polled: now, moved: now, left: u64::MAX, said: String::new() }
    }

    /// Short at first, since most commands take milliseconds; never so short that polling slows the work down.
    pub async fn pause(&mut self) {
        let pause = (self.started.elapsed() / 16).clamp(Duration::from_millis(5), Duration::from_millis(250));
        tokio::time::sleep(pause.max(self.polled.elapsed().min(STALL) * 2)).await;
        self.polled = Instant::now();
    }

    pub fn is_stalled(&mut self, left: u64) -> bool {
        let moved = std::mem::replace(&mut self.left, left) != left;
        let stalled = !moved && self.moved.elapsed() >= STALL;
        if moved || stalled {
            self.moved = Instant::now();
        }
        stalled
    }

    /// Says what the instance waits for, unless that was the last thing said. A failure here is not worth stopping for.
    pub async fn explain(&mut self, instance: Option<InstanceId>, progress: &Progress, session: &Session) {
        let Some(id) = instance else { return };
        if let Ok(shown) = session.providers.show(id, false).await
            && shown.why != self.said
        {
            progress.pause(|| note(format_args!("Waiting for {id}. {}", shown.why)));
            self.said = shown.why;
        }
    }
}

/// Rides out a restart or failover of the store.
pub(super) async fn patiently<T, F: Future<Output = model::Result<T>>>(call: impl FnMut() -> F) -> model::Result<T> {
    let every_two_seconds = ConstantBuilder::new().with_delay(Duration::from_secs(2)).with_max_times(60);
    let announce = |error: &Error, _| note(format_args!("Trying again: {error}"));
    call.retry(every_two_seconds).when(Error::is_transient).notify(announce).await
}

pub(super) async fn note_if_no_daemon(session: &Session) {
    if session.providers.query.daemons().await.is_ok_and(|daemons| daemons.is_empty()) {
        note("No daemon is running; commands wait in the queue until `wfms serve` runs.");
    }
}

/// Prints each command as it ends, and returns how many were not applied.
pub(super) async fn for_commands(mut awaited: Vec<(InstanceId, CommandId)>, session: &Session) -> Result<u64> {
    let total = awaited.len() as u64;
    let progress = Progress::bar(total);
    let mut watch = Watch::new();
    let mut unapplied = 0;
    while !awaited.is_empty() {
        watch.pause().await;
        let mut ended = HashSet::new();
        for chunk in awaited.chunks(PAGE) {
            let mut endings = Vec::new();
            for entry in patiently(|| session.providers.query.outcomes(chunk)).await? {
                ended.insert(entry.id);
                unapplied += u64::from(entry.outcome != Outcome::Applied);
                endings.push(Ending::of(entry, session).await);
            }
            if !endings.is_empty() {
                progress
                    .pause(|| endings.iter().try_for_each(|ending| ending.print(session)).and(session.out.flush()))?;
            }
        }
        awaited.retain(|(_, command)| !ended.contains(command));
        let left = awaited.len() as u64;
        progress.advance_to(total - left, total, "waiting");
        if watch.is_stalled(left) {
            watch.explain(awaited.first().map(|(instance, _)| *instance), &progress, session).await;
        }
    }
    Ok(unapplied)
}

#[derive(Serialize)]
struct Ending {
    #[serde(flatten)]
    entry: HistoryEntry,
    /// Why it failed, if it did.
    error: Option<ErrorEntry>,
}

impl Ending {
    async fn of(entry: HistoryEntry, session: &Session) -> Self {
        let detail = match entry.outcome {
            Outcome::Failed => session.providers.query.get(entry.instance, false).await.ok(),
            _ => None,
        };
        Self { error: detail.and_then(|detail| detail.error).filter(|error| error.command == entry.id), entry }
    }

    fn print(&self, session: &Session) -> Result<()> {
        if session.out.json {
            return session.out.object(self);
        }
        let HistoryEntry { id, instance, action, outcome, .. } = &self.entry;
        let why = self.error.as_ref().map(|error| format!(": {}: {}", error.code, error.message)).unwrap_or_default();
        let line = format!("{instance}  {action} {outcome} (command {id}){why}");
        session.out.line(if *outcome == Outcome::Applied { line.into() } else { Cell::bad(line) })
    }
}
