//! A service's control endpoint: its URL, and the calls that a daemon makes to it.

use std::{sync::Arc, time::Duration};

use reqwest::{Client, RequestBuilder, Response};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::{answer::Answer, sites::SiteClient};
use crate::{
    model::{Claim, CommandId, InstanceId, Service, TraceParent},
    telemetry::{Span, SpanKind},
};

/// The rest of a longer reply is not read (F10).
const REPLY_BYTES: usize = 64 << 10;
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Endpoint {
    site: Arc<SiteClient>,
    service: Arc<Service>,
    /// Ends in `/_control`.
    url: String,
    /// Where it is, for a message.
    place: String,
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
        let place = if site.is_on_socket() {
            format!("{} on {}", url.path(), site.address())
        } else {
            site.address() + url.path()
        };
        Self { site, service, url: url.into(), place }
    }

    pub async fn deliver(&self, claim: &Claim) -> Answer {
        let (command, reason) = (Some(claim.command), claim.reason.as_deref());
        let prompt = Prompt { command, attempt: claim.attempt, reason, service: &self.service };
        let name = || format!("deliver {}", claim.action);
        let mut span =
            claim.traceparent.map(|parent| Span::start(name, SpanKind::Client, Some(parent), Duration::ZERO));
        let answer =
            self.post(claim.instance, claim.action.into(), &prompt, span.as_ref().and_then(Span::traceparent)).await;
        span.iter_mut().filter(|_| !answer.is_success()).for_each(|span| span.fail(&answer.failure.code));
        answer
    }

    pub async fn run(&self, instance: InstanceId, attempt: u32) -> Answer {
        self.post(instance, "run", &Prompt { command: None, attempt, reason: None, service: &self.service }, None).await
    }

    pub async fn probe(&self) -> Answer {
        self.call(self.site.timeout.min(PROBE_TIMEOUT), |client| client.get(&self.url)).await
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    async fn post(
        &self,
        instance: InstanceId,
        action: &str,
        prompt: &Prompt<'_>,
        trace: Option<TraceParent>,
    ) -> Answer {
        let url = format!("{}/{instance}/{action}", self.url);
        let traced = |request: RequestBuilder, parent: &TraceParent| request.header("traceparent", parent.to_string());
        self.call(self.site.timeout, |client| trace.iter().fold(client.post(&url).json(prompt), traced)).await
    }

    async fn call(&self, limit: Duration, request: impl Fn(&Client) -> RequestBuilder) -> Answer {
        let deadline = Instant::now() + limit;
        let sending = async {
            match request(&self.site.pooled).send().await {
                // The host may have closed a kept connection just as it was reused (F19). I4 makes a repeat harmless.
                Err(error) if !error.is_connect() => request(&self.site.fresh).send().await,
                sent => sent,
            }
        };
        let mut response = match timeout_at(deadline, sending).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Answer::unreachable(&self.site.address(), &error),
            Err(_) => return Answer::timeout(&self.site.address(), limit),
        };
        // The body of a 2xx is read only so that its connection can be kept.
        let mut body = Vec::new();
        let _ = timeout_at(deadline, read_start(&mut response, &mut body)).await;
        let status = response.status();
        if status.is_success() { Answer::success(status, &self.place) } else { Answer::refusal(status, &body) }
    }
}

async fn read_start(response: &mut Response, body: &mut Vec<u8>) {
    while body.len() < REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk[..chunk.len().min(REPLY_BYTES - body.len())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Site;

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
            assert_eq!(endpoint.url, joined);
        }
    }
}
