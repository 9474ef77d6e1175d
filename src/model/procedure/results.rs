//! Which results stay: messages until they are received, errors through a fault, and what a rewind must not drop.

use std::collections::{HashMap, HashSet};

use super::state::{ProcedureState, Recorded};
use crate::model::{Failure, Instance, Json, NewPost, Result};

impl ProcedureState {
    /// The results must be whole.
    pub(crate) fn has_input(&self) -> bool {
        self.results.contains_key("input")
    }

    /// Says which result is to hold it.
    pub(super) fn next_message(&mut self, name: String) -> String {
        self.messages += 1;
        self.mark_unread(name, self.messages);
        message_result(self.messages)
    }

    fn mark_unread(&mut self, name: String, number: u64) {
        let stretches = self.unread.entry(name).or_default();
        match stretches.back_mut().filter(|(_, last)| last.saturating_add(1) == number) {
            Some((_, last)) => *last = number,
            None => stretches.push_back((number, number)),
        }
    }

    pub(super) fn oldest_unread(&self, name: &str) -> Option<u64> {
        Some(self.unread.get(name)?.front()?.0)
    }

    /// Says which result holds it.
    pub(super) fn take_unread(&mut self, name: &str) -> Option<String> {
        let mut stretches = self.unread.remove(name)?;
        let (first, last) = stretches.pop_front()?;
        if first < last {
            stretches.push_front((first + 1, last));
        }
        if !stretches.is_empty() {
            self.unread.insert(name.to_owned(), stretches);
        }
        Some(message_result(first))
    }

    /// Each with its number and its name, oldest first. The results must be whole.
    fn all_unread(&self) -> Vec<(u64, &String, &Json)> {
        let named = self.unread.iter().flat_map(|(name, stretches)| stretches.iter().map(move |it| (name, it)));
        // A patch may have named any number.
        let all = named.flat_map(|(name, &(first, last))| (first..=last).map(move |number| (number, name)));
        let found = |(number, name)| Some((number, name, self.results.get(&message_result(number))?));
        let mut all: Vec<_> = all.take(self.results.len()).filter_map(found).collect();
        all.sort_by_key(|(number, ..)| *number);
        all
    }

    /// The dead letters of an instance that ends with this state.
    pub(crate) fn unread_letters(&self, of: &Instance) -> Result<Vec<NewPost>> {
        let failure = Failure::new("unread", "the procedure ended without receiving it");
        let letter = |(_, name, json): (_, &String, _)| {
            let message = Recorded::read(name, json)?.value.unwrap_or_else(Json::null);
            Ok(NewPost::dead_letter(of, message, failure.clone()))
        };
        self.all_unread().into_iter().map(letter).collect()
    }

    /// Takes out the errors that led to a fault, so that a resume runs their steps again. The results must be whole.
    ///
    /// They are that of the step which was not handled and all after it, or else those after which nothing else happened.
    pub(super) fn forget_errors(&mut self, unhandled: Option<&str>) -> Result<()> {
        let all = self.results.iter().map(|(name, json)| Recorded::read(name, json)).collect::<Result<Vec<_>>>()?;
        let last_wait = self.waiting.values().filter(|it| it.attempts == 0).map(|it| it.since).max();
        let went_on = |at: &usize| match &self.results.keys()[*at] {
            _ if all[*at].error.is_some() => all[*at].at < last_wait,
            name => !name.starts_with("message:") && !name.starts_with("ended:"),
        };
        let trailing = || (0..all.len()).rfind(went_on).map_or(0, |last| last + 1);
        let from = unhandled.and_then(|name| self.results.get_index_of(name)).unwrap_or_else(trailing);
        for (at, (name, json)) in std::mem::take(&mut self.results).into_iter().enumerate() {
            match at >= from && all[at].error.is_some() {
                true => self.failed.push((at, name, json)),
                false => _ = self.results.insert(name, json),
            }
        }
        Ok(())
    }

    /// A cancel has to get as far as the faulted run did, which may have been by way of an error.
    pub(super) fn restore_errors(&mut self) {
        for (at, name, json) in std::mem::take(&mut self.failed) {
            if !self.results.contains_key(&name) {
                self.results.shift_insert(at.min(self.results.len()), name, json);
            }
        }
    }

    /// The `earlier` state of a rewind, with what would never come again: the messages that have not been received, and
    /// the ends of its children. `None` if there are none, or these are not the states of a procedure.
    pub(crate) fn rewound(earlier: Option<&Json>, later: Option<&Json>) -> Option<Json> {
        let [mut state, later] = [Self::read(earlier).ok()?, Self::read(later).ok().filter(Self::has_input)?];
        let (unread, kept) = (later.all_unread(), state.results.len());
        let unread: HashMap<_, _> =
            unread.into_iter().map(|(number, name, _)| (message_result(number), (number, name))).collect();
        let children = state.results.iter().filter(|(name, _)| name.starts_with("child:"));
        let ids = children.filter_map(|(name, json)| Recorded::read(name, json).ok()?.value);
        let ends: HashSet<_> = ids.map(|id| format!("ended:{}", id.text().trim_matches('"'))).collect();
        for (result, json) in &later.results {
            if (unread.contains_key(result) || ends.contains(result)) && !state.results.contains_key(result) {
                unread.get(result).into_iter().for_each(|&(number, name)| state.mark_unread(name.clone(), number));
                state.results.insert(result.clone(), json.clone());
            }
        }
        let has_changed = state.results.len() > kept || state.messages < later.messages;
        state.messages = state.messages.max(later.messages);
        Json::of(&state).ok().filter(|_| has_changed)
    }
}

fn message_result(number: u64) -> String {
    format!("message:{number}")
}
