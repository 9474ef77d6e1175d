//! The ways to a site: HTTPS, a Unix socket, a bearer token, and connections that are kept.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::serve::Listener;
use rustls::{ServerConfig, crypto::CryptoProvider};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use wfms::model::{Operation, Request};

use super::rig::{Store, order, shop};
use crate::support::{Database, MockHost, Process, Signal, Wfms, Worker};

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// A host that speaks HTTPS, and its certificate in PEM.
async fn https_host() -> (MockHost, String) {
    wfms::tls::install_provider();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    (MockHost::serve(TlsListener(listener, Arc::new(config).into()), url), made.cert.pem())
}

#[tokio::test]
async fn https_trusts_only_the_ca_file_and_a_reload_reads_it_again() {
    let db = Database::sqlite();
    let (store, (host, own), (_, foreign)) = (Store::open(&db).await, https_host().await, https_host().await);
    let host = host.with(Worker::of(&db).await);
    let wfms = Wfms::new(&db).site("shop", host.url()).toml("ca_file = 'ca.pem'").set("dispatch.max_attempts", 1);
    fs::write(wfms.folder().join("ca.pem"), foreign).unwrap();
    let id = store.suspend_new(&order(), 1).await;
    let daemon = wfms.serve().await;
    let error = store.wait_for_failure().await;
    assert!(error.code == "unreachable" && error.message.contains("certificate"), "{error:?}");

    // As Notepad saves it.
    fs::write(wfms.folder().join("ca.pem"), format!("\u{feff}{}", own.replace('\n', "\r\n"))).unwrap();
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_output("settings reloaded").await;
    store.enqueue(&Request::new(Operation::Retry, "test"), &id).await;
    store.wait_until_empty().await;
    assert_eq!((host.requests().len(), store.errors().await), (1, vec![]));
}

#[tokio::test]
async fn a_site_is_reached_through_a_unix_socket_with_its_token() {
    let db = Database::sqlite();
    let store = Store::open(&db).await;
    let wfms = Wfms::new(&db).toml("[[site]]\nname = 'shop'\nsocket = 'shop.sock'\ntoken_file = 'token'");
    let wfms = wfms.set("log.level", "trace");
    let host = MockHost::start_on_socket(&wfms.folder().join("shop.sock")).with(Worker::of(&db).await);
    fs::write(wfms.folder().join("token"), "s3cret\r\n").unwrap();
    store.suspend_new(&order(), 1).await;
    let daemon = wfms.serve().await;
    store.wait_for_applied(1).await;
    assert_eq!(host.requests()[0].headers["authorization"], "Bearer s3cret");
    assert!(!daemon.output().contains("s3cret"));
}

#[tokio::test]
async fn plain_http_works_on_a_machine_without_ca_certificates() {
    let db = Database::sqlite();
    let (store, _host, wfms) = shop(&db).await;
    store.suspend_new(&order(), 1).await;
    let nowhere = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| (name, wfms.folder().join("none")));
    let daemon = Process::spawn(wfms.command(&["serve"]).envs(nowhere));
    daemon.wait_for_output("daemon started").await;
    store.wait_for_applied(1).await;
}

#[tokio::test]
async fn every_site_with_an_unusable_file_is_named_at_the_start() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db).site("shop", "https://127.0.0.1:1").toml("ca_file = 'wfms.toml'");
    let wfms = wfms.site("depot", "http://127.0.0.1:1").toml("token_file = 'missing'");
    let said = wfms.run(&["serve"]).await.exits_with(2).stderr;
    assert!(said.contains(r#"ca_file of site "shop": must hold certificates"#), "{said}");
    assert!(said.contains(r#"token_file of site "depot""#), "{said}");
}

/// Answers the first request of each connection, and closes the connection on the second.
async fn answer_once_per_connection(listener: TcpListener, worker: Arc<Worker>, closed: tokio::sync::mpsc::Sender<()>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        let (mut stream, closed) = (BufReader::new(listener.accept().await.unwrap().0), closed.clone());
        let worker = worker.clone();
        connections.spawn(async move {
            let mut request = Vec::new();
            stream.read_until(b'}', &mut request).await.unwrap();
            let instance = String::from_utf8(request).unwrap().split('/').nth(3).unwrap().parse().unwrap();
            worker.obey(instance, "suspend").await.unwrap();
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            if stream.read_until(b'}', &mut Vec::new()).await.is_ok_and(|length| length > 0) {
                closed.send(()).await.unwrap();
            }
        });
    }
}

#[tokio::test]
async fn f19_a_connection_closed_as_it_is_reused_costs_no_attempt() {
    let db = Database::sqlite();
    let (store, listener) = (Store::open(&db).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let wfms = Wfms::new(&db).site("shop", format!("http://{}", listener.local_addr().unwrap()));
    let wfms = wfms.set("dispatch.max_attempts", 1).set("dispatch.concurrency", 8);
    let (closed, closings) = tokio::sync::mpsc::channel(100);
    tokio::spawn(answer_once_per_connection(listener, Arc::new(Worker::of(&db).await), closed));
    store.suspend_new(&order(), 100).await;
    let _daemon = wfms.serve().await;
    store.wait_for_applied(100).await;
    assert!(!closings.is_empty(), "no connection was reused");
}
