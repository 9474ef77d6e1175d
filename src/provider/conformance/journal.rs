//! The journal, and the traces that travel with an instance's work.

use serde_json::{Value, json};

use super::{inbox_steps::*, steps::*};
use crate::model::*;

impl Subject {
    pub(super) async fn journal(&self, id: InstanceId) -> Result<Vec<JournalEntry>> {
        all_pages(2, async |page| self.query.steps(id, page, true, true).await).await
    }

    /// A step of a host with these limits.
    async fn step_keeping(&self, id: InstanceId, keep: usize, max_state: usize, changes: Value) -> Result<()> {
        let mut held = self.take(id).await?;
        (held.step.limits, held.step.knows_workflow) = (JournalLimits { keep, max_state }, true);
        held.message = Some(Json::of(&"secret")?);
        self.save(&mut held, changes).await.map(drop)
    }
}

fn text(json: &Option<Json>) -> Option<&str> {
    json.as_ref().map(Json::text)
}

pub(super) async fn each_commit_leaves_an_entry_with_the_instance_after_it(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let mut held = s.take(id).await?;
    held.message = Some(Json::of(&json!({"type": "pay"}))?);
    let stale = prepare(&held, &json!({"state": "stale"}))?;
    s.save(&mut held, json!({"state": {"total": 5}, "keys": ["k"], "properties": {"p": 1}, "timers": {"t": "1h"}}))
        .await?;
    assert_eq!(code(s.store.save(&stale).await), Code::LockLost);
    s.step(id, json!({"fault": {"code": "bad"}})).await?;
    s.enqueue(Action::Resume, id).await?;
    s.apply(id).await?;

    let journal = s.journal(id).await?;
    assert_eq!(
        each(&journal, |it| (it.number, it.event.trigger, it.event.outcome, it.status)),
        [
            (1, Cause::Message, Ended::Ok, Status::Idle),
            (2, Cause::Message, Ended::Fault, Status::Faulted),
            (3, Cause::Resume, Ended::Ok, Status::Idle)
        ]
    );
    let (first, now) = (&journal[0], s.instance(id).await?);
    assert_eq!((first.event.name.as_deref(), text(&first.input)), (Some("pay"), Some(r#"{"type":"pay"}"#)));
    assert_eq!((&first.keys, &first.properties, &first.timers), (&now.keys, &now.properties, &now.timers));
    assert_eq!((first.machine.as_deref(), journal[2].event.actor.as_deref()), (Some("web-01"), Some("alice")));
    assert!(journal.iter().all(|entry| entry.state == now.state));
    assert_eq!(each(journal[1].changes.as_ref().expect("it has one before it"), |it| it.path.clone()), [".status"]);
    let hidden = s.query.steps(id, PageRequest::first(10), false, true).await?.items;
    assert!(hidden.len() == 3 && hidden.iter().all(|entry| entry.input.is_none() && entry.state.is_none()));
    Ok(())
}

pub(super) async fn the_repeats_of_a_failure_share_an_entry(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let held = s.take(id).await?;
    for (code, message) in [("closed", "first"), ("closed", "second"), ("other", "third")] {
        s.store.note(id, held.lock, &held.failed_entry(Ended::Retry, &Failure::new(code, message))).await?;
    }
    s.store.release(held.lock).await?;
    s.store.note(id, held.lock, &held.failed_entry(Ended::Reject, &failure("too-late"))).await?;
    s.step(id, json!({})).await?;
    s.step(id, json!({})).await?;
    let shown = each(&s.journal(id).await?, |it| (it.count, it.event.failure.clone().map(|failure| failure.message)));
    assert_eq!(shown, [(2, Some("second".into())), (1, Some("third".into())), (1, None), (1, None)]);
    Ok(())
}

pub(super) async fn the_journal_keeps_what_the_last_step_said(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let kept =
        async || Ok::<_, Error>(each(&s.journal(id).await?, |it| (it.number, it.state.is_some(), it.input.is_some())));
    for state in ["a", "b", "c", "d", "over ten bytes"] {
        s.step_keeping(id, 4, 10, json!({"state": state})).await?;
    }
    assert_eq!(kept().await?, [(2, true, true), (3, true, true), (4, true, true), (5, false, true)]);
    s.step_keeping(id, 2, 10, json!({"state": "e"})).await?;
    s.enqueue(Action::Resume, id).await?;
    s.apply(id).await?;
    assert_eq!(kept().await?, [(6, true, true), (7, true, false)]);

    s.step_keeping(id, 5, 0, json!({})).await?;
    s.repair(id, Repair::merge(Json::of(&"f")?)).await?;
    assert_eq!(kept().await?, [(8, false, false), (9, false, false)], "a workflow that turns its data off keeps none");
    s.step_keeping(id, 0, 10, json!({})).await?;
    assert_eq!(kept().await?, []);
    Ok(())
}

pub(super) async fn the_journal_goes_with_its_instance(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    s.step(id, json!({"state": 1})).await?;
    s.operate(Operation::Delete, id).await?;
    assert_eq!(code(s.journal(id).await), Code::NotFound);
    assert_eq!(s.journal(s.add(json!({"id": id})).await?).await?, []);
    Ok(())
}

pub(super) async fn a_discard_and_a_cancel_that_is_given_up_are_in_the_journal(s: &Subject) -> Result<()> {
    let id = s.add(json!({"keys": ["k"]})).await?;
    s.step(id, json!({"state": 1})).await?;
    let post = s.post("k", "poison", json!({})).await?;
    s.inbox.mend(crate::provider::Mend::Discard, &[post], &Actor::new("bob", None)?).await?.remove(0)?;
    let (trigger, held) = (cancel_by(s.enqueue(Action::Cancel, id).await?), s.take_for(id, Purpose::Control).await?);
    s.store.assign(held.lock, &trigger).await?;
    s.operate(Operation::Withdraw, id).await?;
    let shown = each(&s.journal(id).await?[1..], |it| (it.event.trigger, it.event.actor.clone(), it.status));
    assert_eq!(shown, [(Cause::Discard, Some("bob".into()), Status::Idle), (Cause::Cancel, None, Status::Faulted)]);
    Ok(())
}

pub(super) async fn a_trace_stays_with_a_message_its_timer_and_a_command(s: &Subject) -> Result<()> {
    let parent: TraceParent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01".parse()?;
    let id = s.add(json!({"keys": ["k"]})).await?;
    s.post("k", "pay", json!({"traceparent": parent})).await?;
    let held = s.take_for(id, Purpose::Run).await?;
    let (post, message) = s.store.find(id, &Purpose::Run).await?.post.expect("a message is in line");
    s.store.assign(held.lock, &Trigger::Posted(post)).await?;
    let held = s.peer.store.held(held.lock).await?.expect("the lock is held");
    assert_eq!((held.trace(), &held.message), (Some(parent), &Some(message)));
    s.conclude(&held, changes(json!({"timers": {"remind": "1h"}}))).await?;
    assert_eq!(s.journal(id).await?[0].event.trace_id, Some(parent.trace()));

    let held = Held { trigger: Some(Trigger::Timer("remind".to_owned())), ..s.take(id).await? };
    assert_eq!(held.trace(), Some(parent));
    s.operate_on(&Request { traceparent: Some(parent), ..asked(Action::Cancel) }, id).await?;
    assert_eq!((s.queue().await?[0].traceparent, s.claim(1).await?[0].traceparent), (Some(parent), Some(parent)));
    Ok(())
}
