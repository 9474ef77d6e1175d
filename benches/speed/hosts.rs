//! What hosts get done: steps, messages, timers and the hand-over of a lock.

use std::time::{Duration, Instant};

use chrono::TimeDelta;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};
use wfms::provider::protocol::LockId;
use wfms::{
    host::SendError,
    model::{Code, Json, NewInstance, Status},
    settings::OnLocked,
};

use crate::{
    figures::Figure,
    fixture::{Fixture, Kind, SITE, api_client, instance, sized, until, with_status},
    site::{Manner, Site},
    support::Wfms,
    workflow::{Bench, Finishes, Message, Stays, host, random_text, saved_steps, settings},
};

pub const WORKERS: usize = 16;
const RUN: Duration = Duration::from_secs(5);

/// Runs one loop per worker, and returns the sum of what they did and the time that they took.
pub async fn in_parallel<F: Future<Output = usize> + Send + 'static>(
    worker: impl FnMut(usize) -> F,
) -> (usize, Duration) {
    let started = Instant::now();
    let done = (0..WORKERS).map(worker).collect::<JoinSet<_>>().join_all().await;
    (done.into_iter().sum(), started.elapsed())
}

/// The rounds that begin within the time of one run.
pub fn rounds() -> impl Iterator<Item = usize> {
    let started = Instant::now();
    (0..).take_while(move |_| started.elapsed() < RUN)
}

/// Each worker starts a workflow of 100 steps, and the next when the store has it as completed.
pub async fn steps(kind: Kind) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let (senders, mut receivers): (Vec<_>, Vec<_>) = (0..WORKERS).map(|_| mpsc::channel(1)).unzip();
    let host = host(settings(&fixture)).provide(Finishes(senders.into())).start().await.unwrap();
    let (steps, took) = in_parallel(|worker| {
        let (host, mut finishes) = (host.clone(), receivers.remove(0));
        async move {
            let mut steps = 0;
            for round in rounds() {
                let key = format!("{worker}:{round}");
                host.start::<Bench>(&key, Message::Work(100)).await.unwrap();
                finishes.recv().await;
                let refusal = host.send::<Bench>(&key, Message::Write(0)).await;
                assert!(
                    matches!(&refusal, Err(SendError::Failed(error)) if error.code == Code::Finished),
                    "{refusal:?}"
                );
                steps += 100;
            }
            steps
        }
    })
    .await;
    assert_eq!(saved_steps(&fixture, &with_status(Status::Completed)).await, steps);
    vec![Figure::rate("steps", steps, took)]
}

/// Messages to send, and the conditions.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub instances: usize,
    pub bytes: usize,
    pub ids: bool,
    pub slow_flush: bool,
    pub old_snapshot: bool,
}

impl Traffic {
    pub const PLAIN: Self = Self { instances: 16_000, bytes: 1024, ids: false, slow_flush: false, old_snapshot: false };

    pub async fn lay(self, fixture: &Fixture) {
        let state = || Json::of(&Bench { text: random_text(self.bytes), ..Bench::default() }).ok();
        fixture
            .fill(self.instances, |number| NewInstance {
                keys: Some(vec![format!("order:{number}")]),
                state: state(),
                ..instance(0)
            })
            .await;
        fixture.vacuum().await;
        if self.slow_flush {
            fixture.slow_flushes().await;
        }
    }

    /// A random one of the worker's own instances.
    pub fn key(self, worker: usize) -> String {
        format!("order:{}", (fastrand::usize(..self.instances.div_ceil(WORKERS)) * WORKERS + worker) % self.instances)
    }
}

/// Each message locks an instance by its key, loads it, saves it and releases it.
pub async fn messages(kind: Kind, traffic: Traffic) -> Vec<Figure> {
    if kind == Kind::Sqlite && traffic.slow_flush {
        return Vec::new();
    }
    let fixture = Fixture::new(kind).await;
    traffic.lay(&fixture).await;
    let host = host(settings(&fixture)).start().await.unwrap();
    let _snapshot = if traffic.old_snapshot { Some(fixture.hold_snapshot().await) } else { None };
    let (sent, took) = in_parallel(|worker| {
        let host = host.clone();
        async move {
            let mut sent = 0;
            for round in rounds() {
                let (key, message) = (traffic.key(worker), Message::Write(traffic.bytes));
                match traffic.ids {
                    true => host.send_once::<Bench>(key, format!("{worker}:{round}"), message).await.unwrap(),
                    false => host.send::<Bench>(key, message).await.unwrap(),
                };
                sent += 1;
            }
            sent
        }
    })
    .await;
    assert_eq!(saved_steps(&fixture, &with_status(Status::Idle)).await, sent);
    vec![Figure::rate("messages", sent, took)]
}

/// The same as a host in another language does it: two calls to the daemon.
pub async fn messages_over_http(kind: Kind) -> Vec<Figure> {
    async fn call(request: reqwest::RequestBuilder, body: Value) -> Value {
        request.json(&body).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }
    let fixture = Fixture::new(kind).await;
    Traffic::PLAIN.lay(&fixture).await;
    let wfms = Wfms::new(&fixture.db);
    let (client, _daemon) = (api_client(&wfms, "host").await, wfms.serve().await);
    let owner =
        call(client.post(format!("{}/v1/owners", wfms.api_url())), json!({"machine": "bench"})).await["id"].take();
    let (sent, took) = in_parallel(|worker| {
        let (client, owner, api) = (client.clone(), owner.clone(), wfms.api_url());
        async move {
            let mut sent = 0;
            for _ in rounds() {
                let lock = format!("{api}/v1/locks/{}", LockId::generate());
                let asked =
                    json!({"owner": owner, "for": "message", "workflow": "bench", "key": Traffic::PLAIN.key(worker)});
                let grant = call(client.put(&lock), asked).await;
                let steps = grant["instance"]["state"]["steps"].as_u64().unwrap() as usize + 1;
                let state = Bench { steps, left: 0, text: random_text(1024) };
                call(
                    client.post(lock + "/save"),
                    json!({"instance": grant["instance"]["id"], "fence": grant["fence"], "state": state}),
                )
                .await;
                sent += 1;
            }
            sent
        }
    })
    .await;
    assert_eq!(saved_steps(&fixture, &with_status(Status::Idle)).await, sent);
    vec![Figure::rate("messages", sent, took)]
}

/// From the end of the holder's step, before its save, to the start of the waiter's, under `basic-retry`.
pub async fn hand_over(kind: Kind) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let mut hosts = Vec::new();
    for machine in ["one", "two"] {
        let mut settings = settings(&fixture);
        (settings.machine, settings.host.on_locked) = (machine.into(), OnLocked::BasicRetry);
        let (tell, told) = mpsc::channel(2);
        hosts.push((host(settings).provide(Stays(tell)).start().await.unwrap(), told));
    }
    let mut gaps = Vec::new();
    for _ in 0..200 {
        hosts.reverse();
        let [(holder, of_holder), (waiter, of_waiter)] = &mut hosts[..] else { unreachable!() };
        let stay = Duration::from_micros(fastrand::u64(15_000..25_000));
        let holding = holder.start::<Bench>("shared", Message::Stay(stay));
        let waiting = async {
            of_holder.recv().await;
            waiter.send::<Bench>("shared", Message::Stay(Duration::ZERO)).await
        };
        tokio::try_join!(holding, waiting).unwrap();
        gaps.push(of_waiter.recv().await.unwrap() - of_holder.recv().await.unwrap());
        of_waiter.recv().await;
    }
    assert_eq!(saved_steps(&fixture, &with_status(Status::Idle)).await, 2 * gaps.len());
    Figure::percentiles(gaps)
}

/// 100,000 timers that are all due, fired by a daemon through a real host.
pub async fn timers(kind: Kind) -> Vec<Figure> {
    let timers = sized(100_000);
    let fixture = Fixture::new(kind).await;
    let due = fixture.providers.query.now().await.unwrap() - TimeDelta::seconds(1);
    fixture.fill(timers, |_| NewInstance { timers: Some([("due".into(), due)].into()), ..instance(0) }).await;
    fixture.vacuum().await;
    let site = Site::start(&fixture, SITE, 1, Manner::Prompt).await;
    let wfms = Wfms::new(&fixture.db).site(SITE, &site.url);
    let started = Instant::now();
    let _daemon = wfms.spawn(&["serve"]);
    until(Duration::from_millis(200), async || fixture.count(Status::Idle).await == 0).await;
    let took = started.elapsed();
    assert_eq!(saved_steps(&fixture, &with_status(Status::Completed)).await, timers);
    vec![Figure::rate("timers", timers, took)]
}
