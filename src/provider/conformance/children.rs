//! Children: what their parent hears of them, and what its end does to them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{inbox_steps::*, steps::*};
use crate::{model::*, provider::Retention};

/// Has a step of `parent` start a child for each key, and change `more`.
async fn spawn(s: &Subject, parent: InstanceId, children: &[(&str, &str)], mut more: Value) -> Result<()> {
    let child = |(key, what): &(_, _)| json!({"workflow": "order", "key": key, "message": 0, "child": true, "on_parent_end": what});
    more["posts"] = children.iter().map(child).collect();
    s.conclude(&s.take(parent).await?, changes(more)).await
}

async fn child(s: &Subject, key: &str) -> Result<InstanceId> {
    Ok(s.named(key).await?.expect("the child was started"))
}

pub(super) async fn a_parent_hears_once_of_each_way_of_ending(s: &Subject) -> Result<()> {
    let parent = s.add(json!({"keys": ["taken"]})).await?;
    spawn(s, parent, &["done", "killed", "deleted", "rejecting", "taken"].map(|key| (key, "cancel")), json!({}))
        .await?;
    assert_eq!(
        (s.matching(&[("parent", &parent.to_string())]).await?.len(), s.detail(parent).await?.running_children),
        (4, 4)
    );
    let (done, killed) = (child(s, "done").await?, child(s, "killed").await?);
    s.handle(done, changes(json!({"status": "completed", "result": [42]}))).await?;
    assert_eq!(s.instance(done).await?.result, Some(Json::of(&[42])?));
    s.enqueue(Action::Terminate, killed).await?;
    s.apply(killed).await?;
    for deleted in [child(s, "deleted").await?, done] {
        s.operate(Operation::Delete, deleted).await?;
    }
    s.handle(child(s, "rejecting").await?, StepOutcome::Reject(failure("no"))).await?;
    let heard = s.drain(parent).await?;
    assert_eq!(
        json!(each(&heard, |child| json!([child["key"], child["status"]]))),
        json!([
            ["taken", "rejected"],
            ["done", "completed"],
            ["killed", "terminated"],
            ["deleted", "deleted"],
            ["rejecting", "rejected"]
        ])
    );
    assert_eq!((&heard[0]["result"]["code"], &heard[1]["result"]), (&json!("key-taken"), &json!([42])));
    Ok(())
}

async fn commands(s: &Subject) -> Result<Vec<(String, Action)>> {
    let mut commands = Vec::new();
    for command in s.queue().await? {
        commands.push((s.instance(command.instance).await?.keys.remove(0), command.action));
    }
    commands.sort_by_key(|(key, _)| key.clone());
    Ok(commands)
}

pub(super) async fn children_end_with_their_parent_as_they_were_started_to(s: &Subject) -> Result<()> {
    let (finishing, deleted) = (s.order().await?, s.order().await?);
    spawn(s, finishing, &[("a", "cancel"), ("left", "leave")], json!({})).await?;
    spawn(s, deleted, &[("b", "terminate")], json!({})).await?;
    assert_eq!(commands(s).await?, []);
    spawn(s, finishing, &[("c", "cancel")], json!({"status": "completed"})).await?;
    s.operate(Operation::Delete, deleted).await?;
    s.route().await?;
    let expected = [("a", Action::Cancel), ("b", Action::Terminate), ("c", Action::Cancel)];
    assert_eq!(commands(s).await?, expected.map(|(key, action)| (key.to_owned(), action)));
    s.handle(child(s, "left").await?, changes(json!({"status": "completed"}))).await?;
    assert!(s.dead().await?.is_empty() && s.ended().await?.is_empty());
    Ok(())
}

pub(super) async fn a_child_that_is_busy_with_a_command_is_canceled_afterwards(s: &Subject) -> Result<()> {
    let parent = s.order().await?;
    spawn(s, parent, &[("a", "cancel")], json!({})).await?;
    s.enqueue(Action::Suspend, child(s, "a").await?).await?;
    let claim = s.claim_next(LONG).await?;
    spawn(s, parent, &[], json!({"status": "completed"})).await?;
    s.fulfil(claim).await?;
    eventually("the child gets its cancel", async || {
        s.route().await?;
        Ok((commands(s).await? == [("a".to_owned(), Action::Cancel)]).then_some(()))
    })
    .await
}

pub(super) async fn retention_spares_a_child_until_its_parent_has_finished(s: &Subject) -> Result<()> {
    let (parent, retention) = (s.order().await?, Retention { finished: Some(Duration::ZERO), ..Retention::default() });
    spawn(s, parent, &[("a", "cancel")], json!({})).await?;
    s.handle(child(s, "a").await?, changes(json!({"status": "completed"}))).await?;
    s.purge_all(retention).await?;
    assert_eq!(s.matching(&[]).await?.len(), 2);
    s.handle(parent, changes(json!({"status": "completed"}))).await?;
    s.purge_all(retention).await?;
    assert_eq!(s.matching(&[]).await?, []);
    Ok(())
}
