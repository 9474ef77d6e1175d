//! What operators wait for: actions on a filter, single commands, and the start of the program.

use std::time::{Duration, Instant};

use wfms::model::{Action, Request, Status};

use crate::{
    figures::{Figure, memory, processor_time, typical},
    fixture::{Fixture, Kind, SITE, instance, until},
    hosts::{WORKERS, in_parallel},
    site::{Manner, Site},
    support::Wfms,
};

/// Runs the program to its end, without the tests' polling for its exit.
pub async fn run(wfms: &Wfms, args: &[&str]) -> Duration {
    let mut command = tokio::process::Command::from(wfms.command(args));
    let started = Instant::now();
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    started.elapsed()
}

/// The whole of `wfms terminate --wait`, through a daemon and a real host.
pub async fn terminate(kind: Kind, instances: usize) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    fixture.fill(instances, |_| instance(0)).await;
    fixture.vacuum().await;
    let site = Site::start(&fixture, SITE, 1, Manner::Prompt).await;
    let wfms = Wfms::new(&fixture.db).site(SITE, &site.url);
    let _daemon = wfms.serve().await;
    let took = run(&wfms, &["terminate", "--status", "idle", "--yes", "--wait"]).await;
    assert_eq!((fixture.count(Status::Terminated).await, fixture.applied().await), (instances, instances));
    vec![Figure::rate("instances", instances, took)]
}

/// The whole of `wfms suspend`, with no daemon running.
pub async fn enqueue_by_filter(kind: Kind, instances: usize) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    fixture.fill(instances, |_| instance(0)).await;
    fixture.vacuum().await;
    let took = run(&Wfms::new(&fixture.db), &["suspend", "--status", "idle", "--yes"]).await;
    assert_eq!(fixture.providers.status().await.unwrap().queue_depth, instances as u64);
    vec![Figure::rate("commands", instances, took)]
}

/// Through the library, each worker waiting for its command to be durable.
pub async fn enqueue_one_by_one(kind: Kind, instances: usize) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let instances = fixture.fill(instances, |_| instance(0)).await;
    fixture.vacuum().await;
    let (queued, took) = in_parallel(|worker| {
        let (providers, own): (_, Vec<_>) =
            (fixture.providers.clone(), instances.iter().copied().skip(worker).step_by(WORKERS).collect());
        async move {
            for &id in &own {
                providers.operate_on(&Request::new(Action::Suspend, "bench"), id).await.unwrap();
            }
            own.len()
        }
    })
    .await;
    assert_eq!(fixture.providers.status().await.unwrap().queue_depth, queued as u64);
    vec![Figure::rate("commands", queued, took)]
}

/// The start of the daemon and of a command, and what a daemon with nothing to do costs.
pub async fn idle(kind: Kind) -> Vec<Figure> {
    const WATCHED: Duration = Duration::from_secs(5);
    let fixture = Fixture::new(kind).await;
    fixture.fill(100, instance).await;
    let site = Site::start(&fixture, SITE, 100, Manner::Prompt).await;
    let wfms = Wfms::new(&fixture.db).site(SITE, &site.url);
    let command = typical(11, || run(&wfms, &["list"])).await;
    let started = Instant::now();
    let daemon = wfms.spawn(&["serve"]);
    until(Duration::from_millis(1), async || daemon.output().contains("daemon started")).await;
    let start = started.elapsed();
    tokio::time::sleep(Duration::from_millis(500)).await;
    let before = processor_time(&daemon);
    tokio::time::sleep(WATCHED).await;
    let busy = processor_time(&daemon).saturating_sub(before);
    vec![
        Figure::time("`wfms list`, start to exit", command),
        Figure::time("daemon's start", start),
        Figure::new("idle daemon's share of a core", 100.0 * busy.div_duration_f64(WATCHED), "%"),
        Figure::new("idle daemon's memory", memory(daemon.id(), "VmRSS").unwrap(), "MB"),
    ]
}
