//! The application that the daemon calls: real hosts behind one web server.

use std::time::Duration;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    middleware::{self, Next},
    response::IntoResponse,
    serve::ListenerExt,
};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use wfms::Host;

use crate::{
    fixture::{Fixture, path},
    workflow::{Bench, settings},
};

/// What happens to a request before it reaches its host.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Prompt,
    /// Every third command's first attempt gets 500 instead.
    FailsAThird,
    /// It waits 50 ms.
    Slow,
    /// It waits for ever.
    Hangs,
}

/// Serves for as long as this lives.
pub struct Site {
    pub url: String,
    _hosts: Vec<Host>,
    _server: AbortOnDropHandle<()>,
}

impl Site {
    /// A host for each of the first `services` paths. They share connections, as in one application.
    pub async fn start(fixture: &Fixture, name: &str, services: usize, manner: Manner) -> Self {
        let (store, mut hosts) = (fixture.db.open().await, Vec::new());
        for service in 0..services {
            let host = Host::builder(settings(fixture), name, &path(service)).providers(store.clone());
            hosts.push(host.workflow::<Bench>().start().await.unwrap());
        }
        Self::of(hosts, manner).await
    }

    pub async fn of(hosts: Vec<Host>, manner: Manner) -> Self {
        let mut router = hosts.iter().fold(Router::new(), |router, host| router.merge(host.control_router()));
        if manner != Manner::Prompt {
            router = router.layer(middleware::from_fn(move |request, next| hinder(manner, request, next)));
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, _hosts: hosts, _server: AbortOnDropHandle::new(server) }
    }
}

async fn hinder(manner: Manner, request: Request, next: Next) -> impl IntoResponse {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, 4096).await.unwrap();
    match manner {
        Manner::Prompt => {}
        Manner::Slow => tokio::time::sleep(Duration::from_millis(50)).await,
        Manner::Hangs => std::future::pending().await,
        Manner::FailsAThird => {
            let prompt: Value = serde_json::from_slice(&body).unwrap();
            if prompt["attempt"] == 1 && prompt["command"].as_i64().unwrap() % 3 == 0 {
                return Err(StatusCode::INTERNAL_SERVER_ERROR);
            }
        }
    }
    Ok(next.run(Request::from_parts(head, Body::from(body))).await)
}
