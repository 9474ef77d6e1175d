//! An instance's journal as operators read it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Cause, Cursor, Difference, Event, Json, Properties, Status, StoredEntry, Timestamp, VirtualPath,
    entry::message_name,
};

/// One step or act, with the instance as it left it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct JournalEntry {
    /// Its number. An instance's entries count from 1, without gaps.
    pub number: u64,
    /// When it was committed.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub at: Timestamp,
    /// How many failures in a row it stands for.
    pub count: u64,
    /// When the last of them was.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub last_at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
    /// The machine that ran the step.
    pub machine: Option<String>,
    /// The instance's workflow.
    pub workflow: String,
    /// The version that saved its state.
    pub version: u32,
    /// The virtual path of its host.
    pub path: VirtualPath,
    /// Its status.
    pub status: Status,
    /// Its keys.
    pub keys: Vec<String>,
    /// Its properties.
    #[cfg_attr(feature = "cli", schema(value_type = BTreeMap<String, Value>))]
    pub properties: Properties,
    /// What it waited for.
    pub waiting_for: Vec<String>,
    /// Its timers.
    #[cfg_attr(feature = "cli", schema(value_type = BTreeMap<String, chrono::DateTime<chrono::Utc>>))]
    pub timers: BTreeMap<String, Timestamp>,
    /// The message, the child's end or the repair. Absent if it is not kept, and for those who may not see state.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub input: Option<Json>,
    /// The state. Absent likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub state: Option<Json>,
    /// What it finished with. Absent likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub result: Option<Json>,
    /// How it differs from the entry before, if that was asked for and that entry is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Difference>>,
}

impl StoredEntry {
    /// Its place in the journal.
    pub fn cursor(&self) -> Cursor {
        Cursor { major: self.number.cast_signed(), minor: 0 }
    }

    /// As it is shown. Without data, it must have been read without.
    pub(crate) fn show(self, with_data: bool, changes: Option<Vec<Difference>>) -> JournalEntry {
        let Self { number, at, count, last_at, mut event, input, instance } = self;
        event.stack.take_if(|_| !with_data);
        if event.trigger == Cause::Message && event.name.is_none() {
            event.name = input.as_ref().and_then(message_name);
        }
        JournalEntry {
            number,
            at,
            count,
            last_at,
            machine: instance.machine.filter(|_| event.duration_ms.is_some()),
            event,
            workflow: instance.workflow,
            version: instance.version,
            path: instance.path,
            status: instance.status,
            keys: instance.keys,
            properties: instance.properties,
            waiting_for: instance.waiting_for,
            timers: instance.timers,
            input,
            state: instance.state,
            result: instance.result,
            changes,
        }
    }
}
