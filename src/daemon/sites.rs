//! The HTTP clients of the sites that a daemon serves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hyper::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, USER_AGENT};
use hyper_rustls::ConfigBuilderExt;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::ExposeSecret;
use url::Url;

use super::client::{Client, Route};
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
    /// What every call carries.
    pub headers: HeaderMap,
    /// Keeps its connections open between calls.
    pub pooled: Client,
    /// Connects anew for each call, so it cannot meet a connection that the host has just closed (F19).
    pub fresh: Client,
    /// How long a call may take, with its repeat and its reply.
    pub timeout: Duration,
}

impl SiteClient {
    pub fn new(site: &Site, timeout: Duration) -> Result<Self> {
        let mut headers = authorization(site)?;
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("wfms/", env!("CARGO_PKG_VERSION"))));
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        // Within the call's time, so that a silent address counts as "no connection" and not as a slow host.
        let connect_timeout = LONGEST_CONNECT.min(timeout / 2);
        let route = Route { socket: site.socket.as_deref(), tls: trust(site)?, connect_timeout };
        let (pooled, fresh) = (Client::new(&route, usize::MAX), Client::new(&route, 0));
        Ok(Self { site: site.clone(), headers, pooled, fresh, timeout })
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

/// Trusts the site's `ca_file` alone, or else the machine's own authorities.
fn trust(site: &Site) -> Result<ClientConfig> {
    let (builder, mut authorities) = (tls::configure(ClientConfig::builder_with_provider)?, RootCertStore::empty());
    let trusting = match site.authorities().map_err(|error| Error::invalid(error.to_string()))? {
        Some(text) => {
            let mut certificates = CertificateDer::pem_slice_iter(text.as_bytes());
            if !certificates.all(|read| read.is_ok_and(|one| authorities.add(one).is_ok())) || authorities.is_empty() {
                return Err(mistake("ca_file", site, "must hold certificates in PEM (-----BEGIN CERTIFICATE-----)"));
            }
            builder.with_root_certificates(authorities)
        }
        // Plain HTTP trusts nobody, and so works on a machine without CA certificates.
        None if site.url.scheme() == "http" => builder.with_root_certificates(authorities),
        None => {
            builder.with_native_roots().map_err(|error| mistake("the CA certificates", site, &error.to_string()))?
        }
    };
    Ok(trusting.with_no_client_auth())
}

fn mistake(what: &str, site: &Site, problem: &str) -> Error {
    Error::invalid(format!("{what} of site {:?}: {problem}", site.name))
}
