//! Carries sqlx's connections to the server, for checks that sqlx cannot make.
//!
//! sqlx takes neither a stream nor TLS settings of ours, and always trusts the machine's authorities. So it connects
//! to a Unix socket that serves only this process, and sees a failure as an error from the server.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixListener, UnixStream},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{
    address::Address,
    authentication::{Methods, read_message},
    errors::classify_at_connect,
    tls::Tls,
};
use crate::model::{Code, Error, Result};

/// As long as the pool waits for a connection.
const CONNECTING: Duration = Duration::from_secs(10);
/// The pause after a connection could not be accepted, as for lack of file descriptors.
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// Linux has sockets without a file, which need no writable folder and leave nothing behind.
const NEEDS_FOLDER: bool = !cfg!(target_os = "linux");

/// Where the relay leads, and what it demands there.
pub(super) struct Server {
    pub address: Address,
    pub tls: Option<Tls>,
    pub methods: Option<Methods>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Dropping it ends its connections.
pub(super) struct Relay {
    folder: PathBuf,
    _serving: AbortOnDropHandle<()>,
}

impl Relay {
    /// `port` is only part of the socket's name, as sqlx expects it.
    pub fn start(server: Server, port: u16) -> Result<Self> {
        let name = format!("wfms-{}", Uuid::now_v7().simple());
        let folder = if NEEDS_FOLDER { std::env::temp_dir().join(name) } else { format!("\0{name}").into() };
        let made = if NEEDS_FOLDER { fs::DirBuilder::new().mode(0o700).create(&folder) } else { Ok(()) };
        let listener = made
            .and_then(|()| UnixListener::bind(folder.join(format!(".s.PGSQL.{port}"))))
            .map_err(|error| Error::new(Code::Internal, format!("cannot open a Unix socket for its TLS: {error}")))?;
        Ok(Self { folder, _serving: AbortOnDropHandle::new(tokio::spawn(serve(listener, Arc::new(server)))) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if NEEDS_FOLDER {
            let _left_behind = fs::remove_dir_all(&self.folder);
        }
    }
}

async fn serve(listener: UnixListener, server: Arc<Server>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            // Another process could otherwise sign in with this one's client certificate.
            Ok((client, _)) if is_this_process(&client) => drop(connections.spawn(carry(client, server.clone()))),
            Ok(_) => {}
            Err(_) => sleep(ACCEPT_AGAIN).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

fn is_this_process(client: &UnixStream) -> bool {
    client.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed()))
}

/// Ends as soon as either side does, so that a silent server keeps nothing open.
async fn carry(mut client: UnixStream, server: Arc<Server>) -> io::Result<()> {
    let startup = read_message(&mut client).await?;
    let connected =
        timeout(CONNECTING, connect(&server)).await.unwrap_or_else(|_| Err(Error::unavailable("no answer")));
    let (mut from_server, mut to_server) = match connected {
        Ok(stream) => tokio::io::split(stream),
        Err(error) => return client.write_all(&error_response(&error)).await,
    };
    let (from_client, mut to_client) = client.split();
    let mut requests = startup.as_slice().chain(from_client);
    let answers = async {
        if let Some(methods) = &server.methods
            && let Err(error) = methods.supervise(&mut from_server, &mut to_client).await
        {
            return to_client.write_all(&error_response(&classify(error))).await;
        }
        tokio::io::copy(&mut from_server, &mut to_client).await.map(drop)
    };
    tokio::select! {
        // A server's last words say why it takes no more.
        biased;
        ended = answers => ended,
        ended = tokio::io::copy(&mut requests, &mut to_server) => ended.map(drop),
    }
}

async fn connect(server: &Server) -> Result<Box<dyn Stream>> {
    let (mut stream, name) = match &server.address {
        Address::Socket(path) => return Ok(Box::new(UnixStream::connect(path).await.map_err(classify)?)),
        Address::Tcp { host, port, name } => {
            (TcpStream::connect((host.as_str(), *port)).await.map_err(classify)?, name)
        }
    };
    stream.set_nodelay(true).map_err(classify)?;
    let Some(tls) = &server.tls else { return Ok(Box::new(stream)) };
    if !tls.direct && !offers_tls(&mut stream).await.map_err(classify)? {
        return if tls.required {
            Err(Error::invalid("the server does not support TLS"))
        } else {
            Ok(Box::new(stream))
        };
    }
    let name = ServerName::try_from(name.clone()).map_err(|error| Error::invalid(error.to_string()))?;
    let tls = tls.clone();
    let config =
        spawn_blocking(move || tls.config()).await.map_err(|error| Error::unavailable(error.to_string()))??;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(classify)?))
}

/// Reads exactly one byte, so that nothing sent before the handshake can pass for part of the session.
async fn offers_tls(stream: &mut TcpStream) -> io::Result<bool> {
    stream.write_all(&TLS_REQUEST).await?;
    match stream.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(io::Error::other("the server did not answer the request for TLS")),
    }
}

fn classify(error: io::Error) -> Error {
    classify_at_connect(error.into())
}

/// With a state that is classified as the error was.
fn error_response(error: &Error) -> Vec<u8> {
    let state = if error.code == Code::Invalid { "22023" } else { "08001" };
    let fields = format!("SFATAL\0VFATAL\0C{state}\0M{}\0\0", error.message.replace('\0', ""));
    [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat()
}
