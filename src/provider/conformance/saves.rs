//! What a save writes: I2, I4, I9 and I10.

use std::time::Duration;

use serde_json::json;

use super::steps::*;
use crate::model::*;
use crate::provider::Retention;

pub(super) async fn a_save_writes_every_field(s: &Subject) -> Result<()> {
    let id = s.add(json!({"properties": {"old": 1, "kept": "é"}, "created_at": "2020-01-01T00:00:00Z"})).await?;
    let (mut held, before) = (s.take(id).await?, s.query.now().await?);
    let changes = json!({
        "status": "active", "state": {"paid": true}, "keys": ["z", "a"], "waiting_for": ["payment", "approval"],
        "properties": {"old": null, "total": 99.5, "tags": ["a", {"b": null}], "big": u64::MAX},
        "timers": {"remind": "2999-03-01T09:00:00.000001Z"},
    });
    s.save(&mut held, changes).await?;
    let stored = s.instance(id).await?;
    assert!((before..=s.query.now().await?).contains(&stored.updated_at));
    assert_eq!(stored, Instance { updated_at: stored.updated_at, ..held.instance });
    assert_eq!(s.matching(&[("where", "total=99.5"), ("where", "kept=é"), ("key", "z")]).await?, [id]);
    assert_eq!(s.matching(&[("where", "old=1")]).await?, []);

    s.step(id, json!({})).await?;
    let untouched = s.take(id).await?.instance;
    assert_eq!(untouched, Instance { updated_at: untouched.updated_at, ..stored });
    Ok(())
}

pub(super) async fn the_state_is_kept_verbatim(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    for text in
        [r#"{"b": 1.10,  "a":1e400, "a": 123456789012345678901234567890}"#, r#""\u0000 \ud800 😀""#, "7", "null"]
    {
        let changes = Changes { state: Some(Json::from_text(text)?), ..Changes::default() };
        s.store.save(&s.take(id).await?.prepare(changes)?).await?;
        assert_eq!(s.state(id).await?, text);
    }
    assert_eq!(s.query.get(id, false).await?.instance.state, None);
    Ok(())
}

fn message(number: usize) -> Purpose {
    Purpose::Message { id: Some(format!("m-{number}")) }
}

pub(super) async fn i2_replies_are_remembered_by_time_and_the_last_32_for_good(s: &Subject) -> Result<()> {
    let (id, other) = (s.order().await?, s.order().await?);
    for number in 0..40 {
        s.save(&mut s.take_for(id, message(number)).await?, json!({"reply": [number]})).await?;
        // Steps without a message id push nothing out.
        s.step(id, json!({})).await?;
    }
    s.purge_all(Retention { message_ids: Some(LONG), ..Retention::default() }).await?;
    assert_eq!(s.store.find(id, &message(0)).await?.reply, Some(Json::of(&[0])?));
    s.purge_all(Retention { message_ids: Some(Duration::ZERO), ..Retention::default() }).await?;
    for number in 8..40 {
        assert_eq!(s.store.find(id, &message(number)).await?.reply, Some(Json::of(&[number])?), "message {number}");
    }
    for (instance, purpose) in [(id, message(7)), (id, message(40)), (id, MESSAGE), (other, message(39))] {
        assert_eq!(s.store.find(instance, &purpose).await?.reply, None, "{purpose:?}");
    }
    Ok(())
}

pub(super) async fn i2_a_reply_is_kept_only_with_its_state(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let mut lost = s.take_for(id, message(1)).await?;
    s.store.release(lost.lock).await?;
    assert_eq!(code(s.save(&mut lost, json!({"reply": 1})).await), Code::LockLost);
    assert_eq!(s.store.find(id, &message(1)).await?.reply, None);
    s.save(&mut s.take_for(id, message(1)).await?, json!({"status": "completed"})).await?;
    assert_eq!(s.store.find(id, &message(1)).await?.reply, Some(Json::null()));
    s.operate(Operation::Delete, id).await?;
    s.add(json!({"id": id})).await?;
    assert_eq!(s.store.find(id, &message(1)).await?.reply, None);
    Ok(())
}

pub(super) async fn i4_the_save_that_applies_a_command_ends_it(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "active"})).await?;
    assert_eq!(s.store.find(id, &Purpose::Control).await?, Found::default());
    let mut ended = Vec::new();
    for (action, status) in [
        (Action::Suspend, Status::Suspended),
        (Action::Resume, Status::Active),
        (Action::Terminate, Status::Terminated),
    ] {
        let command = s.enqueue(action, id).await?;
        assert_eq!(s.store.find(id, &Purpose::Control).await?.command.as_ref(), Some(&command));
        s.apply(id).await?;
        ended.push((command.id, Outcome::Applied));
        let detail = s.detail(id).await?;
        assert_eq!((detail.instance.status, detail.command, detail.lock), (status, None, None));
        assert_eq!(detail.instance.reason.is_some(), action != Action::Resume);
    }
    assert_eq!(s.ended().await?, ended);
    Ok(())
}

pub(super) async fn i4_a_refused_save_leaves_the_command(s: &Subject) -> Result<()> {
    let command = s.one_command().await?;
    let held = s.take_for(command.instance, Purpose::Control).await?;
    s.store.release(held.lock).await?;
    assert_eq!(code(s.store.save(&held.prepare_command(&command)).await), Code::LockLost);
    assert_eq!((s.queue().await?, s.ended().await?), (vec![command], vec![]));
    Ok(())
}

pub(super) async fn i4_a_late_save_corrects_the_history(s: &Subject) -> Result<()> {
    let commands = s.backlog(3).await?;
    let mut saves = Vec::new();
    for command in &commands {
        saves.push(s.take_for(command.instance, Purpose::Control).await?.prepare_command(command));
    }
    s.deliver(Verdict::GiveUp(failure("timeout"))).await?;
    s.operate(Operation::Withdraw, commands[1].instance).await?;
    let successor = s.enqueue(Action::Resume, commands[2].instance).await?;
    for save in &saves {
        s.store.save(save).await?;
    }
    assert_eq!(s.ended().await?, each(&commands, |command| (command.id, Outcome::Applied)));
    assert_eq!((s.queue().await?, s.errors().await?), (vec![successor], vec![]));
    Ok(())
}

pub(super) async fn a_cancel_that_ends_half_done_faults_its_instance(s: &Subject) -> Result<()> {
    for ending in [None, Some(Operation::Withdraw), Some(Action::Suspend.into())] {
        let id = s.add(json!({"status": "active"})).await?;
        let trigger = cancel_by(s.enqueue(Action::Cancel, id).await?);
        let held = s.take_for(id, Purpose::Control).await?;
        assert!(s.store.assign(held.lock, &trigger).await?);
        s.store.release(held.lock).await?;
        assert_eq!(s.detail(id).await?.wake, None);
        let between = s.take(id).await?;
        assert_eq!(between.progress.canceling, trigger.command());

        match ending {
            None => s.deliver(Verdict::GiveUp(failure("bank"))).await?,
            Some(operation) => _ = s.operate(operation, id).await?,
        }
        assert!(!s.store.assign(between.lock, &trigger).await?, "its command has gone");
        s.store.release(between.lock).await?;
        let Held { instance, progress, .. } = s.take(id).await?;
        assert_eq!((instance.status, instance.resumes_as), (Status::Faulted, Some(Status::Active)), "{ending:?}");
        assert_eq!((instance.fault_code(), progress.canceling), (Some("cancel-unfinished"), None));
    }
    assert_eq!(s.matching(&[("fault", "cancel-unfinished")]).await?.len(), 3);
    Ok(())
}

pub(super) async fn a_suspended_instance_is_not_found_by_its_fault(s: &Subject) -> Result<()> {
    let [held, other] = s.orders(2).await?[..] else { unreachable!() };
    for id in [held, other] {
        s.step(id, json!({"fault": failure("declined")})).await?;
    }
    s.enqueue(Action::Suspend, held).await?;
    s.apply(held).await?;
    let instance = s.instance(held).await?;
    assert_eq!((instance.status, instance.fault.map(|fault| fault.code)), (Status::Suspended, Some("declined".into())));
    assert_eq!(s.matching(&[("fault", "declined")]).await?, [other]);
    Ok(())
}

pub(super) async fn i9_a_fault_keeps_the_last_saved_state(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "active", "state": 1})).await?;
    s.step(id, json!({"state": 2, "fault": {"code": "declined", "message": "no funds"}})).await?;
    let faulted = s.instance(id).await?;
    assert_eq!((faulted.status, faulted.resumes_as), (Status::Faulted, Some(Status::Active)));
    assert_eq!(faulted.fault.map(|fault| (fault.code, fault.message)), Some(("declined".into(), "no funds".into())));
    assert_eq!((s.state(id).await?, s.matching(&[("fault", "declined")]).await?), ("1".into(), vec![id]));
    s.enqueue(Action::Resume, id).await?;
    s.apply(id).await?;
    let resumed = s.instance(id).await?;
    assert_eq!((resumed.status, resumed.fault, resumed.resumes_as), (Status::Active, None, None));
    Ok(())
}

pub(super) async fn i9_a_retry_is_remembered_and_put_off(s: &Subject) -> Result<()> {
    let id = s.add(json!({"status": "active"})).await?;
    let (mut held, before) = (s.take_for(id, Purpose::Run).await?, s.query.now().await?);
    s.save(&mut held, json!({"retry": failure("busy-bank")})).await?;
    let wake = s.detail(id).await?.wake.expect("an active instance is to be woken");
    assert!(wake.due_at > before);
    assert_eq!(wake.failure, Some(failure("busy-bank")));
    assert_eq!(s.take_for(id, Purpose::Run).await?.progress, held.progress);
    Ok(())
}

pub(super) async fn i10_the_state_is_saved_with_its_version(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    let mut newer = s.granted(&LockRequest { version: Some(u32::MAX), ..for_message(owner, id) }).await?;
    assert_eq!(newer.instance.version, 1);
    s.save(&mut newer, json!({"state": 1})).await?;
    let older = s.granted(&LockRequest { version: Some(2), ..for_message(owner, id) }).await?;
    let decision = older.decide(&MESSAGE, Found::default(), Some(2));
    assert!(matches!(&decision, Decision::Refuse(error) if error.code == Code::TooNew), "{decision:?}");
    assert_eq!(s.matching(&[("workflow_version", &u32::MAX.to_string())]).await?, [id]);
    Ok(())
}
