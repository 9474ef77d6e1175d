//! Sends signals in groups, after the commit that they tell of, and listens for as long as the store is open.

use std::{
    collections::HashSet,
    sync::{Once, Weak},
    time::Duration,
};

use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Database;
use crate::model::{Signal, Topic};

const TOPICS: [Topic; 2] = [Topic::Queue, Topic::Locks];
const BACKLOG: usize = 1024;
/// A sender waits, so that a process about to exit still gets its signal out, but never for long.
const SENDING: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_millis(500);

type Outgoing = (Vec<Signal>, oneshot::Sender<()>);

pub(super) struct Signals {
    db: Weak<Database>,
    outbox: mpsc::Sender<Outgoing>,
    subscribers: [(broadcast::Sender<Signal>, Once); 2],
    stopped: CancellationToken,
}

impl Signals {
    pub(super) fn start(db: Weak<Database>) -> Self {
        let (outbox, outgoing) = mpsc::channel(BACKLOG);
        tokio::spawn(send(db.clone(), outgoing));
        Self {
            db,
            outbox,
            subscribers: TOPICS.map(|_| (broadcast::channel(BACKLOG).0, Once::new())),
            stopped: CancellationToken::new(),
        }
    }

    pub(super) fn stop(&self) {
        self.stopped.cancel();
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn send(db: Weak<Database>, mut outgoing: mpsc::Receiver<Outgoing>) {
    let mut group = Vec::new();
    while outgoing.recv_many(&mut group, BACKLOG).await > 0 {
        let Some(db) = db.upgrade() else { return };
        for topic in TOPICS {
            let all = group.iter().flat_map(|(signals, _)| signals).copied();
            let signals: Vec<_> =
                all.filter(|signal| signal.topic() == topic).collect::<HashSet<_>>().into_iter().collect();
            if !signals.is_empty()
                && let Err(error) = db.dialect.publish(&db, topic, &signals).await
            {
                tracing::debug!(%error, "signals were not sent; polling covers for them");
            }
        }
        group.clear();
    }
}

impl Database {
    /// Sends signals if it can. They are only hints, so a failure is not the caller's concern.
    pub async fn signal(&self, signals: impl IntoIterator<Item = Signal>) {
        let signals: Vec<_> = signals.into_iter().collect();
        let (done, sent) = oneshot::channel();
        if !signals.is_empty() && self.signals.outbox.try_send((signals, done)).is_ok() {
            let _either = tokio::time::timeout(SENDING, sent).await;
        }
    }

    /// See [`Dialect::announces`](super::Dialect::announces).
    pub fn announces(&self) -> bool {
        self.dialect.announces()
    }

    /// Hands signals to this process's own subscribers.
    pub fn deliver(&self, topic: Topic, signals: &[Signal]) {
        for signal in signals {
            let _nobody = self.signals.subscribers[topic as usize].0.send(*signal);
        }
    }

    /// The first subscriber to a topic starts its listener.
    pub fn subscribe(&self, topic: Topic) -> broadcast::Receiver<Signal> {
        let (subscribers, started) = &self.signals.subscribers[topic as usize];
        let receiver = subscribers.subscribe();
        started.call_once(|| {
            let (db, dialect, subscribers) = (self.signals.db.clone(), self.dialect.clone(), subscribers.clone());
            tokio::spawn(self.signals.stopped.clone().run_until_cancelled_owned(async move {
                while let Err(error) = dialect.listen(&db, topic, &subscribers).await {
                    tracing::debug!(%error, "not listening for signals; polling covers for them");
                    tokio::time::sleep(RECONNECT).await;
                }
            }));
        });
        receiver
    }
}
