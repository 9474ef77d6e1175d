//! The admin provider.

use std::time::Duration;

use async_trait::async_trait;

use super::{
    SqlStore,
    db::{Mode, Row, arguments, decode},
    inserts, retention,
};
use crate::{
    model::{
        Code, Error, NewInstance, Result, Role, Token,
        limits::{check_name, quoted},
    },
    provider::{Admin, Imported, Retention},
};

#[async_trait]
impl Admin for SqlStore {
    async fn migrate(&self) -> Result<bool> {
        SqlStore::migrate(self).await
    }

    async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
        inserts::import(&self.db, instances).await
    }

    async fn purge(&self, retention: Retention) -> Result<u64> {
        retention::purge(&self.db, retention).await
    }

    async fn add_token(&self, name: &str, role: Role, hash: &str) -> Result<()> {
        check_name("the token's name", name)?;
        let statement = "INSERT INTO tokens (name, role, hash, created_at) VALUES ($1, $2, $3, clock()) ON CONFLICT DO NOTHING RETURNING name";
        let added = self
            .db
            .fetch(Mode::Write, statement, arguments().bind(name).bind(<&str>::from(role)).bind(hash))
            .await?
            .pop();
        added.map(drop).ok_or_else(|| {
            Error::new(Code::KeyTaken, format!("a token named {} exists; revoke it first", quoted(name)))
        })
    }

    async fn tokens(&self) -> Result<Vec<Token>> {
        let rows = self
            .db
            .fetch(Mode::Read, "SELECT name, role, created_at, hash FROM tokens ORDER BY name", arguments())
            .await?;
        decode(rows, token)
    }

    async fn revoke_token(&self, name: &str) -> Result<()> {
        check_name("the token's name", name)?;
        let revoked = self
            .db
            .fetch(Mode::Write, "DELETE FROM tokens WHERE name = $1 RETURNING name", arguments().bind(name))
            .await?
            .pop();
        revoked.map(drop).ok_or_else(|| Error::new(Code::NotFound, format!("no token is named {}", quoted(name))))
    }

    async fn add_session(&self, hash: &str, token_hash: &str, lifetime: Duration) -> Result<()> {
        // Relaxed, so that an operator can sign in while a synchronous standby is away.
        let statement = "INSERT INTO sessions (hash, token_hash, expires_at) VALUES ($1, $2, clock() + $3)";
        self.db.fetch(Mode::Relaxed, statement, arguments().bind(hash).bind(token_hash).bind(lifetime)).await.map(drop)
    }

    async fn session(&self, hash: &str) -> Result<Option<Token>> {
        let statement =
            "SELECT t.name, t.role, t.created_at, t.hash FROM sessions s JOIN tokens t ON t.hash = s.token_hash
                         WHERE s.hash = $1 AND s.expires_at > clock()";
        self.db.fetch(Mode::Read, statement, arguments().bind(hash)).await?.first_mut().map(token).transpose()
    }

    async fn end_session(&self, hash: &str) -> Result<()> {
        self.db.fetch(Mode::Write, "DELETE FROM sessions WHERE hash = $1", arguments().bind(hash)).await.map(drop)
    }

    async fn close(&self) {
        self.db.close().await;
    }
}

fn token(row: &mut Row) -> Result<Token> {
    Ok(Token { name: row.take()?, role: row.take()?, created_at: row.take()?, hash: row.take()? })
}
