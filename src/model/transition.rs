//! What happens to the rest of an instance when its status changes.

use chrono::SubsecRound;

use super::{Cause, Ended, Event, Failure, Fault, Instance, NewEntry, Status, Timestamp};

impl Instance {
    /// The code by which filters and counts find its fault. A suspended instance has none, so that resuming by code does
    /// not lift an operator's hold.
    pub fn fault_code(&self) -> Option<&str> {
        self.fault.as_ref().filter(|_| self.status != Status::Suspended).map(|fault| fault.code.as_str())
    }

    /// Faults an instance whose cancel has left the queue while its handler was [half done](super::Progress::canceling).
    /// Returns the journal's entry for that.
    pub fn abandon_cancel(&mut self, now: Timestamp) -> NewEntry {
        let message = "its cancel handler began and never succeeded, so a part of its work may have been undone; \
                       cancel it again, terminate it, or resume it if it is whole";
        let failure = Failure::new("cancel-unfinished", message);
        self.fault_with(&failure, now);
        NewEntry::aside(Event { outcome: Ended::Fault, failure: Some(failure), ..Event::new(Cause::Cancel) })
    }

    pub(super) fn fault_with(&mut self, failure: &Failure, now: Timestamp) {
        let Failure { code, message } = Failure::new(&failure.code, &failure.message);
        self.fault = Some(Fault { code, message, at: now.trunc_subsecs(6) });
        if self.status != Status::Suspended {
            self.enter(Status::Faulted);
        }
    }

    pub(super) fn enter(&mut self, status: Status) {
        self.resumes_as = match status.is_stopped() {
            true if self.status.is_running() => Some(self.status),
            true => self.resumes_as,
            false => None,
        };
        self.status = status;
        if status.is_finished() {
            self.timers.clear();
            self.waiting_for.clear();
        }
    }
}
