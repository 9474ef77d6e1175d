//! The API's socket: TLS, socket activation, a port that is taken, and the drain.

use std::{fs, net::TcpListener, os::fd::OwnedFd, process::Stdio};

use reqwest::{Certificate, Method};
use serde_json::json;

use super::client::{Api, Client, Reply, http, new_lock};
use crate::support::{Answer, Database, MockHost, Output, Process, Signal, Wfms, eventually};

/// Writes a new self-signed certificate and its key, and returns the certificate.
fn issue(wfms: &Wfms) -> Certificate {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let as_saved_on_windows = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    fs::write(wfms.folder().join("cert.pem"), as_saved_on_windows(issued.cert.pem())).unwrap();
    fs::write(wfms.folder().join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    Certificate::from_der(issued.cert.der()).unwrap()
}

#[tokio::test]
async fn a_reload_brings_in_a_new_certificate_and_a_bad_one_leaves_the_old() {
    let db = Database::sqlite();
    let wfms = Wfms::new(&db).set("api.cert_file", "cert.pem").set("api.key_file", "key.pem");
    let served_with = async |certificate: &Certificate| {
        let client = http().tls_certs_only([certificate.clone()]).build().unwrap();
        let reply = Reply::to(client.get(format!("https://127.0.0.1:{}/readyz", wfms.api_port()))).await;
        reply.is_ok_and(|reply| reply.status == 200)
    };
    assert!(wfms.run(&["serve"]).await.exits_with(2).stderr.contains("cert.pem cannot be read"));

    let first = issue(&wfms);
    let first_key = fs::read(wfms.folder().join("key.pem")).unwrap();
    let daemon = wfms.serve().await;
    assert!(served_with(&first).await);
    assert!(Reply::to(Client::new(&wfms.api_url(), "").request(Method::GET, "/healthz")).await.is_err());

    let second = issue(&wfms);
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_output("settings reloaded").await;
    assert!(served_with(&second).await && !served_with(&first).await);

    fs::write(wfms.folder().join("key.pem"), first_key).unwrap();
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_output("key.pem cannot be used with the certificate").await;
    assert!(served_with(&second).await);
}

/// Starts the daemon as systemd does, with `socket` as its file 3.
fn activate(wfms: &Wfms, socket: &TcpListener) -> Process {
    let mut command = wfms.command_of("bash");
    command.args(["-c", r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" serve 3<&0 </dev/null"#, env!("CARGO_BIN_EXE_wfms")]);
    Process::start(command.stdin(OwnedFd::from(socket.try_clone().unwrap())))
}

#[tokio::test]
async fn with_socket_activation_a_restart_refuses_no_request() {
    let db = Database::sqlite();
    let (wfms, socket) = (Wfms::new(&db), TcpListener::bind("127.0.0.1:0").unwrap());
    let token = wfms.run(&["token", "create", "ada", "--role", "viewer"]).await.success().stdout;
    let url = format!("http://{}/v1/queue", socket.local_addr().unwrap());
    let client = http().pool_max_idle_per_host(0).build().unwrap();
    let ask = async || Reply::to(client.get(&url).bearer_auth(token.trim())).await.unwrap().expect(200);

    let restarts = async {
        for _ in 0..3 {
            let daemon = activate(&wfms, &socket);
            daemon.wait_for_output("daemon started").await;
            ask().await;
            daemon.signal(Signal::SIGTERM);
            assert!(daemon.wait_exit().await.success());
        }
    };
    let asking = async {
        loop {
            ask().await;
        }
    };
    tokio::select! { () = restarts => {}, () = asking => {} }
}

#[tokio::test]
async fn every_socket_that_is_passed_is_served() {
    let db = Database::sqlite();
    let (wfms, sockets) = (Wfms::new(&db), [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
    let [first, second] = sockets.each_ref().map(|socket| OwnedFd::from(socket.try_clone().unwrap()));
    let mut command = wfms.command_of("bash");
    let script = r#"LISTEN_FDS=2 LISTEN_PID=$$ exec "$0" serve 3<&0 4>&1 </dev/null >/dev/null"#;
    command.args(["-c", script, env!("CARGO_BIN_EXE_wfms")]).stdin(first).stdout(second).stderr(Stdio::null());
    let _daemon = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    for socket in sockets {
        Client::new(&format!("http://{}", socket.local_addr().unwrap()), "").get("/healthz").await.expect(200);
    }
}

#[tokio::test]
async fn a_passed_socket_beyond_loopback_needs_tls_too() {
    let db = Database::sqlite();
    let daemon = activate(&Wfms::new(&db), &TcpListener::bind("0.0.0.0:0").unwrap());
    assert!(Output::of(daemon).await.exits_with(2).stderr.contains("beyond loopback"));
}

#[tokio::test]
async fn a_draining_daemon_serves_its_hosts_and_then_leaves_the_port_to_the_next() {
    let (db, host) = (Database::sqlite(), MockHost::start().await);
    host.answer(Answer::ok().held());
    let api = Api::start_with(&db, Wfms::new(&db).site("shop", host.url()).set("shutdown.timeout", "5m")).await;
    let id = api.import(json!({})).await;
    api.command(&id, json!({"action": "suspend"})).await.expect(202);
    host.wait_for_requests(1).await;

    api.daemon.signal(Signal::SIGTERM);
    let next = api.wfms.serve().await;
    assert!(next.output().contains("port is taken"));
    eventually("it is no longer ready", || async { api.host.get("/readyz").await.status == 503 }).await;
    api.host.put(&new_lock(), json!({"owner": api.owner().await, "instance": id, "for": "control"})).await.expect(200);

    host.release();
    assert!(api.daemon.wait_exit().await.success());
    next.wait_for_output("the API is listening").await;
    let fresh = Client::new(&api.viewer.url, &api.viewer.token);
    assert_eq!(fresh.get(&format!("/v1/instances/{id}")).await.expect(200)["status"], "suspended");
}
