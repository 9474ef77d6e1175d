//! Keeps a host's lease alive, and tells the holders of its locks when they are wanted or lost (I3).

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast::error::RecvError, watch},
    time::{sleep, timeout},
};

use crate::{
    model::{Code, Error, LockId, Owner, OwnerId, Renewal, Result, Signal, Topic},
    provider::Store,
};

/// The least time that a renewal, or a wait for one, is given, however short the lease.
const LEAST_WAIT: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

/// One owner's registration and the locks under it.
pub(super) struct Lease {
    store: Arc<dyn Store>,
    owner: Owner,
    /// Counted from before the last renewal was sent, so it is never later than the store's own deadline.
    valid_until: watch::Sender<Instant>,
    renew_now: Notify,
    locks: Mutex<HashMap<LockId, Arc<Marks>>>,
}

#[derive(Default)]
struct Marks {
    granted: AtomicBool,
    wanted: AtomicBool,
    lost: AtomicBool,
    changed: Notify,
}

impl Lease {
    pub(super) async fn register(store: Arc<dyn Store>, owner: Owner) -> Result<Self> {
        let valid_until = watch::Sender::new(Instant::now() + owner.lease);
        store.register_owner(&owner).await?;
        Ok(Self { store, owner, valid_until, renew_now: Notify::new(), locks: Mutex::default() })
    }

    pub(super) fn owner(&self) -> OwnerId {
        self.owner.id
    }

    /// Makes up a lock id. Renewals name it from now until the handle is dropped.
    pub(super) fn handle(self: &Arc<Self>) -> LockHandle {
        let handle = LockHandle { lock: LockId::generate(), marks: Arc::default(), lease: self.clone() };
        self.locks.lock().insert(handle.lock, handle.marks.clone());
        handle
    }

    /// Waits, for a bounded time, until the lease is known to run.
    pub(super) async fn valid(&self) -> Result<()> {
        let runs = |until: &Instant| Instant::now() < *until;
        if runs(&self.valid_until.borrow()) {
            return Ok(());
        }
        let mut renewals = self.valid_until.subscribe();
        let renewed = timeout(self.longest_wait(), renewals.wait_for(runs)).await.is_ok();
        renewed.then_some(()).ok_or_else(|| Error::unavailable("the host cannot renew its lease in the store"))
    }

    /// Takes the store's word that the lease has run out.
    pub(super) fn expire(&self) {
        self.valid_until.send_replace(Instant::now());
        self.renew_now.notify_one();
    }

    fn longest_wait(&self) -> Duration {
        self.owner.lease.max(LEAST_WAIT)
    }

    /// Renews and listens for as long as it is polled.
    pub(super) async fn keep(&self) {
        tokio::join!(self.keep_renewing(), self.listen());
    }

    async fn keep_renewing(&self) {
        let interval = self.owner.lease / 3;
        let mut failing = false;
        let mut pause = interval;
        loop {
            let _elapsed = timeout(pause, self.renew_now.notified()).await;
            let asked = Instant::now();
            // A connection that has gone silent must leave time for another try within the lease (F1).
            let limit = if failing { self.longest_wait() } else { interval.max(Duration::from_secs(1)) };
            let renewed = timeout(limit, self.renew(asked)).await;
            match renewed.unwrap_or_else(|_| Err(Error::unavailable("the store did not answer"))) {
                Ok(()) => {
                    if std::mem::take(&mut failing) {
                        tracing::info!("the lease is renewed again");
                    }
                    pause = interval.saturating_sub(asked.elapsed());
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "cannot renew the lease; trying on");
                    }
                    sleep(AFTER_FAILURE.min(interval)).await;
                    pause = Duration::ZERO;
                }
            }
        }
    }

    async fn renew(&self, asked: Instant) -> Result<()> {
        let granted: HashMap<LockId, bool> =
            self.locks.lock().iter().map(|(lock, marks)| (*lock, marks.granted.load(SeqCst))).collect();
        let named: Vec<LockId> = granted.keys().copied().collect();
        let Renewal { lost, wanted } = match self.store.renew(self.owner.id, &named).await {
            Err(error) if error.code == Code::NotFound => {
                self.store.register_owner(&self.owner).await?;
                self.store.renew(self.owner.id, &named).await?
            }
            renewal => renewal?,
        };
        // The store also calls a lock lost that is still being asked for.
        for lock in lost.into_iter().filter(|lock| granted.get(lock) == Some(&true)) {
            self.mark(lock, |marks| &marks.lost);
        }
        for lock in wanted {
            self.mark(lock, |marks| &marks.wanted);
        }
        self.valid_until.send_replace(asked + self.owner.lease);
        Ok(())
    }

    async fn listen(&self) {
        let mut signals = self.store.signals(Topic::Locks);
        loop {
            match signals.recv().await {
                Ok(Signal::Wanted(lock)) => self.mark(lock, |marks| &marks.wanted),
                Ok(Signal::Lost(lock)) => self.mark(lock, |marks| &marks.lost),
                Ok(Signal::Missed) | Err(RecvError::Lagged(_)) => self.renew_now.notify_one(),
                Ok(_) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn mark(&self, lock: LockId, flag: fn(&Marks) -> &AtomicBool) {
        if let Some(marks) = self.locks.lock().get(&lock) {
            flag(marks).store(true, SeqCst);
            marks.changed.notify_waiters();
        }
    }
}

/// A lock that is asked for or held. Once this is dropped, the store frees the lock within about a lease.
pub(super) struct LockHandle {
    pub(super) lock: LockId,
    marks: Arc<Marks>,
    lease: Arc<Lease>,
}

impl LockHandle {
    pub(super) fn set_granted(&self) {
        self.marks.granted.store(true, SeqCst);
    }

    pub(super) fn set_wanted(&self) {
        self.marks.wanted.store(true, SeqCst);
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.marks.wanted.load(SeqCst)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.marks.lost.load(SeqCst)
    }

    /// For a holder that asks the store what it is wanted for, and may then keep the lock.
    pub(super) fn take_wanted(&self) -> bool {
        self.marks.wanted.swap(false, SeqCst)
    }

    pub(super) async fn wanted(&self) {
        self.until(Self::is_wanted).await;
    }

    pub(super) async fn lost(&self) {
        self.until(Self::is_lost).await;
    }

    async fn until(&self, holds: fn(&Self) -> bool) {
        loop {
            let changed = self.marks.changed.notified();
            if holds(self) {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for LockHandle {
    fn drop(&mut self) {
        self.lease.locks.lock().remove(&self.lock);
    }
}
