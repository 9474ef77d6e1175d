//! The record of who did what and why.

use std::time::Duration;

use serde_json::json;

use super::steps::*;
use crate::{
    model::*,
    provider::{Mend, Retention},
};

impl Subject {
    pub(super) async fn audited(&self, tests: &[(&str, &str)]) -> Result<Vec<AuditEntry>> {
        let (mut filter, now) = (AuditFilter::default(), self.query.now().await?);
        tests.iter().try_for_each(|(name, value)| filter.set(name, value, now))?;
        all_pages(2, async |page| self.query.audit(&filter, page).await).await
    }

    /// Oldest first. What happened at one instant has no order, so it comes by name.
    async fn actions(&self, tests: &[(&str, &str)]) -> Result<Vec<String>> {
        let mut all = self.audited(tests).await?;
        assert!(all.is_sorted_by(|a, b| a.at >= b.at));
        all.sort_by_key(|it| (it.at, it.action.clone()));
        Ok(each(&all, |it| format!("{} {}", it.action, it.outcome)))
    }
}

pub(super) async fn the_record_outlives_an_instance_and_is_found_by_its_key(s: &Subject) -> Result<()> {
    let (id, other) = (s.add(json!({"keys": ["k", "l"]})).await?, s.order().await?);
    s.enqueue(Action::Suspend, id).await?;
    s.deliver(Verdict::GiveUp(failure("down"))).await?;
    for operation in [Operation::Retry, Operation::Withdraw] {
        s.wait_out(Duration::from_millis(1)).await?;
        s.operate(operation, id).await?;
    }
    s.wait_out(Duration::from_millis(1)).await?;
    s.repair(id, Repair::merge(Json::null())).await?;
    s.wait_out(Duration::from_millis(1)).await?;
    let midway = s.query.now().await?.to_rfc3339();
    s.operate(Operation::Delete, id).await?;
    s.operate_on(&Request::new(Operation::Delete, "bob"), other).await?;

    let all = ["suspend failed", "retry done", "suspend withdrawn", "withdraw done", "patch done", "delete done"];
    assert_eq!(s.actions(&[("key", "l")]).await?, all);
    assert_eq!(s.actions(&[("instance", &id.to_string()), ("until", &midway)]).await?, all[..5]);
    assert_eq!(s.actions(&[("action", "suspend"), ("outcome", "failed")]).await?, all[..1]);
    assert_eq!(s.actions(&[("actor", "bob")]).await?, all[5..]);
    let deleted = s.audited(&[("since", &midway), ("actor", "alice")]).await?;
    assert_eq!(
        each(&deleted, |it| (it.key.clone(), it.reason.clone())),
        [(Some("k".into()), Some("fraud check".into()))]
    );

    s.purge_all(Retention { history: Some(Duration::ZERO), ..Retention::default() }).await?;
    assert_eq!(s.audited(&[]).await?, []);
    Ok(())
}

pub(super) async fn acts_on_tokens_schedules_messages_and_bulk_actions_are_on_record(s: &Subject) -> Result<()> {
    let by = Actor::new("bob", Some("incident 31".to_owned()))?;
    let (bob, finished) =
        (s.peer.clone().acting_as(by.clone()), s.add(json!({"status": "completed", "keys": ["k"]})).await?);
    bob.admin.add_token("ci", Role::Viewer, "hash").await?;
    assert_eq!(code(bob.admin.add_token("ci", Role::Viewer, "other").await), Code::KeyTaken);
    bob.admin.revoke_token("ci").await?;
    let post = s.post("k", "late", json!({})).await?;
    for mend in [Mend::Retry, Mend::Discard] {
        s.inbox.mend(mend, &[post], &by).await?.remove(0)?;
    }
    let schedule = Schedule::new("nightly", "@yearly", "order", Json::null());
    bob.schedules.create(schedule.clone()).await?;
    bob.schedules.replace(schedule).await?;
    bob.schedules.set_paused("nightly", true).await?;
    bob.schedules.run("nightly").await?;
    bob.schedules.delete("nightly").await?;
    let filter = Filter { key: Some("k".to_owned()), ..Filter::default() };
    let bulk = s.bulks.start(&NewBulk { request: asked(Operation::Delete), filter, limit: None, rate: None }).await?;
    bob.bulks.stop(bulk.id).await?;
    bob.bulks.stop(bulk.id).await?;

    let mut all = s.audited(&[]).await?;
    all.reverse();
    assert_eq!(
        each(&all, |it| it.action.clone()).join(" "),
        "create-token revoke-token retry-message discard-message create-schedule pause-schedule run-schedule delete-schedule stop"
    );
    assert!(all.iter().all(|it| (&it.actor, &it.reason) == (&by.name, &by.reason) && it.subject.is_some()));
    assert_eq!(all[2].instance, Some(finished));
    Ok(())
}
