//! Begins and ends a procedure's waits.

use std::collections::{BTreeMap, BTreeSet};

use super::{Pending, Recorded, Wait, recording::Recording};
use crate::model::{
    Cause, Result, Timestamp,
    limits::{ENTRIES, check_name},
};

/// The waits that the procedure is in now. Any other in its state is one that changed code has not got back to.
pub(super) struct Listed(BTreeSet<String>);

impl Recording {
    pub(super) fn begin_waits(&mut self, waits: Vec<Wait>, dropped: &[String], failed: Vec<String>) -> Result<Listed> {
        for name in dropped {
            self.state.waiting.remove(name);
        }
        let mut listed = BTreeSet::from_iter(failed);
        for Wait { name, message, until } in waits {
            let is_wait = message.is_some() || until.is_some();
            if is_wait && !self.state.waiting.contains_key(&name) && !self.new.contains_key(&name) {
                check_name("the name of a wait", &name)?;
                message.iter().try_for_each(|message| check_name("the name of a message", message))?;
                let until = until.map(|until| until.resolve(self.now)).transpose()?;
                self.state
                    .waiting
                    .insert(name.clone(), Pending { since: self.now, until, message, ..Pending::default() });
            }
            listed.insert(name);
        }
        Ok(Listed(listed))
    }

    fn waits<'a>(&'a self, listed: &'a Listed) -> impl Iterator<Item = (&'a String, &'a Pending)> {
        listed.0.iter().filter_map(|name| self.state.waiting.get_key_value(name))
    }

    /// The first sleep or timeout to end.
    pub(super) fn first_deadline(&self, listed: &Listed) -> Option<(Timestamp, String)> {
        let deadlines = self.waits(listed).filter(|(_, it)| it.attempts == 0);
        deadlines.filter_map(|(name, it)| Some((it.until?, name))).min().map(|(until, name)| (until, name.clone()))
    }

    /// The receive that the oldest unread message goes to.
    fn first_receipt(&self, listed: &Listed) -> Option<(String, String)> {
        let receipts = self.waits(listed).filter_map(|(name, it)| {
            let message = it.message.as_ref()?;
            // By length first, so that `#9` comes before `#10`.
            Some((self.state.oldest_unread(message)?, it.since, name.len(), name, message))
        });
        receipts.min().map(|(.., name, message)| (name.clone(), message.clone()))
    }

    /// Only one, since it may win a race, and a loser must not take a message. `now` is `None` while a message that came in
    /// time may still be in the inbox.
    pub(super) fn end_one_wait(&mut self, listed: &Listed, now: Option<Timestamp>) -> Result<()> {
        let deadline = self.first_deadline(listed).filter(|(until, _)| now.is_some_and(|now| *until <= now));
        let (name, from) = match (self.first_receipt(listed), deadline) {
            (Some((name, message)), _) => (name, self.state.take_unread(&message)),
            (None, Some((_, name))) => (name, None),
            (None, None) => return Ok(()),
        };
        self.tell(if from.is_some() { Cause::Run } else { Cause::Timer }, Some(&name));
        let Pending { until, message, .. } = &self.state.waiting[&name];
        let (timed_out, until) = (message.is_some() && from.is_none(), until.filter(|_| message.is_some()));
        self.record(&name, Recorded { from, timed_out, until, ..Recorded::default() })
    }

    /// Lets the steps whose time has come run again.
    pub(super) fn release_retries(&mut self, listed: &Listed, now: Timestamp) {
        for name in &listed.0 {
            let retry = self.state.waiting.get_mut(name).filter(|it| it.attempts > 0);
            self.is_prompted |= retry.and_then(|it| it.until.take_if(|until| *until <= now)).is_some();
        }
    }

    /// When a report could next end a wait.
    pub(super) fn next_due(&self, listed: &Listed) -> Option<Timestamp> {
        let receipt = self.first_receipt(listed).map(|_| Timestamp::UNIX_EPOCH);
        self.waits(listed).filter_map(|(_, it)| it.until).chain(receipt).min()
    }

    /// The earliest ones, each under the name of its wait.
    pub(super) fn timers(&self, listed: &Listed) -> BTreeMap<String, Timestamp> {
        let all: BTreeSet<_> = self.waits(listed).filter_map(|(name, it)| Some((it.until?, name))).collect();
        all.into_iter().take(ENTRIES).map(|(until, name)| (name.clone(), until)).collect()
    }

    pub(super) fn awaited_messages(&self, listed: &Listed) -> Vec<String> {
        let all: BTreeSet<_> = self.waits(listed).filter_map(|(_, it)| it.message.as_ref()).collect();
        all.into_iter().take(ENTRIES).cloned().collect()
    }
}
