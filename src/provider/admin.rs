//! Looking after a store: its schema, imports, retention, tokens and sessions.

use std::time::Duration;

use async_trait::async_trait;

use crate::model::{InstanceId, NewInstance, Result, Role, Token};

/// What became of one imported instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Imported {
    /// It is now in the store.
    Created(InstanceId),
    /// The store already had an instance with this id, and kept it.
    Exists(InstanceId),
}

/// How long things are kept. `None` is for ever (I12).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    /// Finished instances, from their last save.
    pub finished: Option<Duration>,
    /// History entries and the records of bulk actions, from their end.
    pub history: Option<Duration>,
}

/// Administration.
#[async_trait]
pub trait Admin: Send + Sync {
    /// Creates the schema or brings it up to date, and says whether there was anything to do, now or, on the first call,
    /// when the store was opened.
    ///
    /// Any number of processes may call it at once. It refuses a schema that is too new for this release (F11).
    async fn migrate(&self) -> Result<bool>;

    /// Inserts instances, never overwriting, with one result for each, in their order.
    ///
    /// An instance that is invalid, or whose key is taken, is refused alone. Pass a few thousand at most.
    async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>>;

    /// Deletes some of what is older than `retention` allows, expired sessions, and the records of long-dead processes.
    ///
    /// Returns how many instances and history entries went; call it again until that is zero.
    async fn purge(&self, retention: Retention) -> Result<u64>;

    /// Stores a token's hash. Fails with `key-taken` if the name is in use.
    async fn add_token(&self, name: &str, role: Role, hash: &str) -> Result<()>;

    /// Every token, by name.
    async fn tokens(&self) -> Result<Vec<Token>>;

    /// Forgets a token, or fails with `not-found`.
    async fn revoke_token(&self, name: &str) -> Result<()>;

    /// Stores the hash of a new dashboard session, which stands for the token with `token_hash` for `lifetime`.
    async fn add_session(&self, hash: &str, token_hash: &str, lifetime: Duration) -> Result<()>;

    /// The token that a session stands for. `None` once the session has ended or expired, or the token is revoked.
    async fn session(&self, hash: &str) -> Result<Option<Token>>;

    /// Forgets a session, durably. One that is not known is no error.
    async fn end_session(&self, hash: &str) -> Result<()>;

    /// Closes the connections, so that the process can exit tidily.
    async fn close(&self);
}
