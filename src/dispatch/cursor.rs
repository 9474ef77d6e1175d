//! Where in a service's queue the next claim starts, and whether it is worth making.
//!
//! Starting from the last claimed id skips the dead rows before it (F7). Ids commit out of order and retries fall due
//! behind it, so it is only a hint, and is moved back whenever there is reason to.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::model::CommandId;

/// Retries that fall due within this long of each other share one move, since each move reads all that wait again.
const RETRY_GRAIN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Cursor {
    after: CommandId,
    claims_in_flight: usize,
    /// The last claim to end was full, so the next need not wait for one that is in flight.
    more: bool,
    /// Apart from `after`, so that the claim in flight cannot undo it.
    back_to: Option<CommandId>,
    /// The lowest of this daemon's retries that fall due by each time.
    retries: BTreeMap<Instant, CommandId>,
    highest: CommandId,
    /// The commands above it have not been claimed here.
    fresh_after: CommandId,
    /// A host has answered "not yet" since fresh commands last had a turn.
    deferred: bool,
}

impl Cursor {
    /// Looks at the whole queue again.
    pub fn rewind(&mut self) {
        self.back_to = Some(CommandId(0));
    }

    /// Takes in a poll's last command of the queue. Later ids are fresh, even if a restore has made them come again.
    pub fn note_newest(&mut self, newest: Option<CommandId>) {
        self.fresh_after = self.fresh_after.min(newest.unwrap_or_default());
        if newest.is_some() {
            self.rewind();
        }
    }

    /// Looks again from this command on.
    pub fn include(&mut self, command: CommandId) {
        let before = CommandId(command.0.saturating_sub(1));
        self.back_to = Some(self.back_to.map_or(before, |other| other.min(before)));
    }

    /// Looks again from this command on, at `due` or a little later.
    pub fn include_at(&mut self, command: CommandId, due: Instant) {
        match self.retries.range_mut(due..=due + RETRY_GRAIN).next() {
            Some((_, lowest)) => *lowest = command.min(*lowest),
            None => drop(self.retries.insert(due + RETRY_GRAIN, command)),
        }
    }

    /// From when there may be something to claim. A move back waits for the claims in flight, which would undo it.
    pub fn ready_at(&self, now: Instant) -> Option<Instant> {
        let moves_at = if self.back_to.is_some() { Some(now) } else { self.retries.keys().next().copied() };
        match moves_at {
            Some(at) if at <= now => (self.claims_in_flight == 0).then_some(now),
            _ if self.more => Some(now),
            later => later,
        }
    }

    /// Begins a claim: it is for the commands above the returned id.
    pub fn start(&mut self, now: Instant) -> CommandId {
        while let Some(retry) = self.retries.first_entry().filter(|retry| *retry.key() <= now) {
            let command = retry.remove();
            self.include(command);
        }
        self.claims_in_flight += 1;
        self.after = self.back_to.take().map_or(self.after, |back_to| back_to.min(self.after));
        if std::mem::take(&mut self.deferred) && self.after < self.fresh_after {
            (self.back_to, self.after) = (Some(self.after), self.fresh_after);
        }
        self.after
    }

    /// Gives the next claim to fresh commands. Deferred ones never run out of attempts, and enough of them would keep
    /// every slot from those behind, such as the terminate that is to free them.
    pub fn note_deferral(&mut self) {
        self.deferred = true;
    }

    /// Ends a claim that returned commands up to `last`.
    pub fn advance(&mut self, last: Option<CommandId>, full: bool) {
        self.claims_in_flight -= 1;
        let last = last.unwrap_or_default();
        (self.after, self.more, self.highest) = (self.after.max(last), full, self.highest.max(last));
        self.fresh_after = self.fresh_after.max(last);
    }

    /// The highest command ever claimed here.
    pub fn highest(&self) -> CommandId {
        self.highest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a claim that returns commands up to `last`, and says where it started.
    fn claim(cursor: &mut Cursor, now: Instant, last: i64, full: bool) -> i64 {
        let after = cursor.start(now);
        cursor.advance(Some(CommandId(last)), full);
        after.0
    }

    #[test]
    fn a_late_commit_announced_during_a_claim_is_not_skipped() {
        let (mut cursor, now) = (Cursor::default(), Instant::now());
        cursor.start(now);
        cursor.include(CommandId(7));
        cursor.advance(Some(CommandId(20)), false);
        assert_eq!(cursor.ready_at(now), Some(now));
        assert_eq!(claim(&mut cursor, now, 7, false), 6);
        assert_eq!(cursor.ready_at(now), None);
    }

    #[test]
    fn claims_overlap_after_a_full_one_but_not_across_a_move_back() {
        let (mut cursor, now) = (Cursor::default(), Instant::now());
        claim(&mut cursor, now, 100, true);
        cursor.start(now);
        assert_eq!(cursor.ready_at(now), Some(now));
        cursor.include(CommandId(101));
        assert_eq!(cursor.ready_at(now), None);
        cursor.advance(Some(CommandId(2101)), false);
        assert_eq!([110, 120].map(|last| claim(&mut cursor, now, last, true)), [100, 110]);
    }

    #[test]
    fn deferred_commands_do_not_keep_fresh_ones_waiting() {
        let (mut cursor, now) = (Cursor::default(), Instant::now());
        claim(&mut cursor, now, 140, true);
        cursor.note_deferral();
        cursor.rewind();
        assert_eq!([150, 10].map(|last| claim(&mut cursor, now, last, true)), [140, 0]);
    }

    #[test]
    fn fresh_commands_get_their_turn_when_a_restore_has_lowered_the_ids() {
        let (mut cursor, now) = (Cursor::default(), Instant::now());
        claim(&mut cursor, now, 9000, true);
        cursor.note_newest(Some(CommandId(140)));
        cursor.note_deferral();
        assert_eq!([150, 10].map(|last| claim(&mut cursor, now, last, true)), [140, 0]);
    }

    #[test]
    fn retries_close_in_time_share_one_move_that_is_early_for_none() {
        let (mut cursor, now) = (Cursor::default(), Instant::now());
        let due = now + Duration::from_secs(1);
        claim(&mut cursor, now, 100, false);
        cursor.include_at(CommandId(9), due);
        cursor.include_at(CommandId(4), due + RETRY_GRAIN / 2);
        assert_eq!(claim(&mut cursor, due, 100, false), 100);
        assert_eq!(cursor.ready_at(due), Some(due + RETRY_GRAIN));
        assert_eq!(claim(&mut cursor, due + RETRY_GRAIN, 9, false), 3);
        assert_eq!(cursor.ready_at(due), None);
    }
}
