//! `demo`: a daemon and a shop's order hosts on a scratch store, with a short tour and then steady traffic.

mod order;
mod report;
mod shop;
mod stocktake;
mod tour;
mod traffic;

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::net::TcpListener;

use self::shop::NAME;
use self::{report::Report, shop::Shop};
use super::{
    exit::exit_status,
    output::{Output, note},
    session::Session,
};
use crate::{
    api::tokens,
    daemon::Daemon,
    model::Role,
    provider::{Open, Registry},
    settings::{Settings, Site},
};

/// The machine, the actor in the history and the token's name.
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub(super) async fn run(once: bool, registry: &Registry, out: Output) -> Result<ExitCode> {
    // From before the folder exists, so that no signal leaves it behind. SIGHUP is the terminal closing.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot listen for signals")?;
    let folder = tempfile::Builder::new().prefix("wfms-demo-").tempdir().context("cannot make a scratch folder")?;
    let listener = TcpListener::bind(ANY_PORT).await.context("cannot listen on a loopback port")?;
    let store = format!("sqlite:{}", folder.path().join("wfms.db").display());
    let mut settings = settings(&store, listener.local_addr()?)?;
    if once {
        settings.api.listen = ANY_PORT;
    }

    let providers = registry.open(&settings.store, Open::Create).await?;
    let shop = Shop::open(&settings, &providers, listener).await?;
    let mut daemon = Daemon::start(settings.clone(), providers.clone()).await?;
    if daemon.api_address().is_none() {
        // Something else has the usual port, and the daemon would wait for it.
        daemon.drain().await;
        settings.api.listen = ANY_PORT;
        daemon = Daemon::start(settings, providers.clone()).await?;
    }
    let showing = async {
        let commands = tour::run(&shop).await?;
        let mut report = Report::read(&providers, store, commands, tour::take_stock(&shop).await?).await?;
        if !once {
            let address = daemon.api_address().context("there is no free port for the dashboard")?;
            let token = tokens::create(&providers, NAME, Role::Operator).await?;
            report.dashboard = Some(format!("http://{address}/sign-in?token={token}"));
        }
        report.print(&Session::new(providers.clone(), out).await?)?;
        if !once {
            traffic::run(&shop).await;
        }
        anyhow::Ok(true)
    };
    let shown = tokio::select! {
        shown = showing => shown,
        _ = signals.next() => {
            note("Stopping, and removing the scratch store.");
            Ok(!once)
        }
    };
    let closing = async {
        daemon.drain().await;
        shop.close().await;
        providers.admin.close().await;
    };
    tokio::select! {
        () = closing => {}
        _ = signals.next() => {}
    }
    folder.close().context("cannot remove the scratch folder")?;
    shown.map(exit_status)
}

fn settings(store: &str, shop: SocketAddr) -> Result<Settings> {
    let mut settings = Settings::for_store(store);
    NAME.clone_into(&mut settings.machine);
    settings.sites = vec![Site::new(shop::SITE, format!("http://{shop}").parse()?)];
    // All five attempts within a second, rather than a minute and a half.
    settings.dispatch.retry_delay = Duration::from_millis(10);
    settings.shutdown.timeout = Duration::from_secs(5);
    // Keeps the store small however long the demo runs.
    settings.retention.finished = Some(Duration::from_secs(30 * 60));
    settings.retention.history = Some(Duration::from_secs(2 * 3600));
    Ok(settings)
}
