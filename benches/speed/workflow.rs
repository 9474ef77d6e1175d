//! The workflow that the benchmarks run: each step replaces its state with random text and counts itself.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use wfms::{
    host::{Builder, Context, Host, Step, Workflow},
    model::{Filter, PageRequest},
    settings::Settings,
};

use crate::fixture::{Fixture, SITE, path};

pub static NO_JOURNAL: OnceLock<bool> = OnceLock::new();

#[derive(Default, Serialize, Deserialize)]
pub struct Bench {
    pub steps: usize,
    pub left: usize,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Save this many bytes.
    Write(usize),
    /// Run this many steps of 1 KB, then complete.
    Work(usize),
    /// Tell when the step begins, stay in it for a while, and tell when it ends.
    Stay(Duration),
}

/// Hears from each workflow's last step, by its first key.
#[derive(Clone)]
pub struct Finishes(pub std::sync::Arc<[mpsc::Sender<()>]>);

/// Hears when each cancel handler begins.
#[derive(Clone)]
pub struct Cancels(pub mpsc::Sender<Instant>);

/// Hears when each [`Message::Stay`] begins and ends.
#[derive(Clone)]
pub struct Stays(pub mpsc::Sender<Instant>);

/// Text that does not compress.
pub fn random_text(bytes: usize) -> String {
    let mut random = vec![0; bytes / 4 * 3];
    fastrand::Rng::new().fill(&mut random);
    BASE64_STANDARD.encode(random)
}

impl Bench {
    fn write(&mut self, bytes: usize) {
        self.steps += 1;
        self.text = random_text(bytes);
    }
}

impl Workflow for Bench {
    const NAME: &str = "bench";
    type Message = Message;
    type Reply = usize;

    async fn on_message(&mut self, cx: &mut Context, message: Message) -> Step<usize> {
        match message {
            Message::Write(bytes) => self.write(bytes),
            Message::Work(steps) => {
                self.left = steps;
                cx.run_on();
            }
            Message::Stay(time) => {
                let Stays(tell) = cx.get::<Stays>()?.clone();
                tell.send(Instant::now()).await?;
                self.steps += 1;
                tokio::time::sleep(time).await;
                tell.send(Instant::now()).await?;
            }
        }
        Ok(self.steps)
    }

    async fn on_run(&mut self, cx: &mut Context) -> Step {
        self.write(1024);
        self.left -= 1;
        if self.left > 0 {
            cx.run_on();
            return Ok(());
        }
        cx.complete();
        let (Ok(Finishes(workers)), Some((worker, _))) = (cx.get(), cx.instance().keys[0].split_once(':')) else {
            return Ok(());
        };
        Ok(workers[worker.parse::<usize>()?].send(()).await?)
    }

    async fn on_cancel(&mut self, cx: &mut Context) -> Step {
        Ok(cx.get::<Cancels>()?.0.send(Instant::now()).await?)
    }

    async fn on_timer(&mut self, cx: &mut Context, _name: &str) -> Step {
        self.write(100);
        cx.complete();
        Ok(())
    }
}

/// A host with connections of its own, as another process would have.
pub fn host(settings: Settings) -> Builder {
    Host::builder(settings, SITE, &path(0)).workflow::<Bench>()
}

pub fn settings(fixture: &Fixture) -> Settings {
    let mut settings = Settings::for_store(fixture.db.url());
    if NO_JOURNAL.get() == Some(&true) {
        settings.journal.keep = 0;
    }
    settings
}

/// The steps that the matching instances have counted, read back from the store.
pub async fn saved_steps(fixture: &Fixture, filter: &Filter) -> usize {
    let (mut steps, mut request) = (0, PageRequest::first(2000));
    loop {
        let page = fixture.providers.query.export(filter, request).await.unwrap();
        let states =
            page.items.iter().filter_map(|instance| serde_json::from_str(instance.state.as_ref()?.text()).unwrap());
        steps += states.map(|state: Bench| state.steps).sum::<usize>();
        request.after = page.next;
        if page.next.is_none() {
            return steps;
        }
    }
}
