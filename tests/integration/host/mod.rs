//! The host library: its rules inside one process, and farms of real hosts and daemons.

mod cancels;
mod commands;
mod endpoint;
mod failures;
mod farm;
mod kit;
mod lifecycle;
mod locks;
mod messages;
mod retries;
mod takeover;
mod timers;

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use wfms::model::{Action, CommandId, InstanceId, Outcome, Receipt, Request, Status};
use wfms::provider::Providers;
use wfms::settings::OnLocked;
use wfms::{Context, Host, SendError, Settings, Step, Workflow};

use crate::support::{Database, Ledger, LedgerClient, detail, eventually, id_of, ledger_routes};

/// Longer than any test, so that a lock kept this long is never let go of by itself.
const FOR_EVER: Duration = Duration::from_hours(1);

/// A counter whose messages are the test's own code.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Puppet {
    count: u32,
}

type Code = Box<dyn for<'a> FnOnce(&'a mut Context) -> BoxFuture<'a, Step> + Send>;

/// The place of some code in [`SCRIPT`].
#[derive(Serialize, Deserialize)]
struct Act(usize);

static SCRIPT: parking_lot::Mutex<Vec<Option<Code>>> = parking_lot::Mutex::new(Vec::new());

impl Act {
    fn new(code: Code) -> Self {
        let mut script = SCRIPT.lock();
        script.push(Some(code));
        Self(script.len() - 1)
    }
}

impl Workflow for Puppet {
    const NAME: &str = "puppet";
    type Message = Act;
    type Reply = u32;

    async fn on_message(&mut self, cx: &mut Context, act: Act) -> Step<u32> {
        self.count += 1;
        let code = SCRIPT.lock()[act.0].take().expect("each act runs once");
        code(cx).await?;
        Ok(self.count)
    }
}

fn act(code: impl FnOnce(&mut Context) -> Step + Send + 'static) -> Act {
    Act::new(Box::new(|cx| Box::pin(async move { code(cx) })))
}

fn count() -> Act {
    act(|_| Ok(()))
}

/// A puppet's step that has begun, and goes on until it is told to end.
struct Stalled {
    end: oneshot::Sender<()>,
    answer: JoinHandle<Result<u32, SendError>>,
}

impl Stalled {
    async fn on(host: &Host, key: &'static str) -> Self {
        let ((begin, begun), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let stall = Act::new(Box::new(|_| {
            begin.send(()).unwrap();
            Box::pin(async { Ok(ended.await?) })
        }));
        let host = host.clone();
        let answer = tokio::spawn(async move { host.start::<Puppet>(key, stall).await });
        begun.await.unwrap();
        Self { end, answer }
    }

    async fn finish(self) -> Result<u32, SendError> {
        let _already_dropped = self.end.send(());
        self.answer.await.unwrap()
    }
}

fn settings(db: &Database, on_locked: OnLocked, unload_after: Duration) -> Settings {
    let mut settings = Settings::for_store(db.url());
    (settings.host.on_locked, settings.host.unload_after) = (on_locked, unload_after);
    settings
}

async fn host_with(settings: Settings) -> Host {
    let builder = Host::builder(settings, Ledger::SITE, Ledger::PATH);
    builder.workflow::<Ledger>().workflow::<Puppet>().start().await.unwrap()
}

/// A host in this process, with the default settings.
async fn host_on(db: &Database) -> Host {
    host_with(Settings::for_store(db.url())).await
}

/// Serves a router until the test's runtime ends, and returns its URL.
async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

async fn client_of(host: &Host) -> LedgerClient {
    LedgerClient::new(serve(ledger_routes(host)).await)
}

async fn enqueue(store: &Providers, action: Action, key: &str) -> (InstanceId, CommandId) {
    let id = id_of(store, key).await;
    match store.operate_on(&Request::new(action, "test"), id).await.unwrap() {
        Receipt::Queued { command, .. } => (id, command.id),
        other => panic!("not queued: {other:?}"),
    }
}

async fn outcome(store: &Providers, command: (InstanceId, CommandId)) -> Option<Outcome> {
    store.query.outcomes(&[command]).await.unwrap().pop().map(|entry| entry.outcome)
}

async fn status(store: &Providers, key: &str) -> Status {
    detail(store, key).await.instance.status
}

async fn reaches(store: &Providers, key: &str, wanted: Status) {
    eventually(&format!("{key} is {wanted}"), || async { status(store, key).await == wanted }).await;
}

#[track_caller]
fn code<T: std::fmt::Debug>(result: Result<T, SendError>) -> String {
    result.unwrap_err().code().to_owned()
}
