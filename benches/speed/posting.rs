//! Posted messages, children and awaited results, on a host that pulls.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use wfms::{
    Client, Post,
    model::{Filter, Json, PageRequest, PostFilter, Status},
};

use crate::{
    figures::{Figure, memory},
    fixture::{Fixture, Kind, api_client, sized, until, with_status},
    hosts::{Traffic, WORKERS, in_parallel, rounds},
    support::{Errand, Family, PATIENCE, Wfms},
    workflow::{Bench, Message, host, saved_steps, settings},
};

const INSTANCES: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Library,
    Http,
}

fn write(number: usize) -> Post {
    Post::of::<Bench>(format!("order:{}", number % INSTANCES), Message::Write(1024))
        .unwrap()
        .id(number.to_string())
        .clone()
}

async fn is_empty(fixture: &Fixture) -> bool {
    fixture.providers.inbox.list(&PostFilter::default(), PageRequest::first(1), false).await.unwrap().items.is_empty()
}

/// 20,000 posts with ids, one by one, until the last has been handled.
pub async fn posts(kind: Kind, via: Via) -> Vec<Figure> {
    let (fixture, total) = (Fixture::new(kind).await, 20_000);
    Traffic { instances: INSTANCES, ..Traffic::PLAIN }.lay(&fixture).await;
    let (_host, wfms) = (host(settings(&fixture)).pull().start().await.unwrap(), Wfms::new(&fixture.db));
    let (client, http) = (Client::connect(settings(&fixture)).await.unwrap(), api_client(&wfms, "client").await);
    let _daemon = if via == Via::Http { Some(wfms.serve().await) } else { None };
    let started = Instant::now();
    in_parallel(|worker| {
        let (client, http, url) = (client.clone(), http.clone(), format!("{}/v1/messages", wfms.api_url()));
        async move {
            for post in (worker..total).step_by(WORKERS).map(write) {
                if via == Via::Library {
                    client.post(&post).await.unwrap();
                } else {
                    let body =
                        json!({"workflow": post.workflow, "key": post.key, "id": post.id, "message": post.message});
                    http.post(&url)
                        .json(&body)
                        .send()
                        .await
                        .unwrap()
                        .error_for_status()
                        .unwrap()
                        .bytes()
                        .await
                        .unwrap();
                }
            }
            0
        }
    })
    .await;
    until(Duration::from_millis(20), async || is_empty(&fixture).await).await;
    let took = started.elapsed();
    assert_eq!(saved_steps(&fixture, &Filter::default()).await, total);
    vec![Figure::rate("messages", total, took)]
}

/// Four parents at a time, each of which joins 250 children.
pub async fn children(kind: Kind) -> Vec<Figure> {
    const CHILDREN: u64 = 250;
    let fixture = Fixture::new(kind).await;
    let host = Family::host(&settings(&fixture)).pull().start().await.unwrap();
    let (client, started) = (host.client(), Instant::now());
    let parents = join_all((0..4).map(async |worker| {
        let mut parents = 0;
        for key in rounds().map(|round| format!("{worker}:{round}")) {
            host.start::<Family>(&key, Errand::Join(CHILDREN)).await.unwrap();
            let parent = client.result("family", &key, PATIENCE).await.unwrap().unwrap();
            assert_eq!(parent.result, Json::of(&(1..=CHILDREN).sum::<u64>()).ok());
            parents += 1;
        }
        parents
    }));
    let (parents, took) = (parents.await.into_iter().sum::<usize>(), started.elapsed());
    assert_eq!(fixture.count(Status::Completed).await, parents * (CHILDREN as usize + 1));
    vec![Figure::rate("children", parents * CHILDREN as usize, took)]
}

/// Workflows of three steps, each started by a post, and awaited.
pub async fn short(kind: Kind) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let _host = host(settings(&fixture)).pull().start().await.unwrap();
    let client = Client::connect(settings(&fixture)).await.unwrap();
    let (workflows, took) = in_parallel(|worker| {
        let client = client.clone();
        async move {
            let mut workflows = 0;
            for key in rounds().map(|round| format!("{worker}:{round}")) {
                client.post(Post::of::<Bench>(&key, Message::Work(3)).unwrap().start()).await.unwrap();
                client.result("bench", &key, PATIENCE).await.unwrap().unwrap();
                workflows += 1;
            }
            workflows
        }
    })
    .await;
    assert_eq!(saved_steps(&fixture, &with_status(Status::Completed)).await, 3 * workflows);
    vec![Figure::rate("workflows", workflows, took)]
}

/// A million messages that were posted while no host ran.
pub async fn backlog(kind: Kind) -> Vec<Figure> {
    let (fixture, total) = (Fixture::new(kind).await, sized(1_000_000));
    Traffic { instances: INSTANCES, ..Traffic::PLAIN }.lay(&fixture).await;
    let (client, started) = (Client::of(fixture.providers.clone()), Instant::now());
    for first in (0..total).step_by(1000) {
        client.post_all(&Vec::from_iter((first..first + 1000).map(write))).await.unwrap();
    }
    let (posting, started) = (started.elapsed(), Instant::now());
    let (_host, mut readings) = (host(settings(&fixture)).pull().start().await.unwrap(), Vec::new());
    until(Duration::from_millis(500), async || {
        readings.extend(memory(std::process::id(), "VmRSS"));
        is_empty(&fixture).await
    })
    .await;
    let draining = started.elapsed();
    assert_eq!(saved_steps(&fixture, &Filter::default()).await, total);
    let highest = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
    let (early, later) = readings.split_at(readings.len().div_ceil(10));
    vec![
        Figure::rate("posted", total, posting),
        Figure::rate("handled", total, draining),
        Figure::new("host's memory in the first tenth", highest(early), "MB"),
        Figure::new("host's memory afterwards", highest(later), "MB"),
    ]
}
