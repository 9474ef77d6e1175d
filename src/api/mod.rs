//! The daemon's HTTP API: for operators' scripts, and for hosts in any language.

mod access;
mod body;
mod checks;
pub mod limits;
mod openapi;
mod params;
mod refusal;
mod routes;
mod server;
mod shared;
pub mod tokens;
mod waiting;

use axum::{
    Router,
    http::{HeaderValue, Method, StatusCode, header},
    middleware,
};
pub(crate) use server::Server;
pub(crate) use shared::Shared;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::{
    host::problem::Problem,
    model::{Code, Error},
};

/// Everything that the daemon's port serves: the API, and `pages` for browsers.
fn router(shared: Shared, pages: Router) -> Router {
    let api = routes::all(&shared).method_not_allowed_fallback(wrong_method).with_state(shared.clone());
    let forms = middleware::map_request_with_state(shared, body::small_and_prompt);
    let default_header = |name, value| SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value));
    Router::new()
        .merge(api)
        .merge(pages.route_layer(forms))
        .fallback(no_route)
        .layer(default_header(header::CACHE_CONTROL, "no-store"))
        .layer(default_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
}

async fn no_route() -> Error {
    Error::new(Code::NotFound, "there is no such route; /openapi.json lists them")
}

async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this route does not take {method}; the Allow header says what it takes");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, Code::Invalid.to_string(), detail)
}
