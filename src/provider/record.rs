//! Small named values that a store keeps for wfms without knowing what they mean, such as tokens and bulk actions.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::model::{Act, Code, Error, Json, Result, Timestamp};

/// A record as it is stored.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// Its name, which is unique within its kind.
    pub name: String,
    /// What it holds.
    pub value: Json,
    /// How often it has been written.
    pub version: u64,
    /// When it was first written.
    pub created_at: Timestamp,
    /// When it was last written.
    pub updated_at: Timestamp,
    /// When it next needs attention, if ever.
    pub due_at: Option<Timestamp>,
}

impl Record {
    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.value.text())
            .map_err(|error| Error::new(Code::Internal, format!("a record in the store cannot be read: {error}")))
    }
}

/// Which records of one kind are wanted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Which<'a> {
    /// The one with this name.
    Named(&'a str),
    /// Those with the highest names, compared byte by byte.
    Page {
        /// Only names below this one.
        below: Option<&'a str>,
        /// The most records.
        limit: usize,
    },
    /// At most this many of those that have a `due_at`, past or future: the ones that are due first.
    Scheduled(usize),
}

impl Which<'_> {
    /// All of them.
    pub const ALL: Self = Self::Page { below: None, limit: usize::MAX };
}

/// Some records, highest name first.
#[derive(Debug, Clone, PartialEq)]
pub struct Records {
    /// The store's time.
    pub now: Timestamp,
    /// Those whose lifetime has not run out.
    pub items: Vec<Record>,
}

/// A change to one record.
#[derive(Debug, Clone, PartialEq)]
pub struct RecordWrite {
    /// What sort of thing it is.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
    /// Its new value. `None` deletes it.
    pub value: Option<Json>,
    /// The version that it must still have, or 0 if it must not exist.
    pub if_version: Option<u64>,
    /// When it next needs attention.
    pub due_at: Option<Timestamp>,
    /// How long it lasts from now. `None` is for ever.
    pub lifetime: Option<Duration>,
    /// Whether the change has to survive a crash of the store.
    pub durable: bool,
    /// The operator's act that it is, to be recorded if the change is made.
    pub act: Option<Act>,
}

impl RecordWrite {
    /// Writes the value durably, whatever was there.
    pub fn put(kind: &'static str, name: impl Into<String>, value: Json) -> Self {
        Self { value: Some(value), ..Self::delete(kind, name) }
    }

    /// Deletes the record durably.
    pub fn delete(kind: &'static str, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            value: None,
            if_version: None,
            due_at: None,
            lifetime: None,
            durable: true,
            act: None,
        }
    }

    #[must_use]
    pub(super) fn recording(self, act: Act) -> Self {
        Self { act: Some(act), ..self }
    }
}
