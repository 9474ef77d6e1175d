//! `check`: would a daemon with these settings reach its store, and hosts at its sites?

use std::process::ExitCode;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;

use super::{
    exit::exit_status,
    output::{Cell, Output},
};
use crate::{
    daemon::{Inspection, inspect},
    model::{self, Failure, Service},
    provider::{Open, Registry},
    settings::{Settings, Site},
};

#[derive(Serialize)]
struct Report {
    ok: bool,
    /// The file that was read, if any.
    settings: Option<String>,
    store: Finding,
    sites: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    ok: bool,
    #[serde(flatten)]
    failure: Option<Failure>,
    /// Why a site that answers is not known to have hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    unconfirmed: Option<String>,
}

impl Finding {
    fn new(name: &impl ToString, result: Result<(), Failure>) -> Self {
        Self { name: name.to_string(), ok: result.is_ok(), failure: result.err(), unconfirmed: None }
    }

    async fn of_site(site: &Site, services: &[Service]) -> Self {
        match inspect(site, services).await {
            Ok(Inspection::Unconfirmed(why)) => Self { unconfirmed: Some(why), ..Self::new(&site.name, Ok(())) },
            found => Self::new(&site.name, found.map(drop)),
        }
    }

    fn describe(&self) -> Cell {
        match (&self.failure, &self.unconfirmed) {
            (None, None) => Cell::good(format!("ok: {}", self.name)),
            (None, Some(why)) => {
                Cell::notable(format!("ok: {} answers, but is not known to be a host ({why})", self.name))
            }
            (Some(Failure { code, message }), _) => {
                let message = message.strip_prefix(&format!("store {}: ", self.name)).unwrap_or(message);
                Cell::bad(format!("failed: {} ({code}: {message})", self.name))
            }
        }
    }
}

pub(super) async fn run(settings: &Settings, registry: &Registry, out: &Output) -> Result<ExitCode> {
    let services = services_in_use(settings, registry).await;
    let known = services.as_deref().unwrap_or_default();
    let sites = join_all(settings.sites.iter().map(|site| Finding::of_site(site, known))).await;
    let store = Finding::new(&settings.store.url, services.map(drop).map_err(Failure::from));
    let report = Report {
        ok: store.ok && sites.iter().all(|site| site.ok),
        settings: settings.file.as_ref().map(|file| file.display().to_string()),
        store,
        sites,
    };
    out.result(&report, || {
        let file = report.settings.as_deref().unwrap_or("no file, so the defaults apply");
        let mut fields = vec![("Settings", Cell::good(format!("ok: {file}"))), ("Store", report.store.describe())];
        fields.extend(report.sites.iter().map(|site| ("Site", site.describe())));
        if report.sites.is_empty() {
            fields.push(("Sites", Cell::notable("none; a daemon delivers nothing until a [[site]] is added")));
        }
        out.fields(fields)
    })?;
    Ok(exit_status(report.ok))
}

/// A service whose instances have all finished may have no host any more.
async fn services_in_use(settings: &Settings, registry: &Registry) -> model::Result<Vec<Service>> {
    let providers = registry.open(&settings.store, Open::Existing).await?;
    let farm = providers.query.farm().await;
    providers.admin.close().await;
    Ok(farm?.services.into_iter().map(|load| load.service).collect())
}
