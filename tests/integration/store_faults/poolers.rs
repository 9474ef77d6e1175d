//! Errors that a pooler makes up, which say nothing of what the server has done.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use url::Url;
use wfms::model::Code;

use super::steps::*;
use crate::support::Database;

/// Passes everything on, but can put an error in place of the server's next answer.
struct Pooler {
    db: Database,
    next_error: Arc<Mutex<Option<Vec<u8>>>>,
}

impl Pooler {
    async fn before(db: &Database) -> Self {
        let (mut url, listener) = (Url::parse(db.url()).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let server = url.socket_addrs(|| Some(5432)).unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let pooler = Self { db: Database::at(url), next_error: Arc::default() };
        let next_error = pooler.next_error.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(pass_on(client, TcpStream::connect(&*server).await.unwrap(), next_error.clone()));
            }
        });
        pooler
    }

    fn fail_next(&self, severity: &str, state: &str, message: &str) {
        let fields = format!("S{severity}\0C{state}\0M{message}\0\0");
        *self.next_error.lock() =
            Some([b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat());
    }
}

async fn pass_on(client: TcpStream, server: TcpStream, next_error: Arc<Mutex<Option<Vec<u8>>>>) -> std::io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    let mut answer = Vec::new();
    while from_server.read_buf(&mut answer).await? > 0 {
        let error = next_error.lock().take();
        if let Some(error) = error {
            return to_client.write_all(&error).await;
        }
        to_client.write_all(&std::mem::take(&mut answer)).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_poolers_refusal_is_waited_out_unless_it_is_of_the_credentials() {
    let db = Database::postgres().await;
    let pooler = Pooler::before(&db).await;
    for (message, code) in [
        ("Max client connections reached", Code::Unavailable),
        ("Couldn't connect to compute node", Code::Unavailable),
        ("Tenant or user not found", Code::Unauthorized),
        ("password authentication failed for user 'wfms'", Code::Unauthorized),
    ] {
        pooler.fail_next("FATAL", "XX000", message);
        assert_eq!(pooler.db.try_open().await.err().map(|error| error.code), Some(code), "{message}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_error_that_may_follow_the_commit_does_not_deny_it() {
    let db = Database::postgres().await;
    let (direct, pooler) = (db.open().await, Pooler::before(&db).await);
    let store = pooler.db.open().await;
    for (severity, code) in [("ERROR", "XX000"), ("FATAL", "XX000"), ("FATAL", "28000"), ("PANIC", "XX001")] {
        let (id, owner) = (add(&direct, 1).await[0], owner(&direct).await);
        // The first save prepares the statement, so that the second is a single exchange.
        step(&store, owner, id, &1).await.unwrap();
        let save = save_of(&take(&direct, &lock_request(owner, id)).await.unwrap(), &2);
        pooler.fail_next(severity, code, "the server has gone");
        let saved = store.store.save(&save).await.map(drop).map_err(|error| error.code);
        assert_eq!(saved, Err(Code::Unavailable), "{severity} {code}");
        assert_eq!(state(&direct, id).await, "2");
    }
}
