//! Clients that send too much, too slowly or too many at once.

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use wfms::{
    api::limits::*,
    model::limits::{IMPORT_BYTES, IMPORT_FIELD_BYTES, NESTING, STATE_BYTES},
};

use super::client::{Api, Client, Reply, new_lock};
use crate::support::{Database, PATIENCE, eventually};

/// A connection on which `start` has been sent.
async fn connection(api: &Api, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", api.wfms.api_port())).await.unwrap();
    stream.write_all(start.as_bytes()).await.unwrap();
    stream
}

fn head(api: &Api, line: &str, header: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: wfms\r\nAuthorization: Bearer {}\r\n{header}\r\n\r\n", api.operator.token)
}

/// All that the daemon sends until it closes the connection.
async fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _reset = timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.expect("the connection stays open");
    String::from_utf8_lossy(&bytes).into_owned()
}

async fn import_state(api: &Api, state: &str) -> Reply {
    let id = uuid::Uuid::now_v7();
    let body = format!(r#"{{"id": "{id}", "site": "shop", "path": "/", "workflow": "order", "state": {state}}}"#);
    api.operator.send(Method::POST, "/v1/instances", body).await
}

fn text_of(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes - 2))
}

#[tokio::test]
async fn a_body_is_taken_up_to_each_limit_and_refused_past_it() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));

    for fields in ["@", r#"0, "replies": [{"message_id": "m", "reply": @}]"#, r#"0, "properties": {"p": @}"#] {
        import_state(&api, &fields.replace('@', &nested(NESTING))).await.expect(201);
        let deeper = import_state(&api, &fields.replace('@', &nested(NESTING + 1))).await;
        assert!(deeper.problem(413, "too-large").contains("nested"), "{fields}");
    }
    assert!(import_state(&api, &text_of(STATE_BYTES + 1)).await.problem(413, "too-large").contains("the state"));
    let wide = format!("0, \"properties\": {{\"p\": [{}0]}}", "0,".repeat(IMPORT_FIELD_BYTES / 2));
    assert!(import_state(&api, &wide).await.problem(413, "too-large").contains("apart from state"));

    for (route, limit) in [("POST /v1/instances", IMPORT_BYTES), ("POST /v1/bulk", BODY_BYTES)] {
        let announced = head(&api, route, &format!("Content-Length: {}", limit + 1));
        assert!(rest(connection(&api, &announced).await).await.starts_with("HTTP/1.1 413"));
    }
    let long_header = head(&api, "GET /healthz", &format!("Padding: {}", "x".repeat(HEADER_BYTES)));
    assert!(rest(connection(&api, &long_header).await).await.starts_with("HTTP/1.1 431"));
    for not_json in [&b""[..], b"[]", b"{\"site\": ", b"{\"site\": \"\xff\"}"] {
        api.operator.send(Method::POST, "/v1/instances", not_json).await.problem(400, "invalid");
    }
}

#[tokio::test]
async fn stalled_clients_are_dropped_and_their_memory_is_freed_while_others_are_served() {
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let large = import_state(&api, &text_of(STATE_BYTES)).await.expect(201);
    let show = head(&api, &format!("GET /v1/instances/{}", large["id"].as_str().unwrap()), "Accept: */*");
    let mut not_reading = connection(&api, &show).await;
    not_reading.read_u8().await.unwrap();

    let (silent, mid_header) = (connection(&api, "").await, connection(&api, "GET /healthz HT").await);
    let mid_form = connection(&api, &head(&api, "POST /sign-in", "Content-Length: 10")).await;
    let upload = head(&api, "POST /v1/instances", &format!("Content-Length: {BODY_BYTES}"));
    let uploads = join_all((0..=BUFFERED_BYTES / BODY_BYTES).map(|_| connection(&api, &upload))).await;
    import_state(&api, "1").await.expect(201);

    let answers = join_all(uploads.into_iter().map(rest)).await;
    let count = |status| answers.iter().filter(|answer| answer.starts_with(&format!("HTTP/1.1 {status}"))).count();
    assert_eq!((count(503), count(408)), (1, BUFFERED_BYTES / BODY_BYTES), "{answers:?}");
    assert_eq!((rest(silent).await, rest(mid_header).await), (String::new(), String::new()));
    assert!(rest(mid_form).await.starts_with("HTTP/1.1 408"));
    // A write to a connection that the daemon has closed is answered with a reset.
    let not_reading = &not_reading;
    eventually("the reader is dropped", || async move { not_reading.try_write(b"\r\n").is_err() }).await;
    import_state(&api, &text_of(STATE_BYTES)).await.expect(201);
}

#[tokio::test]
async fn a_connection_past_the_limit_is_refused_but_silent_ones_shut_nobody_out() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let health = async || Reply::to(Client::new(&api.host.url, "").request(Method::GET, "/healthz")).await;

    // On a slow machine the first may be dropped as idle before the last is open, so it goes on until one is refused.
    let mut busy = Vec::new();
    let refusal = loop {
        assert!(busy.len() <= 3 * CONNECTIONS, "no connection was refused");
        let mut stream = connection(&api, "GET /healthz HTTP/1.1\r\nHost: wfms\r\n\r\n").await;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        if &status != b"HTTP/1.1 200" {
            break rest(stream).await;
        }
        busy.push(stream);
    };
    assert!(busy.len() >= CONNECTIONS && refusal.contains("limit of 1024 connections"), "{} {refusal}", busy.len());
    drop(busy);
    eventually("there is room again", || async { health().await.is_ok_and(|reply| reply.status == 200) }).await;

    let mut silent = Vec::new();
    for _ in 0..CONNECTIONS {
        silent.push(connection(&api, "").await);
    }
    eventually("a client is served", || async { health().await.is_ok_and(|reply| reply.status == 200) }).await;
}

#[tokio::test]
async fn a_waiter_past_the_limit_is_refused_at_once() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let db = Database::sqlite();
    let api = Api::start(&db).await;
    let (owner, held, free) = (api.owner().await, api.import(json!({})).await, api.import(json!({})).await);
    let ask = async |id: &str| {
        let request = json!({"owner": owner, "instance": id, "on_locked": "basic-retry", "lock_wait": "10m"});
        api.host.put(&new_lock(), request).await
    };
    ask(&held).await.expect(200);

    let mut waiters: FuturesUnordered<_> = (0..=WAITERS).map(|_| ask(&held)).collect();
    let detail = waiters.next().await.unwrap().problem(409, "locked");
    assert!(detail.contains("512 lock requests are waiting"), "{detail}");
    ask(&free).await.expect(200);

    drop(waiters);
    let brief = json!({"owner": owner, "instance": held, "on_locked": "basic-retry", "lock_wait": "1ms"});
    eventually("those who went away no longer count", || async {
        !api.host.put(&new_lock(), brief.clone()).await.problem(409, "locked").contains("waiting")
    })
    .await;
}
