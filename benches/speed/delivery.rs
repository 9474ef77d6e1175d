//! The daemon's main job: how many commands take effect through it, and how soon.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use wfms::model::{Action, NewInstance, Request, Status};

use crate::{
    figures::{Figure, memory, processor_time},
    fixture::{Fixture, Kind, SITE, instance, sized},
    site::{Manner, Site},
    support::Wfms,
    workflow::{Cancels, host, settings},
};

const HANGING_SITE: &str = "hanging";

/// A queue to empty, and the conditions.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub commands: usize,
    pub services: usize,
    /// Commands, queued first, for a service that never answers.
    pub hanging: usize,
    pub manner: Manner,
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
        manner: Manner::Prompt,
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

/// The clock runs from the daemon's start until the store shows the queue empty. Every instance is then suspended.
pub async fn deliver(kind: Kind, backlog: Backlog) -> Vec<Figure> {
    if kind == Kind::Sqlite && (backlog.slow_flush || backlog.stale_statistics) {
        return Vec::new();
    }
    let backlog = Backlog { commands: sized(backlog.commands), hanging: sized(backlog.hanging), ..backlog };
    let fixture = Fixture::new(kind).await;
    backlog.lay(&fixture).await;
    let site = Site::start(&fixture, SITE, backlog.services, backlog.manner).await;
    let hanging = Site::start(&fixture, HANGING_SITE, usize::from(backlog.hanging > 0), Manner::Hangs).await;
    let install = |_| {
        let wfms = Wfms::new(&fixture.db).site(SITE, &site.url).site(HANGING_SITE, &hanging.url);
        backlog
            .batch_size
            .into_iter()
            .fold(wfms, |wfms, size| wfms.set("dispatch.batch_size", size).set("dispatch.concurrency", 2 * size))
    };
    let servers: Vec<_> = (0..backlog.daemons).map(install).collect();
    let _snapshot = if backlog.old_snapshot { Some(fixture.hold_snapshot().await) } else { None };

    let started = Instant::now();
    let daemons: Vec<_> = servers.iter().map(|server| server.spawn(&["serve"])).collect();
    fixture.drained().await;
    let took = started.elapsed();

    let busy: Duration = daemons.iter().map(processor_time).sum();
    assert_eq!((fixture.count(Status::Suspended).await, fixture.applied().await), (backlog.commands, backlog.commands));
    vec![
        Figure::rate("commands", backlog.commands, took),
        Figure::new("daemon's peak memory", memory(daemons[0].id(), "VmHWM").unwrap(), "MB"),
        Figure::new("daemon's processor time per command", busy.as_secs_f64() * 1e6 / backlog.commands as f64, "µs"),
    ]
}

/// From just before the library's enqueue call to the start of the host's cancel handler, with the daemon otherwise idle.
pub async fn latency(kind: Kind) -> Vec<Figure> {
    const WARM_UP: usize = 30;
    const COMMANDS: usize = WARM_UP + 300;
    let fixture = Fixture::new(kind).await;
    let before = fixture.count(Status::Canceled).await;
    let instances = fixture.fill(COMMANDS, |_| instance(0)).await;
    let (arrived, mut arrivals) = mpsc::channel(1);
    let host = host(settings(&fixture)).provide(Cancels(arrived)).start().await.unwrap();
    let site = Site::of(vec![host], Manner::Prompt).await;
    let wfms = Wfms::new(&fixture.db).site(SITE, &site.url);
    let _daemon = wfms.serve().await;

    let providers = fixture.providers.clone();
    let measuring = tokio::spawn(async move {
        let mut delays = Vec::new();
        for id in instances {
            let sent = Instant::now();
            providers.operate_on(&Request::new(Action::Cancel, "bench"), id).await.unwrap();
            delays.push(arrivals.recv().await.unwrap() - sent);
            tokio::time::sleep_until((sent + Duration::from_millis(10)).into()).await;
        }
        delays.split_off(WARM_UP)
    });
    let delays = measuring.await.unwrap();
    fixture.drained().await;
    assert_eq!((fixture.count(Status::Canceled).await - before, fixture.applied().await), (COMMANDS, COMMANDS));
    Figure::percentiles(delays)
}
