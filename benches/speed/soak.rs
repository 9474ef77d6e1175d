//! Ten minutes of steady load, over which nothing should drift.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use wfms::model::{Action, Code, Receipt, Request, Status};

use crate::{
    figures::{Figure, memory},
    fixture::{Fixture, Kind, SITE, instance, sized},
    site::{Manner, Site},
    support::Wfms,
};

const MINUTES: u32 = 10;
/// Commands are queued this many at a time, ten times a second.
const BURST: usize = 500;

/// 5,000 commands a second suspend and resume the instances in turn. Each minute gives the rate, the daemon's memory and
/// the queue's size on disk. In the end the instances must be as their last commands left them.
pub async fn soak(kind: Kind) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let instances = fixture.fill(sized(200) * BURST, |_| instance(0)).await;
    let site = Site::start(&fixture, SITE, 1, Manner::Prompt).await;
    let wfms = Wfms::new(&fixture.db).site(SITE, &site.url).set("retention.history", "1m");
    let (daemon, mut outsider) = (wfms.serve().await, fixture.outsider().await);
    let size = match kind {
        Kind::Postgres => "SELECT pg_total_relation_size('commands')",
        Kind::Sqlite => "SELECT sum(pgsize) FROM dbstat WHERE name LIKE '%commands%'",
    };
    let round = |action| instances.chunks(BURST).map(move |burst| (action, burst));
    let mut bursts = [Action::Suspend, Action::Resume].into_iter().cycle().flat_map(round);
    let (mut pace, mut last_actions) = (tokio::time::interval(Duration::from_millis(100)), HashMap::new());
    let mut figures = Vec::new();
    for minute in 1..=MINUTES {
        let (started, mut queued) = (Instant::now(), 0);
        let depth = fixture.providers.status().await.unwrap().queue_depth as usize;
        while started.elapsed() < Duration::from_millis(sized(60_000) as u64) {
            pace.tick().await;
            let (action, burst) = bursts.next().unwrap();
            for receipt in fixture.providers.control.operate(&Request::new(action, "bench"), burst).await.unwrap() {
                match receipt {
                    Ok(Receipt::Queued { command, replaced }) => {
                        queued += usize::from(replaced.is_none());
                        last_actions.insert(command.instance, action);
                    }
                    Ok(other) => panic!("not queued: {other:?}"),
                    Err(refusal) => assert_eq!(refusal.code, Code::Busy),
                }
            }
        }
        let status = fixture.providers.status().await.unwrap();
        assert_eq!(status.farm.errors, 0);
        let delivered = depth + queued - status.queue_depth as usize;
        figures.extend([
            Figure::rate(&format!("minute {minute}: commands"), delivered, started.elapsed()),
            Figure::new(format!("minute {minute}: daemon's memory"), memory(daemon.id(), "VmRSS").unwrap(), "MB"),
            Figure::new(
                format!("minute {minute}: queue on disk"),
                outsider.number(size).await as f64 / 1048576.0,
                "MB",
            ),
        ]);
    }
    fixture.drained().await;
    let suspended = last_actions.values().filter(|&&action| action == Action::Suspend).count();
    assert_eq!(fixture.count(Status::Suspended).await, suspended);
    assert!(!daemon.stderr().contains("gave up"), "{}", daemon.stderr());
    figures
}
