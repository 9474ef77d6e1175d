//! The HTTP clients of the sites that a daemon serves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::{
    Certificate, Client,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    redirect, retry,
};
use secrecy::ExposeSecret;
use url::Url;

use super::answer::root_cause;
use crate::{
    model::{Error, Result, site_key},
    settings::Site,
    tls,
};

const LONGEST_CONNECT: Duration = Duration::from_secs(10);

/// The configured sites, with their tokens and certificates read.
#[derive(Clone)]
pub(super) struct Sites(BTreeMap<String, Arc<SiteClient>>);

impl Sites {
    /// The error names every site that has a mistake.
    pub fn new(sites: &[Site], timeout: Duration) -> Result<Self> {
        let (mut clients, mut mistakes) = (BTreeMap::new(), Vec::new());
        for site in sites {
            match SiteClient::new(site, timeout) {
                Ok(client) => drop(clients.insert(site_key(&site.name), Arc::new(client))),
                Err(error) => mistakes.push(error.message),
            }
        }
        if mistakes.is_empty() { Ok(Self(clients)) } else { Err(Error::invalid(mistakes.join("; "))) }
    }

    /// The site of this name, whatever its letter case.
    pub fn get(&self, name: &str) -> Option<&Arc<SiteClient>> {
        self.0.get(&site_key(name))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.values().map(|client| client.site.name.clone()).collect()
    }
}

/// The way to one site's hosts.
pub(super) struct SiteClient {
    site: Site,
    /// Keeps its connections open between calls.
    pub pooled: Client,
    /// Connects anew for each call, so it cannot meet a connection that the host has just closed (F19).
    pub fresh: Client,
    /// How long a call may take, with its repeat and its reply.
    pub timeout: Duration,
}

impl SiteClient {
    pub fn new(site: &Site, timeout: Duration) -> Result<Self> {
        tls::install_provider();
        let (headers, authorities) = (authorization(site)?, authorities(site)?);
        let client = |idle_connections| {
            // By default it also has TCP keepalive, which ends a call to a vanished machine in time for its repeat.
            let mut builder = Client::builder()
                .no_proxy()
                .redirect(redirect::Policy::none())
                .retry(retry::never())
                // Within the call's time, so that a silent address counts as "no connection" and not as a slow host.
                .connect_timeout(LONGEST_CONNECT.min(timeout / 2))
                .pool_max_idle_per_host(idle_connections)
                .user_agent(concat!("wfms/", env!("CARGO_PKG_VERSION")))
                .default_headers(headers.clone());
            if let Some(authorities) = &authorities {
                builder = builder.tls_certs_only(authorities.clone());
            }
            if let Some(socket) = &site.socket {
                builder = builder.unix_socket(socket.as_path());
            }
            let source = if authorities.is_some() { "ca_file" } else { "the CA certificates" };
            builder.build().map_err(|error| mistake(source, site, &root_cause(&error)))
        };
        Ok(Self { site: site.clone(), pooled: client(usize::MAX)?, fresh: client(0)?, timeout })
    }

    pub fn is_on_socket(&self) -> bool {
        self.site.socket.is_some()
    }

    pub fn url(&self) -> &Url {
        &self.site.url
    }

    /// Where connections go, for a message.
    pub fn address(&self) -> String {
        let Site { socket, url, .. } = &self.site;
        socket.as_ref().map_or_else(|| url.origin().ascii_serialization(), |socket| socket.display().to_string())
    }
}

fn authorization(site: &Site) -> Result<HeaderMap> {
    let Some(token) = site.token().map_err(|error| Error::invalid(error.to_string()))? else {
        return Ok(HeaderMap::new());
    };
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))
        .map_err(|_| mistake("token_file", site, "must hold one line, without control characters"))?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

/// Whom to trust for the site. `None` is the machine's own authorities.
fn authorities(site: &Site) -> Result<Option<Vec<Certificate>>> {
    let Some(text) = site.authorities().map_err(|error| Error::invalid(error.to_string()))? else {
        // Plain HTTP trusts nobody, and so works on a machine without CA certificates.
        return Ok((site.url.scheme() == "http").then(Vec::new));
    };
    match Certificate::from_pem_bundle(text.as_bytes()) {
        Ok(authorities) if !authorities.is_empty() => Ok(Some(authorities)),
        _ => Err(mistake("ca_file", site, "must hold certificates in PEM (-----BEGIN CERTIFICATE-----)")),
    }
}

fn mistake(what: &str, site: &Site, problem: &str) -> Error {
    Error::invalid(format!("{what} of site {:?}: {problem}", site.name))
}
