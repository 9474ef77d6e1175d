//! The host processes of the fault run: the test program itself, started again with only [`main`] selected.
//!
//! Both kinds take `POST /post/KEY?id=ID` with a message, and answer with the place of its line or with a problem.

mod http;
mod library;

use std::net::Ipv4Addr;
use std::process::Command;

use axum::Router;
use serde::Deserialize;
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use wfms::Settings;

use crate::support::Wfms;

pub const SERVING: &str = "diary host is serving";
const PORT: &str = "DIARY_HOST_PORT";
const API_URL: &str = "DIARY_HOST_API_URL";
const TOKEN: &str = "DIARY_HOST_TOKEN";

/// With the URL of the API and a token, the host uses that; without, the library.
pub fn command(server: &Wfms, port: u16, api: Option<(&str, &str)>) -> Command {
    let mut command = server.command_of("/proc/self/exe");
    command.args(["--exact", "chaos::hosts::main", "--ignored", "--nocapture"]);
    command.env(PORT, port.to_string()).env("WFMS_CONFIG", server.settings_file());
    if let Some((url, token)) = api {
        command.env(API_URL, url).env(TOKEN, token);
    }
    command
}

#[derive(Deserialize)]
struct Options {
    id: Option<String>,
}

#[tokio::test]
#[ignore = "not a test: the program of the fault run's host processes"]
async fn main() {
    let Ok(port) = std::env::var(PORT) else { return };
    let (port, settings) = (port.parse().unwrap(), Settings::load().unwrap());
    wfms::logging::init(&settings.log);
    match std::env::var(API_URL) {
        Ok(url) => http::run(settings, port, url, std::env::var(TOKEN).unwrap()).await,
        Err(_) => library::run(settings, port).await,
    }
}

/// Serves until SIGTERM has come, `stopping` has run and the open requests are answered.
async fn serve(port: u16, routes: Router, stopping: impl Future<Output = ()> + Send + 'static) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    // In an overlapped recycle the old process and the new one share the port.
    socket.set_reuseaddr(true).and(socket.set_reuseport(true)).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, port).into()).unwrap();
    let listener = socket.listen(1024).unwrap();
    println!("{SERVING}");
    let stop = async move {
        terminate.recv().await;
        stopping.await;
    };
    axum::serve(listener, routes).with_graceful_shutdown(stop).await.unwrap();
}
