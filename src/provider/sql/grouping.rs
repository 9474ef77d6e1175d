//! Group commit: one task takes all the calls that are waiting and runs them as one statement.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::db::Database;
use crate::model::{Error, Result};

/// A larger call goes alone, so that it neither holds up small ones nor makes a group huge.
pub(super) const GROUPED_BYTES: usize = 128 << 10;
const MOST_AT_ONCE: usize = 256;
/// How long a group waits for the next of the callers that it expects: about what it takes to wake a thread.
const MOMENT: Duration = Duration::from_micros(50);

/// Runs a group of calls, with one answer for each, in their order.
type Work<I, O> = for<'a> fn(&'a Database, &'a [I]) -> BoxFuture<'a, Result<Vec<O>>>;

/// The way in to one such task. A call that has been handed in runs even if its caller goes away.
pub(super) struct Grouped<I, O> {
    calls: mpsc::Sender<(I, oneshot::Sender<Result<O>>)>,
}

impl<I: Send + Sync + 'static, O: Send + 'static> Grouped<I, O> {
    pub(super) fn start(db: &Arc<Database>, work: Work<I, O>) -> Self {
        let (calls, mut waiting) = mpsc::channel(4 * MOST_AT_ONCE);
        let db = db.clone();
        tokio::spawn(async move {
            let (mut group, mut expected) = (Vec::new(), 0);
            while waiting.recv_many(&mut group, MOST_AT_ONCE).await > 0 {
                gather(&mut waiting, &mut group, expected).await;
                let (inputs, callers): (Vec<I>, Vec<oneshot::Sender<_>>) = group.drain(..).unzip();
                let answers = run(&db, work, &inputs).await;
                expected = answers.len() + waiting.len();
                for (caller, answer) in callers.into_iter().zip(answers) {
                    let _gone = caller.send(answer);
                }
            }
        });
        Self { calls }
    }

    pub(super) async fn call(&self, input: I) -> Result<O> {
        let closed = || Error::unavailable("the store has been closed");
        let (caller, answer) = oneshot::channel();
        self.calls.send((input, caller)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?
    }
}

/// Callers that were answered together come back together, a moment apart, and one commit for them all is cheaper than
/// two. It waits by yielding, since no timer is that fine.
async fn gather<T>(waiting: &mut mpsc::Receiver<T>, group: &mut Vec<T>, expected: usize) {
    let mut last_arrival = Instant::now();
    while group.len() < expected.min(MOST_AT_ONCE) && last_arrival.elapsed() < MOMENT {
        tokio::task::yield_now().await;
        let before = group.len();
        group.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(MOST_AT_ONCE - before));
        if group.len() > before {
            last_arrival = Instant::now();
        }
    }
}

async fn run<I, O>(db: &Database, work: Work<I, O>, inputs: &[I]) -> Vec<Result<O>> {
    match work(db, inputs).await {
        Ok(outputs) => outputs.into_iter().map(Ok).collect(),
        Err(error) if error.is_transient() || inputs.len() == 1 => inputs.iter().map(|_| Err(error.clone())).collect(),
        // One call's own mistake has undone the group, and must not fail the others (F10).
        Err(_) => {
            let mut answers = Vec::with_capacity(inputs.len());
            for input in inputs.chunks(1) {
                answers.push(work(db, input).await.map(|mut outputs| outputs.remove(0)));
            }
            answers
        }
    }
}
