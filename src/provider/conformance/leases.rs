//! Leases, takeovers, waiters and seizing: I3, I5 and I8.

use std::time::Duration;

use serde_json::json;

use super::steps::*;
use crate::model::*;

pub(super) async fn i3_a_renewal_names_the_lost_and_the_wanted(s: &Subject) -> Result<()> {
    let (ids, owner, rival) = (s.orders(4).await?, s.host().await?, s.host().await?);
    let mut locks = Vec::new();
    for &id in &ids[..3] {
        locks.push(s.granted(&for_message(owner, id)).await?.lock);
    }
    assert_eq!(s.store.renew(owner, &locks).await?, Renewal::default());
    s.store.release(locks[0]).await?;
    s.refused(&waiting(rival, ids[1], 0)).await?;
    s.refused(&for_message(rival, ids[2])).await?;
    assert_eq!(s.store.renew(owner, &locks).await?, Renewal { lost: vec![locks[0]], wanted: vec![locks[1]] });
    let foreign = s.granted(&for_message(rival, ids[3])).await?.lock;
    assert_eq!(s.store.renew(owner, &[foreign]).await?.lost, [foreign]);
    assert_eq!(code(s.store.renew(OwnerId::generate(), &[]).await), Code::NotFound);
    Ok(())
}

pub(super) async fn i3_a_renewal_frees_unnamed_locks_once_they_are_a_lease_old(s: &Subject) -> Result<()> {
    let (ids, patient) = (s.orders(3).await?, s.host().await?);
    let young = s.granted(&for_message(patient, ids[0])).await?;
    s.store.renew(patient, &[]).await?;
    assert!(s.store.held(young.lock).await?.is_some());

    let (owner, named) = s.take_and_die(ids[1]).await?;
    let mut forgotten = s.take_over(&for_message(owner, ids[2])).await?;
    s.wait_out(BRIEF).await?;
    s.store.renew(owner, &[forgotten.lock]).await?;
    assert!(s.store.held(named.lock).await?.is_none() && s.store.held(forgotten.lock).await?.is_some());
    s.store.renew(owner, &[]).await?;
    assert_eq!(code(s.save(&mut forgotten, json!({})).await), Code::LockLost);
    assert_eq!(s.take(ids[2]).await?.crashes, 0);
    Ok(())
}

pub(super) async fn i3_an_expired_lease_lets_others_take_over(s: &Subject) -> Result<()> {
    let (id, before) = (s.order().await?, s.query.now().await?);
    let (dead, mut old) = s.take_and_die(id).await?;
    let mut new = s.take_over(&for_message(s.host().await?, id)).await?;
    assert!(s.query.now().await? >= before + BRIEF, "the lease ended early");
    assert!(new.fence > old.fence);
    assert_eq!(code(s.save(&mut old, json!({"state": "old"})).await), Code::LockLost);
    assert_eq!(s.store.renew(dead, &[old.lock]).await?.lost, [old.lock]);
    s.store.remove_owner(dead).await?;
    s.save(&mut new, json!({"state": 2})).await?;
    assert_eq!((s.state(id).await?, s.query.farm().await?.takeovers), ("2".into(), 1));
    Ok(())
}

pub(super) async fn i3_a_late_host_carries_on_with_what_nobody_took(s: &Subject) -> Result<()> {
    let ids = s.orders(2).await?;
    let (owner, mut held) = s.take_and_die(ids[0]).await?;
    let expired = async || Ok(s.detail(ids[0]).await?.lock.filter(|lock| !lock.live));
    eventually("the lease runs out", expired).await?;
    assert_eq!(code(s.store.lock(&for_message(owner, ids[1])).await), Code::LockLost);
    assert_eq!(s.store.renew(owner, &[held.lock]).await?, Renewal::default());
    s.save(&mut held, json!({"state": 1})).await?;
    s.take_over(&for_message(owner, ids[1])).await?;
    Ok(())
}

pub(super) async fn i3_an_owner_that_leaves_frees_its_locks(s: &Subject) -> Result<()> {
    let (ids, owner) = (s.orders(2).await?, s.host().await?);
    let mut held = s.granted(&for_message(owner, ids[0])).await?;
    s.granted(&for_message(owner, ids[1])).await?;
    s.store.register_owner(&Owner { serves: None, id: owner, machine: "web-01".into(), lease: LONG }).await?;
    assert_eq!(each(&s.query.farm().await?.hosts, |host| (host.id, host.locks, host.live)), [(owner, 2, true)]);
    s.store.remove_owner(owner).await?;
    s.store.remove_owner(owner).await?;
    assert_eq!(code(s.store.renew(owner, &[]).await), Code::NotFound);
    assert_eq!(code(s.save(&mut held, json!({})).await), Code::LockLost);
    for id in ids {
        assert_eq!(s.take(id).await?.crashes, 0);
    }
    Ok(())
}

pub(super) async fn a_released_lock_is_kept_for_the_longest_waiter(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    let mut held = s.take(id).await?;
    assert!(!s.save(&mut held, json!({"keep_lock": true})).await?.wanted);
    let (early, longest, late) = (waiting(owner, id, 500), waiting(owner, id, 1000), waiting(owner, id, 0));
    for request in [&early, &longest, &late] {
        s.refused(request).await?;
    }
    assert!(s.save(&mut held, json!({"keep_lock": true})).await?.wanted);
    s.save(&mut held, json!({})).await?;
    for request in [&early, &late, &for_message(owner, id)] {
        s.refused(request).await?;
    }
    let mut next = s.granted(&longest).await?;
    assert!(!s.save(&mut next, json!({})).await?.wanted);
    s.take(id).await?;
    Ok(())
}

pub(super) async fn a_waiter_that_gives_up_or_vanishes_loses_its_place(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    let (mut held, waiter) = (s.take(id).await?, waiting(owner, id, 0));
    s.refused(&waiter).await?;
    s.refused(&for_message(owner, id)).await?;
    assert!(s.save(&mut held, json!({"keep_lock": true})).await?.wanted, "another's last attempt leaves its place");
    s.refused(&LockRequest { waiting: None, ..waiter.clone() }).await?;
    s.store.release(held.lock).await?;

    let held = s.take(id).await?;
    s.refused(&LockRequest { waiting: Some(Waiting { waited: Duration::ZERO, hold: BRIEF }), ..waiter }).await?;
    s.store.release(held.lock).await?;
    s.take_over(&for_message(owner, id)).await?;
    Ok(())
}

pub(super) async fn i5_a_control_request_asks_for_the_lock_only_with_a_command(s: &Subject) -> Result<()> {
    let (id, holder, other) = (s.order().await?, s.host().await?, s.host().await?);
    let lock = s.granted(&for_message(holder, id)).await?.lock;
    let request = LockRequest { purpose: Purpose::Control, ..waiting(other, id, 0) };
    assert!(!s.refused(&request).await?.has_command);
    assert_eq!(s.store.renew(holder, &[lock]).await?.wanted, []);
    s.enqueue(Action::Cancel, id).await?;
    assert!(s.refused(&request).await?.has_command);
    assert_eq!(s.store.renew(holder, &[lock]).await?.wanted, [lock]);
    Ok(())
}

pub(super) async fn i5_a_stored_terminate_seizes_the_lock(s: &Subject) -> Result<()> {
    let (id, holder) = (s.order().await?, s.host().await?);
    let mut held = s.granted(&for_message(holder, id)).await?;
    s.enqueue(Action::Terminate, id).await?;
    s.refused(&waiting(s.host().await?, id, 0)).await?;
    s.apply(id).await?;
    assert_eq!(s.store.renew(holder, &[held.lock]).await?.lost, [held.lock]);
    assert_eq!(code(s.save(&mut held, json!({"state": 1})).await), Code::LockLost);
    assert_eq!((s.instance(id).await?.status, s.query.farm().await?.takeovers), (Status::Terminated, 0));
    Ok(())
}

pub(super) async fn i8_host_deaths_count_until_the_next_save(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "active"})).await?;
    let mut counts = Vec::new();
    // A suspect is blamed only for the deaths during its lone runs.
    for alone in [false, false, false, true, true] {
        let request = LockRequest { alone, ..for_message(s.owner("doomed", BRIEF).await?, id) };
        counts.push(s.take_over(&request).await?.crashes);
    }
    assert_eq!(counts, [0, 1, 2, 2, 3]);
    assert!(super::wakes::next_wake(s).await?.suspect);
    let released = s.take(id).await?;
    s.store.release(released.lock).await?;
    let mut held = s.take(id).await?;
    assert_eq!((released.crashes, held.crashes), (4, 4));
    s.save(&mut held, json!({})).await?;
    assert_eq!(s.take(id).await?.crashes, 0);
    Ok(())
}
