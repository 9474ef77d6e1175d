//! A service's control endpoint: its URL, and the calls that a daemon makes to it.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::{
    Method, Response, Uri,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::{answer::Answer, client::Call, sites::SiteClient};
use crate::{
    model::{Claim, CommandId, Failure, InstanceId, Service, Wake},
    settings::Site,
};

/// The rest of a longer reply is not read (F10).
const REPLY_BYTES: usize = 64 << 10;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks whether anything serves a site. Any answer will do, except a gateway's "no host behind me".
pub async fn probe_site(site: &Site) -> Result<(), Failure> {
    let service = Arc::new(Service::new(&site.name, "/")?);
    Endpoint::new(Arc::new(SiteClient::new(site, PROBE_TIMEOUT)?), service).probe().await
}

pub(super) struct Endpoint {
    site: Arc<SiteClient>,
    service: Arc<Service>,
    /// Ends in `/_control`.
    url: String,
}

#[derive(Serialize)]
struct Prompt<'a> {
    command: Option<CommandId>,
    attempt: u32,
    reason: Option<&'a str>,
    #[serde(flatten)]
    service: &'a Service,
}

impl Endpoint {
    pub fn new(site: Arc<SiteClient>, service: Arc<Service>) -> Self {
        let mut url = site.url().clone();
        url.set_path(&format!("{}{}/_control", site.url().path().trim_end_matches('/'), service.path.encoded()));
        Self { site, service, url: url.into() }
    }

    pub async fn deliver(&self, claim: &Claim) -> Answer {
        let (command, reason) = (Some(claim.command), claim.reason.as_deref());
        let prompt = Prompt { command, attempt: claim.attempt, reason, service: &self.service };
        self.post(claim.instance, claim.action.into(), &prompt).await
    }

    pub async fn wake(&self, wake: &Wake) -> Answer {
        let prompt = Prompt { command: None, attempt: wake.attempt, reason: None, service: &self.service };
        self.post(wake.instance, "run", &prompt).await
    }

    pub async fn probe(&self) -> Result<(), Failure> {
        let limit = self.site.timeout.min(PROBE_TIMEOUT);
        self.call(limit, self.url.clone(), None).await.into_probe()
    }

    async fn post(&self, instance: InstanceId, action: &str, prompt: &Prompt<'_>) -> Answer {
        let url = format!("{}/{instance}/{action}", self.url);
        self.call(self.site.timeout, url, serde_json::to_vec(prompt).ok().map(Bytes::from)).await
    }

    /// A POST if there is a body, and otherwise a GET.
    fn request(&self, url: Uri, body: Option<Bytes>) -> Call {
        let mut call = Call::default();
        (*call.uri_mut(), *call.headers_mut()) = (url, self.site.headers.clone());
        if let Some(body) = body {
            call.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            (*call.method_mut(), *call.body_mut()) = (Method::POST, body.into());
        }
        call
    }

    async fn call(&self, limit: Duration, url: String, body: Option<Bytes>) -> Answer {
        let url = match Uri::try_from(url) {
            Ok(url) => url,
            Err(error) => return Answer::unreachable(&self.site.address(), &error),
        };
        let deadline = Instant::now() + limit;
        let sending = async {
            match self.site.pooled.send(self.request(url.clone(), body.clone())).await {
                // The host may have closed a kept connection just as it was reused (F19). I4 makes a repeat harmless.
                Err(error) if !error.is_connect() => self.site.fresh.send(self.request(url, body)).await,
                sent => sent,
            }
        };
        let mut response = match timeout_at(deadline, sending).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Answer::unreachable(&self.site.address(), &error),
            Err(_) => return Answer::timeout(&self.site.address(), limit),
        };
        // The status has decided. The body of a success is read only so that its connection can be kept.
        let mut body = Vec::new();
        let _ = timeout_at(deadline, read_start(&mut response, &mut body)).await;
        if response.status().is_success() { Answer::DONE } else { Answer::refusal(response.status(), &body) }
    }
}

async fn read_start(response: &mut Response<Incoming>, body: &mut Vec<u8>) {
    while body.len() < REPLY_BYTES
        && let Some(Ok(frame)) = response.frame().await
        && let Some(chunk) = frame.data_ref()
    {
        body.extend_from_slice(&chunk[..chunk.len().min(REPLY_BYTES - body.len())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_path_is_joined_with_single_slashes_and_stays_under_the_sites_url() {
        for (site, path, joined) in [
            ("http://shop", "/", "http://shop/_control"),
            ("http://shop:81/app/", "orders//eu west/", "http://shop:81/app/orders/eu%20west/_control"),
            ("http://shop/a%20b", "//elsewhere/x?y#z", "http://shop/a%20b/elsewhere/x%3Fy%23z/_control"),
            ("http://shop/app", "/%2e%2e/@x\\y", "http://shop/app/%252e%252e/%40x%5Cy/_control"),
        ] {
            let client = SiteClient::new(&Site::new("shop", site.parse().unwrap()), PROBE_TIMEOUT).unwrap();
            let endpoint = Endpoint::new(Arc::new(client), Arc::new(Service::new("shop", path).unwrap()));
            assert_eq!(Uri::try_from(endpoint.url).unwrap(), joined);
        }
    }
}
