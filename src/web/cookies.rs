//! The cookie that carries a session.

use axum::http::{HeaderMap, HeaderName, header, uri::Authority};
use cookie::{Cookie, CookieBuilder, SameSite};

use super::headers;

/// Release 0.1 kept the token itself under this name.
const TOKEN_COOKIE: &str = "wfms_session";

pub(super) type SetCookie = [(HeaderName, String); 1];

/// The session that came with a request.
pub(super) fn session(request: &HeaderMap) -> Option<String> {
    value(request, &name(request))
}

pub(super) fn set_session(request: &HeaderMap, session: String, secure: bool) -> SetCookie {
    [(header::SET_COOKIE, build(name(request), session).secure(secure).to_string())]
}

pub(super) fn clear_session(request: &HeaderMap) -> SetCookie {
    [(header::SET_COOKIE, removal(name(request)))]
}

/// The `Set-Cookie` that takes a token out of the browser, if one came with the request.
pub(super) fn clear_token(request: &HeaderMap) -> Option<String> {
    value(request, TOKEN_COOKIE).map(|_| removal(TOKEN_COOKIE.to_owned()))
}

/// Browsers share cookies between ports. It names the port that the browser asked for, which a farm's daemons share.
fn name(request: &HeaderMap) -> String {
    let port = headers::text(request, "host").and_then(|host| host.parse::<Authority>().ok()?.port_u16());
    port.map_or_else(|| "wfms_session_default".to_owned(), |port| format!("wfms_session_{port}"))
}

fn value(request: &HeaderMap, name: &str) -> Option<String> {
    // Other applications on the same host may have set cookies that are not ASCII.
    let lines = request.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let ours = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name);
    ours.map(|cookie| cookie.value().to_owned())
}

fn build(name: String, value: String) -> CookieBuilder<'static> {
    // Lax, so that a link in an alert or a chat opens signed in. No GET acts on an instance.
    Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax)
}

fn removal(name: String) -> String {
    build(name, String::new()).removal().to_string()
}
