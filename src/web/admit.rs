//! Lets in those who are signed in, and draws their pages' errors.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};

use super::{
    cookies,
    params::Params,
    sessions::{Kind, Sessions},
    sign_in,
    view::layout,
    visit::{Failed, Reads, Visit},
};

/// Hands a [`Visit`] to the page, or shows the sign-in page in its place.
pub(super) async fn admit(
    State((sessions, reads)): State<(Sessions, Arc<Reads>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let (path, params) = (request.uri().path().to_owned(), Params::parse(request.uri().query().unwrap_or_default()));
    if params.get("token").is_some() {
        // It opens no page, and would be copied into the address bar and every link.
        return Redirect::to(&params.without(&["token"]).url(&path)).into_response();
    }
    let session = cookies::session(request.headers());
    let signed_in = async {
        let Some(token) = sessions.find(Kind::Session, session.as_deref()).await? else { return Ok(None) };
        let providers = sessions.shared.providers()?;
        let now = providers.query.now().await?;
        Ok(Some((token, providers, now)))
    };
    let visit = match signed_in.await {
        Ok(Some((token, providers, now))) => Visit { token, providers, reads, path, params, now },
        Ok(None) if path == "/" && request.method() == Method::GET => return sign_in::page(StatusCode::OK, "/", None),
        Ok(None) => return sign_in::page(StatusCode::UNAUTHORIZED, &params.url(&path), None),
        Err(error) => return layout::bare_error(&error),
    };
    request.extensions_mut().insert(visit.clone());
    let response = next.run(request).await;
    match response.extensions().get::<Failed>() {
        Some(Failed(error)) => layout::error(&visit, error),
        None => response,
    }
}
