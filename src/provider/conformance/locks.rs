//! Locks and keys: I1 and I11.

use serde_json::json;

use super::steps::*;
use crate::model::*;

pub(super) async fn i1_an_instance_has_one_lock(s: &Subject) -> Result<()> {
    let (id, owner) = (s.add(json!({"state": {"paid": true}})).await?, s.host().await?);
    let request = for_message(owner, id);
    let (first, again) = (s.granted(&request).await?, s.granted(&request).await?);
    assert_eq!((first.lock, first.created, first.crashes), (request.lock, false, 0));
    assert_eq!((again.lock, again.fence, &again.instance), (first.lock, first.fence, &first.instance));
    assert_eq!(first.instance.state, Some(Json::from_text(r#"{"paid":true}"#)?));
    for rival in [owner, s.owner("web-02", LONG).await?] {
        let busy = s.refused(&for_message(rival, id)).await?;
        assert_eq!((busy.instance, busy.machine.as_deref(), busy.has_command), (id, Some("web-01"), false));
        assert!((LONG / 2..=LONG).contains(&busy.free_in), "{busy:?}");
    }
    let detail = s.detail(id).await?;
    assert_eq!(detail.lock.map(|lock| (lock.owner, lock.machine, lock.live)), Some((owner, "web-01".into(), true)));
    assert_eq!(detail.instance.machine.as_deref(), Some("web-01"));
    Ok(())
}

pub(super) async fn i1_a_lock_needs_an_instance_and_an_owner(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    for request in [
        for_message(owner, InstanceId::generate()),
        by_key(owner, "order:1"),
        for_message(OwnerId::generate(), id),
        creating(OwnerId::generate(), "order:2"),
    ] {
        assert_eq!(code(s.store.lock(&request).await), Code::NotFound, "{request:?}");
    }
    assert_eq!(s.matching(&[]).await?, [id]);
    Ok(())
}

pub(super) async fn i1_a_lock_id_names_one_instance(s: &Subject) -> Result<()> {
    let (ids, owner) = (s.orders(2).await?, s.host().await?);
    let mut held = s.granted(&for_message(owner, ids[0])).await?;
    let reused = s.store.lock(&LockRequest { lock: held.lock, ..for_message(owner, ids[1]) }).await;
    assert_eq!(code(reused), Code::Invalid);
    assert_eq!(s.detail(ids[1]).await?.lock, None);
    s.save(&mut held, json!({"state": 1})).await?;
    Ok(())
}

pub(super) async fn i1_the_fence_rises_with_every_lock_and_save(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let mut fences = Vec::new();
    for _ in 0..2 {
        let released = s.take(id).await?;
        s.store.release(released.lock).await?;
        let mut held = s.take(id).await?;
        fences.extend([released.fence, held.fence]);
        fences.push(s.save(&mut held, json!({"keep_lock": true})).await?.fence);
        s.refused(&for_message(s.host().await?, id)).await?;
        fences.push(s.save(&mut held, json!({})).await?.fence);
    }
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
    Ok(())
}

pub(super) async fn i1_a_stale_save_writes_nothing(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let mut held = s.take(id).await?;
    let mut stale = held.clone();
    s.save(&mut held, json!({"state": 1, "keep_lock": true})).await?;
    let before = s.instance(id).await?;
    let changes = json!({"state": 2, "keys": ["stale"], "properties": {"stale": true}, "status": "completed"});
    assert_eq!(code(s.save(&mut stale, changes.clone()).await), Code::LockLost);
    assert!(s.store.held(held.lock).await?.is_some());
    s.store.release(held.lock).await?;
    assert_eq!(code(s.save(&mut held, changes).await), Code::LockLost);
    assert_eq!(s.instance(id).await?, before);
    assert_eq!(
        (s.matching(&[("key", "stale")]).await?, s.matching(&[("where", "stale=true")]).await?),
        (vec![], vec![])
    );
    Ok(())
}

pub(super) async fn i1_a_save_does_not_bring_back_a_deleted_instance(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    let mut held = s.granted(&for_message(owner, id)).await?;
    s.operate(Operation::Delete, id).await?;
    assert_eq!(code(s.save(&mut held, json!({"state": 1})).await), Code::LockLost);
    assert_eq!(s.matching(&[]).await?, []);
    assert_eq!(s.store.renew(owner, &[held.lock]).await?.lost, [held.lock]);
    Ok(())
}

pub(super) async fn i1_the_repeat_of_a_committed_save_succeeds(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let held = s.take(id).await?;
    let (save, other) = (held.prepare(parse(&json!({"state": 1})))?, held.prepare(parse(&json!({"state": 0})))?);
    let saved = s.store.save(&save).await?;
    assert_eq!(s.store.save(&save).await?.fence, saved.fence);
    assert_eq!(code(s.store.save(&other).await), Code::LockLost);
    // Also after others have moved on, and without undoing their work.
    let mut later = s.take(id).await?;
    for state in 2..=16 {
        s.save(&mut later, json!({"state": state, "keep_lock": true})).await?;
    }
    s.store.save(&save).await?;
    assert_eq!(s.state(id).await?, "16");
    // Once it is forgotten, it is still not denied.
    s.save(&mut later, json!({})).await?;
    assert_eq!(code(s.store.save(&save).await), Code::Unknown);
    s.operate(Operation::Delete, id).await?;
    assert_eq!(code(s.store.save(&save).await), Code::Unknown);
    Ok(())
}

pub(super) async fn i1_a_save_under_a_lock_that_was_taken_over_is_denied_however_late(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let (_, mut lost) = s.take_and_die(id).await?;
    let mut later = s.take_over(&for_message(s.host().await?, id)).await?;
    for _ in 0..2 * RecentSaves::KEPT {
        s.save(&mut later, json!({"keep_lock": true})).await?;
    }
    assert_eq!(code(s.save(&mut lost, json!({})).await), Code::LockLost);
    Ok(())
}

pub(super) async fn an_instance_that_was_never_saved_goes_with_its_lock(s: &Subject) -> Result<()> {
    let owner = s.host().await?;
    let first = s.granted(&creating(owner, "order:1")).await?;
    s.store.release(first.lock).await?;
    assert_eq!(s.matching(&[]).await?, []);

    let mut second = s.granted(&creating(owner, "order:1")).await?;
    s.save(&mut second, json!({"fault": failure("declined")})).await?;
    let faulted = s.granted(&creating(owner, "order:1")).await?;
    assert!(faulted.created, "no step has succeeded");
    s.store.release(faulted.lock).await?;
    assert_eq!(s.matching(&[]).await?, [second.instance.id]);

    let doomed = s.owner("doomed", BRIEF).await?;
    s.take_over(&creating(doomed, "order:2")).await?;
    eventually("what a dead host never saved is purged", async || {
        s.admin.purge(crate::provider::Retention::default()).await?;
        Ok((s.matching(&[]).await? == [second.instance.id]).then_some(()))
    })
    .await
}

pub(super) async fn i1_releasing_an_old_lock_leaves_the_new_one(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let old = s.take(id).await?;
    s.store.release(old.lock).await?;
    assert!(s.store.held(old.lock).await?.is_none());
    let mut new = s.take(id).await?;
    assert_eq!(new.crashes, 0);
    s.store.release(old.lock).await?;
    s.store.release(LockId::generate()).await?;
    s.save(&mut new, json!({})).await?;
    assert_eq!(s.detail(id).await?.lock, None);
    Ok(())
}

pub(super) async fn a_lock_is_read_back_with_its_trigger(s: &Subject) -> Result<()> {
    let id = s.add(json!({"state": [1], "keys": ["k"], "timers": {"remind": "2020-01-01T00:00:00Z"}})).await?;
    let purpose = Purpose::Message { id: Some("m-1".into()) };
    let request = LockRequest { version: Some(3), purpose, ..for_message(s.host().await?, id) };
    let mut held = s.granted(&request).await?;
    let read = async || s.peer.store.held(request.lock).await.map(|held| held.expect("the lock is held"));
    let copy = read().await?;
    assert_eq!((copy.fence, copy.version, &copy.trigger), (held.fence, Some(3), &request.trigger()));
    assert_eq!(copy.instance, Instance { state: None, ..held.instance.clone() });
    let saved = s.save(&mut held, json!({"keep_lock": true})).await?;
    let copy = read().await?;
    assert_eq!((copy.fence, copy.trigger), (saved.fence, None));
    Ok(())
}

pub(super) async fn a_trigger_is_assigned_to_one_lock_until_its_next_save(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let (mut held, other) = (s.take_for(id, Purpose::Run).await?, s.take(s.order().await?).await?);
    let trigger_of = async |lock| s.peer.store.held(lock).await.map(|held| held.expect("the lock is held").trigger);
    let cancel = cancel_by(s.enqueue(Action::Cancel, id).await?);
    for trigger in [Trigger::Timer("remind".into()), Trigger::Run, cancel] {
        for _repeat in 0..2 {
            assert!(s.store.assign(held.lock, &trigger).await?);
            assert_eq!(trigger_of(held.lock).await?.as_ref(), Some(&trigger));
        }
        s.save(&mut held, json!({"keep_lock": true})).await?;
        assert_eq!(trigger_of(held.lock).await?, None);
    }
    assert_eq!(trigger_of(other.lock).await?, other.trigger);

    s.store.release(held.lock).await?;
    let next = s.take(id).await?;
    assert!(!s.store.assign(held.lock, &Trigger::Run).await?);
    assert!(s.store.held(held.lock).await?.is_none());
    assert_eq!(trigger_of(next.lock).await?, next.trigger);
    Ok(())
}

pub(super) async fn i11_load_or_create_makes_one_instance_for_a_key(s: &Subject) -> Result<()> {
    let owner = s.host().await?;
    let request = LockRequest { version: Some(4), ..creating(owner, "order:1") };
    let mut held = s.granted(&request).await?;
    assert!(held.created && s.granted(&request).await?.created);
    // I2: it exists before its first save.
    let new = s.instance(held.instance.id).await?;
    assert_eq!((new.service(), &*new.workflow, new.version, new.status), (shop(), "order", 4, Status::Idle));
    assert_eq!((new.keys, new.state), (vec!["order:1".to_owned()], Some(Json::null())));
    s.save(&mut held, json!({"status": "completed"})).await?;

    let again = s.granted(&creating(owner, "order:1")).await?;
    assert_eq!((again.instance.id, again.instance.status, again.created), (new.id, Status::Completed, false));
    assert_ne!(s.granted(&creating(owner, "ORDER:1")).await?.instance.id, new.id);
    Ok(())
}

pub(super) async fn an_instance_is_created_under_the_id_asked_for(s: &Subject) -> Result<()> {
    let id = InstanceId::generate();
    let held = s.granted(&LockRequest { target: Target::Id(id), ..creating(s.host().await?, "unused") }).await?;
    assert_eq!((held.instance.id, held.created, held.instance.keys), (id, true, vec![]));
    Ok(())
}

pub(super) async fn i11_a_key_belongs_to_one_instance_of_a_workflow(s: &Subject) -> Result<()> {
    let first = s.add(json!({"keys": ["a"], "status": "completed"})).await?;
    s.add(json!({"keys": ["a", "b"], "workflow": "invoice"})).await?;
    let second = s.add(json!({"keys": ["b"]})).await?;
    let mut held = s.take(second).await?;
    let before = s.instance(second).await?;
    assert_eq!(code(s.save(&mut held, json!({"keys": ["c", "a"], "state": 1})).await), Code::KeyTaken);
    assert_eq!((s.instance(second).await?, s.matching(&[("key", "c")]).await?), (before, vec![]));

    s.operate(Operation::Delete, first).await?;
    s.save(&mut held, json!({"keys": ["c", "a"]})).await?;
    let owner = s.host().await?;
    assert_eq!(code(s.store.lock(&by_key(owner, "b")).await), Code::NotFound);
    let found = s.granted(&by_key(owner, "a")).await?.instance;
    assert_eq!((found.id, found.keys), (second, vec!["c".to_owned(), "a".to_owned()]));
    Ok(())
}

pub(super) async fn i11_a_site_is_a_namespace(s: &Subject) -> Result<()> {
    let (own, owner) = (s.add(json!({"keys": ["order:5"], "state": "shop's"})).await?, s.host().await?);
    let in_site = |site: &str, request| LockRequest { site: Some(site.to_owned()), ..request };
    s.store.release(s.granted(&by_key(owner, "order:5")).await?.lock).await?;
    for request in [by_key(owner, "order:5"), for_message(owner, own)] {
        assert_eq!(code(s.store.lock(&in_site("depot", request)).await), Code::NotFound);
    }

    let create = Some(Creation { service: Service::new("depot", "/orders")?, workflow: "order".to_owned() });
    let mut other = s.granted(&LockRequest { create, ..by_key(owner, "order:5") }).await?;
    assert_eq!((other.created, &*other.instance.site, &other.instance.state), (true, "depot", &Some(Json::null())));
    s.add(json!({"keys": ["order:6"]})).await?;
    s.store.release(s.granted(&by_key(owner, "order:6")).await?.lock).await?;
    s.save(&mut other, json!({"keys": ["order:5", "order:6"]})).await?;
    assert_eq!(s.matching(&[("key", "order:6")]).await?.len(), 2);

    assert_eq!(code(s.store.lock(&by_key(owner, "order:5")).await), Code::Invalid);
    assert_eq!(s.granted(&in_site(" SHOP", by_key(owner, "order:5"))).await?.instance.id, own);
    assert_eq!(code(s.store.lock(&in_site("depot", for_message(owner, own))).await), Code::NotFound);
    let same_site =
        s.admin.import(vec![order(json!({"site": "Depot", "path": "/other", "keys": ["order:5"]}))]).await?;
    assert_eq!(code(same_site[0].clone()), Code::KeyTaken);
    Ok(())
}
