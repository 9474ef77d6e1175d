//! What the store says of daemons, hosts and waiting work.

use serde_json::json;
use uuid::Uuid;

use super::steps::*;
use crate::model::*;

/// With times far off, which the store must replace by its own (F12).
pub(super) fn daemon(site: &str) -> DaemonInfo {
    DaemonInfo {
        id: Uuid::now_v7(),
        machine: "daemon-01".into(),
        version: "1.2.3".into(),
        sites: vec![site.to_owned()],
        down: Vec::new(),
        started_at: Timestamp::UNIX_EPOCH,
        seen_at: Timestamp::UNIX_EPOCH,
    }
}

pub(super) async fn a_daemon_is_listed_from_its_heartbeat_until_it_leaves(s: &Subject) -> Result<()> {
    let (info, before) = (daemon("shop"), s.query.now().await?);
    s.control.heartbeat(&info).await?;
    let first = s.query.daemons().await?.remove(0);
    assert!(first.started_at >= before);
    s.wait_out(BRIEF).await?;
    let changed = DaemonInfo { sites: vec!["billing".into()], down: vec![shop()], ..info };
    s.control.heartbeat(&changed).await?;
    let listed = s.query.daemons().await?;
    assert_eq!(listed, [DaemonInfo { started_at: first.started_at, seen_at: listed[0].seen_at, ..changed }]);
    assert!(listed[0].seen_at > first.seen_at);
    s.control.remove_daemon(first.id).await?;
    s.control.remove_daemon(first.id).await?;
    assert_eq!(s.query.daemons().await?, []);
    Ok(())
}

pub(super) async fn the_farm_shows_the_work_that_waits(s: &Subject) -> Result<()> {
    let commands = s.backlog(6).await?;
    s.claim(2).await?;
    s.deliver(Verdict::Retry(failure("timeout"), LONG)).await?;
    s.add(json!({"timers": {"remind": "2020-01-01T00:00:00Z"}})).await?;
    s.add(json!({"site": "retired", "status": "completed"})).await?;
    let farm = s.query.farm().await?;
    let load = ServiceLoad {
        faulted: 0,
        retrying: 0,
        service: shop(),
        queued: 3,
        locked: 2,
        pending: 1,
        oldest_queued_at: Some(commands[0].queued_at),
        overdue: 1,
        oldest_due_at: Some(at("2020-01-01T00:00:00Z")),
    };
    assert_eq!((farm.services, farm.errors, farm.takeovers, farm.hosts), (vec![load], 1, 0, vec![]));
    Ok(())
}

pub(super) async fn a_dead_host_is_listed_while_it_has_locks(s: &Subject) -> Result<()> {
    s.owner("gone", BRIEF).await?;
    let (dead, _) = s.take_and_die(s.order().await?).await?;
    let all_dead = async || Ok(Some(s.query.farm().await?.hosts).filter(|hosts| hosts.iter().all(|host| !host.live)));
    let hosts = eventually("the leases run out", all_dead).await?;
    assert_eq!(each(&hosts, |host| (host.id, host.machine.clone(), host.locks)), [(dead, "doomed".into(), 1)]);
    Ok(())
}

pub(super) async fn activity_counts_the_commands_that_ended_in_each_stretch(s: &Subject) -> Result<()> {
    let since = s.query.now().await? - LONG * 2;
    s.backlog(4).await?;
    s.fulfil_next().await?;
    s.fulfil_next().await?;
    s.deliver(Verdict::GiveUp(failure("timeout"))).await?;
    assert_eq!(s.query.activity(since, LONG).await?, [Activity { from: since + LONG * 2, applied: 2, failed: 1 }]);
    assert_eq!(s.query.activity(since + LONG * 3, LONG).await?, []);
    Ok(())
}
