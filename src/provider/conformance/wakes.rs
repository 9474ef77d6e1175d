//! Finding the instances that have something to do: I6 and I7.

use std::time::Duration;

use serde_json::{Value, json};

use super::steps::*;
use crate::model::*;

const PAST: &str = "2020-01-01T00:00:00Z";

fn with_timer(status: Status, due: &str) -> Value {
    json!({"status": status, "timers": {"remind": due}})
}

async fn wakes(s: &Subject, limit: usize) -> Result<Vec<InstanceId>> {
    Ok(each(&s.control.claim_wakes(&shop(), limit).await?, |wake| wake.instance))
}

pub(super) async fn next_wake(s: &Subject) -> Result<Wake> {
    eventually("an instance is runnable", async || Ok(s.control.claim_wakes(&shop(), 1).await?.pop())).await
}

pub(super) async fn i6_a_stopped_instance_holds_its_timers(s: &Subject) -> Result<()> {
    let id = s.add(with_timer(Status::Idle, PAST)).await?;
    s.add(with_timer(Status::Faulted, PAST)).await?;
    s.enqueue(Action::Suspend, id).await?;
    s.apply(id).await?;
    assert_eq!((wakes(s, 10).await?, s.control.due(LONG).await?), (vec![], vec![]));
    s.enqueue(Action::Resume, id).await?;
    s.apply(id).await?;
    assert_eq!(wakes(s, 10).await?, [id]);
    Ok(())
}

pub(super) async fn i7_runnable_instances_are_handed_out_longest_due_first(s: &Subject) -> Result<()> {
    let active = s.add(json!({"status": "active"})).await?;
    let later = s.add(with_timer(Status::Idle, "2021-01-01T00:00:00Z")).await?;
    let earliest = s.add(with_timer(Status::Idle, PAST)).await?;
    s.order().await?;
    s.add(with_timer(Status::Idle, "2999-01-01T00:00:00Z")).await?;
    s.add(with_timer(Status::Completed, PAST)).await?;
    s.add(json!({"status": "active", "site": "billing"})).await?;
    let first = next_wake(s).await?;
    assert_eq!((first.instance, first.attempt, first.due_at, first.suspect), (earliest, 1, at(PAST), false));
    assert!(first.lag > LONG);
    let mut rest = wakes(s, 10).await?;
    // On a slow machine its backoff may be over already.
    rest.retain(|&id| id != earliest);
    assert_eq!(rest, [later, active]);
    assert_eq!(s.queue().await?, []);
    Ok(())
}

pub(super) async fn i7_a_timer_never_fires_early(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    s.step(id, json!({"timers": {"soon": "300ms", "later": "30m"}})).await?;
    let due = s.instance(id).await?.timers["soon"];
    assert_eq!(next_wake(s).await?.due_at, due);
    assert!(s.query.now().await? >= due);

    let mut held = s.take_for(id, Purpose::Run).await?;
    held.trigger = held.due_trigger();
    assert_eq!(held.trigger, Some(Trigger::Timer("soon".into())));
    s.save(&mut held, json!({})).await?;
    assert_eq!((wakes(s, 10).await?, s.control.due(Duration::from_secs(60)).await?), (vec![], vec![]));
    let [(ref service, wait)] = s.control.due(LONG).await?[..] else { panic!("one service has a timer") };
    assert_eq!(*service, shop());
    assert!((LONG / 4..=LONG / 2).contains(&wait), "{wait:?}");
    Ok(())
}

pub(super) async fn i7_run_is_sent_again_with_backoff_until_a_save(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "active"})).await?;
    assert_eq!(s.control.due(LONG).await?, [(shop(), Duration::ZERO)]);
    let before = s.query.now().await?;
    let wake = next_wake(s).await?;
    let gone = Wake { instance: InstanceId::generate(), ..wake };
    let recorded = s.control.report_wakes(&[(wake, failure("unreachable")), (gone, failure("not-found"))]).await?;
    assert_eq!(recorded, [id].into());
    let shown = s.detail(id).await?.wake.expect("an active instance is to be woken");
    assert_eq!((shown.attempts, shown.failure), (1, Some(failure("unreachable"))));
    assert_eq!(next_wake(s).await?.attempt, 2);
    assert!(s.query.now().await? >= before + doubling_backoff(0), "run was sent again early");

    s.step(id, json!({"status": "active"})).await?;
    let shown = s.detail(id).await?.wake.expect("an active instance is to be woken");
    assert_eq!((shown.attempts, shown.failure), (0, None));
    assert_eq!(wakes(s, 10).await?, [id]);
    s.step(id, json!({"status": "idle"})).await?;
    assert_eq!((s.detail(id).await?.wake, s.control.due(LONG).await?), (None, vec![]));
    Ok(())
}

pub(super) async fn i7_the_backoff_starts_afresh_after_locked(s: &Subject) -> Result<()> {
    s.add(json!({"status": "active"})).await?;
    s.control.report_wakes(&[(next_wake(s).await?, failure("locked"))]).await?;
    assert_eq!(next_wake(s).await?.attempt, 1);
    Ok(())
}

pub(super) async fn i7_a_failed_wake_is_not_held_against_an_instance_that_has_run_since(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "active"})).await?;
    let earlier = next_wake(s).await?;
    s.wait_out(Duration::from_millis(1)).await?;
    s.step(id, json!({"status": "active"})).await?;
    assert_eq!(next_wake(s).await?.attempt, earlier.attempt);
    assert_eq!(s.control.report_wakes(&[(earlier, failure("not-applied"))]).await?, [].into());
    assert_eq!(s.detail(id).await?.wake.and_then(|wake| wake.failure), None);
    Ok(())
}

pub(super) async fn i7_what_a_live_owner_holds_is_not_woken(s: &Subject) -> Result<()> {
    let ids = s.add_many(2, json!({"status": "active"})).await?;
    let held = s.take(ids[0]).await?;
    assert_eq!(wakes(s, 10).await?, [ids[1]]);
    s.operate(Operation::Delete, ids[1]).await?;
    s.store.release(held.lock).await?;
    assert_eq!(next_wake(s).await?.instance, ids[0]);
    Ok(())
}

pub(super) async fn i7_what_a_dead_owner_held_is_woken(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let (_, mut held) = s.take_and_die(id).await?;
    s.save(&mut held, json!({"status": "active", "keep_lock": true})).await?;
    let due = async || Ok(s.control.due(LONG).await?.pop().filter(|(_, wait)| wait.is_zero()));
    eventually("the service has work due", due).await?;
    assert_eq!(next_wake(s).await?.instance, id);
    Ok(())
}
