//! Procedures in Rust, and the Python and TypeScript libraries through a daemon.

use std::time::{Duration, Instant};

use serde_json::Value;
use wfms::{
    Client, Post, Procedure, ProcedureContext, Step,
    model::{Filter, PageRequest, Status},
};

use crate::{
    figures::Figure,
    fixture::{Fixture, Kind, sized, until},
    hosts::{in_parallel, rounds},
    support::{Language, PATIENCE, Process, Wfms},
    workflow::{host, random_text, settings},
};

/// Runs so many steps, whose values have so many bytes.
struct Steps;

impl Procedure for Steps {
    const NAME: &str = "steps";
    type Input = (usize, usize);
    type Output = ();

    async fn run(cx: &ProcedureContext, (steps, bytes): (usize, usize)) -> Step {
        for _ in 0..steps {
            cx.step("step", async |bytes| Ok(random_text(bytes)), bytes).await?;
        }
        Ok(())
    }
}

async fn complete(client: &Client, key: String, input: (usize, usize)) {
    client.post(&Post::starting::<Steps>(&key, input).unwrap()).await.unwrap();
    assert_eq!(client.result("steps", &key, 10 * PATIENCE).await.unwrap().unwrap().status, Status::Completed);
}

/// The steps that the store has recorded, and the calls that counters have counted.
async fn recorded(fixture: &Fixture) -> usize {
    let (mut total, mut request) = (0, PageRequest::first(1000));
    loop {
        let page = fixture.providers.query.export(&Filter::default(), request).await.unwrap();
        for instance in page.items {
            let state: Value = serde_json::from_str(instance.state.unwrap().text()).unwrap();
            let results = state["results"].as_object().into_iter().flat_map(|results| results.keys());
            total += results.filter(|name| name.starts_with("step:")).count()
                + state["count"].as_u64().unwrap_or(0) as usize;
        }
        request.after = page.next;
        if page.next.is_none() {
            return total;
        }
    }
}

/// Procedures of this many steps of 1 KB, started and awaited, 16 at a time.
pub async fn in_rust(kind: Kind, steps: usize) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let _host = host(settings(&fixture)).procedure::<Steps>().pull().start().await.unwrap();
    let client = Client::connect(settings(&fixture)).await.unwrap();
    let (workflows, took) = in_parallel(|worker| {
        let client = client.clone();
        async move {
            let mut workflows = 0;
            for round in rounds() {
                complete(&client, format!("{worker}:{round}"), (steps, 1000)).await;
                workflows += 1;
            }
            workflows
        }
    })
    .await;
    assert_eq!(recorded(&fixture).await, workflows * steps);
    vec![Figure::rate("steps", workflows * steps, took), Figure::rate("workflows", workflows, took)]
}

/// The rate is the same at any length if the time is linear.
pub async fn long_in_rust(kind: Kind) -> Vec<Figure> {
    let (fixture, mut figures) = (Fixture::new(kind).await, Vec::new());
    let host = host(settings(&fixture)).procedure::<Steps>().pull().start().await.unwrap();
    for steps in [1_000, 10_000, 100_000].map(sized) {
        let started = Instant::now();
        complete(&host.client(), steps.to_string(), (steps, 10)).await;
        figures.push(Figure::rate(&format!("steps, of {steps}"), steps, started.elapsed()));
    }
    assert_eq!(recorded(&fixture).await, sized(111_000));
    figures
}

/// What a library's `load` program is to do: its workload, the count, the unit of the figure, and the steps or calls in each.
pub type Load = (&'static str, usize, &'static str, usize);

pub const STEPS: &[Load] = &[("steps", 480, "steps", 100)];
pub const CALLS: &[Load] = &[("calls", 10_000, "calls", 1)];
pub const SHORT: &[Load] = &[("short", 4_000, "workflows", 3)];
pub const LONG: &[Load] = &[("long", 1_000, "steps, of 1000", 1), ("long", 10_000, "steps, of 10000", 1)];

/// The host and the sender are processes of their own, and share one daemon.
pub async fn through_library(kind: Kind, language: Language, loads: &[Load]) -> Vec<Figure> {
    language.prepare().await;
    let fixture = Fixture::new(kind).await;
    let wfms = Wfms::new(&fixture.db);
    let token = wfms.run(&["token", "create", "bench", "--role", "host"]).await.success().stdout;
    let _daemon = wfms.serve().await;
    let folder = format!("benches/speed/{language:?}").to_lowercase();
    let command = |program| language.command(&format!("{folder}/{program}"), &wfms.api_url(), token.trim());
    let host = Process::spawn(&mut command("host"));
    host.wait_for_output("ready").await;
    let (mut figures, mut expected) = (Vec::new(), 0);
    for &(workload, count, unit, each) in loads {
        let count = sized(count).max(1);
        let load = Process::spawn(command("load").args([workload, &count.to_string()]));
        until(Duration::from_millis(100), async || !load.is_running()).await;
        assert!(load.wait_exit().await.success(), "{}", load.output());
        let seconds = serde_json::from_str::<Value>(&load.stdout()).unwrap()["seconds"].as_f64().unwrap();
        expected += count * each;
        figures.push(Figure::rate(
            unit,
            if unit == "steps" { count * each } else { count },
            Duration::from_secs_f64(seconds),
        ));
    }
    assert_eq!(recorded(&fixture).await, expected);
    figures
}
