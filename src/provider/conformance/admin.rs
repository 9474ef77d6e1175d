//! Import and export, retention (I12) and tokens.

use std::time::Duration;

use serde_json::{Value, json};

use super::steps::*;
use crate::{
    model::*,
    provider::{Imported, Retention},
};

async fn exported(s: &Subject) -> Result<Vec<Instance>> {
    all_pages(100, async |page| s.query.export(&Filter::default(), page).await).await
}

async fn purge_all(s: &Subject, retention: Retention) -> Result<u64> {
    let mut total = 0;
    while let gone @ 1.. = s.admin.purge(retention).await? {
        total += gone;
    }
    Ok(total)
}

pub(super) async fn migrating_again_changes_nothing(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    // The first call may report what opening the store did.
    s.admin.migrate().await?;
    assert!(!s.admin.migrate().await?);
    assert_eq!(s.matching(&[]).await?, [id]);
    Ok(())
}

pub(super) async fn import_keeps_every_field_and_export_gives_it_back(s: &Subject) -> Result<()> {
    let line = json!({
        "id": InstanceId::generate(), "site": "Shop Ü", "path": "orders//eu/", "workflow": "order", "version": 7,
        "status": "faulted", "reason": "it's \"odd\"\n", "resumes_as": "active",
        "fault": {"code": "declined", "message": "no funds", "at": "2021-02-03T04:05:06.000007Z"},
        "keys": ["z", "a"], "waiting_for": ["y", "b"], "machine": "old-01",
        "properties": {"n": 1.0, "i": 1, "s": "1", "none": null, "tiny": 5e-324, "a.b": {"c": [true]}},
        "timers": {"first": "0001-01-01T00:00:00Z", "last": "9999-12-31T23:59:59.999999Z"},
        "created_at": "1969-07-20T20:17:40.000001Z", "updated_at": "2021-02-03T04:05:06Z",
        "replies": [{"message_id": "m-2", "reply": null}, {"message_id": "m-1", "reply": {"ok": true}}],
        "state": {"paid": false},
    });
    // The same service, spelled another way, comes first.
    s.add(json!({"site": "SHOP ü", "path": "/orders/eu"})).await?;
    let id = s.add(line.clone()).await?;
    assert_eq!(json!(exported(s).await?[1]), line);
    let reply = s.store.find(id, &Purpose::Message { id: Some("m-1".into()) }).await?.reply;
    assert_eq!(reply, Some(Json::of(&json!({"ok": true}))?));
    let listed = s.query.list(&Filter::default(), PageRequest::first(2)).await?.items;
    assert!(listed.iter().all(|instance| instance.state.is_none() && instance.replies.is_empty()));
    Ok(())
}

pub(super) async fn import_never_overwrites_and_refuses_lines_alone(s: &Subject) -> Result<()> {
    let (old, new) = (s.add(json!({"keys": ["taken"], "state": 1})).await?, InstanceId::generate());
    let lines = [
        json!({"id": old, "keys": ["taken", "extra"], "state": 2}),
        json!({"keys": ["spare", "taken"]}),
        json!({"workflow": ""}),
        json!({"id": new, "keys": ["fresh", "spare"], "state": 3}),
        json!({"id": new, "keys": ["other"], "state": 4}),
        json!({"keys": ["fresh"]}),
    ];
    let results = s.admin.import(lines.map(order).into()).await?;
    let expected = [
        Ok(Imported::Exists(old)),
        Err(Code::KeyTaken),
        Err(Code::Invalid),
        Ok(Imported::Created(new)),
        Ok(Imported::Exists(new)),
        Err(Code::KeyTaken),
    ];
    assert_eq!(each(&results, |result| result.clone().map_err(|error| error.code)), expected);
    assert_eq!((s.state(old).await?, s.state(new).await?), ("1".into(), "3".into()));
    assert_eq!(s.matching(&[]).await?, [new, old]);
    assert_eq!((s.matching(&[("key", "extra")]).await?, s.matching(&[("key", "other")]).await?), (vec![], vec![]));
    assert_eq!(s.query.existing(&[InstanceId::generate(), new]).await?, [new]);
    assert_eq!(s.admin.import(Vec::new()).await?, []);
    Ok(())
}

pub(super) async fn an_export_page_ends_early_rather_than_grow(s: &Subject) -> Result<()> {
    s.add_many(6, json!({"state": "x".repeat(3 << 20)})).await?;
    let first = s.query.export(&Filter::default(), PageRequest::first(100)).await?;
    assert!((1..6).contains(&first.items.len()) && first.next.is_some());
    assert_eq!(each(&exported(s).await?, |instance| instance.id), s.matching(&[]).await?);
    Ok(())
}

pub(super) async fn i12_only_finished_instances_past_their_retention_are_deleted(s: &Subject) -> Result<()> {
    let old = |status: &Status| json!({"status": status, "updated_at": "2020-01-01T00:00:00Z", "keys": [status]});
    for status in Status::ALL {
        s.add(old(status)).await?;
    }
    let recent =
        json!({"status": "completed", "created_at": "2020-01-01T00:00:00Z", "updated_at": s.query.now().await?});
    let recent = s.add(recent).await?;
    assert_eq!(purge_all(s, Retention::default()).await?, 0);
    assert_eq!(
        purge_all(s, Retention { finished: Some(Duration::MAX), history: Some(Duration::MAX), ..Retention::default() })
            .await?,
        0
    );
    assert_eq!(purge_all(s, Retention { finished: Some(LONG), history: None, ..Retention::default() }).await?, 3);
    assert_eq!((s.matching(&[("status", "finished")]).await?, s.matching(&[]).await?.len()), (vec![recent], 5));
    // Its key went with it.
    s.add(old(&Status::Completed)).await?;
    Ok(())
}

pub(super) async fn i12_a_purged_instance_ends_its_command(s: &Subject) -> Result<()> {
    let command = s.one_command().await?;
    s.step(command.instance, json!({"status": "completed"})).await?;
    s.wait_out(BRIEF).await?;
    assert_eq!(purge_all(s, Retention { finished: Some(BRIEF), history: None, ..Retention::default() }).await?, 1);
    assert_eq!((s.queue().await?, s.ended().await?), (vec![], vec![(command.id, Outcome::Deleted)]));
    Ok(())
}

pub(super) async fn i12_the_history_has_a_retention_of_its_own(s: &Subject) -> Result<()> {
    let commands = s.backlog(3).await?;
    s.fulfil_next().await?;
    s.fulfil_next().await?;
    s.wait_out(BRIEF).await?;
    assert_eq!(
        purge_all(s, Retention { finished: Some(BRIEF), history: Some(LONG), ..Retention::default() }).await?,
        0
    );
    assert_eq!(purge_all(s, Retention { finished: None, history: Some(BRIEF), ..Retention::default() }).await?, 2);
    assert_eq!((s.ended().await?, &s.queue().await?[..]), (vec![], &commands[2..]));
    assert_eq!(s.matching(&[]).await?.len(), 3);
    Ok(())
}

pub(super) async fn tokens_are_added_listed_and_revoked(s: &Subject) -> Result<()> {
    s.admin.add_token("ops", Role::Operator, "hash-1").await?;
    s.admin.add_token("grafana", Role::Viewer, "hash-2").await?;
    assert_eq!(code(s.admin.add_token("ops", Role::Host, "hash-3").await), Code::KeyTaken);
    let listed = async || -> Result<Value> {
        Ok(s.peer.admin.tokens().await?.into_iter().map(|token| json!([token.name, token.role, token.hash])).collect())
    };
    assert_eq!(listed().await?, json!([["grafana", "viewer", "hash-2"], ["ops", "operator", "hash-1"]]));
    s.admin.revoke_token("ops").await?;
    assert_eq!(code(s.admin.revoke_token("ops").await), Code::NotFound);
    assert_eq!(listed().await?, json!([["grafana", "viewer", "hash-2"]]));
    Ok(())
}
