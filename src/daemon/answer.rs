//! What came of a call to a host, in the terms of the error log and the breaker.

use std::{error::Error as StdError, iter::successors, time::Duration};

use reqwest::StatusCode;
use serde_json::Value;

use crate::{
    dispatch::{Health, NOT_APPLIED},
    model::Failure,
};

/// How much of a reply that is not problem details goes into the error log.
const EXCERPT_CHARS: usize = 300;

#[derive(Debug, PartialEq)]
pub(super) struct Answer {
    /// `None` if no reply came.
    pub status: Option<StatusCode>,
    /// What went wrong, unless the store shows that the work was done. No reply can show that (Q5).
    pub failure: Failure,
    pub health: Health,
}

impl Answer {
    fn failed(code: &str, message: &str, health: Health) -> Self {
        Self { status: None, failure: Failure::new(code, message), health }
    }

    /// Reads a 2xx from the control endpoint at `place`.
    pub fn success(status: StatusCode, place: &str) -> Self {
        let message = format!(
            "{place} answered {status}, but saved nothing. Most likely some other web server or a catch-all route \
             answers there in place of the host's control endpoint: compare the site's url and the instance's path \
             with where the host serves it. A host must lock, act and save before it answers"
        );
        Self { status: Some(status), ..Self::failed(NOT_APPLIED, &message, Health::Up) }
    }

    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    pub fn timeout(address: &str, limit: Duration) -> Self {
        let message = format!("{address} did not answer within {}", humantime::format_duration(limit));
        Self::failed("timeout", &message, Health::Unknown)
    }

    pub fn unreachable(address: &str, error: &dyn StdError) -> Self {
        Self::failed("unreachable", &format!("cannot reach {address}: {}", root_cause(error)), Health::Down)
    }

    /// Reads a reply whose status is not 2xx.
    pub fn refusal(status: StatusCode, body: &[u8]) -> Self {
        let problem: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = |field| problem.get(field).and_then(Value::as_str).filter(|text| !text.is_empty());
        let message = match text("detail") {
            Some(detail) => detail.to_owned(),
            None if status.is_redirection() => format!("the host answered {status}; redirects are not followed"),
            None if body.trim_ascii().is_empty() => format!("the host answered {status}"),
            None => format!("the host answered {status}: {}", excerpt(body)),
        };
        let answer = match (text("code"), status.as_u16()) {
            (Some(code), _) => Self::failed(code, &message, Health::Up),
            (None, status @ 502..=504) => Self::failed(&format!("http-{status}"), &message, Health::Down),
            (None, status) => Self::failed(&format!("http-{status}"), &message, Health::Up),
        };
        Self { status: Some(status), ..answer }
    }
}

fn excerpt(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    words.skip(1).take(EXCERPT_CHARS).collect()
}

/// The reason at the bottom of a client's error. The layers above it only say that a request failed.
pub(super) fn root_cause(error: &dyn StdError) -> String {
    let chain = successors(Some(error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(status: u16, body: &str) -> (String, String, Health) {
        let Answer { failure, health, .. } = Answer::refusal(status.try_into().unwrap(), body.as_bytes());
        (failure.code, failure.message, health)
    }

    #[test]
    fn a_gateways_error_means_down_and_a_hosts_own_does_not() {
        for status in [502, 503, 504] {
            assert_eq!(refusal(status, "<h1>Bad Gateway</h1>").2, Health::Down);
        }
        assert_eq!(refusal(500, "").2, Health::Up);
        let own = refusal(503, r#"{"code": "unavailable", "detail": "draining"}"#);
        assert_eq!(own, ("unavailable".into(), "draining".into(), Health::Up));
    }

    #[test]
    fn a_reply_without_a_usable_code_is_named_after_its_status() {
        for body in ["", "[]", r#"{"code": 7}"#, r#"{"code": ""}"#, r#"{"code": "locked""#] {
            assert_eq!(refusal(409, body).0, "http-409", "{body}");
        }
        assert_eq!(refusal(404, "no\r\n  route").1, "the host answered 404 Not Found: no route");
    }
}
