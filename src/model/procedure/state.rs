//! A procedure's state. Operators see one JSON object; a store may keep its results apart, so that a save only adds to them.

use std::collections::{BTreeMap, VecDeque};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::{CommandId, Error, Failure, Json, Result, Timestamp, TraceParent};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProcedureState {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) waiting: BTreeMap<String, Pending>,
    /// How many messages have arrived. Each is a result under its number.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) messages: u64,
    /// By name, the first and last number of each stretch of messages that have yet to be received.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) unread: BTreeMap<String, VecDeque<(u64, u64)>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) canceling: Option<Canceling>,
    /// The span that started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) trace: Option<TraceParent>,
    /// Each is a [`Recorded`], in the order of recording. It is the last field, so that more can be added to its text.
    pub(crate) results: IndexMap<String, Json>,
}

/// A sleep or a receive that has begun, or a step that has failed and is to be tried again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub(crate) struct Pending {
    /// When it began.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub(super) since: Timestamp,
    /// When it ends, or when the step may run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub(crate) until: Option<Timestamp>,
    /// The name of the message that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<String>,
    /// How many attempts at the step have failed.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "cli", schema(required = false))]
    pub(crate) attempts: u32,
    /// How the last of them did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Canceling {
    pub(super) command: CommandId,
    pub(super) reason: Option<String>,
}

/// What came of something that a procedure asked for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Recorded {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Failure>,
    /// The result that holds the message which was received.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) timed_out: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) undo: bool,
    /// The attempts that failed before it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) retries: u32,
    /// When a wait began, or a step first failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) since: Option<Timestamp>,
    /// How long the step's last attempt took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) at: Option<Timestamp>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Viewers see faults but not state, so the error says only where.
fn read<T: for<'de> Deserialize<'de>>(what: &str, json: &Json) -> Result<T> {
    serde_json::from_str(json.text()).map_err(|_| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json.text()));
        let path = tracked.err().map_or_else(|| ".".to_owned(), |error| error.path().to_string());
        Error::invalid(format!("{what} is not that of a procedure: it cannot be read at {path:?}"))
    })
}

impl ProcedureState {
    pub(crate) fn read(state: Option<&Json>) -> Result<Self> {
        state.map_or(Ok(None), |json| read("the state", json)).map(Option::unwrap_or_default)
    }

    pub(super) fn next_message(&mut self, name: String) -> String {
        self.messages += 1;
        let stretches = self.unread.entry(name).or_default();
        match stretches.back_mut().filter(|(_, last)| last + 1 == self.messages) {
            Some((_, last)) => *last += 1,
            None => stretches.push_back((self.messages, self.messages)),
        }
        message_result(self.messages)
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

    /// Oldest first. The results must be whole.
    pub(super) fn take_all_unread(&mut self) -> Result<Vec<Json>> {
        let unread = std::mem::take(&mut self.unread).into_values().flatten();
        // A patch may have named any number.
        let mut numbers: Vec<_> = unread.flat_map(|(first, last)| first..=last).take(self.results.len()).collect();
        numbers.sort_unstable();
        let found = numbers.into_iter().filter_map(|number| self.results.get_key_value(&message_result(number)));
        found.map(|(name, json)| Ok(Recorded::read(name, json)?.value.unwrap_or_else(Json::null))).collect()
    }

    /// Forgets the errors that led to a fault, so that a resume runs their steps again. The results must be whole.
    ///
    /// They are that of the step which was not handled and all after it, or else those with no other result after them.
    pub(super) fn forget_errors(&mut self, unhandled: Option<&str>) -> Result<()> {
        let failed = |(name, json): (&String, &Json)| Ok(Recorded::read(name, json)?.error.is_some());
        let failed = self.results.iter().map(failed).collect::<Result<Vec<_>>>()?;
        let comes_unasked = |name: &str| name.starts_with("message:") || name.starts_with("ended:");
        let went_on = |at: &usize| !failed[*at] && !comes_unasked(&self.results.keys()[*at]);
        let trailing = || (0..failed.len()).rfind(went_on).map_or(0, |last| last + 1);
        let (from, mut places) =
            (unhandled.and_then(|name| self.results.get_index_of(name)).unwrap_or_else(trailing), 0..);
        self.results.retain(|_, _| places.next().is_some_and(|at| at < from || !failed[at]));
        Ok(())
    }
}

fn message_result(number: u64) -> String {
    format!("message:{number}")
}

impl Recorded {
    pub(crate) fn read(name: &str, json: &Json) -> Result<Self> {
        read(&format!("the result {name:?}"), json)
    }
}

/// Results that a save adds to a procedure's state. The state in the save has none of its own.
#[derive(Debug, Clone, PartialEq)]
pub struct Appended {
    /// An object, which may be empty.
    pub results: Json,
    /// Whether they replace the stored ones.
    pub anew: bool,
    /// The size of all the results, these included.
    pub bytes: u64,
}

impl Appended {
    /// The whole state after the save, for a store that keeps it in one piece.
    pub fn onto(&self, saved: &Json, stored: Option<&Json>) -> Result<Json> {
        let mut results = ProcedureState::read(stored.filter(|_| !self.anew))?.results;
        results.extend(read::<IndexMap<_, _>>("a result", &self.results)?);
        Json::of(&ProcedureState { results, ..ProcedureState::read(Some(saved))? })
    }
}
