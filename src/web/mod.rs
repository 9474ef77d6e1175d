//! The dashboard: pages rendered on the server, which work without the script that keeps them fresh.

mod admit;
mod assets;
mod cache;
mod cookies;
mod guard;
mod headers;
mod names;
mod pages;
mod params;
mod sessions;
mod sign_in;
mod view;
mod visit;

use std::sync::Arc;

use axum::{
    Router, middleware,
    routing::{get, post},
};

use self::{
    pages::{act, bulk, commands, farm, filters, instance, instances, overview, progress},
    sessions::Sessions,
};
use crate::api::Shared;

/// Every route of the dashboard.
pub(crate) fn router(shared: Shared) -> Router {
    let sessions = Sessions::new(shared);
    let signed_in = Router::new()
        .route("/", get(overview::show))
        .route("/find", get(filters::find))
        .route("/instances", get(instances::show))
        .route("/instances/{id}", get(instance::show))
        .route("/act", get(act::confirm).post(act::perform))
        .route("/progress", get(progress::show).post(progress::stop))
        .route("/bulk", get(bulk::list))
        .route("/bulk/{id}", get(bulk::show).post(bulk::stop))
        .route("/queue", get(commands::queue))
        .route("/errors", get(commands::errors))
        .route("/history", get(commands::history))
        .route("/farm", get(farm::show))
        .route_layer(middleware::from_fn_with_state((sessions.clone(), Arc::default()), admit::admit));
    Router::new()
        .route("/sign-in", get(sign_in::follow_link).post(sign_in::submit))
        .route("/sign-out", post(sign_in::sign_out))
        .with_state(sessions)
        .merge(signed_in)
        .merge(assets::router())
        .route_layer(middleware::from_fn(guard::protect))
}
