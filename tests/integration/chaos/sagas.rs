//! The procedures of the fault run. Hosts in Rust, Python and TypeScript share their instances.
//!
//! A saga draws random numbers in steps and posts each to its own tally, so a result that changed would show there.

use std::time::{Duration, Instant};

use fastrand::Rng;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wfms::host::Builder;
use wfms::model::{Code, Filter, PageRequest};
use wfms::provider::Providers;
use wfms::{Context, Host, Post, Procedure, ProcedureContext, Settings, Step, Workflow};

use super::balancer::Caller;
use super::record::Journey;
use crate::support::PATIENCE;

const SITE: &str = "sagas";
pub const DRAWS: usize = 3;

pub fn host(settings: &Settings) -> Builder {
    Host::builder(settings, SITE, "/").procedure::<Saga>().procedure::<Echo>().workflow::<Tally>().pull()
}

struct Saga;

impl Procedure for Saga {
    const NAME: &str = "saga";
    type Input = String;
    type Output = Vec<u32>;

    async fn run(cx: &ProcedureContext, key: String) -> Step<Vec<u32>> {
        let mut drawn = Vec::new();
        for _ in 0..DRAWS {
            drawn.push(cx.step("draw", draw, ()).undo(async |_| draw(()).await.map(drop)).await?);
            cx.post(Post::of::<Tally>(&key, drawn[drawn.len() - 1])?.start().clone()).await?;
        }
        let (echoed, _): (_, Value) = tokio::try_join!(cx.child::<Echo>("echo", drawn[0]), cx.receive("go"))?;
        cx.sleep("rest", Duration::from_millis(200)).await?;
        Ok([drawn, vec![echoed]].concat())
    }
}

/// Long enough that faults often strike while it runs.
async fn draw((): ()) -> Step<u32> {
    sleep(Duration::from_millis(fastrand::u64(..100))).await;
    Ok(fastrand::u32(..))
}

struct Echo;

impl Procedure for Echo {
    const NAME: &str = "echo";
    type Input = u32;
    type Output = u32;

    async fn run(_: &ProcedureContext, number: u32) -> Step<u32> {
        Ok(number)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    numbers: Vec<u32>,
}

impl Workflow for Tally {
    const NAME: &str = "tally";
    type Message = u32;
    type Reply = ();

    async fn on_message(&mut self, _: &mut Context, number: u32) -> Step {
        self.numbers.push(number);
        Ok(())
    }
}

/// Starts one saga after another until `stop`, and asks for some to be canceled. Gives their keys, and which those were.
pub async fn keep_starting(daemons: &Caller, mut rng: Rng, stop: &CancellationToken) -> Vec<(String, bool)> {
    let mut started = Vec::new();
    while !stop.is_cancelled() {
        let (key, cancels) = (format!("saga-{}", started.len()), rng.u8(..4) == 0);
        for (message, id) in [(&*key, "start"), ("go", "go"), ("go", "go")] {
            let post = json!({"workflow": "saga", "site": SITE, "path": "/", "key": key, "start": id == "start", "id": id, "message": message});
            let since = Instant::now();
            for earlier in (0..).take_while(|_| since.elapsed() < PATIENCE) {
                let answer = daemons.call_after(earlier, Method::POST, "/v1/messages", &post).await;
                if !answer.is_err_and(|error| error.code == Code::Unavailable) {
                    break;
                }
            }
        }
        sleep(Duration::from_millis(rng.u64(100..400))).await;
        if cancels {
            let cancel = json!({"action": "cancel", "filter": {"workflow": "saga", "key": key}});
            let _either = daemons.call(Method::POST, "/v1/bulk", &cancel).await;
        }
        started.push((key, cancels));
    }
    started
}

/// Reads the sagas once all have finished and every tally is made, or when patience ends.
pub async fn read(store: &Providers, started: Vec<(String, bool)>) -> Vec<Journey> {
    let since = Instant::now();
    loop {
        let all = Filter { site: Some(SITE.to_owned()), ..Filter::default() };
        let all = store.query.export(&all, PageRequest::first(100_000)).await.unwrap().items;
        let named = |workflow, key: &String| all.iter().find(|it| it.workflow == workflow && it.keys.contains(key));
        let journey = |(key, may_be_canceled): &(String, bool)| {
            let (saga, tally) = (json!(named("saga", key)), json!(named("tally", key)));
            Journey {
                key: key.clone(),
                may_be_canceled: *may_be_canceled,
                status: serde_json::from_value(saga["status"].clone()).ok(),
                results: saga["state"]["results"].as_object().cloned().unwrap_or_default(),
                result: saga["result"].clone(),
                tally: tally["state"]["numbers"].as_array().cloned().unwrap_or_default(),
            }
        };
        let journeys: Vec<_> = started.iter().map(journey).collect();
        let is_over =
            |it: &Journey| it.status.is_some_and(|it| it.is_finished()) && it.tally.len() >= it.count("post:");
        if journeys.iter().all(is_over) || since.elapsed() > PATIENCE {
            return journeys;
        }
        sleep(Duration::from_millis(200)).await;
    }
}
