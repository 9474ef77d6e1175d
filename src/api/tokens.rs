//! Makes tokens, and recognises them from a recent copy of the store's hashes.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    model::{Code, Error, Result, Role, Token, limits},
    provider::Providers,
};

/// Lets secret scanners, and people, tell a token when they see one.
const PREFIX: &str = "wfms_";
/// The age at which one request reads the tokens again while the others go on with the copy.
const REFRESH_AFTER: Duration = Duration::from_secs(1);
/// The age at which the copy is no longer believed: the longest that a revoked token works.
const BELIEVED_FOR: Duration = Duration::from_secs(2);
/// The shortest time between two readings, however many wrong tokens arrive.
const SPACING: Duration = Duration::from_millis(100);
/// Short enough for a scrape to get its answer while the store hangs.
const READ_DEADLINE: Duration = Duration::from_secs(4);

/// Makes a token and stores its hash. The result is the only copy of the token.
pub async fn create(providers: &Providers, name: &str, role: Role) -> Result<String> {
    limits::check_name("the token's name", name)?;
    if name.trim() != name || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "the token's name {} has a control character, or a space at one end",
            limits::quoted(name)
        )));
    }
    let token = format!("{PREFIX}{}", random_secret()?);
    providers.admin.add_token(name, role, &hash(&token)).await?;
    Ok(token)
}

/// 256 random bits, as text that needs no escaping in a URL or a cookie.
pub(crate) fn random_secret() -> Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| Error::new(Code::Internal, format!("no random bytes: {error}")))?;
    Ok(URL_SAFE_NO_PAD.encode(secret))
}

/// A fast hash is enough for 256 random bits, and comparing hashes gives away nothing about a token.
pub(crate) fn hash(token: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(token.trim()))
}

/// Reads what a credential is checked against. The caller is not known yet, so the store's own words stay in the log.
pub(crate) async fn read_for_stranger<T>(credential: &str, read: impl Future<Output = Result<T>>) -> Result<T> {
    let read = tokio::time::timeout(READ_DEADLINE, read).await;
    read.unwrap_or_else(|_| Err(Error::unavailable("it did not answer in time"))).map_err(|cause| {
        tracing::debug!(%cause, "cannot check a {credential} against the store");
        Error::unavailable(format!("the {credential} cannot be checked while the store does not answer"))
    })
}

/// The tokens as last read from the store.
#[derive(Default)]
pub(super) struct Keyring {
    copy: RwLock<Option<Copy>>,
    reading: Mutex<Reading>,
}

struct Copy {
    asked_at: Instant,
    by_hash: HashMap<String, Token>,
}

#[derive(Default)]
struct Reading {
    asked_at: Option<Instant>,
    failure: Option<(Instant, Error)>,
}

impl Keyring {
    /// A token is called unknown only by a reading that began after it was presented, so a new one works at once.
    pub(super) async fn identify(&self, providers: &Providers, token: &str) -> Result<Option<Token>> {
        let (hash, arrived) = (hash(token), Instant::now());
        if let Some((asked_at, Some(known))) = self.look_up(&hash)
            && arrived - asked_at < BELIEVED_FOR
        {
            if arrived - asked_at > REFRESH_AFTER
                && let Ok(mut reading) = self.reading.try_lock()
            {
                self.read(providers, &mut reading).await?;
                return Ok(self.last_known(token));
            }
            return Ok(Some(known));
        }
        let mut reading = self.reading.lock().await;
        match (self.look_up(&hash), &reading.failure) {
            (Some((asked_at, found)), _) if asked_at >= arrived => return Ok(found),
            (Some((asked_at, Some(known))), _) if arrived - asked_at < BELIEVED_FOR => return Ok(Some(known)),
            (_, Some((failed_at, error))) if *failed_at >= arrived => return Err(error.clone()),
            _ => {}
        }
        self.read(providers, &mut reading).await?;
        Ok(self.last_known(token))
    }

    /// Whose token this was when the store last answered.
    pub(super) fn last_known(&self, token: &str) -> Option<Token> {
        self.look_up(&hash(token))?.1
    }

    fn look_up(&self, hash: &str) -> Option<(Instant, Option<Token>)> {
        self.copy.read().as_ref().map(|copy| (copy.asked_at, copy.by_hash.get(hash).cloned()))
    }

    async fn read(&self, providers: &Providers, reading: &mut Reading) -> Result<()> {
        if let Some(early) = reading.asked_at.and_then(|last| SPACING.checked_sub(last.elapsed())) {
            tokio::time::sleep(early).await;
        }
        let asked_at = *reading.asked_at.insert(Instant::now());
        match read_for_stranger("token", providers.admin.tokens()).await {
            Ok(tokens) => {
                let by_hash = tokens.into_iter().map(|token| (token.hash.clone(), token)).collect();
                *self.copy.write() = Some(Copy { asked_at, by_hash });
                Ok(())
            }
            Err(error) => {
                reading.failure = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }
}
