//! What all the tasks of a daemon share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::{
    dispatch::Setup, metrics::Metrics, model::Result, outage::StoreWatch, provider::Providers, settings::Settings,
};

pub(super) struct Context {
    /// As they were at the start. Reloaded sites reach the dispatcher another way.
    pub settings: Settings,
    pub providers: Providers,
    /// The drain has begun: take on no more work.
    pub stop: CancellationToken,
    /// The drain's time is up: drop the calls in flight.
    pub abandon: CancellationToken,
    watch: Arc<StoreWatch>,
}

impl Context {
    pub fn new(settings: Settings, providers: Providers, metrics: Metrics) -> Self {
        let watch = Arc::new(StoreWatch::new(move || metrics.store_error()));
        Self { settings, providers, stop: CancellationToken::new(), abandon: CancellationToken::new(), watch }
    }

    /// See [`StoreWatch::noted`].
    pub fn noted<T>(&self, purpose: &str, result: Result<T>) -> Result<T> {
        self.watch.noted(purpose, result)
    }

    pub fn for_dispatcher(&self) -> Setup {
        Setup {
            providers: self.providers.clone(),
            settings: self.settings.dispatch.clone(),
            machine: self.settings.machine.as_str().into(),
            watch: self.watch.clone(),
            stop: self.stop.clone(),
            abandon: self.abandon.clone(),
        }
    }
}
