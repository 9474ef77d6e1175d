//! What the journal costs, and how fast instances are repaired.

use std::time::{Duration, Instant};

use wfms::model::{Filter, PageRequest, Status};

use crate::{
    figures::Figure,
    fixture::{Fixture, Kind, sized, until},
    hosts::Traffic,
    operators::run,
    support::Wfms,
    workflow::{Bench, Message, host, saved_steps, settings},
};

/// With its index.
async fn bytes(fixture: &Fixture) -> f64 {
    let query = match fixture.db.is_postgres() {
        true => "SELECT pg_total_relation_size('journal')",
        false => "SELECT sum(pgsize) FROM dbstat WHERE name LIKE '%journal%'",
    };
    fixture.outsider().await.number(query).await as f64
}

/// 1,000 workflows of 50 steps, all of whose entries are kept.
pub async fn entry_size(kind: Kind) -> Vec<Figure> {
    let (fixture, workflows, steps) = (Fixture::new(kind).await, 1000, 50);
    let host = host(settings(&fixture)).pull().start().await.unwrap();
    for number in 0..workflows {
        host.start::<Bench>(number.to_string(), Message::Work(steps)).await.unwrap();
    }
    until(Duration::from_millis(200), async || fixture.count(Status::Completed).await == workflows).await;
    vec![Figure::new("an entry with a state of 1 KB", bytes(&fixture).await / (workflows * (steps + 1)) as f64, "B")]
}

/// A million steps on one instance.
pub async fn one_instance(kind: Kind) -> Vec<Figure> {
    let (fixture, steps, mut sizes) = (Fixture::new(kind).await, sized(1_000_000), Vec::new());
    let (host, started) = (host(settings(&fixture)).start().await.unwrap(), Instant::now());
    host.start::<Bench>("only", Message::Work(steps)).await.unwrap();
    until(Duration::from_secs(1), async || {
        sizes.push(bytes(&fixture).await / 1e6);
        fixture.count(Status::Completed).await == 1
    })
    .await;
    let (took, id) = (started.elapsed(), host.client().find("bench", "only").await.unwrap());
    let kept = host.client().steps(id, PageRequest::first(1000)).await.unwrap().items;
    assert_eq!((kept.len(), kept[99].number as usize), (100, steps + 1));
    let highest = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
    let (first, second) = sizes.split_at(sizes.len() / 2);
    vec![
        Figure::rate("steps", steps, took),
        Figure::new("the journal's largest size in the first half", highest(first), "MB"),
        Figure::new("in the second half", highest(second), "MB"),
    ]
}

/// The whole of `wfms patch` and `wfms rewind` on states of 1 KB.
pub async fn repairs(kind: Kind) -> Vec<Figure> {
    let (fixture, instances) = (Fixture::new(kind).await, 20_000);
    Traffic { instances, ..Traffic::PLAIN }.lay(&fixture).await;
    let (wfms, mut figures) = (Wfms::new(&fixture.db), Vec::new());
    for (what, args, steps) in [
        ("merge patches", ["patch", "--merge", r#"{"steps": 1}"#], 1),
        ("jq patches", ["patch", "--jq", ".steps += 1"], 2),
        ("rewinds", ["rewind", "--before-bulk", "2"], 1),
    ] {
        let took = run(&wfms, &[&args[..], &["--status", "idle", "--yes"]].concat()).await;
        assert_eq!(saved_steps(&fixture, &Filter::default()).await, steps * instances);
        figures.push(Figure::rate(what, instances, took));
    }
    figures
}
