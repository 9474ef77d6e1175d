//! The daemon's main job: how many commands it delivers, and how soon.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use axum::Router;
use tokio::sync::mpsc;
use wfms::model::{Action, NewInstance, Request};

use crate::{
    figures::{Figure, memory, processor_time},
    fixture::{Fixture, Kind, SITE, instance, until},
    sinks::{Manner, Sink},
    support::Wfms,
};

const HANGING_SITE: &str = "hanging";

/// A queue to empty, and the conditions.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub commands: usize,
    pub services: usize,
    /// Commands, queued first, for a service that never answers.
    pub hanging: usize,
    pub sink: Manner,
    pub daemons: usize,
    /// In place of the default. Concurrency is then twice as much.
    pub batch_size: Option<usize>,
    pub stale_statistics: bool,
    pub old_snapshot: bool,
    pub slow_flush: bool,
}

impl Backlog {
    pub const PLAIN: Self = Self {
        commands: 200_000,
        services: 1,
        hanging: 0,
        sink: Manner::Nginx,
        daemons: 1,
        batch_size: None,
        stale_statistics: false,
        old_snapshot: false,
        slow_flush: false,
    };

    async fn lay(self, fixture: &Fixture) {
        if self.stale_statistics {
            fixture.vacuum().await;
            for table in ["instances", "commands", "history", "errors"] {
                fixture.on_postgres(&format!("ALTER TABLE {table} SET (autovacuum_enabled = off)")).await;
            }
        }
        fixture.fill(self.commands, |number| instance(number % self.services)).await;
        fixture.fill(self.hanging, |_| NewInstance { site: HANGING_SITE.into(), ..instance(0) }).await;
        fixture.enqueue_all(Action::Suspend).await;
        if !self.stale_statistics {
            fixture.vacuum().await;
        }
        if self.slow_flush {
            fixture.slow_flushes().await;
        }
    }
}

/// The clock runs from the daemon's start until the store shows the queue empty.
pub async fn deliver(kind: Kind, backlog: Backlog) -> Vec<Figure> {
    if kind == Kind::Sqlite && (backlog.slow_flush || backlog.stale_statistics) {
        return Vec::new();
    }
    let fixture = Fixture::new(kind).await;
    backlog.lay(&fixture).await;
    let (sink, hanging) = (Sink::start(backlog.sink).await, Sink::start(Manner::Hangs).await);
    let install = |_| {
        let wfms = Wfms::new(&fixture.db).site(SITE, &sink.url).site(HANGING_SITE, &hanging.url);
        backlog
            .batch_size
            .into_iter()
            .fold(wfms, |wfms, size| wfms.set("dispatch.batch_size", size).set("dispatch.concurrency", 2 * size))
    };
    let servers: Vec<_> = (0..backlog.daemons).map(install).collect();
    let _snapshot = if backlog.old_snapshot { Some(fixture.hold_snapshot().await) } else { None };

    let started = Instant::now();
    let daemons: Vec<_> = servers.iter().map(|server| server.spawn(&["serve"])).collect();
    until(Duration::from_millis(20), async || {
        let services = fixture.providers.control.services().await.unwrap();
        !services.iter().any(|known| known.newest_command.is_some() && known.service.site == SITE)
    })
    .await;
    let took = started.elapsed();

    assert_eq!(fixture.applied().await, backlog.commands);
    if let Some(calls) = &sink.calls {
        let repeats = if backlog.sink == Manner::FailsAThird { backlog.commands / 3 } else { 0 };
        assert_eq!(calls.load(Ordering::Relaxed), backlog.commands + repeats);
    }
    let busy: Duration = daemons.iter().map(processor_time).sum();
    vec![
        Figure::rate("commands", backlog.commands, took),
        Figure::new("daemon's peak memory", memory(daemons[0].id(), "VmHWM").unwrap(), "MB"),
        Figure::new("daemon's processor time per command", busy.as_secs_f64() * 1e6 / backlog.commands as f64, "µs"),
    ]
}

/// From just before the library's enqueue call to the POST's arrival, with the daemon otherwise idle.
pub async fn latency(kind: Kind) -> Vec<Figure> {
    const WARM_UP: usize = 30;
    let fixture = Fixture::new(kind).await;
    let instances = fixture.fill(WARM_UP + 300, |_| instance(0)).await;
    let (arrived, mut arrivals) = mpsc::channel(1);
    let sink =
        Sink::serving(Router::new().fallback(async move |_: String| arrived.send(Instant::now()).await.unwrap())).await;
    let wfms = Wfms::new(&fixture.db).site(SITE, &sink.url);
    let _daemon = wfms.serve().await;

    let providers = fixture.providers.clone();
    let measuring = tokio::spawn(async move {
        let mut delays = Vec::new();
        for id in instances {
            let sent = Instant::now();
            providers.operate_on(&Request::new(Action::Suspend, "bench"), id).await.unwrap();
            delays.push(arrivals.recv().await.unwrap() - sent);
            tokio::time::sleep_until((sent + Duration::from_millis(10)).into()).await;
        }
        delays.split_off(WARM_UP)
    });
    Figure::percentiles(measuring.await.unwrap())
}
