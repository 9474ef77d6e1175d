//! Why a request was not served: an error, or one of the API's limits.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use crate::{
    host::problem::Problem,
    metrics::Metrics,
    model::{Code, Error},
};

/// What a handler returns.
pub(super) type Answer<T = Response> = Result<T, Refusal>;

/// The limits that the metrics tell apart.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Limit {
    Connections,
    Waiters,
    BodySize,
    Nesting,
    Memory,
    SlowClient,
    BrokenBody,
}

/// An error on its way to the client. It also travels in the response's extensions, to be recorded in one place.
#[derive(Debug, Clone)]
pub(super) struct Refusal {
    pub(super) error: Error,
    limit: Option<Limit>,
}

impl Limit {
    pub(super) fn refuse(self, code: Code, message: String) -> Refusal {
        Refusal { error: Error::new(code, message), limit: Some(self) }
    }
}

impl Refusal {
    /// Whether the request is refused for what it says, and not for how it travelled.
    pub(super) fn is_final(&self) -> bool {
        self.error.is_refusal() && !matches!(self.limit, Some(Limit::SlowClient | Limit::BrokenBody))
    }

    /// Counts it, and logs what is the daemon's own fault.
    pub(super) fn record(&self, metrics: &Metrics, operation: &str) {
        match (self.limit, self.error.code) {
            (Some(limit), _) => metrics.refusal(limit.into()),
            (None, Code::Unavailable) => metrics.store_error(),
            (None, Code::Internal) => {
                metrics.store_error();
                tracing::error!(operation, error = ?self.error.message, "an API request failed");
            }
            _ => {}
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, limit: None }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = match self.limit {
            Some(Limit::SlowClient) => {
                Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", &self.error.message).into_response()
            }
            _ => self.error.clone().into_response(),
        };
        response.extensions_mut().insert(self);
        response
    }
}
