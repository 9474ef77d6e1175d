//! The secrets that a browser holds in place of a token. The store has their hashes, so every daemon knows them.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use crate::{
    api::{Shared, tokens},
    model::{Result, Token},
};

/// Anybody can send a cookie, so checking them gets only some of the store's connections.
const CHECKS_AT_ONCE: usize = 2;

/// What a secret is for. It is hashed with its kind, so that a stolen session cannot be traded for a new one.
#[derive(Clone, Copy, strum::Display)]
pub(super) enum Kind {
    /// Opens the pages.
    Session,
    /// Is traded for a session, once.
    Ticket,
}

impl Kind {
    fn lifetime(self) -> Duration {
        match self {
            Self::Session => Duration::from_secs(12 * 3600),
            Self::Ticket => Duration::from_secs(120),
        }
    }

    fn hash(self, secret: &str) -> String {
        tokens::hash(&format!("{self} {secret}"))
    }
}

#[derive(Clone)]
pub(super) struct Sessions {
    pub(super) shared: Shared,
    checks: Arc<Semaphore>,
}

impl Sessions {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared, checks: Arc::new(Semaphore::new(CHECKS_AT_ONCE)) }
    }

    /// The result is the only copy of the secret.
    pub(super) async fn begin(&self, kind: Kind, token: &Token) -> Result<String> {
        let secret = tokens::random_secret()?;
        self.shared.providers()?.admin.add_session(&kind.hash(&secret), &token.hash, kind.lifetime()).await?;
        Ok(secret)
    }

    /// The token that a secret stands for. Never cached, so that a sign-out at another daemon counts at once.
    pub(super) async fn find(&self, kind: Kind, secret: Option<&str>) -> Result<Option<Token>> {
        let Some(secret) = secret else { return Ok(None) };
        let providers = self.shared.providers()?;
        let finding = async {
            let _turn = self.checks.acquire().await;
            providers.admin.session(&kind.hash(secret)).await
        };
        tokens::read_for_stranger("session", finding).await
    }

    /// Gives the token that the secret stood for. An unknown secret costs the store no write.
    pub(super) async fn end(&self, kind: Kind, secret: Option<&str>) -> Result<Option<Token>> {
        let (Some(secret), Some(token)) = (secret, self.find(kind, secret).await?) else { return Ok(None) };
        self.shared.providers()?.admin.end_session(&kind.hash(secret)).await?;
        Ok(Some(token))
    }
}
