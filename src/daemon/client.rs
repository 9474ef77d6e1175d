//! An HTTP/1.1 client for one site, over TCP or a Unix socket. It uses no proxy and follows no redirect (F20).
//!
//! This is hyper's own client, since the layers that reqwest puts around it cost time on every call and add nothing here.

use std::{path::Path, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt};
use http_body_util::Full;
use hyper::{
    Request, Uri,
    body::Bytes,
    rt::{Read, Write},
};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{
        self, ResponseFuture,
        connect::{Connection, HttpConnector},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::ClientConfig;
use tokio::net::UnixStream;
use tower::{BoxError, Service, ServiceExt, service_fn, timeout::Timeout};

/// Keeps a firewall from forgetting a connection during a long step, and finds out a machine that has vanished.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub(super) type Call = Request<Full<Bytes>>;

/// How a site is reached.
pub(super) struct Route<'a> {
    pub socket: Option<&'a Path>,
    pub tls: ClientConfig,
    /// Covers the TLS handshake too.
    pub connect_timeout: Duration,
}

pub(super) struct Client(Box<dyn Fn(Call) -> ResponseFuture + Send + Sync>);

impl Client {
    /// A client that keeps at most this many connections open between calls.
    pub fn new(route: &Route<'_>, idle_connections: usize) -> Self {
        let secured = HttpsConnectorBuilder::new().with_tls_config(route.tls.clone()).https_or_http().enable_http1();
        let Some(socket) = route.socket.map(Arc::<Path>::from) else {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            tcp.set_keepalive(Some(KEEPALIVE));
            tcp.set_keepalive_interval(Some(KEEPALIVE));
            tcp.set_keepalive_retries(Some(3));
            // Keepalive is silent while a request is unacknowledged. This ends such a call in time for its repeat (F19).
            #[cfg(target_os = "linux")]
            tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
            // Shared among a name's addresses, so that a silent one leaves time for the next.
            tcp.set_connect_timeout(Some(route.connect_timeout));
            return Self::over(secured.wrap_connector(tcp), route.connect_timeout, idle_connections);
        };
        let unix = service_fn(move |_: Uri| UnixStream::connect(socket.clone()).map_ok(TokioIo::new).boxed());
        Self::over(secured.wrap_connector(unix), route.connect_timeout, idle_connections)
    }

    fn over<C>(connector: C, connect_timeout: Duration, idle_connections: usize) -> Self
    where
        C: Service<Uri, Error = BoxError, Future: Send> + Clone + Send + Sync + 'static,
        C::Response: Read + Write + Connection + Unpin + Send,
    {
        let connector = Timeout::new(connector, connect_timeout).map_future(Box::pin);
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(idle_connections)
            .build(connector);
        Self(Box::new(move |call| client.request(call)))
    }

    pub fn send(&self, call: Call) -> ResponseFuture {
        self.0(call)
    }
}
