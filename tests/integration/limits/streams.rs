//! Input whose length is not known beforehand: lines, files, chunked bodies and a host's answers.

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use wfms::api::limits::{BODY_BYTES, FIELD_BYTES, HEADER_BYTES, SMALL_BYTES};
use wfms::model::{
    Outcome, PageRequest,
    limits::{IMPORT_BYTES, IMPORT_FIELD_BYTES, REPLIES, STATE_BYTES},
};

use super::{MEMORY, assert_refusal, capped, letters};
use crate::api::client::{Api, finish_slowly};
use crate::support::{Answer, Database, MockHost, Output, PATIENCE, Process, Wfms, eventually, on_both_stores};

on_both_stores!(an_instance_with_many_large_replies_is_exported_and_imported_again);

const LINE_BYTES: usize = 64 << 20;
const FILE_BYTES: usize = 1 << 20;
const ANSWER_BYTES: usize = 64 << 10;
const ID: &str = "00000000-0000-4000-8000-000000000001";
const ORDER: &str = r#""site":"shop","path":"/","workflow":"order""#;

/// `start`, and spaces up to a length of `bytes`.
fn padded(start: &str, bytes: usize) -> String {
    format!("{start}{}", " ".repeat(bytes - start.len()))
}

/// A file whose first line is as large as a process may grow, but takes no room on the disk.
fn vast_file(wfms: &Wfms, second_line: &str) -> PathBuf {
    let path = wfms.folder().join("vast");
    File::create(&path).unwrap().write_all_at(format!("\n{second_line}\n").as_bytes(), MEMORY as u64).unwrap();
    path
}

#[tokio::test]
async fn a_line_is_read_at_its_limit_and_skipped_far_over() {
    let db = Database::sqlite();
    let wfms = capped(&db);
    let after_a_vast_line = async |command, line: &str| {
        let input = File::open(vast_file(&wfms, line)).unwrap();
        let output = Output::of(Process::start(wfms.command(&[command, "-"]).stdin(input))).await.exits_with(1);
        assert_refusal(&output.stderr, "line 1: it is longer than the limit of 64 MiB");
    };
    after_a_vast_line("import", &padded(&format!(r#"{{"id":"{ID}",{ORDER}}}"#), LINE_BYTES)).await;
    after_a_vast_line("suspend", ID).await;
    assert_eq!(wfms.run(&["show", ID, "--json"]).await.success().json()["command"]["action"], "suspend");

    let records = format!(r#"{{"id":[{}0]}}"#, r#"{"n":1},"#.repeat(1 << 20));
    assert_refusal(&wfms.run_with_input(&["delete", "-"], records).await.exits_with(1).stderr, "no instance id");
}

async fn an_instance_with_many_large_replies_is_exported_and_imported_again(db: Database) {
    const REPLY_BYTES: usize = LINE_BYTES / REPLIES;
    let reply = |number| format!(r#"{{"message_id":"m{number}","reply":"{}"}}"#, letters(REPLY_BYTES));
    let replies = format!("[{}]", (0..REPLIES).map(reply).collect::<Vec<_>>().join(","));
    assert!(replies.len() > LINE_BYTES);
    let api = Api::start_with(&db, capped(&db)).await;
    let line = format!(r#"{{"id":"{ID}",{ORDER},"replies":{replies}}}"#);
    api.operator.send(reqwest::Method::POST, "/v1/instances", line).await.expect(201);

    let shell = format!(
        "{0} export > all && {0} delete - < all && {0} import all && {0} export | cmp - all",
        env!("CARGO_BIN_EXE_wfms")
    );
    let mut capped_shell = api.wfms.command_of("prlimit");
    capped_shell.args([&format!("--data={MEMORY}"), "sh", "-c", &shell]);
    finish_slowly(Process::spawn(&mut capped_shell)).await.success();
    assert!(fs::read_to_string(api.wfms.folder().join("all")).unwrap().contains(&replies));
}

#[tokio::test]
async fn an_object_that_is_longer_than_any_export_is_skipped() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db);
    let file = File::create(wfms.folder().join("vast")).unwrap();
    file.write_all_at(b"{", 0).unwrap();
    file.write_all_at(format!("\n{{{ORDER}}}").as_bytes(), IMPORT_BYTES as u64 + 1).unwrap();
    let output = wfms.run(&["import", "vast"]).await.exits_with(1);
    assert_refusal(&output.stderr, "line 1: it is longer than the limit of 531 MiB");
    assert_refusal(&output.stdout, "1 imported");
}

#[tokio::test]
async fn a_settings_password_or_token_file_is_read_at_its_limit_and_refused_far_over() {
    let (db, host) = (Database::postgres().await, MockHost::start().await);
    db.open().await;
    let site = format!("[[site]]\nname = 'shop'\nurl = '{}'\ntoken_file = 'token'", host.url());
    let wfms = capped(&db).set("store.password_file", "password").toml(&site);
    let settings = fs::read_to_string(wfms.settings_file()).unwrap();
    let files = [("wfms.toml", settings.as_str()), ("password", "secret"), ("token", "secret")];
    let fill = || {
        for (name, text) in files {
            fs::write(wfms.folder().join(name), format!("{text}{}", "\n".repeat(FILE_BYTES - text.len()))).unwrap();
        }
    };
    for (name, _) in files {
        fill();
        fs::rename(vast_file(&wfms, ""), wfms.folder().join(name)).unwrap();
        let Output { status, stdout, stderr } = wfms.run(&["check"]).await;
        assert!(matches!(status.code(), Some(1 | 2)), "{name}: {status}");
        assert_refusal(&(stdout + &stderr), "is larger than the limit of 1 MiB");
    }
    fill();
    wfms.run(&["check"]).await.success();
    assert_eq!(host.probes()[0].headers["authorization"], "Bearer secret");
}

#[tokio::test]
async fn a_settings_file_full_of_mistakes_has_them_all_reported() {
    let db = Database::sqlite();
    let site =
        |number| format!("[[site]]\nname = 'shop-{number:05}'\nsocket = 'shop.sock'\ntokn_file = 'shop.token'\n");
    let count = FILE_BYTES / site(0).len() - 10;
    let wfms = capped(&db).toml(&(0..count).map(site).collect::<String>());
    let said = wfms.run(&["count"]).await.exits_with(2).stderr;
    assert_eq!(said.matches("unknown key").count(), count);
    assert_refusal(said.lines().next().unwrap(), "did you mean");
}

/// The answer to `head` and then `body`, which is sent only as far as the daemon takes it.
async fn exchange(api: &Api, head: &str, body: impl Iterator<Item = String>) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", api.wfms.api_port())).await.unwrap();
    let ((mut reader, mut writer), mut answer) = (stream.split(), Vec::new());
    let sending = async {
        for piece in std::iter::once(head.to_owned()).chain(body) {
            if writer.write_all(piece.as_bytes()).await.is_err() {
                break;
            }
        }
        tokio::time::sleep(PATIENCE).await;
    };
    tokio::select! {
        _closed_or_reset = reader.read_to_end(&mut answer) => String::from_utf8(answer).unwrap(),
        () = sending => panic!("the connection stays open"),
    }
}

/// Posts without saying how much is to come.
async fn post_chunks(api: &Api, path: &str, chunks: impl Iterator<Item = &str>) -> String {
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: wfms\r\nOrigin: http://wfms\r\nAuthorization: Bearer {}\r\nConnection: close\r\n\
         Content-Type: application/x-www-form-urlencoded\r\nTransfer-Encoding: chunked\r\n\r\n",
        api.operator.token
    );
    exchange(api, &head, chunks.chain([""]).map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len()))).await
}

#[tokio::test]
async fn a_request_is_taken_at_each_limit_and_an_endless_one_is_refused() {
    let db = Database::sqlite();
    let (api, more) = (Api::start_with(&db, capped(&db)).await, letters(SMALL_BYTES));
    let endless = || std::iter::repeat(more.as_str());

    let largest = format!("\"{}\"", letters(STATE_BYTES - 2));
    let both =
        format!(r#"{{"id":"{ID}",{ORDER},"state":{largest},"replies":[{{"message_id":"m","reply":{largest}}}]}}"#);
    let form = format!("token={}&next=/", api.viewer.token);
    for (path, body, status, limit) in [
        ("/v1/bulk", padded(r#"{"action":"delete","filter":{"site":"none"}}"#, FIELD_BYTES), "202", BODY_BYTES),
        ("/sign-in", padded(&form, SMALL_BYTES), "303", SMALL_BYTES),
    ] {
        let refusal = post_chunks(&api, path, endless()).await;
        assert_refusal(&refusal, "HTTP/1.1 413");
        assert_refusal(&refusal, &format!("over {limit} bytes"));
        let chunks = body.as_bytes().chunks(50_000).map(|chunk| str::from_utf8(chunk).unwrap());
        let answer = post_chunks(&api, path, chunks).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    for body in [both, padded(&format!("{{{ORDER}}}"), IMPORT_FIELD_BYTES)] {
        api.operator.send(reqwest::Method::POST, "/v1/instances", body).await.expect(201);
    }
    let exported = api.operator.get("/v1/export").await.text;
    assert!(exported.contains(&format!(r#""reply":{largest}}}],"state":{largest}"#)));

    let head = "GET /healthz HTTP/1.1\r\nHost: wfms\r\nConnection: close\r\nPadding: x";
    assert_refusal(&exchange(&api, head, endless().map(str::to_owned)).await, "HTTP/1.1 431");
    let longest = padded(head, HEADER_BYTES - 4) + "\r\n\r\n";
    assert!(exchange(&api, &longest, std::iter::empty()).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_hosts_answer_is_read_up_to_its_limit_and_an_endless_one_no_further() {
    let (db, host) = (Database::sqlite(), MockHost::start().await);
    let problem = r#""code":"sold-out"}"#;
    host.answer(Answer::status(409).body(padded("{", ANSWER_BYTES - problem.len()) + problem));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let endless = async |uri: axum::http::Uri| {
        let status = if uri.path().starts_with("/good") { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
        let pieces = futures_util::stream::repeat(Ok::<_, Infallible>(Bytes::from(letters(ANSWER_BYTES))));
        (status, Body::from_stream(pieces))
    };
    let serving = axum::serve(listener, axum::Router::new().fallback(endless));
    let _serving = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));
    let wfms = capped(&db).set("dispatch.max_attempts", 1).site("shop", host.url()).site("endless", url);
    let api = Api::start_with(&db, wfms).await;

    for (site, path, outcome, code) in [
        ("endless", "/bad", Outcome::Failed, json!("http-500")),
        ("endless", "/good", Outcome::Failed, json!("not-applied")),
        ("shop", "/", Outcome::Failed, json!("sold-out")),
    ] {
        let id = api.import(json!({"site": site, "path": path})).await;
        api.command(&id, json!({"action": "suspend"})).await.expect(202);
        let history = async || api.providers.query.history(id.parse().ok(), PageRequest::first(1)).await.unwrap().items;
        eventually("the command ends", || async { !history().await.is_empty() }).await;
        assert_eq!((history().await[0].outcome, &api.show(&id).await["error"]["code"]), (outcome, &code));
    }
}
