//! One request of somebody who is signed in, with all that a page needs to answer it.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};

use super::{
    cache::{Answer, SharedReads},
    cookies,
    names::{Directory, Names},
    params::Params,
    sessions::{Kind, Sessions},
    sign_in,
    view::{chart::Series, layout, state::Preview},
};
use crate::{
    model::{Bulk, Code, Error, FarmStatus, Field, Group, InstanceId, PageRequest, Result, Role, Timestamp, Token},
    provider::Providers,
};

/// The rows on a page, and so the most instances in a selection.
pub(super) const PAGE_SIZE: usize = 50;

/// The reads that all viewers share.
#[derive(Default)]
pub(super) struct Reads {
    groups: SharedReads<Vec<Group>>,
    status: SharedReads<FarmStatus>,
    names: Directory,
    pub(super) activity: SharedReads<Series>,
    pub(super) bulks: SharedReads<Vec<Bulk>>,
    pub(super) states: SharedReads<Preview>,
}

#[derive(Clone)]
pub(super) struct Visit {
    pub(super) token: Token,
    pub(super) providers: Providers,
    pub(super) reads: Arc<Reads>,
    pub(super) path: String,
    pub(super) params: Params,
    /// The store's time.
    pub(super) now: Timestamp,
}

impl Visit {
    pub(super) fn is_operator(&self) -> bool {
        self.token.role == Role::Operator
    }

    pub(super) fn require_operator(&self) -> Result<()> {
        if self.is_operator() {
            return Ok(());
        }
        Err(Error::new(Code::Forbidden, "a viewer cannot act on instances; sign in with an operator's token"))
    }

    pub(super) fn page_request(&self) -> Result<PageRequest> {
        Ok(PageRequest { limit: PAGE_SIZE, after: self.params.parsed("after")? })
    }

    pub(super) async fn names(&self, ids: Vec<InstanceId>) -> Names {
        self.reads.names.look_up(&*self.providers.query, ids).await
    }

    pub(super) async fn status(&self) -> Answer<FarmStatus> {
        let providers = self.providers.clone();
        self.reads.status.get(String::new(), async move { providers.status().await }).await
    }

    /// Counts by the filter as it was typed: once parsed, an age such as `7d` differs with every request.
    pub(super) async fn count(&self, typed: &Params, by: &str, limit: Option<usize>) -> Answer<Vec<Group>> {
        let (filter, fields, query) = (typed.filter(self.now)?, Field::parse_list(by)?, self.providers.query.clone());
        let key = format!("{typed:?} {fields:?} {limit:?}");
        self.reads.groups.get(key, async move { query.count(&filter, &fields, limit).await }).await
    }
}

/// What a page's handler returns.
pub(super) type Reply = Result<Response, Failed>;

/// An error on its way out to [`admit`], which knows whose page to draw around it.
#[derive(Clone)]
pub(super) struct Failed(Error);

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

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
