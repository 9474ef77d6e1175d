//! What an application holds of a running host: the control endpoint, the store, and the shutdown.

use std::{fmt, sync::Arc};

use tokio_util::sync::DropGuard;

use super::{control, runtime::Runtime};
use crate::{client::Client, provider::Providers};

/// Runs the instances of an application's workflows in this process. Cloning is cheap.
///
/// End it with [`Host::shutdown`]. Dropping the last clone stops it like a crash: its steps are dropped, and its locks
/// are free when its lease ends.
#[derive(Clone)]
pub struct Host {
    pub(super) runtime: Arc<Runtime>,
    /// Absent from the handle that a step gets, which must not keep its own host running.
    stop_on_drop: Option<Arc<DropGuard>>,
}

impl Host {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self { stop_on_drop: Some(Arc::new(runtime.stopped.clone().drop_guard())), runtime: Arc::new(runtime) }
    }

    pub(super) fn within_step(runtime: Arc<Runtime>) -> Self {
        Self { runtime, stop_on_drop: None }
    }

    pub(super) fn is_within_step(&self) -> bool {
        self.stop_on_drop.is_none()
    }

    /// The routes under `{virtual path}/_control` through which a daemon applies commands and wakes instances. Merge
    /// them into the application's router. They do not keep the host running.
    ///
    /// A request there is only a prompt to look in the store, so a forged one cannot change an instance.
    pub fn control_router(&self) -> axum::Router {
        control::router(self.runtime.clone())
    }

    /// A client on the host's store, for the host's site.
    pub fn client(&self) -> Client {
        Client::of(self.runtime.providers.clone()).in_site(&self.runtime.service.site)
    }

    /// The open store, through which the application can read and control instances.
    pub fn providers(&self) -> &Providers {
        &self.runtime.providers
    }

    /// Refuses new work, lets accepted messages and running steps end, saves, releases, and leaves the store, all
    /// within `[shutdown] timeout`. Unfinished work carries on wherever a daemon wakes it next.
    pub async fn shutdown(&self) {
        self.runtime.shut_down().await;
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("service", &self.runtime.service).finish_non_exhaustive()
    }
}
