//! Health checks and metrics. Unlike other routes they ignore a query, which load balancers and scrapers add.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, http::header, response::IntoResponse};
use tokio::time::timeout;

use crate::{
    api::Shared,
    host::problem::Problem,
    model::{Error, Result},
};

const READY_DEADLINE: Duration = Duration::from_secs(3);
/// With the wait for the tokens, this stays below Prometheus's default timeout of 10 s.
const FARM_DEADLINE: Duration = Duration::from_secs(5);

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "health", responses(
    (status = 200, description = "It is.", body = String),
))]
pub(super) async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the daemon reaches its store and is not shutting down.
#[utoipa::path(get, path = "/readyz", tag = "health", responses(
    (status = 200, description = "It is ready.", body = String),
    (status = 503, description = "It is not.", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn readyz(State(shared): State<Shared>) -> Result<&'static str> {
    if shared.draining().is_cancelled() {
        return Err(Error::unavailable("the daemon is shutting down"));
    }
    let providers = shared.providers()?;
    let ask = async { matches!(timeout(READY_DEADLINE, providers.query.now()).await, Ok(Ok(_))) };
    let answers = shared.checks().answers.get_with((), ask).await;
    answers.then_some("ready\n").ok_or_else(|| Error::unavailable("the store does not answer"))
}

/// Metrics in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", tag = "health", responses(
    (status = 200, description = "The metrics.", body = String),
))]
pub(super) async fn metrics(State(shared): State<Shared>) -> impl IntoResponse {
    let ask = async { timeout(FARM_DEADLINE, shared.providers().ok()?.status()).await.ok()?.ok().map(Arc::new) };
    let farm = shared.checks().farm.get_with((), ask).await;
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], shared.metrics().render(farm.as_deref()))
}
