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
    /// The errors that a fault has taken out of the results, each with its place, until the procedure goes on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) failed: Vec<(usize, String, Json)>,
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
