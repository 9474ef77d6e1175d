//! What the parts of one host share, the way in for its requests, and its end.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use axum::http::Extensions;
use tokio::{
    sync::{OnceCell, RwLock, oneshot},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    lease::Lease,
    mail::{Answer, Mail, Mailboxes, Posted},
    resident::Resident,
    workflow::Kind,
};
use crate::{
    model::{Code, Error, InstanceId, Purpose, Result, Service, Target},
    provider::Providers,
    settings::HostSettings,
};

/// How long a request waits for its turn inside the host, and its sender for a save during an outage.
pub(super) const LOCAL_WAIT: Duration = Duration::from_secs(30);
/// The part of a shutdown that is kept for telling the store.
const LEAVING: Duration = Duration::from_secs(1);

pub(super) struct Engine {
    pub(super) settings: HostSettings,
    pub(super) shutdown_timeout: Duration,
    pub(super) service: Service,
    pub(super) kinds: HashMap<&'static str, Kind>,
    pub(super) provided: Extensions,
    pub(super) providers: Providers,
    /// Whether the host opened the store, and so has to close it.
    pub(super) owns_store: bool,
    pub(super) lease: Arc<Lease>,
    pub(super) mailboxes: Mailboxes,
    /// Shared by ordinary steps; a suspect's step has it alone (I8).
    pub(super) stage: Arc<RwLock<()>>,
    /// The tasks that hold or want locks. Always closed, so that waiting on it ends whenever there are none.
    pub(super) work: TaskTracker,
    /// No new work is taken.
    pub(super) closing: CancellationToken,
    /// Every task is dropped. This implies `closing`.
    pub(super) stopped: CancellationToken,
    /// Set when a shutdown has run to its end.
    pub(super) left: OnceCell<()>,
}

impl Engine {
    /// Lines a message or a `run` up behind the others for its instance, and waits for the answer.
    pub(super) async fn post(self: &Arc<Self>, mut mail: Mail) -> Answer {
        let mut answer = self.admit(&mut mail)?;
        match self.mailboxes.post(mail)? {
            Posted::First(mailbox) => self.spawn(Resident::new(self.clone(), mailbox).run()),
            Posted::Queued(claim) => match timeout(self.local_wait(), &mut answer).await {
                Ok(answer) => return answer.unwrap_or_else(cut_off),
                Err(_) if claim.swap(true, SeqCst) => {}
                Err(_) => return Err(Error::new(Code::Locked, "the instance is still busy with earlier steps").into()),
            },
        }
        answer.await.unwrap_or_else(cut_off)
    }

    /// Fires a due timer or starts unfinished work, and answers when that first step is durable (I7).
    pub(super) async fn wake(self: &Arc<Self>, instance: InstanceId) -> Answer {
        self.post(Mail::new(Target::Id(instance), Purpose::Run)).await
    }

    /// Applies the instance's command, if it has one (I4). It does not line up: a terminate must not wait for a step.
    pub(super) async fn control(self: &Arc<Self>, instance: InstanceId) -> Answer {
        let mut mail = Mail::new(Target::Id(instance), Purpose::Control);
        let answer = self.admit(&mut mail)?;
        let mut resident = Resident::new(self.clone(), Arc::default());
        self.spawn(async move { resident.handle(mail).await });
        answer.await.unwrap_or_else(cut_off)
    }

    fn admit(&self, mail: &mut Mail) -> Result<oneshot::Receiver<Answer>> {
        if !mail.nested {
            self.check_open()?;
        }
        let (sender, answer) = oneshot::channel();
        mail.sender = Some(sender);
        Ok(answer)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if self.closing.is_cancelled() {
            return Err(Error::unavailable("the host is shutting down or has stopped"));
        }
        Ok(())
    }

    pub(super) fn local_wait(&self) -> Duration {
        self.settings.lock_wait.max(LOCAL_WAIT)
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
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

fn cut_off(_: oneshot::error::RecvError) -> Answer {
    Err(Error::unavailable("the host stopped before it could answer; the step may or may not have been saved").into())
}
