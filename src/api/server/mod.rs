//! The life of the API's listener: bind, accept, reload certificates, stop.

mod certificates;
mod connection;
mod places;
mod socket;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{Router, serve::Listener};
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{certificates::Certificates, connection::Connections};
use super::{Shared, limits, router};
use crate::{
    metrics::Metrics,
    model::Result,
    provider::Providers,
    settings::{ApiSettings, Settings},
};

/// How long requests in flight may take once the API stops.
const LAST_REQUESTS: Duration = Duration::from_secs(2);
/// How long callers wait for the store at the start, so that those who queued during a restart are not turned away.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

/// A running API. If it is not given the store promptly, it answers `unavailable` until it is.
pub struct Server {
    shared: Shared,
    certificates: Certificates,
    address: Arc<OnceLock<SocketAddr>>,
    connected: CancellationToken,
    tasks: Tasks,
}

/// The task that accepts, and one for each connection.
#[derive(Clone, Default)]
struct Tasks {
    running: TaskTracker,
    abort: CancellationToken,
}

impl Tasks {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // A token for each, so that the tasks do not contend for one whenever they are polled.
        self.running.spawn(self.abort.child_token().run_until_cancelled_owned(task));
    }
}

impl Server {
    /// Listens on the sockets that the service manager passed, or else binds. A port that is taken is waited for.
    ///
    /// `pages` makes the routes that are served beside the API.
    pub fn start(settings: &Settings, metrics: Metrics, pages: impl FnOnce(Shared) -> Router) -> Result<Self> {
        // The usual soft limit of 1,024 files would let clients leave none for the store.
        if let Err(error) = rlimit::increase_nofile_limit(64 * limits::CONNECTIONS as u64) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        let certificates = Certificates::load(&settings.api)?;
        let mut bound = socket::open(&settings.api)?;
        let shared = Shared::new(settings, metrics);
        let routes = router(shared.clone(), pages(shared.clone()));
        let connections = Connections::new(shared.clone(), certificates.clone(), routes);
        let address = Arc::new(OnceLock::new());
        let announce = {
            let (address, tls) = (address.clone(), settings.api.cert_file.is_some());
            move |listener: &TcpListener| {
                if let Ok(local) = listener.local_addr() {
                    address.get_or_init(|| local);
                    tracing::info!(address = %local, tls, "the API is listening");
                }
            }
        };
        bound.iter().for_each(&announce);
        let (listen, drain) = (settings.api.listen, settings.shutdown.timeout);
        let connected = CancellationToken::new();
        let first_contact = tokio::time::timeout(FIRST_CONTACT, connected.clone().cancelled_owned());
        let listeners = async move {
            let _store_is_late = first_contact.await;
            if bound.is_empty() {
                let listener = socket::wait_for_port(listen, drain).await;
                announce(&listener);
                bound.push(listener);
            }
            bound
        };
        let tasks = Tasks::default();
        tasks.spawn(accept(listeners, Arc::new(connections), tasks.clone()));
        Ok(Self { shared, certificates, address, connected, tasks })
    }

    /// Hands over the store, once it has been reached.
    pub fn connect(&self, providers: Providers) {
        self.shared.connect(providers);
        self.connected.cancel();
    }

    /// Where it listens, or `None` while its port is taken.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address.get().copied()
    }

    /// Reads the certificate again, for new connections. After an error the old one stays in use.
    pub fn reload(&self, settings: &ApiSettings) -> Result<()> {
        self.certificates.reload(settings)
    }

    /// Makes `/readyz` fail, so that load balancers move on. Everything else is still served.
    pub fn begin_drain(&self) {
        self.shared.draining().cancel();
    }

    /// Stops accepting, and gives the requests in flight a moment to finish.
    pub async fn stop(&self) {
        self.shared.stopping().cancel();
        self.tasks.running.close();
        if tokio::time::timeout(LAST_REQUESTS, self.tasks.running.wait()).await.is_err() {
            tracing::warn!("some API requests were still open at the end, and were cut off");
        }
        self.tasks.abort.cancel();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.tasks.abort.cancel();
    }
}

async fn accept(listeners: impl Future<Output = Vec<TcpListener>>, connections: Arc<Connections>, tasks: Tasks) {
    let accepting = async {
        let each = listeners.await.into_iter().map(|listener| accept_on(listener, &connections, &tasks));
        join_all(each).await
    };
    connections.stopping().run_until_cancelled(accepting).await;
}

async fn accept_on(mut listener: TcpListener, connections: &Arc<Connections>, tasks: &Tasks) {
    loop {
        // axum's `accept` rides out errors, such as running out of files.
        let (stream, _) = Listener::accept(&mut listener).await;
        if let Some(serving) = connections.admit(stream) {
            tasks.spawn(serving);
        }
    }
}
