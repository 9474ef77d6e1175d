//! Carries signals between the processes that share a file, through a small table.

use std::{path::PathBuf, time::Duration};

use futures_util::future::OptionFuture;
use tokio::time::sleep;

use super::bell::{self, Bell};
use crate::{
    model::{Result, Signal, Topic},
    provider::sql::db::{Link, Mode, Subscribers, json, params},
};

/// A busy sender rings all the time, and is heard no more often than this.
const BETWEEN_READS: Duration = Duration::from_millis(1);
/// Covers for a sender that died before it rang, and for a user who has run out of inotify instances.
const POLL: Duration = Duration::from_millis(100);

pub(super) struct SignalTable {
    file: PathBuf,
    /// Tells this store's own signals from those of other processes.
    origin: i64,
}

impl SignalTable {
    pub(super) fn of(file: PathBuf) -> Self {
        Self { file, origin: fastrand::i64(..) }
    }

    pub(super) async fn record(&self, link: &dyn Link, topic: Topic, signals: &[Signal]) -> Result<()> {
        let script = "INSERT INTO signals (origin, topic, signals) VALUES (:origin, :topic, :signals);
                      DELETE FROM signals WHERE id < (SELECT max(id) FROM signals) - 1000";
        let params = params().set("origin", self.origin).set("topic", topic as i64).set("signals", json(&signals));
        link.call(Mode::Relaxed, script, params).await?;
        let _polling_covers = bell::ring(&self.file);
        Ok(())
    }

    /// It borrows a connection for each read. One of its own could outlive the store's, and leave the WAL behind.
    pub(super) async fn listen(&self, link: &dyn Link, topic: Topic, subscribers: &Subscribers) -> Result<()> {
        let warn =
            |error: &_| tracing::warn!(%error, "inotify cannot watch the store, so waits are up to {POLL:?} longer");
        let mut bell = Bell::of(&self.file).inspect_err(warn).ok();
        let latest = link.call(Mode::Read, "SELECT coalesce(max(id), 0) AS id FROM signals", params()).await?;
        let mut seen: i64 = latest.first().map_or(Ok(0), |row| row.get("id"))?;
        let _nobody = subscribers.send(Signal::Missed);
        loop {
            tokio::select! {
                Some(Ok(())) = OptionFuture::from(bell.as_mut().map(Bell::rung)) => {}
                () = sleep(POLL) => {}
            }
            let statement = "SELECT id, topic = :topic AND origin <> :origin AS is_news, signals
                             FROM signals WHERE id > :seen ORDER BY id";
            let params = params().set("seen", seen).set("topic", topic as i64).set("origin", self.origin);
            for row in link.call(Mode::Read, statement, params).await? {
                seen = row.get("id")?;
                if row.get("is_news")? {
                    // A later release may send signals that this one does not know.
                    for signal in row.json("signals").unwrap_or_else(|_| vec![Signal::Missed]) {
                        let _nobody = subscribers.send(signal);
                    }
                }
            }
            sleep(BETWEEN_READS).await;
        }
    }
}
