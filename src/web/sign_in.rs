//! Signing in, by the form or by a link, and signing out.

use axum::{
    body::Bytes,
    extract::{RawQuery, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;

use super::{
    cookies::{self, SetCookie},
    headers::{fetch_site, text},
    params::Params,
    sessions::{Kind, Sessions},
    view::layout,
};
use crate::model::{Code, Error, Result, Role, Token};

pub(super) async fn submit(State(sessions): State<Sessions>, headers: HeaderMap, form: Bytes) -> Response {
    let form = Params::parse(form).filled_in();
    let next = own_address(form.get("next"));
    let signing_in = async {
        let token = match form.get("ticket") {
            None => holder(&sessions, form.get("token").unwrap_or_default()).await?,
            ticket => sessions.end(Kind::Ticket, ticket).await?.ok_or_else(|| {
                Error::new(Code::Unauthorized, "That page had expired. Open the link again, or paste your token.")
            })?,
        };
        // Behind a proxy that ends TLS, only the browser knows.
        let plain = text(&headers, "origin").is_some_and(|origin| origin.starts_with("http:"));
        replace_session(&sessions, &headers, &token, !plain || ends_tls(&sessions)).await
    };
    match signing_in.await {
        Ok(cookie) => (cookie, Redirect::to(next)).into_response(),
        Err(error) => page(layout::status_of(&error), next, Some(&error.message)),
    }
}

/// A link with a token always redirects, so that the token stays in neither the address bar nor a `Referer`.
pub(super) async fn follow_link(
    State(sessions): State<Sessions>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Response {
    // Another site must not sign a visitor in under a name of its choosing.
    let from_elsewhere = matches!(fetch_site(&headers), Some("cross-site" | "same-site"));
    let link = Params::parse(query.unwrap_or_default()).filled_in();
    let answer = match (link.get("token"), link.get("ticket")) {
        _ if from_elsewhere => None,
        (Some(token), _) => begin_by_link(&sessions, &headers, token).await.ok(),
        (None, Some(ticket)) => confirm_link(&sessions, &headers, ticket).await.ok().flatten(),
        (None, None) => None,
    };
    answer.unwrap_or_else(|| Redirect::to("/").into_response())
}

/// Nothing in a link's request rules out TLS, so its cookie is `Secure`. The ticket is for a browser that drops that.
async fn begin_by_link(sessions: &Sessions, headers: &HeaderMap, token: &str) -> Result<Response> {
    let token = holder(sessions, token).await?;
    let next = match ends_tls(sessions) {
        true => "/".to_owned(),
        false => format!("/sign-in?ticket={}", sessions.begin(Kind::Ticket, &token).await?),
    };
    Ok((replace_session(sessions, headers, &token, true).await?, Redirect::to(&next)).into_response())
}

/// The page for a browser that did not keep the link's cookie. Sending its form shows whether that is on plain HTTP.
async fn confirm_link(sessions: &Sessions, headers: &HeaderMap, ticket: &str) -> Result<Option<Response>> {
    if sessions.find(Kind::Session, cookies::session(headers).as_deref()).await?.is_some() {
        return sessions.end(Kind::Ticket, Some(ticket)).await.map(|_| None);
    }
    Ok(sessions.find(Kind::Ticket, Some(ticket)).await?.map(|token| {
        let body = html! {
            h1 { "Sign in" }
            form.stack method="post" action="/sign-in" {
                input type="hidden" name="ticket" value=(ticket);
                button.button.primary autofocus { span { "Continue as " bdi { (token.name) } } }
            }
        };
        layout::bare(StatusCode::OK, "Sign in", body)
    }))
}

pub(super) async fn sign_out(State(sessions): State<Sessions>, headers: HeaderMap) -> Response {
    match sessions.end(Kind::Session, cookies::session(&headers).as_deref()).await {
        Ok(_) => (cookies::clear_session(&headers), Redirect::to("/")).into_response(),
        // The cookie stays, since only with it can the session be ended later.
        Err(error) => layout::bare_error(&error.at("you may still be signed in")),
    }
}

async fn holder(sessions: &Sessions, token: &str) -> Result<Token> {
    match sessions.shared.identify(token).await? {
        None => Err(Error::new(Code::Unauthorized, "This token is not known, or it has been revoked.")),
        Some(known @ Token { role: Role::Viewer | Role::Operator, .. }) => Ok(known),
        Some(Token { role, .. }) => {
            Err(Error::new(Code::Forbidden, format!("This is a {role}'s token. Use a viewer's or an operator's.")))
        }
    }
}

/// Ends the browser's earlier session too, from which it could no longer sign out.
async fn replace_session(sessions: &Sessions, headers: &HeaderMap, token: &Token, secure: bool) -> Result<SetCookie> {
    sessions.end(Kind::Session, cookies::session(headers).as_deref()).await?;
    Ok(cookies::set_session(headers, sessions.begin(Kind::Session, token).await?, secure))
}

fn ends_tls(sessions: &Sessions) -> bool {
    sessions.shared.settings().api.cert_file.is_some()
}

/// Where to go after signing in: never to another site.
fn own_address(next: Option<&str>) -> &str {
    let plain = |next: &&str| next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    next.filter(plain).filter(|next| next.starts_with('/') && !next.starts_with("//")).unwrap_or("/")
}

/// The sign-in page, which leads on to `next`.
pub(super) fn page(status: StatusCode, next: &str, refusal: Option<&str>) -> Response {
    let body = html! {
        h1 { "Sign in" }
        form.stack method="post" action="/sign-in" {
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (refusal) } }
            input type="hidden" name="next" value=(next);
            label.field {
                span { "Token" }
                input type="password" name="token" autocomplete="current-password" required autofocus;
            }
            button.button.primary { "Sign in" }
        }
        p.muted { "No token yet? Make one on the server:" }
        pre { "wfms token create NAME --role operator" }
    };
    layout::bare(status, "Sign in", body)
}

#[cfg(test)]
mod tests {
    use super::own_address;

    #[test]
    fn signing_in_never_leads_to_another_site() {
        for next in ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", "/é", ""] {
            assert_eq!(own_address(Some(next)), "/", "{next}");
        }
        assert_eq!(own_address(Some("/instances?status=idle")), "/instances?status=idle");
    }
}
