//! Patch, rewind and move, as an operator asks for them.

use serde::{Deserialize, Serialize};

use super::{BulkId, Json, Timestamp, VirtualPath};

/// What a patch, a rewind or a move does. Each takes only its own fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Repair {
    /// For a patch: a JSON Merge Patch of the state.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub merge: Option<Json>,
    /// For a patch: a jq program that makes the new state of the old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jq: Option<String>,
    /// For a patch: also resumes an instance that is faulted or suspended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resume: bool,
    /// For a rewind: the number of an entry of the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<u64>,
    /// For a rewind: to the last entry before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub before: Option<Timestamp>,
    /// For a rewind: to the entry before the one that this bulk action left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_bulk: Option<BulkId>,
    /// For a move: the new virtual path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_path: Option<VirtualPath>,
    /// For a move: the new workflow name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_workflow: Option<String>,
}

impl Repair {
    /// A patch by a JSON Merge Patch.
    pub fn merge(patch: Json) -> Self {
        Self { merge: Some(patch), ..Self::default() }
    }

    /// A rewind to the entry with this number.
    pub fn rewind_to(number: u64) -> Self {
        Self { to: Some(number), ..Self::default() }
    }
}
