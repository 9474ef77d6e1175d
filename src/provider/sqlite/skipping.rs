//! Moves the time of a store in memory while a daemon and hosts in other processes work on it.

use std::time::Duration;

use super::memory::Memory;
use crate::{
    model::{OwnerId, Result, Timestamp},
    provider::sql::db::{Mode, column, params},
};

/// One statement, so that no work is missed on its way from one table to another.
///
/// A procedure's cancel is put off again and again while it is undone, which is no reason to stop the clock.
const OUTLOOK: &str = "
    SELECT :now AS now, EXISTS (SELECT 1 FROM locks) AS has_lock,
           EXISTS (SELECT 1 FROM commands WHERE claim IS NOT NULL OR available_at <= :now
                       OR (deferred IS NOT NULL AND (SELECT fault FROM instances WHERE id = instance_id) IS NOT NULL)) AS has_command,
           (SELECT min(at) FROM (
               SELECT min(due_at) AS at FROM instances WHERE wake_at IS NOT NULL
               UNION ALL SELECT min(posts_at) FROM instances WHERE wake_at IS NOT NULL
               UNION ALL SELECT min(route_at) FROM inbox WHERE route_at IS NOT NULL AND stage <> 'answered'
               UNION ALL SELECT min(due_at) FROM ended
               UNION ALL SELECT min(due_at) FROM records WHERE due_at IS NOT NULL AND kind IN ('schedule', 'bulk')
               UNION ALL SELECT min(available_at) FROM commands WHERE deferred IS NULL)) AS next";

/// Whether a store has anything to do at its present time.
pub(crate) enum Outlook {
    Busy(&'static str),
    /// With the time until it has.
    Idle(Option<Duration>),
}

impl Memory {
    pub(crate) async fn outlook(&self) -> Result<Outlook> {
        let row = self.db.fetch(Mode::Read, OUTLOOK, params()).await?.remove(0);
        let (now, next) = (row.get::<Timestamp>("now")?, row.maybe::<Timestamp>("next")?);
        Ok(match next.map(|next| (next - now).to_std().unwrap_or_default()) {
            _ if row.get("has_lock")? => Outlook::Busy("a step is still running"),
            _ if row.get("has_command")? => Outlook::Busy("a command has not been applied"),
            Some(Duration::ZERO) => Outlook::Busy("work is due that no host takes; does one have its workflow?"),
            next => Outlook::Idle(next),
        })
    }

    /// Like [`Memory::advance`], but leases do not run out, and whoever sleeps until a time looks again.
    pub(crate) async fn skip(&self, by: Duration) -> Result<()> {
        self.db.fetch(Mode::Write, "UPDATE owners SET expires_at = expires_at + :by", params().set("by", by)).await?;
        self.advance(by);
        self.db.signals.tell_of_missed();
        Ok(())
    }

    /// As if every host had died, and its lease had run out.
    pub(crate) async fn forget_hosts(&self) -> Result<()> {
        let owners: Vec<OwnerId> = column(self.db.fetch(Mode::Read, "SELECT id FROM owners", params()).await?, "id")?;
        for owner in owners {
            self.providers.store.remove_owner(owner).await?;
        }
        Ok(())
    }
}
