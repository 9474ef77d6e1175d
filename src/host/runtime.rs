//! What the parts of one host share, and its end.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::http::Extensions;
use futures_util::future::BoxFuture;
use tokio::{
    sync::{OnceCell, RwLock},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    errors::{Step, StepError},
    lease::{Lease, LockHandle},
    mailbox::Mailboxes,
    room::Room,
};
use crate::{
    model::{Changes, Error, Held, JournalLimits, Result, Service},
    provider::Providers,
    settings::HostSettings,
};

/// How long a request waits for its turn inside the host, and its sender for a save during an outage.
pub(super) const LOCAL_WAIT: Duration = Duration::from_secs(30);
/// The part of a shutdown that is kept for telling the store.
const LEAVING: Duration = Duration::from_secs(1);

/// A workflow that a host has, with its type erased.
#[derive(Clone, Copy)]
pub(super) struct Definition {
    pub(super) name: &'static str,
    pub(super) version: u32,
    pub(super) journal_data: bool,
    pub(super) code: Program,
}

#[derive(Clone, Copy)]
pub(super) enum Program {
    /// Runs one step, which the host then commits.
    StateMachine(fn(Activation) -> BoxFuture<'static, Step<Changes>>),
    /// Runs, and commits as it goes, until it has released the lock.
    Procedure(for<'a> fn(Run<'a>) -> BoxFuture<'a, Result<()>>),
}

/// All that a procedure runs on.
pub(super) struct Run<'a> {
    pub(super) runtime: &'a Arc<Runtime>,
    pub(super) handle: &'a LockHandle,
    pub(super) held: &'a mut Held,
    pub(super) is_alone: bool,
}

/// All that one step runs on. Its trigger and its message are those of `held`.
pub(super) struct Activation {
    pub(super) runtime: Arc<Runtime>,
    pub(super) held: Arc<Held>,
}

pub(super) struct Runtime {
    pub(super) settings: HostSettings,
    pub(super) journal: JournalLimits,
    pub(super) shutdown_timeout: Duration,
    pub(super) service: Service,
    pub(super) definitions: HashMap<&'static str, Definition>,
    pub(super) provided: Extensions,
    pub(super) providers: Providers,
    /// Whether the host opened the store, and so has to close it.
    pub(super) owns_store: bool,
    pub(super) lease: Arc<Lease>,
    pub(super) mailboxes: Mailboxes,
    pub(super) room: Room,
    /// Shared by ordinary steps; a suspect's step has it alone (I8).
    pub(super) exclusion: Arc<RwLock<()>>,
    /// The tasks that hold or want locks. Always closed, so that waiting on it ends whenever there are none.
    pub(super) work: TaskTracker,
    /// No new work is taken.
    pub(super) closing: CancellationToken,
    /// Every task is dropped. This implies `closing`.
    pub(super) stopped: CancellationToken,
    /// Set when a shutdown has run to its end.
    pub(super) left: OnceCell<()>,
}

impl Runtime {
    pub(super) fn check_open(&self) -> Result<()> {
        if self.closing.is_cancelled() {
            return Err(Error::unavailable("the host is shutting down or has stopped"));
        }
        Ok(())
    }

    pub(super) fn provided<T: Clone + Send + Sync + 'static>(&self) -> Step<T> {
        self.provided.get().cloned().ok_or_else(|| {
            StepError::fault("not-provided", format!("the host was not given a {}", std::any::type_name::<T>()))
        })
    }

    pub(super) fn local_wait(&self) -> Duration {
        self.settings.lock_wait.max(LOCAL_WAIT)
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed, since the future is large and would be copied into each wrapper.
        self.work.spawn(self.stopped.clone().run_until_cancelled_owned(Box::pin(work)));
    }

    /// Whoever else calls this meanwhile waits for the same shutdown.
    pub(super) async fn shut_down(&self) {
        self.left.get_or_init(|| self.drain_and_leave()).await;
    }

    async fn drain_and_leave(&self) {
        let deadline = Instant::now() + self.shutdown_timeout;
        self.closing.cancel();
        let for_steps = self.shutdown_timeout - LEAVING.min(self.shutdown_timeout / 2);
        if timeout(for_steps, self.work.wait()).await.is_err() {
            tracing::warn!(instances = self.work.len(), "dropping the steps that outlasted the shutdown timeout");
        }
        self.stopped.cancel();
        let leaving = async {
            self.work.wait().await;
            let left = self.providers.store.remove_owner(self.lease.owner()).await;
            if self.owns_store {
                self.providers.admin.close().await;
            }
            left
        };
        let deadline = if self.shutdown_timeout.is_zero() { deadline + LEAVING } else { deadline };
        if !matches!(timeout_at(deadline, leaving).await, Ok(Ok(()))) {
            tracing::warn!("could not leave the store; any locks of this host are free when its lease ends");
        }
    }
}
