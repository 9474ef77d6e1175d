//! Looking after a store: its schema, imports, retention, tokens and sessions.

use std::{sync::Arc, time::Duration};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{
    bulks::Bulks,
    control::{Control, Imported, Purge},
    query::Query,
    record::{Record, RecordWrite, Which},
    store::Store,
};
use crate::model::{
    Actor, Code, Error, Json, NewInstance, Result, Role, Token,
    limits::{check_name, quoted},
};

const TOKEN: &str = "token";
const SESSION: &str = "session";

/// How long things are kept. `None` is for ever (I12).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    /// Finished instances, from their last save.
    pub finished: Option<Duration>,
    /// History entries, acts and the records of bulk actions, from their end.
    pub history: Option<Duration>,
    /// Message ids with their replies, from their step. An instance keeps its last 32 all the same.
    pub message_ids: Option<Duration>,
    /// Dead letters, from when they became one.
    pub dead_letters: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct StoredToken {
    role: Role,
    hash: String,
}

/// Administration of any store.
#[derive(Clone)]
pub struct Admin {
    pub(super) store: Arc<dyn Store>,
    pub(super) query: Arc<dyn Query>,
    pub(super) control: Arc<dyn Control>,
    pub(super) bulks: Bulks,
    pub(super) by: Arc<Actor>,
}

impl Admin {
    /// See [`Control::migrate`].
    pub async fn migrate(&self) -> Result<bool> {
        self.control.migrate().await
    }

    /// See [`Control::import`].
    pub async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
        self.control.import(instances).await
    }

    /// Deletes some of what is older than `retention` allows, expired sessions, and the records of long-dead processes.
    ///
    /// Returns how many things went; call it again until that is zero.
    pub async fn purge(&self, retention: Retention) -> Result<u64> {
        let now = self.query.now().await?;
        let before = |age: Option<Duration>| now.checked_sub_signed(TimeDelta::from_std(age?).ok()?);
        let purge = Purge {
            finished_before: before(retention.finished),
            history_before: before(retention.history),
            message_ids_before: before(retention.message_ids),
            dead_letters_before: before(retention.dead_letters),
        };
        if let Some(before) = purge.history_before {
            self.bulks.forget_history(before).await?;
        }
        self.control.purge(purge).await
    }

    /// Stores a token's hash. Fails with `key-taken` if the name is in use.
    pub async fn add_token(&self, name: &str, role: Role, hash: &str) -> Result<()> {
        check_name("the token's name", name)?;
        let write = RecordWrite::put(TOKEN, name, Json::of(&StoredToken { role, hash: hash.to_owned() })?)
            .recording(self.by.act("create-token", format!("token {name} ({role})")));
        if self.control.write_record(&RecordWrite { if_version: Some(0), ..write }).await? {
            return Ok(());
        }
        Err(Error::new(Code::KeyTaken, format!("a token named {} exists; revoke it first", quoted(name))))
    }

    /// Every token, by name.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        let token = |record: Record| {
            let StoredToken { role, hash } = record.read()?;
            Ok(Token { name: record.name, role, created_at: record.created_at, hash })
        };
        self.query.records(TOKEN, Which::ALL).await?.items.into_iter().rev().map(token).collect()
    }

    /// Forgets a token, or fails with `not-found`.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        check_name("the token's name", name)?;
        let act = self.by.act("revoke-token", format!("token {name}"));
        if self.control.write_record(&RecordWrite::delete(TOKEN, name).recording(act)).await? {
            return Ok(());
        }
        Err(Error::new(Code::NotFound, format!("no token is named {}", quoted(name))))
    }

    /// Stores the hash of a new dashboard session, which stands for the token with `token_hash` for `lifetime`.
    pub async fn add_session(&self, hash: &str, token_hash: &str, lifetime: Duration) -> Result<()> {
        let write = RecordWrite::put(SESSION, hash, Json::of(&token_hash)?);
        // Not durable, so that an operator can sign in while a synchronous standby is away.
        self.control.write_record(&RecordWrite { lifetime: Some(lifetime), durable: false, ..write }).await.map(drop)
    }

    /// The token that a session stands for. `None` once the session has ended or expired, or the token is revoked.
    pub async fn session(&self, hash: &str) -> Result<Option<Token>> {
        let Some(session) = self.query.records(SESSION, Which::Named(hash)).await?.items.pop() else { return Ok(None) };
        let token_hash: String = session.read()?;
        Ok(self.tokens().await?.into_iter().find(|token| token.hash == token_hash))
    }

    /// Forgets a session, durably. One that is not known is no error.
    pub async fn end_session(&self, hash: &str) -> Result<()> {
        self.control.write_record(&RecordWrite::delete(SESSION, hash)).await.map(drop)
    }

    /// See [`Store::close`].
    pub async fn close(&self) {
        self.store.close().await;
    }
}
