//! What a browser says about its request.

use axum::http::HeaderMap;

/// Where the browser says that a request came from. It says so only over TLS and on loopback.
pub(super) fn fetch_site(headers: &HeaderMap) -> Option<&str> {
    text(headers, "sec-fetch-site")
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
