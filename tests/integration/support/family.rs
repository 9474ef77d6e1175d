//! A workflow that posts, spawns and writes down what it is told, and a pulling host process that runs it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use wfms::host::Builder;
use wfms::model::{Ending, OnParentEnd};
use wfms::provider::Providers;
use wfms::{Child, Context, Host, Settings, Step, StepError, Workflow};

use super::{Process, Wfms, detail};

const IS_HOST: &str = "FAMILY_HOST";

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Family {
    pub notes: Vec<String>,
    /// The key and the ending of each child that it has heard of, unless it only sums them.
    pub heard: Vec<(String, Ending)>,
    /// How many results it still waits for, and their sum so far.
    pub joining: Option<(u64, u64)>,
}

/// The reply is always the number of notes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Note(String),
    /// Notes the message's id.
    Tick,
    /// Notes the text, posts it to the key `sink`, and starts a child with the text as its key, which completes.
    Relay(String),
    /// Starts this many children, and completes with the sum of their results.
    Join(u64),
    /// Starts this many children that never end by themselves.
    Adopt(u64, OnParentEnd),
    Finish(u64),
    /// Stays in the step for this many milliseconds.
    Pause(u64),
    Reject(String),
    /// Asks for a retry each minute, three times at most.
    Fail,
}

impl Workflow for Family {
    const NAME: &str = "family";
    type Message = Errand;
    type Reply = usize;

    async fn on_message(&mut self, cx: &mut Context, errand: Errand) -> Step<usize> {
        let id = cx.id();
        match errand {
            Errand::Note(note) => self.notes.push(note),
            Errand::Tick => self.notes.extend(cx.message_id().map(str::to_owned)),
            Errand::Relay(note) => {
                cx.post::<Self>("sink", Errand::Note(note.clone())).start();
                cx.spawn::<Self>(&note, Errand::Finish(1));
                self.notes.push(note);
                // Long enough that faults often strike between a load and its save.
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..30))).await;
            }
            Errand::Join(count) => {
                self.joining = Some((count, 0));
                (1..=count).for_each(|n| _ = cx.spawn::<Self>(format!("{id}/{n}"), Errand::Finish(n)));
            }
            Errand::Adopt(count, what) => {
                (1..=count).for_each(|n| _ = cx.spawn::<Self>(format!("{id}/{n}"), Errand::Tick).on_parent_end(what));
            }
            Errand::Finish(result) => cx.complete_with(result),
            Errand::Pause(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
            Errand::Reject(_) => return Err(StepError::reject("unwanted", "it said so")),
            Errand::Fail => {
                return Err(StepError::retry("closed", cx.retries()).after(Duration::from_secs(60)).max_attempts(3));
            }
        }
        Ok(self.notes.len())
    }

    async fn on_child(&mut self, cx: &mut Context, child: Child) -> Step {
        let Some((left, sum)) = &mut self.joining else {
            self.heard.push((child.key.unwrap_or_default(), child.status));
            return Ok(());
        };
        (*left, *sum) = (*left - 1, *sum + child.result::<u64>()?);
        if *left == 0 {
            cx.complete_with(sum);
        }
        Ok(())
    }
}

impl Family {
    pub const SITE: &str = "home";
    pub const PATH: &str = "/families";

    pub fn host(settings: &Settings) -> Builder {
        Host::builder(settings, Self::SITE, Self::PATH).workflow::<Self>()
    }

    pub async fn read(store: &Providers, key: &str) -> Self {
        let state = detail(store, key).await.instance.state.unwrap();
        serde_json::from_str::<Option<Self>>(state.text()).unwrap().unwrap_or_default()
    }

    /// Starts a process that pulls, with the settings of `server`. SIGTERM shuts it down gracefully.
    pub async fn start_process(server: &Wfms) -> Process {
        let mut command = server.command_of("/proc/self/exe");
        command.args(["--exact", "support::family::main", "--ignored", "--nocapture"]);
        let process = Process::spawn(command.env(IS_HOST, "1").env("WFMS_CONFIG", server.settings_file()));
        process.wait_for_output("family host is pulling").await;
        process
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "not a test: the program of the host processes that tests start"]
async fn main() {
    if std::env::var(IS_HOST).is_ok() {
        let (mut terminate, settings) = (signal(SignalKind::terminate()).unwrap(), Settings::load().unwrap());
        wfms::logging::init(&settings.log);
        let host = Family::host(&settings).pull().start().await.unwrap();
        println!("family host is pulling");
        terminate.recv().await;
        host.shutdown().await;
    }
}
