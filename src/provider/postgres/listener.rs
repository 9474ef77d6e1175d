//! Receives signals through LISTEN, and notices when that connection has gone silent (F1) or read-only (F3).

use std::time::Duration;

use futures_util::FutureExt;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, PgExecutor, Row,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::{sync::broadcast, time::timeout};

use super::{connection::check_primary, errors::classify};
use crate::model::{Error, Result, Signal, Topic};

/// How long the connection may be quiet before it is tried, and how long it then has to answer.
const QUIET: Duration = Duration::from_secs(5);
/// How soon a pooler that shares sessions is tried again, in case its mode has been changed.
const POOLED: Duration = Duration::from_secs(600);

pub(super) fn channel(topic: Topic) -> &'static str {
    match topic {
        Topic::Queue => "wfms_queue",
        Topic::Locks => "wfms_locks",
    }
}

pub(super) async fn listen(
    options: &PgConnectOptions,
    topic: Topic,
    subscribers: &broadcast::Sender<Signal>,
) -> Result<()> {
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .max_lifetime(None)
        .idle_timeout(None)
        .connect_lazy_with(options.clone());
    let mut listener = promptly(PgListener::connect_with(&pool)).await?;
    listener.eager_reconnect(false);
    if promptly(shares_its_session(&mut listener, options, topic)).await == Ok(true) {
        drop((listener, pool));
        let _nobody = subscribers.send(Signal::Missed);
        tokio::time::sleep(POOLED).await;
        return Err(Error::unavailable("a pooler shares the session with other clients"));
    }
    promptly(listener.listen(channel(topic))).await?;
    let _nobody = subscribers.send(Signal::Missed);
    loop {
        let Ok(received) = timeout(QUIET, listener.try_recv()).await else {
            promptly(check_primary(&mut listener).map(Ok)).await??;
            continue;
        };
        let notification =
            received.map_err(classify)?.ok_or_else(|| Error::unavailable("the connection was closed"))?;
        // A later release may send signals that this one does not know.
        for signal in serde_json::from_str(notification.payload()).unwrap_or_else(|_| vec![Signal::Missed]) {
            let _nobody = subscribers.send(signal);
        }
    }
}

/// Behind such a pooler, LISTEN would stay on some connection to the server. Its notifications would go to whichever
/// client has that one, or fill the pooler's log (F5).
async fn shares_its_session(listener: &mut PgListener, options: &PgConnectOptions, topic: Topic) -> sqlx::Result<bool> {
    // Some poolers give a client a session of its own once it has said LISTEN.
    listener.execute(AssertSqlSafe(format!("LISTEN {0}; UNLISTEN {0}", channel(topic)))).await?;
    let (mut other, mut shared) = (options.connect().await?, false);
    let first = backend(&mut *listener).await?;
    // Unevenly, since two clients that alternate could each keep one of two sessions that are handed out in turn.
    for turn in 0..18 {
        shared = shared
            || if turn % 3 == 0 {
                backend(&mut other).await? == first
            } else {
                backend(&mut *listener).await? != first
            };
    }
    other.close().await.map(|()| shared)
}

async fn backend(connection: impl PgExecutor<'_>) -> sqlx::Result<i32> {
    connection.fetch_one("SELECT pg_backend_pid()").await?.try_get(0)
}

async fn promptly<T>(call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    timeout(QUIET, call).await.map_err(|_| Error::unavailable("no answer"))?.map_err(classify)
}
