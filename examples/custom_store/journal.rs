//! An instance's journal.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wfms::{model::*, provider::protocol::*};

use crate::data::Entry;

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    pub entries: VecDeque<StoredEntry>,
    /// Those of the last entry.
    limits: Option<JournalLimits>,
    fingerprint: Option<i64>,
}

impl Entry {
    /// Appends an entry with the instance as it is now.
    pub fn note(&mut self, new: &NewEntry, now: Timestamp) {
        let (limits, keep) = new.limits_after(self.journal.limits);
        let (at, event, fingerprint) = (new.at.unwrap_or(now), new.event.clone(), new.fingerprint());
        let Instance { state, result, .. } = &self.instance;
        let fits = state.iter().chain(result).map(|json| json.text().len()).sum::<usize>() <= limits.max_state;
        let instance = Instance {
            state: state.clone().filter(|_| fits),
            result: result.clone().filter(|_| fits),
            ..self.summary()
        };
        let journal = &mut self.journal;
        match journal.entries.back_mut() {
            Some(last) if fingerprint.is_some() && fingerprint == journal.fingerprint => {
                (last.count, last.last_at, last.event, last.instance) = (last.count + 1, at, event, instance);
            }
            last => {
                let number = last.map_or(1, |last| last.number + 1);
                let input = new.input.clone().filter(|input| input.text().len() <= limits.max_state);
                journal.entries.push_back(StoredEntry { number, at, count: 1, last_at: at, event, input, instance });
            }
        }
        journal.entries.drain(..journal.entries.len().saturating_sub(keep));
        (journal.limits, journal.fingerprint) = (Some(limits).filter(|_| keep > 0), fingerprint);
    }
}
