//! Finds out whether hosts answer at a site, for `wfms check`.
//!
//! It sends `run` for an instance that does not exist. That changes nothing, and tells a host in any language from a
//! mere web server: only a host asks the store, and passes on that there is no such instance.

use std::sync::Arc;

use futures_util::future::join_all;
use reqwest::StatusCode;

use super::{
    endpoint::{Endpoint, PROBE_TIMEOUT},
    sites::SiteClient,
};
use crate::{
    dispatch::Health,
    model::{Code, Failure, InstanceId, Service, site_key},
    settings::Site,
};

/// How many of a site's paths are tried.
const PATHS: usize = 50;

/// What is known of a site at which nothing was found wrong.
pub(crate) enum Inspection {
    /// A host has answered at each of its paths.
    Hosts,
    /// Something answers. This says why it is not known to be a host.
    Unconfirmed(String),
}

/// Tries the site at the paths of those `services` that are its own.
pub(crate) async fn inspect(site: &Site, services: &[Service]) -> Result<Inspection, Failure> {
    let client = Arc::new(SiteClient::new(site, PROBE_TIMEOUT)?);
    let endpoint = |service| Endpoint::new(client.clone(), Arc::new(service));
    let own: Vec<_> = services.iter().filter(|service| site_key(&service.site) == site_key(&site.name)).collect();
    if own.is_empty() {
        // An application may answer anything at a path where its host is not mounted.
        reach(&endpoint(Service::new(&site.name, "/")?)).await?;
        return Ok(Inspection::Unconfirmed("no unfinished instance has a path there at which to ask".into()));
    }
    let endpoints: Vec<_> = own.iter().take(PATHS).map(|&service| endpoint(service.clone())).collect();
    let found: Vec<_> = join_all(endpoints.iter().map(ask)).await.into_iter().collect::<Result<_, _>>()?;
    Ok(match found.into_iter().find(|found| matches!(found, Inspection::Unconfirmed(_))) {
        Some(unconfirmed) => unconfirmed,
        None if own.len() > PATHS => Inspection::Unconfirmed(format!("only {PATHS} of {} paths were tried", own.len())),
        None => Inspection::Hosts,
    })
}

async fn reach(endpoint: &Endpoint) -> Result<(), Failure> {
    let answer = endpoint.probe().await;
    if answer.health == Health::Up { Ok(()) } else { Err(answer.failure) }
}

async fn ask(endpoint: &Endpoint) -> Result<Inspection, Failure> {
    reach(endpoint).await?;
    let (nobody, place) = (InstanceId::generate(), endpoint.place());
    let answer = endpoint.run(nobody, 1).await;
    let Failure { code, message } = &answer.failure;
    match answer.status {
        Some(status) if status.is_success() => {
            let message = format!(
                "{place} answers {status} even for an instance that does not exist, so it is some other web server \
                 or a catch-all route, and not a host's control endpoint"
            );
            Err(Failure::new("not-a-host", &message))
        }
        _ if answer.failure.is(Code::NotFound) && message.contains(&nobody.to_string()) => Ok(Inspection::Hosts),
        Some(status) if turns_every_call_away(status) => Err(Failure::new(code, &format!("{place}: {message}"))),
        // A host may answer in its own words, or need the API of a daemon that has not been started yet.
        _ => Ok(Inspection::Unconfirmed(format!("{place} gave {code}: {message}"))),
    }
}

/// Whether the refusal has nothing to do with the instance.
fn turns_every_call_away(status: StatusCode) -> bool {
    status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 405 | 407 | 501)
}
