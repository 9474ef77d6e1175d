//! The life of the daemon's process: settings, bind, connect, run, drain.

use std::sync::Arc;

use backon::Retryable;
use tokio::sync::watch;
use tracing::{error, info};

use super::{push::Push, running::Daemon, signals::Signals, sites::Sites, systemd};
use crate::{
    api::Server,
    logging,
    metrics::Metrics,
    model::{Error, Result},
    outage::{Complaints, STORE_BACKOFF},
    provider::{Open, Providers, Registry},
    settings::{Overrides, Settings, StoreSettings},
    telemetry, web,
};

/// Runs the daemon until SIGTERM or SIGINT, then drains it. SIGHUP reads the settings again, with the same `overrides`.
///
/// It starts the log and speaks to systemd. A store that is unreachable is waited for; one that refuses is an error.
pub async fn serve(overrides: Overrides, settings: Settings, registry: Registry) -> Result<()> {
    logging::init(&settings.log);
    telemetry::start();
    let mut signals = Signals::listen()?;
    let (sites, metrics) = (Sites::new(&settings.sites, settings.dispatch.request_timeout)?, Metrics::new());
    let routes = watch::Sender::new(Push { sites, metrics: metrics.clone() });
    let api = Arc::new(Server::start(&settings, metrics.clone(), web::router)?);
    let _watchdog = systemd::feed_watchdog();

    let reload = || match reload(&overrides, &settings, &routes, &api) {
        Ok(()) => info!("settings reloaded"),
        Err(error) => error!("the old settings stay in force: {error}"),
    };
    let starting = async {
        let providers = connect(&registry, &settings.store).await?;
        Daemon::launch(settings.clone(), providers, routes.subscribe(), metrics, api.clone()).await
    };
    let Some(mut daemon) = signals.during(starting, &reload).await.transpose()? else {
        systemd::stopping();
        info!("daemon stopped before it reached the store");
        return Ok(());
    };
    let store = daemon.providers().clone();
    systemd::ready(&format!("serving {}", store.name));

    let crash = signals.during(daemon.crashed(), &reload).await;

    systemd::stopping();
    daemon.drain_unless(signals.stop()).await;
    tokio::join!(close(&store), telemetry::stop());
    info!("daemon stopped");
    crash.map_or(Ok(()), Err)
}

/// Opens the store, waiting for as long as waiting may help.
async fn connect(registry: &Registry, store: &StoreSettings) -> Result<Providers> {
    let outage = Complaints::default();
    let waiting = |error: &Error, _| {
        outage.complain(format_args!("waiting for the store: {error}"));
        // Otherwise systemd would give up on a unit that only needs its database back (F2).
        systemd::ready(&format!("waiting for the store {}", store.url));
    };
    (|| registry.open(store, Open::Create)).retry(STORE_BACKOFF).when(Error::is_transient).notify(waiting).await
}

/// Applies the new sites, log level and certificate, or nothing at all.
fn reload(overrides: &Overrides, running: &Settings, routes: &watch::Sender<Push>, api: &Server) -> Result<()> {
    // By name, so that a file that has gone is a mistake and not a daemon without sites.
    let overrides = Overrides { config: running.file.clone(), ..overrides.clone() };
    let read = Settings::load_with(overrides).map_err(|error| Error::invalid(error.to_string()))?;
    // The request timeout stays, since it must remain below the lock timeout in force.
    let new_sites = Sites::new(&read.sites, running.dispatch.request_timeout)?;
    api.reload(&read.api)?;
    routes.send_modify(|push| push.sites = new_sites);
    logging::init(&read.log);
    Ok(())
}

/// Closing is a courtesy to the server, and not worth waiting for if it has gone silent.
async fn close(store: &Providers) {
    let _ = tokio::time::timeout(std::time::Duration::from_secs(2), store.admin.close()).await;
}
