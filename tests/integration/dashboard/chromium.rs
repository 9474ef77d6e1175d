//! A headless Chromium, driven through chromedriver.

use std::{os::unix::process::CommandExt, process::Command};

use fantoccini::{Client, ClientBuilder, Locator, elements::Element};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::{
    sys::signal::killpg,
    unistd::{Pid, geteuid},
};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{PATIENCE, Process, Signal, eventually, free_port};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // A name for this machine under which the browser does not trust plain HTTP, as it does on loopback.
    "--host-resolver-rules=MAP wfms.test 127.0.0.1",
    "--window-size=1400,900",
];

pub struct Chromium {
    pub client: Client,
    _driver: Driver,
}

/// chromedriver, in a process group that also holds the browser.
struct Driver {
    process: Process,
    _scratch: TempDir,
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGKILL);
    }
}

impl Chromium {
    pub async fn start() -> Self {
        let (port, scratch) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", scratch.path()).process_group(0);
        let driver = Driver { process: Process::spawn(&mut command), _scratch: scratch };
        driver.process.wait_for_output("started successfully").await;
        // Chromium refuses to run as root with its sandbox on.
        let flags: Vec<_> = FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox")).collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([("goog:chromeOptions".to_owned(), json!({"args": flags}))].into_iter().collect());
        Self { client: builder.connect(&format!("http://127.0.0.1:{port}")).await.unwrap(), _driver: driver }
    }

    pub async fn open(&self, url: &str) {
        self.client.goto(url).await.unwrap();
    }

    pub async fn click(&self, selector: &str) {
        self.find(Locator::Css(selector)).await.click().await.unwrap();
    }

    pub async fn follow(&self, text: &str) {
        self.find(Locator::LinkText(text)).await.click().await.unwrap();
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.find(Locator::Css(selector)).await.send_keys(text).await.unwrap();
    }

    /// Waits until an element that matches `selector` shows exactly `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let script =
            "return [...document.querySelectorAll(arguments[0])].some(e => e.innerText.trim() === arguments[1])";
        eventually(&format!("{selector} shows {text:?}"), || async {
            self.client.execute(script, vec![selector.into(), text.into()]).await.is_ok_and(|seen| seen == true)
        })
        .await;
    }

    async fn find(&self, locator: Locator<'_>) -> Element {
        let found = self.client.wait().at_most(PATIENCE).for_element(locator).await;
        found.unwrap_or_else(|error| panic!("no {locator:?}: {error}"))
    }
}
