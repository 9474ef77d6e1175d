//! `dev`: a daemon for a developer's own machine, whose tokens the Python and TypeScript libraries find by themselves.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;

use super::output::Output;
use crate::{
    api::tokens,
    daemon::Daemon,
    logging,
    model::Role,
    provider::{Open, Providers, Registry},
    settings::Settings,
};

/// What a library needs in order to use a daemon.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Access {
    pub(super) url: String,
    host_token: String,
    operator_token: String,
}

impl Access {
    /// Keeps the tokens that the store still knows, so that hosts carry on through a restart.
    pub(super) async fn renew(&mut self, providers: &Providers) -> Result<()> {
        let known = providers.admin.tokens().await?;
        for (role, token) in [(Role::Host, &mut self.host_token), (Role::Operator, &mut self.operator_token)] {
            let name = format!("wfms-dev-{role}");
            match known.iter().find(|known| known.name == name) {
                Some(known) if known.hash == tokens::hash(token) => continue,
                Some(_) => providers.admin.revoke_token(&name).await?,
                None => {}
            }
            *token = tokens::create(providers, &name, role).await?;
        }
        Ok(())
    }
}

/// `is_named` says that the store was given on the command line.
pub(super) async fn run(mut settings: Settings, is_named: bool, registry: &Registry, out: &Output) -> Result<ExitCode> {
    let store = settings.store.url.to_string();
    if !is_named && store.starts_with("postgres") {
        bail!("dev would leave its tokens in {store}, which may be a farm's; if that is meant, name it with --store");
    }
    if !settings.api.listen.ip().is_loopback() || settings.api.cert_file.is_some() {
        (settings.api.cert_file, settings.api.key_file) = (None, None);
        settings.api.listen.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot listen for signals")?;
    let (providers, file, listen) = (registry.open(&settings.store, Open::Create).await?, file()?, settings.api.listen);
    let daemon = Daemon::start(settings.clone(), providers.clone()).await?;
    let served = async {
        let address =
            daemon.api_address().with_context(|| format!("{listen} is taken; is a daemon running already?"))?;
        let earlier = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut access = Access { url: format!("http://{address}"), ..earlier.unwrap_or_default() };
        access.renew(&providers).await?;
        write(&file, &access).with_context(|| format!("cannot write {}", file.display()))?;
        let dashboard = format!("{}/sign-in?token={}", access.url, access.operator_token);
        out.result(&serde_json::json!({"url": access.url, "store": store, "dashboard": dashboard}), || {
            out.line(format_args!(
                "Serving {store} at {}. Hosts and clients on this account need no token.",
                access.url
            ))?;
            out.line(format_args!("The dashboard (this link signs you in): {dashboard}"))
        })?;
        out.flush()?;
        // Only now: the lines of the start would bury the link, and warn that there are no sites.
        logging::init(&settings.log);
        signals.next().await;
        anyhow::Ok(ExitCode::SUCCESS)
    }
    .await;
    tokio::select! {
        () = daemon.drain() => providers.admin.close().await,
        _ = signals.next() => {}
    }
    served
}

/// The same on every system, so that the libraries need no knowledge of each.
fn file() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = named.or_else(|| Some(dirs::home_dir()?.join(".local/state")));
    Ok(folder.context("there is no home folder; set XDG_STATE_HOME")?.join("wfms/dev.json"))
}

/// Only its owner can read a temporary file, and a library never sees half of it.
fn write(file: &Path, access: &Access) -> Result<()> {
    let folder = file.parent().context("it has no folder")?;
    std::fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(&serde_json::to_vec(access)?)?;
    Ok(new.persist(file).map(drop)?)
}
