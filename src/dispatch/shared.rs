//! What a dispatcher is given, and what its lanes share.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::{model::Service, outage::StoreWatch, provider::Providers, settings::DispatchSettings};

/// The store works on one claim while the jobs of the other are sent.
pub(super) const CLAIMS_AT_ONCE: usize = 2;
/// See [`Shared::fresh_calls`]. One service alone can always fill its `concurrency`.
const FRESH_CALLS: usize = 192;

/// All that a dispatcher needs besides its routes.
pub(crate) struct Setup {
    pub(crate) providers: Providers,
    pub(crate) settings: DispatchSettings,
    pub(crate) machine: Arc<str>,
    pub(crate) watch: Arc<StoreWatch>,
    /// The drain has begun: claim nothing more.
    pub(crate) stop: CancellationToken,
    /// The drain's time is up: drop the deliveries in flight.
    pub(crate) abandon: CancellationToken,
}

pub(super) struct Shared {
    pub(super) setup: Setup,
    pub(super) claims: Semaphore,
    /// A permit for each delivery that has only just begun. Many busy services have thousands of free slots, and filling
    /// them all would only open thousands of connections. A slow call soon stops counting, and so holds up nobody.
    pub(super) fresh_calls: Arc<Semaphore>,
    /// Tells the dispatcher that a lane has woken all that was due, and does not know what comes next.
    pub(super) look_ahead: Notify,
    /// There may be posts to route.
    pub(super) posted: Notify,
    pub(super) down: watch::Sender<BTreeSet<Service>>,
}

impl Shared {
    pub(super) fn new(setup: Setup) -> Arc<Self> {
        Arc::new(Self {
            claims: Semaphore::new(CLAIMS_AT_ONCE),
            fresh_calls: Arc::new(Semaphore::new(setup.settings.concurrency.max(FRESH_CALLS))),
            look_ahead: Notify::new(),
            posted: Notify::new(),
            down: watch::Sender::default(),
            setup,
        })
    }
}
