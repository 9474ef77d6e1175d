//! What every route of the dashboard gets: protective headers, and a refusal of forms sent from other sites.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, header},
    middleware::Next,
    response::Response,
};

use super::{
    cookies,
    headers::{fetch_site, text},
    view::layout,
};
use crate::model::{Code, Error};

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // Under `no-referrer`, browsers send `Origin: null` with our own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) async fn protect(request: Request, next: Next) -> Response {
    let old_cookie = cookies::clear_token(request.headers()).and_then(|removal| removal.try_into().ok());
    let mut response = if request.method().is_safe() || is_from_own_page(request.headers()) {
        next.run(request).await
    } else {
        layout::bare_error(&Error::new(Code::Forbidden, "the form was not sent from this dashboard; nothing was done"))
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    if let Some(removal) = old_cookie {
        response.headers_mut().append(header::SET_COOKIE, removal);
    }
    response
}

/// `SameSite` is not enough: to a cookie, another port or a sibling domain is the same site.
fn is_from_own_page(headers: &HeaderMap) -> bool {
    match (fetch_site(headers), text(headers, "origin").and_then(|origin| origin.split_once("://"))) {
        (Some(site), _) => site == "same-origin",
        (None, Some((_, host))) => text(headers, "host").is_some_and(|own| own.eq_ignore_ascii_case(host)),
        (None, None) => false,
    }
}
