//! A daemon at work on an open store: its tasks, and their drain.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet, time::timeout};
use tracing::{info, warn};

use super::{
    chores::{Heartbeat, bulk, retention},
    context::Context,
    push::Push,
    sites::Sites,
};
use crate::{
    api::Server,
    dispatch::Dispatcher,
    metrics::Metrics,
    model::{Code, Error, Result},
    provider::Providers,
    settings::Settings,
    web,
};

/// How long the last reports may take once the drain's time is up.
const LAST_REPORTS: Duration = Duration::from_secs(5);

/// A running daemon. Dropping it without [`Daemon::drain`] leaves its claims to run out, as a crash does.
pub struct Daemon {
    context: Arc<Context>,
    tasks: JoinSet<()>,
    api: Arc<Server>,
}

impl Daemon {
    /// Starts on an open store, without touching the process's signals or log.
    pub async fn start(settings: Settings, providers: Providers) -> Result<Self> {
        let (sites, metrics) = (Sites::new(&settings.sites, settings.dispatch.request_timeout)?, Metrics::new());
        let (_, routes) = watch::channel(Push { sites, metrics: metrics.clone() });
        let api = Arc::new(Server::start(&settings, metrics.clone(), web::router)?);
        Self::launch(settings, providers, routes, metrics, api).await
    }

    /// Where the API and the dashboard listen, or `None` while their port is taken.
    pub fn api_address(&self) -> Option<SocketAddr> {
        self.api.address()
    }

    pub(super) async fn launch(
        settings: Settings,
        providers: Providers,
        routes: watch::Receiver<Push>,
        metrics: Metrics,
        api: Arc<Server>,
    ) -> Result<Self> {
        api.connect(providers.clone());
        let context = Arc::new(Context::new(settings, providers, metrics));
        let names = routes.borrow().sites.names();
        let dispatcher = Dispatcher::new(context.for_dispatcher(), routes.clone());
        let heartbeat = Heartbeat::start(context.clone(), routes, dispatcher.down()).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(dispatcher.run());
        tasks.spawn(heartbeat.run());
        tasks.spawn(bulk::run(context.clone()));
        tasks.spawn(retention::run(context.clone()));

        if names.is_empty() {
            warn!("the settings have no [[site]], so this daemon delivers no commands and wakes no instances");
        }
        let (store, machine) = (&context.providers.name, &context.settings.machine);
        info!(%store, %machine, sites = ?names, version = %env!("CARGO_PKG_VERSION"), "daemon started");
        Ok(Self { context, tasks, api })
    }

    /// Stops claiming, lets the calls in flight finish within `shutdown.timeout`, and gives back what is left.
    pub async fn drain(self) {
        self.drain_unless(std::future::pending()).await;
    }

    /// Like [`Daemon::drain`], but stops waiting for hosts as soon as `hurry` ends.
    pub(super) async fn drain_unless(mut self, hurry: impl Future<Output = ()>) {
        let limit = self.context.settings.shutdown.timeout;
        self.context.stop.cancel();
        self.api.begin_drain();
        info!("draining for at most {}", humantime::format_duration(limit));
        tokio::select! {
            _ = timeout(limit, self.finished()) => {}
            () = hurry => {}
        }
        self.context.abandon.cancel();
        // Only now, since the hosts that were being called may have needed the API to answer.
        let api = self.api.clone();
        let (reported, ()) = tokio::join!(timeout(LAST_REPORTS, self.finished()), api.stop());
        if reported.is_err() {
            warn!("the store does not answer; unreported commands are delivered again when their claims run out");
        }
    }

    pub(super) fn providers(&self) -> &Providers {
        &self.context.providers
    }

    /// Waits for a task to end before the drain, which only a bug can make it do.
    pub(super) async fn crashed(&mut self) -> Error {
        let panic = self.tasks.join_next().await.and_then(Result::err);
        let cause = panic.map(|panic| format!(": {panic}")).unwrap_or_default();
        Error::new(Code::Internal, format!("a task of the daemon ended unexpectedly{cause}"))
    }

    async fn finished(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}
