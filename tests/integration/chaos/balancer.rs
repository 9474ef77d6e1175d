//! The farm's network: a load balancer without affinity that can cut connections, go silent, lose replies and
//! send the daemons to the wrong server, and its client.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use wfms::model::{Code, Error, Result};

/// Passes each connection to any of its ports that accepts it.
pub struct Balancer {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    cut: CancellationToken,
    silence: CancellationToken,
    replies_to_lose: usize,
    /// The port that gets the control requests in place of the hosts.
    diversion: Option<u16>,
}

/// Dropping it closes the silent connections, and lets new ones through.
pub struct Silence<'a>(&'a Balancer);

impl Drop for Silence<'_> {
    fn drop(&mut self) {
        self.0.state.lock().silence = CancellationToken::new();
        self.0.cut();
    }
}

impl Balancer {
    pub async fn over(ports: Vec<u16>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, ports.clone(), shared.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        std::mem::take(&mut self.state.lock().cut).cancel();
    }

    /// Passes nothing on, on open connections and on new ones.
    pub fn go_silent(&self) -> Silence<'_> {
        self.state.lock().silence.cancel();
        Silence(self)
    }

    /// Passes the daemons' requests to this port, or with `None` to the hosts again. Messages keep their way.
    pub fn divert_control_requests(&self, port: Option<u16>) {
        self.state.lock().diversion = port;
        self.cut();
    }

    /// Closes the connections of the next `count` replies instead of passing them on.
    pub fn lose_replies(&self, count: usize) {
        self.state.lock().replies_to_lose = count;
    }
}

async fn relay(mut client: TcpStream, mut ports: Vec<u16>, state: Arc<Mutex<State>>) -> io::Result<()> {
    let (cut, silence, diversion) = {
        let state = state.lock();
        (state.cut.clone(), state.silence.clone(), state.diversion)
    };
    if let Some(port) = diversion {
        let mut start = [0; 128];
        client.peek(&mut start).await?;
        if String::from_utf8_lossy(&start).contains("/_control") {
            ports = vec![port];
        }
    }
    fastrand::shuffle(&mut ports);
    let addresses: Vec<std::net::SocketAddr> = ports.iter().map(|&port| (Ipv4Addr::LOCALHOST, port).into()).collect();
    let mut server = TcpStream::connect(&addresses[..]).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let loses = || {
        let left = &mut state.lock().replies_to_lose;
        std::mem::replace(left, left.saturating_sub(1)) > 0
    };
    let replies = async {
        let mut bytes = Vec::with_capacity(16 << 10);
        while from_server.read_buf(&mut bytes).await? > 0 && !loses() {
            to_client.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(())
    };
    tokio::select! {
        biased;
        () = cut.cancelled() => Ok(()),
        () = silence.cancelled() => {
            cut.cancelled().await;
            Ok(())
        }
        sent = tokio::io::copy(&mut from_client, &mut to_server) => sent.map(drop),
        passed = replies => passed,
    }
}

/// Calls a JSON API on a new connection each time, so that a balancer picks anew.
pub struct Caller {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Caller {
    /// Shorter than the longest freeze, so that a frozen process wakes up to requests that were sent again elsewhere.
    const TIMEOUT: Duration = Duration::from_millis(1500);
    const PAUSE: Duration = Duration::from_millis(40);

    pub fn new(url: String) -> Self {
        wfms::tls::install_provider();
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Self { http: builder.build().unwrap(), url, token: String::new() }
    }

    pub fn with_token(self, token: String) -> Self {
        Self { token, ..self }
    }

    /// A call that gets no answer is `unavailable`. One that gets a code which wfms does not have is `internal`.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.call_after(0, method, path, body).await
    }

    /// Pauses longer and waits longer with the number of `earlier` tries, or repeats would swamp a slow machine.
    pub async fn call_after(&self, earlier: u32, method: Method, path: &str, body: &Value) -> Result<Value> {
        tokio::time::sleep(Self::PAUSE * earlier.min(10)).await;
        let request = self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let mut request = request.timeout(Self::TIMEOUT * (earlier + 1).min(20));
        if !body.is_null() {
            request = request.json(body);
        }
        let lost = |error: reqwest::Error| Error::unavailable(error.to_string());
        let response = request.send().await.map_err(lost)?;
        let (status, text) = (response.status(), response.text().await.map_err(lost)?);
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let code = answer["code"].as_str().and_then(|code| code.parse().ok()).unwrap_or(Code::Internal);
        Err(Error::new(code, text))
    }
}
