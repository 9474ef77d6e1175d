//! Who may call a route. The same list of roles guards the route and goes into the OpenAPI document.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use utoipa_axum::router::UtoipaMethodRouter;

use super::{Shared, openapi, refusal::Refusal};
use crate::{
    model::{Code, Error, Result, Role, Token, TraceParent},
    telemetry::{Span, SpanKind},
};

/// The kinds of route that need a token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Reads anything but state.
    Read,
    /// Like `Read`, and goes on during an outage of the store, which is when metrics matter most.
    Monitor,
    /// Controls instances, or reads their state.
    Operate,
    /// Runs instances.
    Host,
    /// Posts messages, or awaits results.
    Send,
}

impl Access {
    fn roles(self) -> &'static [Role] {
        match self {
            Self::Read | Self::Monitor => &[Role::Viewer, Role::Operator],
            Self::Operate => &[Role::Operator],
            Self::Host => &[Role::Host],
            Self::Send => &[Role::Client, Role::Host, Role::Operator],
        }
    }

    /// Puts one route behind a token. Its handler finds the [`Token`] and [`Traced`] in the request's extensions.
    pub(super) fn guard(self, shared: &Shared, route: UtoipaMethodRouter<Shared>) -> UtoipaMethodRouter<Shared> {
        let (schemas, mut paths, handler) = route;
        let operation = openapi::describe_access(&mut paths, self.roles());
        let gate = Arc::new(Gate { access: self, operation, shared: shared.clone() });
        (schemas, paths, handler.route_layer(middleware::from_fn_with_state(gate, pass)))
    }
}

/// The span that what a request starts carries on.
#[derive(Clone, Copy)]
pub(super) struct Traced(pub(super) Option<TraceParent>);

struct Gate {
    access: Access,
    operation: String,
    shared: Shared,
}

impl Gate {
    async fn admit(&self, headers: &HeaderMap) -> Result<Token> {
        let unauthorized = |message| Error::new(Code::Unauthorized, message);
        let secret = bearer(headers).ok_or_else(|| {
            unauthorized("send the header \"Authorization: Bearer TOKEN\"; `wfms token create` makes a token")
        })?;
        let token = match self.shared.identify(secret).await {
            Err(outage) if self.access == Access::Monitor => self.shared.last_known(secret).ok_or(outage)?,
            found => found?.ok_or_else(|| unauthorized("the token is not known; it may have been revoked"))?,
        };
        let roles = self.access.roles();
        if !roles.contains(&token.role) {
            let needed = openapi::either(roles);
            return Err(Error::new(Code::Forbidden, format!("this needs the role {needed}, not {}", token.role)));
        }
        Ok(token)
    }

    /// Only posts and operators' writes begin a trace. A header that cannot be read is ignored, as the standard asks.
    fn span(&self, request: &Request) -> Option<Span> {
        let parent = request.headers().get("traceparent").and_then(|value| value.to_str().ok()?.parse().ok());
        let begins = matches!(self.access, Access::Send | Access::Operate) && !request.method().is_safe();
        (parent.is_some() || begins)
            .then(|| Span::start(|| self.operation.clone(), SpanKind::Server, parent, Duration::ZERO))
    }
}

async fn pass(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let mut response = match gate.admit(request.headers()).await {
        Ok(token) => {
            let span = gate.span(&request);
            request.extensions_mut().insert(Traced(span.as_ref().and_then(Span::traceparent)));
            request.extensions_mut().insert(token);
            let response = next.run(request).await;
            if let Some(mut span) = span {
                span.set("http.response.status_code", || i64::from(response.status().as_u16()));
                if response.status().is_server_error() {
                    span.fail(response.status().as_str());
                }
            }
            response
        }
        Err(error) => Refusal::from(error).into_response(),
    };
    let metrics = gate.shared.metrics();
    metrics.request(&gate.operation, response.status().as_str());
    if let Some(refusal) = response.extensions().get::<Refusal>() {
        refusal.record(metrics, &gate.operation);
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}
