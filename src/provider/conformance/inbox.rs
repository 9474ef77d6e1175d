//! Posted messages: their order, what they wait for, and dead letters.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;

use super::{inbox_steps::*, steps::*};
use crate::{
    model::*,
    provider::{Mend, Retention},
};

async fn keyed(s: &Subject) -> Result<InstanceId> {
    s.add(json!({"keys": ["a"]})).await
}

pub(super) async fn messages_are_handled_once_in_order_and_wake_their_instance(s: &Subject) -> Result<()> {
    let id = keyed(s).await?;
    s.posts.post(&[1, 2, 3].map(|number| post("a", number, json!({})))).await?;
    s.posts.post(&[Post::to_instance(id, Json::from_text(" 4.50")?)]).await?;
    s.route().await?;
    assert_eq!(s.listed(false).await?[3].message, Some(Json::from_text("4.50")?));
    assert_eq!(s.control.claim_wakes(&shop(), 9).await?.len(), 1);
    assert_eq!(s.handle(id, changes(json!({}))).await?, 1);
    assert!(s.is_due().await?);
    assert_eq!(s.drain(id).await?, [json!(2), json!(3), json!(4.5)]);
    assert!(!s.is_due().await? && s.listed(false).await?.is_empty());
    Ok(())
}

pub(super) async fn a_message_that_arrives_during_a_step_keeps_its_wake(s: &Subject) -> Result<()> {
    let id = keyed(s).await?;
    let mut held = s.take(id).await?;
    s.post("a", 1, json!({})).await?;
    assert_eq!(s.save(&mut held, json!({})).await?.waiting_posts, 1);
    assert!(s.is_due().await?);
    Ok(())
}

pub(super) async fn racing_senders_and_routers_keep_each_senders_order(s: &Subject) -> Result<()> {
    let send = async |sender: usize| {
        for number in 0..10 {
            s.side(sender).posts.post(&[post("a", json!([sender, number]), json!({"start": true}))]).await?;
            s.side(number).inbox.route().await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..4).map(send)).await?;
    s.route().await?;
    let handled = s.drain(s.named("a").await?.expect("it was started")).await?;
    for sender in 0..4 {
        let numbers: Vec<_> = handled.iter().filter(|it| it[0] == sender).map(|it| it[1].clone()).collect();
        assert_eq!(numbers, Vec::from_iter(0..10));
    }
    Ok(())
}

pub(super) async fn a_delayed_message_is_never_early_and_then_has_its_place(s: &Subject) -> Result<()> {
    let id = keyed(s).await?;
    s.post("a", "never", json!({"at": "1h"})).await?;
    s.post("a", "soon", json!({"at": "300ms"})).await?;
    s.post("a", "now", json!({})).await?;
    assert!(s.inbox.route().await?.is_some());
    s.wait_out(Duration::from_millis(300)).await?;
    s.route().await?;
    assert_eq!(s.drain(id).await?, ["soon", "now"]);
    assert_eq!(s.query.workload().await?.inbox, InboxLoad { delayed: 1, ..InboxLoad::default() });
    Ok(())
}

pub(super) async fn messages_wait_while_their_instance_is_suspended(s: &Subject) -> Result<()> {
    let id = s.add(json!({"keys": ["a"], "status": "suspended"})).await?;
    s.post("a", 1, json!({})).await?;
    assert!(!s.is_due().await?);
    assert_eq!(s.query.workload().await?.inbox, InboxLoad { waiting: 1, ..InboxLoad::default() });
    s.enqueue(Action::Resume, id).await?;
    s.apply(id).await?;
    assert!(s.is_due().await? && s.query.workload().await?.inbox.oldest_at.is_some());
    Ok(())
}

pub(super) async fn a_message_waits_for_its_key_and_follows_the_one_that_starts(s: &Subject) -> Result<()> {
    s.post("a", "early", json!({})).await?;
    s.post("b", "for a later key", json!({})).await?;
    s.post("c", "in vain", json!({"expires_after": "1ms"})).await?;
    assert_eq!(s.named("a").await?, None);
    s.posts.post(&[post("a", "start", json!({"start": true})), post("a", "late", json!({}))]).await?;
    s.wait_out(Duration::from_millis(2)).await?;
    s.route().await?;
    let id = s.named("a").await?.expect("it was started");
    s.store.release(s.take_for(id, Purpose::Run).await?.lock).await?;
    assert_eq!(s.drain(id).await?, ["start", "early", "late"]);
    s.step(id, json!({"keys": ["a", "b"]})).await?;
    s.route().await?;
    assert_eq!((s.drain(id).await?, s.dead().await?), (vec![json!("for a later key")], vec!["expired".to_owned()]));
    Ok(())
}

pub(super) async fn a_rejected_start_leaves_no_instance_and_the_others_wait_on(s: &Subject) -> Result<()> {
    s.post("a", "bad", json!({"start": true})).await?;
    s.post("a", "other", json!({})).await?;
    s.handle(s.named("a").await?.expect("it was started"), StepOutcome::Reject(failure("no"))).await?;
    assert_eq!((s.named("a").await?, s.dead().await?), (None, vec!["no".to_owned()]));
    s.post("a", "good", json!({"start": true})).await?;
    assert_eq!(s.drain(s.named("a").await?.expect("it was started again")).await?, ["good", "other"]);
    Ok(())
}

pub(super) async fn a_message_stays_first_after_a_retry_or_a_fault(s: &Subject) -> Result<()> {
    let id = keyed(s).await?;
    s.post("a", "delayed", json!({"at": "500ms"})).await?;
    let first = s.post("a", "first", json!({})).await?;
    let retry = |max_attempts| StepOutcome::Retry(failure("bank"), RetryPolicy { after: Some(LONG), max_attempts });
    let pinned = s.handle(id, retry(None)).await?;
    s.wait_out(Duration::from_millis(500)).await?;
    s.route().await?;
    assert!(!s.is_due().await?);
    assert_eq!((s.matching(&[("retrying", "true")]).await?, s.detail(id).await?.retries), (vec![id], 1));
    assert_eq!(s.handle(id, retry(Some(2))).await?, pinned);
    assert_eq!((s.instance(id).await?.fault_code(), s.is_due().await?), (Some("bank"), false));
    s.enqueue(Action::Resume, id).await?;
    s.apply(id).await?;
    assert_eq!(s.handle(id, retry(None)).await?, pinned);

    let stuck = if pinned == "first" { first } else { PostId(first.0 - 1) };
    s.inbox.mend(Mend::Discard, &[stuck], &Actor::default()).await?.remove(0)?;
    assert!(s.is_due().await? && s.matching(&[("retrying", "true")]).await?.is_empty());
    assert_eq!(s.drain(id).await?.len(), 1);
    Ok(())
}

pub(super) async fn a_dead_letter_stays_until_it_is_retried_discarded_or_purged(s: &Subject) -> Result<()> {
    let (id, mut posted) = (keyed(s).await?, Vec::new());
    for number in 0..4 {
        posted.push(s.post("a", number, json!({})).await?);
    }
    let held = s.take(id).await?;
    assert_eq!(code(s.inbox.mend(Mend::Discard, &posted[..1], &Actor::default()).await?.remove(0)), Code::Locked);
    assert_eq!(code(s.inbox.mend(Mend::Retry, &posted[..1], &Actor::default()).await?.remove(0)), Code::Invalid);
    s.store.release(held.lock).await?;
    for _ in 0..4 {
        s.handle(id, StepOutcome::Reject(failure("no"))).await?;
    }
    assert_eq!((s.instance(id).await?.status, s.query.workload().await?.inbox.dead), (Status::Idle, 4));
    s.inbox.mend(Mend::Retry, &posted[..1], &Actor::default()).await?.remove(0)?;
    s.inbox.mend(Mend::Discard, &posted[1..2], &Actor::default()).await?.remove(0)?;
    assert_eq!(code(s.inbox.mend(Mend::Discard, &posted[1..2], &Actor::default()).await?.remove(0)), Code::NotFound);
    s.route().await?;
    assert_eq!(s.drain(id).await?, [0]);
    s.purge_all(Retention { dead_letters: Some(LONG), ..Retention::default() }).await?;
    assert_eq!(s.dead().await?.len(), 2);
    s.purge_all(Retention { dead_letters: Some(Duration::ZERO), ..Retention::default() }).await?;
    assert_eq!(s.dead().await?.len(), 0);
    Ok(())
}

pub(super) async fn the_line_of_an_instance_that_ends_is_dead_but_for_repeats(s: &Subject) -> Result<()> {
    let (finishing, deleted) = (keyed(s).await?, s.add(json!({"keys": ["b"]})).await?);
    for (key, id) in [("a", "1"), ("a", "1"), ("a", "2"), ("b", "1")] {
        s.post(key, id, json!({"id": id})).await?;
    }
    s.handle(finishing, changes(json!({"status": "completed"}))).await?;
    s.operate(Operation::Delete, deleted).await?;
    s.post("a", "again", json!({"id": "1"})).await?;
    s.post("a", "late", json!({"start": true})).await?;
    assert_eq!(s.dead().await?, ["finished", "deleted", "finished"]);
    assert!(s.listed(false).await?.is_empty() && s.inbox.route().await?.is_none());
    assert_eq!(code(s.posts.post(&[Post::to_instance(deleted, Json::null())]).await), Code::NotFound);
    Ok(())
}

pub(super) async fn a_sender_that_waits_gets_the_reply_and_so_does_a_repeat(s: &Subject) -> Result<()> {
    let (id, awaited) = (keyed(s).await?, post("a", 1, json!({"id": "m", "wait": "1m"})));
    let handling = async {
        eventually("the message is in line", async || {
            s.route().await?;
            Ok((s.detail(id).await?.waiting_messages > 0).then_some(()))
        })
        .await?;
        s.handle(id, changes(json!({"reply": "done"}))).await
    };
    let reply = Awaited::Reply(Json::of(&"done")?);
    assert_eq!(tokio::try_join!(s.peer.posts.call(&awaited), handling)?.0.1, reply);
    let repeat = s.post("a", 1, json!({"id": "m", "wait": "1m"})).await?;
    let answered = s.inbox.posted(repeat).await?.expect("the answer is kept");
    assert_eq!((answered.state, answered.message), (PostState::Answered, Some(Json::of(&"done")?)));
    assert!(s.listed(false).await?.is_empty());
    Ok(())
}

pub(super) async fn a_steps_posts_exist_only_if_it_is_saved(s: &Subject) -> Result<()> {
    let (sender, receiver) = (s.order().await?, keyed(s).await?);
    let posting = |message| changes(json!({"posts": [{"workflow": "order", "key": "a", "message": message}]}));
    let lost = s.take(sender).await?;
    s.store.release(lost.lock).await?;
    assert_eq!(code(s.conclude(&lost, posting("lost")).await), Code::LockLost);
    s.conclude(&s.take(sender).await?, posting("\0 kept")).await?;
    assert_eq!(s.drain(receiver).await?, ["\0 kept"]);
    Ok(())
}

pub(super) async fn an_export_carries_the_inbox(s: &Subject) -> Result<()> {
    let id = keyed(s).await?;
    for message in ["dead", "waiting"] {
        s.post("a", message, json!({"id": message})).await?;
    }
    s.handle(id, StepOutcome::Reject(failure("no"))).await?;
    s.post("a", "delayed", json!({"at": "1h"})).await?;
    s.posts.post(&[post("a", "not routed", json!({}))]).await?;
    let exported = s.query.export(&Filter::default(), PageRequest::first(9)).await?.items.remove(0);
    let line = Json::of(&Instance { id: InstanceId::generate(), keys: Vec::new(), ..exported.clone() })?;
    let copy: NewInstance = serde_json::from_str(line.text()).expect("an export is an import");
    let copy_id = copy.id.expect("it has an id");
    s.admin.import(vec![copy]).await?.remove(0)?;
    s.route().await?;
    let copies = s.query.export(&Filter::default(), PageRequest::first(9)).await?.items;
    assert_eq!(each(&copies, |copy| copy.inbox.clone()), [exported.inbox.clone(), exported.inbox]);
    assert_eq!(s.drain(copy_id).await?, ["waiting", "not routed"]);
    Ok(())
}

pub(super) async fn a_declared_workflow_stays_known_and_a_mistyped_one_is_refused(s: &Subject) -> Result<()> {
    let serves = Some(Serves { service: shop(), workflows: vec!["invoice".to_owned()], pulls: true });
    let owner = Owner { id: OwnerId::generate(), machine: "web-01".to_owned(), lease: LONG, serves };
    let to = |workflow| [Post::to_key(workflow, "a", Json::null()).start().clone()];
    assert_eq!(code(s.posts.post(&to("invoice")).await), Code::Invalid);
    s.peer.store.register_owner(&owner).await?;
    assert!(s.detail(s.order().await?).await?.pulled && s.status().await?.unserved_sites.is_empty());
    s.store.remove_owner(owner.id).await?;
    assert!(s.posts.post(&to("invoce")).await.is_err_and(|error| error.message.contains("did you mean \"invoice\"")));
    s.posts.post(&to("invoice")).await?;
    s.route().await?;
    assert_eq!(s.instance(s.named("a").await?.expect("it was started")).await?.service(), shop());
    Ok(())
}

pub(super) async fn of_racing_processes_one_posts_each_tick(s: &Subject) -> Result<()> {
    keyed(s).await?;
    s.schedules
        .create(Schedule::new("clock", "* * * * * *", "order", Json::null()).key("a").missed(Missed::All))
        .await?;
    s.wait_out(Duration::from_millis(2100)).await?;
    try_join_all((0..6).map(|turn| s.side(turn).schedules.fire())).await?;
    let mut ticks = each(&s.listed(false).await?, |posted| posted.message_id.clone());
    let fired = ticks.len();
    ticks.sort();
    ticks.dedup();
    assert!(fired >= 2 && fired == ticks.len(), "{fired} posts for {ticks:?}");
    Ok(())
}
