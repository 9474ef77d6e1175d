//! What somebody who waits for an instance is told.

use serde::Serialize;

use super::{Instance, InstanceId, Json, Status};

/// An instance that has finished.
#[derive(Serialize, utoipa::ToSchema)]
pub(crate) struct Finished {
    pub(crate) id: InstanceId,
    pub(crate) status: Status,
    /// What it finished with, or null.
    pub(crate) result: Json,
}

impl From<Instance> for Finished {
    fn from(Instance { id, status, result, .. }: Instance) -> Self {
        Self { id, status, result: result.unwrap_or_else(Json::null) }
    }
}
