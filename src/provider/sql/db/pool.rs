//! Connections that go back to their pool only when they are known to be sound (F1, F3, F6).

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::dialect::{Connection, Dialect};
use crate::model::{Code, Error, Result};

/// A call that should be quick and takes longer than this is a sign of an outage.
const SLOW: Duration = Duration::from_secs(1);
const SLOWNESS_COUNTS_AFTER: Duration = Duration::from_secs(60);
/// A connection that has rested for longer than this is tried before it is trusted.
const RESTED: Duration = Duration::from_secs(2);

/// What this process has seen of the store's outages.
#[derive(Default)]
pub struct Health {
    troubled_at: Mutex<Option<Instant>>,
    broken_at: Mutex<Option<Instant>>,
}

impl Health {
    /// How long the store has been answering promptly.
    pub fn healthy_for(&self) -> Duration {
        self.troubled_at.lock().map_or(Duration::MAX, |at| at.elapsed())
    }

    fn note_trouble(&self) {
        *self.troubled_at.lock() = Some(Instant::now());
    }

    /// Counts only now and then: a store that is often slow would otherwise put off every takeover for good.
    fn note_slowness(&self) {
        if self.healthy_for() > SLOWNESS_COUNTS_AFTER {
            self.note_trouble();
        }
    }

    /// What broke one connection has probably broken the others, so none of them is used again.
    fn note_breakage(&self) {
        self.note_trouble();
        *self.broken_at.lock() = Some(Instant::now());
    }
}

struct Pooled {
    connection: Box<dyn Connection>,
    used_at: Instant,
}

struct Opener {
    dialect: Arc<dyn Dialect>,
    writer: bool,
    health: Arc<Health>,
}

impl managed::Manager for Opener {
    type Type = Pooled;
    type Error = Error;

    async fn create(&self) -> Result<Pooled> {
        Ok(Pooled { connection: self.dialect.connect(self.writer).await?, used_at: Instant::now() })
    }

    async fn recycle(&self, pooled: &mut Pooled, metrics: &Metrics) -> RecycleResult<Error> {
        if self.health.broken_at.lock().is_some_and(|broken| broken >= metrics.created) {
            return Err(RecycleError::message("older than the last breakage"));
        }
        if pooled.used_at.elapsed() > RESTED
            && !matches!(timeout(SLOW, pooled.connection.script("SELECT 1")).await, Ok(Ok(())))
        {
            self.health.note_breakage();
            return Err(RecycleError::message("no answer"));
        }
        Ok(())
    }
}

/// Connections of one kind.
pub struct Pool(managed::Pool<Opener>);

impl Pool {
    pub fn new(dialect: &Arc<dyn Dialect>, writer: bool, size: usize, health: &Arc<Health>) -> Self {
        let opener = Opener { dialect: dialect.clone(), writer, health: health.clone() };
        let pool = managed::Pool::builder(opener).max_size(size).queue_mode(QueueMode::Lifo).build();
        Self(pool.expect("only a pool with timeouts can fail to build"))
    }

    /// Borrows a connection for calls that each end within `deadline`. `quick` calls are expected to take no time.
    pub async fn lend(&self, wait: Duration, deadline: Duration, quick: bool) -> Result<Loan> {
        let health = &self.0.manager().health;
        let mut watch = Watch::start(health, true);
        let pooled = timeout(wait, self.0.get()).await.map_err(|_| silent(wait)).and_then(|got| {
            got.map_err(|error| match error {
                PoolError::Backend(error) => for_callers(error),
                _ => Error::unavailable("it has been closed"),
            })
        });
        watch.answered = true;
        let pooled = pooled.inspect_err(|_| health.note_trouble())?;
        Ok(Loan { pooled: Some(pooled), health: health.clone(), deadline, quick, sound: true, in_transaction: false })
    }

    pub async fn close(&self) {
        let resting = self.0.retain(|_, _| false).removed;
        self.0.close();
        let closing = resting.into_iter().map(|pooled| pooled.connection.close());
        let _silent = timeout(SLOW, futures_util::future::join_all(closing)).await;
    }
}

/// `busy` is kept apart until here because it is no outage: a row left locked would otherwise put off every takeover.
fn for_callers(error: Error) -> Error {
    if error.code == Code::Busy { Error::unavailable(error.message) } else { error }
}

fn silent(deadline: Duration) -> Error {
    Error::unavailable(format!("no answer within {}", humantime::format_duration(deadline)))
}

/// Notes a slow call, also when its caller gives up first.
struct Watch<'a> {
    health: &'a Health,
    started: Instant,
    quick: bool,
    answered: bool,
}

impl<'a> Watch<'a> {
    fn start(health: &'a Health, quick: bool) -> Self {
        Self { health, started: Instant::now(), quick, answered: false }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        match self.quick && self.started.elapsed() > SLOW {
            true if self.answered => self.health.note_slowness(),
            true => self.health.note_breakage(),
            false => {}
        }
    }
}

/// A borrowed connection.
pub struct Loan {
    pooled: Option<Object<Opener>>,
    health: Arc<Health>,
    deadline: Duration,
    quick: bool,
    sound: bool,
    /// If this is set when the loan is dropped, the transaction is rolled back.
    pub in_transaction: bool,
}

impl Loan {
    /// Makes one call, within the deadline.
    pub async fn run<'c, T>(
        &'c mut self,
        call: impl FnOnce(&'c mut dyn Connection) -> BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        let (true, Some(pooled)) = (self.sound, &mut self.pooled) else {
            return Err(Error::unavailable("the connection is broken"));
        };
        self.sound = false;
        let mut watch = Watch::start(&self.health, self.quick);
        let result =
            timeout(self.deadline, call(&mut *pooled.connection)).await.unwrap_or_else(|_| Err(silent(self.deadline)));
        watch.answered = true;
        self.sound = !result.as_ref().is_err_and(Error::is_transient);
        if !self.sound {
            self.health.note_breakage();
        }
        result.map_err(for_callers)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(mut pooled) = self.pooled.take() else { return };
        pooled.used_at = Instant::now();
        match (self.sound, self.in_transaction, tokio::runtime::Handle::try_current()) {
            (true, false, _) => {}
            (true, true, Ok(runtime)) => {
                let mut loan = Self {
                    pooled: Some(pooled),
                    health: self.health.clone(),
                    sound: false,
                    in_transaction: false,
                    ..*self
                };
                runtime.spawn(async move {
                    loan.sound = true;
                    let _discarded_if_broken = loan.run(|connection| connection.script("ROLLBACK")).await;
                });
            }
            // Closing the connection ends whatever it was in the middle of.
            _ => drop(Object::take(pooled)),
        }
    }
}
