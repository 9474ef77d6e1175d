//! Sends signals in groups, after the commit that they tell of, and listens for as long as the store is open.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::dialect::{Dialect, Link, Subscribers};
use crate::model::{Signal, Topic};

const TOPICS: [Topic; 2] = [Topic::Queue, Topic::Locks];
const BACKLOG: usize = 1024;
/// A sender waits, so that a process about to exit still gets its signal out, but never for long.
const SENDING: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_millis(500);

type Outgoing = (Vec<Signal>, oneshot::Sender<()>);

#[derive(Clone)]
struct Channel {
    dialect: Arc<dyn Dialect>,
    link: Arc<dyn Link>,
    subscribers: [Subscribers; TOPICS.len()],
}

/// One store's signals.
pub struct Signals {
    channel: Channel,
    outbox: mpsc::Sender<Outgoing>,
    listening: [Once; TOPICS.len()],
    stopped: CancellationToken,
}

impl Signals {
    pub(super) fn start(dialect: Arc<dyn Dialect>, link: Arc<dyn Link>) -> Self {
        let channel = Channel { dialect, link, subscribers: TOPICS.map(|_| broadcast::channel(BACKLOG).0) };
        let (outbox, outgoing) = mpsc::channel(BACKLOG);
        tokio::spawn(channel.clone().keep_sending(outgoing));
        Self { channel, outbox, listening: TOPICS.map(|_| Once::new()), stopped: CancellationToken::new() }
    }

    /// Sends signals if it can. They are only hints, so a failure is not the caller's concern.
    pub async fn send(&self, signals: impl IntoIterator<Item = Signal>) {
        if let Some(sent) = self.queue(signals) {
            let _either = tokio::time::timeout(SENDING, sent).await;
        }
    }

    /// The same, for a caller that should not wait and whose process lives on.
    pub fn send_later(&self, signals: impl IntoIterator<Item = Signal>) {
        self.queue(signals);
    }

    fn queue(&self, signals: impl IntoIterator<Item = Signal>) -> Option<oneshot::Receiver<()>> {
        let signals = Some(Vec::from_iter(signals)).filter(|signals| !signals.is_empty())?;
        let (done, sent) = oneshot::channel();
        self.outbox.try_send((signals, done)).ok().map(|()| sent)
    }

    /// The first subscriber to a topic starts its listener.
    pub fn subscribe(&self, topic: Topic) -> broadcast::Receiver<Signal> {
        let receiver = self.channel.subscribers[topic as usize].subscribe();
        self.listening[topic as usize].call_once(|| {
            tokio::spawn(self.stopped.clone().run_until_cancelled_owned(self.channel.clone().keep_listening(topic)));
        });
        receiver
    }

    /// Has this process's subscribers look at everything.
    #[cfg(feature = "cli")]
    pub fn tell_of_missed(&self) {
        self.channel.subscribers.iter().for_each(|subscribers| _ = subscribers.send(Signal::Missed));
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

impl Channel {
    async fn keep_sending(self, mut outgoing: mpsc::Receiver<Outgoing>) {
        let mut group = Vec::new();
        while outgoing.recv_many(&mut group, BACKLOG).await > 0 {
            for (topic, subscribers) in TOPICS.into_iter().zip(&self.subscribers) {
                let all = group.iter().flat_map(|(signals, _)| signals).copied();
                let signals = Signal::merged(all.filter(|signal| signal.topic() == topic));
                if !signals.is_empty()
                    && let Err(error) = self.dialect.publish(&*self.link, topic, &signals, subscribers).await
                {
                    tracing::debug!(%error, "signals were not sent; polling covers for them");
                }
            }
            group.clear();
        }
    }

    async fn keep_listening(self, topic: Topic) {
        while let Err(error) = self.dialect.listen(&*self.link, topic, &self.subscribers[topic as usize]).await {
            tracing::debug!(%error, "not listening for signals; polling covers for them");
            tokio::time::sleep(RECONNECT).await;
        }
    }
}
