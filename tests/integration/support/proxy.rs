//! A TCP proxy in front of PostgreSQL that goes silent, cuts connections, or loses chosen messages.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{Database, free_port};

/// Passes everything on until told otherwise, and stops when dropped.
pub struct Proxy {
    url: Url,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    target: String,
    silence: CancellationToken,
    cut: CancellationToken,
    drops_notifications: bool,
    commits_until_loss: Option<usize>,
}

impl Proxy {
    pub async fn to(db: &Database) -> Self {
        let port = free_port();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        let mut url = Url::parse(db.url()).unwrap();
        url.set_ip_host(Ipv4Addr::LOCALHOST.into()).and(url.set_port(Some(port))).unwrap();
        // The proxy reads the server's messages.
        url.set_query(Some("sslmode=disable"));
        let state = Arc::<Mutex<State>>::default();
        let proxy = Self { url, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, state.clone()))), state };
        proxy.point_at(db);
        proxy
    }

    /// The database as seen through the proxy.
    pub fn database(&self) -> Database {
        Database::at(self.url.as_str())
    }

    /// Sends new connections to the server of `db`, as a changed DNS name does. Open ones stay where they are.
    pub fn point_at(&self, db: &Database) {
        let url = Url::parse(db.url()).unwrap();
        self.state.lock().target = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432));
    }

    /// Open connections, and new ones until [`Proxy::recover`], never get another byte, nor a reset.
    pub fn go_silent(&self) {
        self.state.lock().silence.cancel();
    }

    /// Lets new connections through again.
    pub fn recover(&self) {
        self.state.lock().silence = CancellationToken::new();
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        std::mem::take(&mut self.state.lock().cut).cancel();
    }

    pub fn drop_notifications(&self) {
        self.state.lock().drops_notifications = true;
    }

    /// Lets `earlier` transactions end as usual, then closes the connection of the next once it has committed.
    pub fn lose_reply(&self, earlier: usize) {
        self.state.lock().commits_until_loss = Some(earlier);
    }

    /// Whether the reply was lost. If not, none will be.
    pub fn has_lost_reply(&self) -> bool {
        self.state.lock().commits_until_loss.take().is_none()
    }
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, state.clone()));
    }
}

async fn relay(mut client: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let (target, silence, cut) = {
        let state = state.lock();
        (state.target.clone(), state.silence.clone(), state.cut.clone())
    };
    // A connection that never says a word would hold up a crashing PostgreSQL for its whole authentication timeout.
    if silence.is_cancelled() {
        cut.cancelled().await;
        return Ok(());
    }
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, to_client), (from_server, mut to_server)) = (client.split(), server.split());
    tokio::select! {
        biased;
        () = silence.cancelled() => {}
        () = cut.cancelled() => return Ok(()),
        _ = tokio::io::copy(&mut from_client, &mut to_server) => return Ok(()),
        _ = relay_replies(from_server, to_client, &state) => return Ok(()),
    }
    // Neither side is told that the other has gone, so the server keeps whatever its client had locked.
    cut.cancelled().await;
    Ok(())
}

/// A statement's rows and completion are held back until `ReadyForQuery` tells whether its transaction has ended.
async fn relay_replies(server: ReadHalf<'_>, mut client: WriteHalf<'_>, state: &Mutex<State>) -> io::Result<()> {
    let (mut server, mut pending, mut has_result) = (BufReader::new(server), Vec::new(), false);
    loop {
        let (kind, length) = (server.read_u8().await?, server.read_u32().await?);
        let mut body = vec![0; length as usize - 4];
        server.read_exact(&mut body).await?;
        match kind {
            b'A' if state.lock().drops_notifications => continue,
            b'D' | b'C' => has_result = true,
            b'Z' if std::mem::take(&mut has_result) && body == b"I" => {
                let countdown = &mut state.lock().commits_until_loss;
                if countdown.take_if(|left| *left == 0).is_some() {
                    return Ok(());
                }
                *countdown = countdown.map(|left| left - 1);
            }
            _ => {}
        }
        pending.extend([&[kind][..], &length.to_be_bytes(), &body].concat());
        if !has_result || kind == b'E' {
            client.write_all(&std::mem::take(&mut pending)).await?;
        }
    }
}
