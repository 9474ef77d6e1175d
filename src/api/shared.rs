//! What every request handler, of the API and of the dashboard, can reach.

use std::sync::{Arc, OnceLock};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{checks::Checks, limits, tokens::Keyring};
use crate::{
    metrics::Metrics,
    model::{Error, Result, Token},
    provider::Providers,
    settings::Settings,
};

/// The state of the router. It exists before the store is connected. Cloning is cheap.
#[derive(Clone)]
pub struct Shared(Arc<Parts>);

struct Parts {
    providers: OnceLock<Providers>,
    keyring: Keyring,
    metrics: Metrics,
    settings: Settings,
    memory: Arc<Semaphore>,
    waiters: Semaphore,
    checks: Checks,
    draining: CancellationToken,
    stopping: CancellationToken,
}

impl Shared {
    /// Without a store so far.
    pub fn new(settings: &Settings, metrics: Metrics) -> Self {
        let stopping = CancellationToken::new();
        Self(Arc::new(Parts {
            providers: OnceLock::new(),
            keyring: Keyring::default(),
            metrics,
            settings: settings.clone(),
            memory: Arc::new(Semaphore::new(limits::BUFFERED_BYTES)),
            waiters: Semaphore::new(limits::WAITERS),
            checks: Checks::default(),
            draining: stopping.child_token(),
            stopping,
        }))
    }

    /// Hands over the store. Only the first call counts.
    pub fn connect(&self, providers: Providers) {
        self.0.providers.get_or_init(|| providers);
    }

    /// The store, or `unavailable` until it has been connected.
    pub fn providers(&self) -> Result<Providers> {
        self.0.providers.get().cloned().ok_or_else(|| Error::unavailable("the daemon has not reached its store yet"))
    }

    /// Whose token this is, if anybody's. While the store does not answer, the error is `unavailable`.
    pub async fn identify(&self, token: &str) -> Result<Option<Token>> {
        self.0.keyring.identify(&self.providers()?, token).await
    }

    /// The daemon's measurements.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// The settings with which the daemon started.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Cancelled when the API stops serving. A request that only waits should end then.
    pub fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// Cancelled when the daemon begins to drain.
    pub(super) fn draining(&self) -> &CancellationToken {
        &self.0.draining
    }

    /// Whose token this was when the store last answered.
    pub(super) fn last_known(&self, token: &str) -> Option<Token> {
        self.0.keyring.last_known(token)
    }

    /// A permit for each byte of a large body.
    pub(super) fn memory(&self) -> &Arc<Semaphore> {
        &self.0.memory
    }

    /// A permit for each lock request that may wait.
    pub(super) fn waiters(&self) -> &Semaphore {
        &self.0.waiters
    }

    pub(super) fn checks(&self) -> &Checks {
        &self.0.checks
    }
}
