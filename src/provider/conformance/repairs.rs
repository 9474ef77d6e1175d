//! Patch, rewind and move.

use std::time::Duration;

use futures_util::future::try_join;
use serde_json::{Value, json};

use super::{inbox_steps::*, steps::*};
use crate::{
    model::*,
    provider::{Retention, Rewritten},
};

fn request(repair: Value) -> Request {
    Request::repair(parse(&repair), "alice").expect("it is a repair")
}

impl Subject {
    pub(super) async fn repair(&self, id: InstanceId, repair: Repair) -> Result<Repaired> {
        self.repairs.apply(&Request::repair(repair, "alice")?, &[id]).await?.remove(0)
    }

    async fn repair_all(&self, repair: Value, filter: &[(&str, &str)], limit: Option<u64>) -> Result<Bulk> {
        let filter = Filter::parse(filter.iter().copied(), Timestamp::UNIX_EPOCH)?;
        let id = self.bulks.start(&NewBulk { request: request(repair), filter, limit, rate: None }).await?.id;
        try_join(self.drive_bulk(id), self.peer.drive_bulk(id)).await?;
        self.bulks.get(id).await
    }
}

pub(super) async fn a_patch_is_journaled_and_a_rewind_undoes_it(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "faulted", "resumes_as": "active", "state": {"total": "5", "paid": 1}})).await?;
    let (before, patch) = (s.instance(id).await?, json!({"merge": {"total": 5}, "resume": true}));
    let rehearsed = s.repairs.rehearse(&request(patch.clone()), &[id]).await?.remove(0)?;
    assert_eq!((s.instance(id).await?, s.journal(id).await?), (before.clone(), vec![]));

    let repaired = s.repair(id, parse(&patch)).await?;
    assert_eq!(
        (each(&repaired.changes, |it| it.path.clone()), &repaired),
        (vec![".status".into(), ".state.total".into()], &rehearsed)
    );
    assert_eq!((s.state(id).await?.as_str(), s.is_due().await?), (r#"{"paid":1,"total":5}"#, true));
    s.repair(id, Repair::rewind_to(repaired.undo.expect("the state is kept"))).await?;
    assert_eq!(Instance { updated_at: before.updated_at, ..s.instance(id).await? }, before);
    assert_eq!(each(&s.journal(id).await?, |it| it.event.trigger), [Cause::Baseline, Cause::Patch, Cause::Rewind]);
    assert_eq!((s.is_due().await?, s.detail(id).await?.lock), (false, None));
    Ok(())
}

pub(super) async fn a_rewind_brings_back_a_finished_instance_and_says_what_it_drops(s: &Subject) -> Result<()> {
    let id = s.add(json!({"keys": ["k"]})).await?;
    s.step(id, json!({"state": 1, "properties": {"stage": "new"}, "timers": {"remind": "2020-01-01T00:00:00Z"}}))
        .await?;
    let then = s.instance(id).await?;
    s.post("k", json!({"type": "close"}), json!({"id": "evt"})).await?;
    let ending = json!({"state": 2, "status": "completed", "result": 7, "keys": [], "properties": {"stage": "done"}});
    s.handle(id, changes(ending)).await?;
    let other = s.add(json!({"keys": ["k"]})).await?;
    assert_eq!(code(s.repairs.rehearse(&request(json!({"to": 1})), &[id]).await?.remove(0)), Code::KeyTaken);
    assert_eq!(code(s.repair(id, Repair::rewind_to(1)).await), Code::KeyTaken);
    assert_eq!(code(s.repair(id, Repair::rewind_to(3)).await), Code::NotFound);
    s.operate(Operation::Delete, other).await?;

    let repaired = s.repair(id, Repair::rewind_to(1)).await?;
    assert_eq!(each(&repaired.handled_since, |it| (it.number, it.message_id.clone())), [(2, Some("evt".into()))]);
    assert_eq!(Instance { updated_at: then.updated_at, ..s.instance(id).await? }, then);
    assert_eq!(
        (s.matching(&[("key", "k"), ("where", "stage=new"), ("status", "idle")]).await?, s.is_due().await?),
        (vec![id], true)
    );
    s.repair(id, Repair::rewind_to(2)).await?;
    assert_eq!(s.instance(id).await?.result, Some(Json::of(&7)?));
    Ok(())
}

pub(super) async fn a_child_whose_parent_has_been_told_stays_finished(s: &Subject) -> Result<()> {
    let child = s.add(json!({"parent": s.order().await?})).await?;
    s.step(child, json!({})).await?;
    s.step(child, json!({"status": "completed"})).await?;
    assert_eq!(code(s.repair(child, Repair::rewind_to(1)).await), Code::Finished);
    Ok(())
}

pub(super) async fn a_move_takes_timers_messages_and_the_command_along(s: &Subject) -> Result<()> {
    let id = s.add(json!({"keys": ["k"], "timers": {"remind": "2020-01-01T00:00:00Z"}})).await?;
    s.post("k", "in line", json!({})).await?;
    s.posts.post(&[post("k", "not routed", json!({"start": true}))]).await?;
    s.enqueue(Action::Suspend, id).await?;
    assert_eq!(code(s.repair(id, parse(&json!({"to_workflow": "ordre"}))).await), Code::Invalid);
    s.repair(id, parse(&json!({"to_path": "/v2", "to_workflow": "sale"}))).await?;
    s.route().await?;

    let new = Service::new("shop", "/v2")?;
    assert_eq!(each(&s.control.due(Duration::ZERO).await?, |(service, _)| service.clone()), std::slice::from_ref(&new));
    assert_eq!(s.control.claim(&ClaimRequest { service: new.clone().into(), ..s.claim_request(1) }).await?.len(), 1);
    assert_eq!(s.drain(id).await?, ["in line", "not routed"]);
    assert_eq!(s.matching(&[("workflow", "sale"), ("key", "k"), ("path", "/v2")]).await?, [id]);
    assert_eq!(s.matching(&[("path", "/orders")]).await?, []);
    assert_eq!(s.inbox.workflows().await?, Workflows::from_iter([("sale".to_owned(), new)]));
    Ok(())
}

pub(super) async fn of_two_that_move_to_one_key_one_is_refused(s: &Subject) -> Result<()> {
    let ids = [s.add(json!({"keys": ["k"]})).await?, s.add(json!({"keys": ["k"], "workflow": "basket"})).await?];
    let results = s.repairs.apply(&request(json!({"to_workflow": "sale", "to_path": "/"})), &ids).await?;
    assert_eq!(each(&results, |it| it.as_ref().err().map(|error| error.code)), [None, Some(Code::KeyTaken)]);
    Ok(())
}

pub(super) async fn a_repair_is_fenced(s: &Subject) -> Result<()> {
    let (id, request) = (s.order().await?, request(json!({"merge": 1})));
    let draft = async || {
        let snapshot = s.query.snapshots(&[id]).await?.remove(0).expect("it exists");
        snapshot.repair(&request, None, rewrite::Edit::State(Json::of(&1)?)).map(|(rewrite, _)| rewrite)
    };
    let before_the_lock = draft().await?;
    let mut held = s.take(id).await?;
    let mut beside_the_lock = draft().await?;
    beside_the_lock.save.lock = LockId::generate();
    for rewrite in [before_the_lock, beside_the_lock] {
        assert_eq!(s.control.rewrite(&request, &[(id, Ok(rewrite))], None).await?, [(id, Rewritten::Stale)]);
    }
    s.save(&mut held, json!({"state": 2})).await?;
    assert_eq!((s.state(id).await?.as_str(), s.journal(id).await?.len()), ("2", 1));
    Ok(())
}

pub(super) async fn a_repair_waits_for_the_step_that_is_running(s: &Subject) -> Result<()> {
    let (id, host) = (s.order().await?, s.host().await?);
    let mut held = s.granted(&for_message(host, id)).await?;
    let stepping = async {
        eventually("the lock is wanted", async || Ok(s.store.renew(host, &[held.lock]).await?.wanted.pop())).await?;
        s.save(&mut held, json!({"state": {"step": 1}})).await
    };
    try_join(stepping, s.repair(id, Repair::merge(Json::of(&json!({"patch": 2}))?))).await?;
    assert_eq!(s.state(id).await?, r#"{"step":1,"patch":2}"#);
    assert_eq!((s.detail(id).await?.lock, s.query.workload().await?.hosts.len()), (None, 1));
    Ok(())
}

pub(super) async fn a_repair_by_filter_reaches_each_once_and_refuses_some_alone(s: &Subject) -> Result<()> {
    let ids = s.add_many(210, json!({"state": "text"})).await?;
    let (unfit, host) = (s.add(json!({"state": {}})).await?, s.host().await?);
    let held = s.granted(&for_message(host, ids[205])).await?;
    let releasing = async {
        let others_done = async || Ok((!s.journal(ids[0]).await?.is_empty()).then_some(()));
        eventually("the others do not wait for the busy one", others_done).await?;
        s.store.release(held.lock).await
    };
    let (bulk, ()) = try_join(s.repair_all(json!({"merge": 1}), &[("status", "idle")], None), releasing).await?;
    assert_eq!((bulk.state, bulk.total, bulk.applied, bulk.refused), (BulkState::Done, 211, 210, 1));
    for id in [ids[0], ids[205], ids[209]] {
        assert_eq!(each(&s.journal(id).await?, |it| it.event.bulk), [None, Some(bulk.id)]);
    }
    let refused = s.audited(&[("bulk", &bulk.id.to_string()), ("outcome", "refused")]).await?;
    assert_eq!(each(&refused, |it| (it.instance, it.refusal.is_some())), [(Some(unfit), true)]);

    let undone = s.repair_all(json!({"before_bulk": bulk.id}), &[("status", "idle")], Some(3)).await?;
    assert_eq!((undone.total, undone.applied, undone.refused), (3, 2, 1));
    assert_eq!([s.state(ids[207]).await?, s.state(ids[208]).await?], ["1", r#""text""#]);
    Ok(())
}

pub(super) async fn retention_spares_what_a_racing_repair_has_reached(s: &Subject) -> Result<()> {
    let ids = s.add_many(30, json!({"status": "completed", "created_at": "2020-01-01T00:00:00Z"})).await?;
    let retention = Retention { finished: Some(LONG), ..Retention::default() };
    let patches = futures_util::future::join_all(ids.iter().map(|&id| s.repair(id, Repair::merge(Json::null()))));
    let (patched, purged) = tokio::join!(patches, s.peer.admin.purge(retention));
    let survivors = s.query.existing(&ids).await?;
    assert_eq!(each(&patched, Result::is_ok), each(&ids, |id| survivors.contains(id)));
    assert_eq!(purged? as usize + survivors.len(), ids.len());
    Ok(())
}
