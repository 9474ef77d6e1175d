//! Carries signals between the processes that share a file, through a small table.

use std::{sync::Weak, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{sync::broadcast, time::sleep};

use super::{
    Sqlite,
    bell::{self, Bell},
};
use crate::{
    model::{Error, Result, Signal, Topic},
    provider::sql::db::{Database, Mode, Routine, arguments, json},
};

const RECORD: Routine = Routine {
    name: "signal",
    statement: "INSERT INTO signals (origin, topic, signals) VALUES ($1, $2, $3)",
    followers: &["DELETE FROM signals WHERE id < (SELECT max(id) FROM signals) - 1000"],
    ..Routine::PLAIN
};

const LATEST: Routine = Routine { statement: "SELECT coalesce(max(id), 0) FROM signals", ..Routine::PLAIN };
const SINCE: Routine = Routine {
    statement: "SELECT id, topic = $2 AND origin <> $3, signals FROM signals WHERE id > $1 ORDER BY id",
    ..Routine::PLAIN
};

/// A busy sender rings all the time, and is heard no more often than this.
const BETWEEN_READS: Duration = Duration::from_millis(1);
/// Covers for a sender that died before it rang, and for a user who has run out of inotify instances.
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn record(db: &Database, store: &Sqlite, topic: Topic, signals: &[Signal]) -> Result<()> {
    db.call(Mode::Relaxed, &RECORD, arguments().bind(store.origin).bind(topic as i64).bind(json(&signals))).await?;
    let _polling_covers = bell::ring(store.options.get_filename());
    Ok(())
}

/// It borrows a connection for each read. One of its own could outlive the store's, and the WAL would be left behind.
pub(super) async fn listen(
    db: &Weak<Database>,
    store: &Sqlite,
    topic: Topic,
    subscribers: &broadcast::Sender<Signal>,
) -> Result<()> {
    let read = async |routine, arguments| match db.upgrade() {
        Some(db) => db.call(Mode::Read, routine, arguments).await,
        None => Err(Error::unavailable("the store has been closed")),
    };
    let mut bell = Bell::of(store.options.get_filename())
        .inspect_err(
            |error| tracing::warn!(%error, "inotify cannot watch the store, so waits are up to {POLL:?} longer"),
        )
        .ok();
    let mut seen: i64 = 0;
    for mut row in read(&LATEST, arguments()).await? {
        seen = row.take()?;
    }
    let _nobody = subscribers.send(Signal::Missed);
    loop {
        tokio::select! {
            Some(Ok(())) = OptionFuture::from(bell.as_mut().map(Bell::rung)) => {}
            () = sleep(POLL) => {}
        }
        for mut row in read(&SINCE, arguments().bind(seen).bind(topic as i64).bind(store.origin)).await? {
            seen = row.take()?;
            if row.take()? {
                // A later release may send signals that this one does not know.
                for signal in row.take_json().unwrap_or_else(|_| vec![Signal::Missed]) {
                    let _nobody = subscribers.send(signal);
                }
            }
        }
        sleep(BETWEEN_READS).await;
    }
}
