//! One request of somebody who is signed in, with all that a page needs to answer it.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};

use super::{
    cache::{Answer, SharedReads},
    names::{Directory, Names},
    params::Params,
    view::{chart::Series, state::Preview},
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

/// An error on its way out to `admit`, which knows whose page to draw around it.
#[derive(Clone)]
pub(super) struct Failed(pub(super) Error);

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
