//! A host that records the requests it gets and answers as the test tells it to.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::serve::Listener;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, UnixListener};
use tokio_util::sync::CancellationToken;

use super::{Database, Worker, eventually, free_port};

/// A server in the test's process. It answers [`Answer::ok`] until told otherwise, and stops when dropped.
pub struct MockHost {
    url: String,
    shared: Arc<Shared>,
}

type Script = Box<dyn FnMut(&Request) -> Answer + Send>;

struct Shared {
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    worker: OnceLock<Arc<Worker>>,
    released: CancellationToken,
    stopped: CancellationToken,
}

impl MockHost {
    /// A mere web server: it has no store, so its 200 has no effect.
    pub async fn start() -> Self {
        Self::start_on(free_port()).await
    }

    /// A host of the instances in `db`.
    pub async fn of(db: &Database) -> Self {
        Self::start().await.with(Worker::of(db).await)
    }

    /// Starts on a given port, as a host does that was down.
    pub async fn start_on(port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        Self::serve(listener, format!("http://127.0.0.1:{port}"))
    }

    /// Turns a web server into a host.
    pub fn with(self, worker: Worker) -> Self {
        assert!(self.shared.worker.set(Arc::new(worker)).is_ok(), "it has a worker already");
        self
    }

    pub fn start_on_socket(path: &Path) -> Self {
        Self::serve(UnixListener::bind(path).unwrap(), "http://localhost".to_owned())
    }

    /// Serves on any listener, such as one that speaks TLS.
    pub fn serve(listener: impl Listener<Addr: std::fmt::Debug>, url: String) -> Self {
        let shared = Arc::new(Shared {
            script: Mutex::new(Box::new(|_| Answer::ok())),
            requests: Mutex::default(),
            worker: OnceLock::new(),
            released: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let serving = axum::serve(listener, Router::new().fallback(handle).with_state(shared.clone()));
        let serving = serving.with_graceful_shutdown(shared.stopped.clone().cancelled_owned());
        tokio::spawn(async { serving.await.unwrap() });
        Self { url, shared }
    }

    /// Its URL, without a slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Gives `answer` to every request from now on.
    pub fn answer(&self, answer: Answer) {
        self.answer_with(move |_| answer.clone());
    }

    /// Lets `script` answer every request from now on, probes included.
    pub fn answer_with(&self, script: impl FnMut(&Request) -> Answer + Send + 'static) {
        *self.shared.script.lock() = Box::new(script);
    }

    /// Sends the answers that are [held](Answer::held), and holds no more.
    pub fn release(&self) {
        self.shared.released.cancel();
    }

    /// The control requests so far, in order of arrival, answered or not.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().iter().filter(|request| !request.is_probe()).cloned().collect()
    }

    pub fn probes(&self) -> Vec<Request> {
        self.shared.requests.lock().iter().filter(|request| request.is_probe()).cloned().collect()
    }

    /// Waits for at least `count` control requests and returns them all.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        eventually(&format!("the host gets {count} requests"), || async { self.requests().len() >= count }).await;
        self.requests()
    }
}

impl Drop for MockHost {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
    }
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, HeaderMap, Bytes) {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let request = Request { method, path: uri.to_string(), headers, body, at: Instant::now() };
    let answer = (shared.script.lock())(&request);
    shared.requests.lock().push(request.clone());
    let waiting = async {
        if answer.held {
            shared.released.cancelled().await;
        }
    };
    let mut answer = match shared.stopped.run_until_cancelled(waiting).await {
        Some(()) => answer,
        None => Answer::status(503),
    };
    if answer.obeys
        && let (Some(worker), Ok(instance)) = (shared.worker.get().cloned(), request.instance().parse())
    {
        // In a task, so that a caller who hangs up leaves no lock behind.
        let obeying = tokio::spawn(async move { worker.obey(instance, request.action()).await });
        if let Ok(Err(error)) = obeying.await {
            answer = Answer::problem(error.code.http_status(), error.code.into(), &error.message);
        }
    }
    (answer.status, answer.headers, answer.body)
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// Still percent-encoded, and with the query if there is one.
    pub path: String,
    pub headers: HeaderMap,
    /// Null unless the body is JSON.
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn is_probe(&self) -> bool {
        self.method == Method::GET && self.path.ends_with("/_control")
    }

    /// The instance's id in the path of a control request.
    pub fn instance(&self) -> &str {
        self.path.rsplit('/').nth(1).unwrap_or_default()
    }

    /// The action in the path of a control request.
    pub fn action(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What the host answers, and when.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    held: bool,
    obeys: bool,
}

impl Answer {
    /// Does what the request asks, if the host has a store, and then answers 200.
    pub fn ok() -> Self {
        Self { obeys: true, ..Self::default() }
    }

    /// This status, and nothing is done.
    pub fn status(status: u16) -> Self {
        Self { status: status.try_into().unwrap(), ..Self::default() }
    }

    /// Problem details with a `code`, as a real host explains a refusal.
    pub fn problem(status: u16, code: &str, detail: &str) -> Self {
        let body = json!({"status": status, "code": code, "detail": detail}).to_string();
        Self::status(status).header("content-type", "application/problem+json").body(body)
    }

    /// No answer, unless the test calls [`MockHost::release`]; then [`Answer::ok`].
    pub fn hang() -> Self {
        Self::ok().held()
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap());
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Keeps the answer back until [`MockHost::release`].
    pub fn held(self) -> Self {
        Self { held: true, ..self }
    }
}
