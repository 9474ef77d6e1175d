//! How a kind of store is opened.

use async_trait::async_trait;

use super::providers::Providers;
use crate::{model::Result, settings::StoreSettings};

/// What opening may do to a store that does not exist yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    /// Create it.
    Create,
    /// Fail with `not-found`.
    Existing,
}

/// Opens stores of one kind.
#[async_trait]
pub trait Factory: Send + Sync {
    /// Connects, and brings the schema up to date.
    ///
    /// The error is `unavailable` if waiting may help, and anything else if it will not: a wrong password, a missing
    /// database, a schema that is too new.
    async fn open(&self, settings: &StoreSettings, open: Open) -> Result<Providers>;
}
