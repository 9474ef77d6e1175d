//! Locks, saves and imports at the same time. A store that gathers calls into batches meets duplicates here.

use futures_util::future::{join_all, try_join, try_join_all};
use serde_json::json;

use super::steps::*;
use crate::{model::*, provider::Imported};

pub(super) const RACERS: usize = 8;

async fn race_for_locks(s: &Subject, requests: &[LockRequest]) -> Result<Vec<Held>> {
    let attempts = try_join_all(requests.iter().enumerate().map(|(turn, request)| s.side(turn).store.lock(request)));
    let granted = |attempt| match attempt {
        Attempt::Taken(held) => Some(*held),
        Attempt::Busy(_) => None,
    };
    Ok(attempts.await?.into_iter().filter_map(granted).collect())
}

pub(super) async fn race_to_save(s: &Subject, saves: &[Save]) -> Vec<Result<Saved>> {
    join_all(saves.iter().enumerate().map(|(turn, save)| s.side(turn).store.save(save))).await
}

#[track_caller]
fn assert_one_wins(results: &[Result<Saved>], others: Code) -> usize {
    let refusals: Vec<Code> = results.iter().filter_map(|result| Some(result.as_ref().err()?.code)).collect();
    assert_eq!(refusals, vec![others; results.len() - 1], "{results:?}");
    results.iter().take_while(|result| result.is_err()).count()
}

pub(super) async fn racing_takers_get_one_lock(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    let requests = || -> Vec<_> { (0..RACERS).map(|_| for_message(owner, id)).collect() };
    let granted = race_for_locks(s, &requests()).await?;
    assert_eq!(granted.len(), 1);
    s.store.release(granted[0].lock).await?;

    s.take_and_die(id).await?;
    let some_win = async || Ok(Some(race_for_locks(s, &requests()).await?).filter(|granted| !granted.is_empty()));
    assert_eq!(each(&eventually("a takeover", some_win).await?, |held| held.crashes), [1]);
    Ok(())
}

pub(super) async fn i11_racing_load_or_create_makes_one_instance(s: &Subject) -> Result<()> {
    let owner = s.host().await?;
    let requests: Vec<_> = (0..RACERS * 5).map(|turn| creating(owner, &format!("order:{}", turn % 5))).collect();
    assert_eq!(each(&race_for_locks(s, &requests).await?, |held| held.created), [true; 5]);
    assert_eq!((s.matching(&[]).await?.len(), s.control.services().await?.len()), (5, 1));
    Ok(())
}

pub(super) async fn f4_a_request_that_races_its_own_repeat_takes_effect_once(s: &Subject) -> Result<()> {
    let purpose = Purpose::Message { id: Some("m-1".into()) };
    let request = LockRequest { purpose, ..creating(s.host().await?, "order:1") };
    let granted = race_for_locks(s, &vec![request; RACERS]).await?;
    let (id, fence) = (granted[0].instance.id, granted[0].fence);
    assert_eq!(each(&granted, |held| (held.instance.id, held.fence)), [(id, fence); RACERS]);
    let save = granted[0].prepare(parse(&json!({"state": 1, "keys": ["new"], "reply": 2})))?;
    let saved: Vec<Saved> = race_to_save(s, &vec![save; RACERS]).await.into_iter().collect::<Result<_>>()?;
    assert_eq!(each(&saved, |saved| saved.fence), [saved[0].fence; RACERS]);
    assert_eq!(s.matching(&[]).await?, [id]);
    Ok(())
}

pub(super) async fn i1_of_racing_saves_from_one_state_one_commits(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let held = s.take(id).await?;
    let prepare = |state| prepare(&held, &json!({"state": state, "keep_lock": true}));
    let saves: Vec<Save> = (0..RACERS).map(prepare).collect::<Result<_>>()?;
    let winner = assert_one_wins(&race_to_save(s, &saves).await, Code::LockLost);
    assert_eq!(s.state(id).await?, winner.to_string());
    Ok(())
}

pub(super) async fn i11_of_racing_saves_of_one_key_one_commits(s: &Subject) -> Result<()> {
    let mut saves = Vec::new();
    for id in s.orders(RACERS).await? {
        saves.push(s.take(id).await?.prepare(parse(&json!({"keys": ["prize"], "status": "completed"})))?);
    }
    let winner = saves[assert_one_wins(&race_to_save(s, &saves).await, Code::KeyTaken)].instance.id;
    assert_eq!(s.matching(&[("key", "prize")]).await?, [winner]);
    assert_eq!(s.matching(&[("status", "completed")]).await?, [winner]);
    Ok(())
}

pub(super) async fn racing_imports_create_each_instance_once(s: &Subject) -> Result<()> {
    let line = |number| order(json!({"id": InstanceId::generate(), "keys": [format!("order:{number}")]}));
    let forwards: Vec<_> = (0..50).map(line).collect();
    let backwards = forwards.iter().rev().cloned().collect();
    let (own, peer) = try_join(s.admin.import(forwards), s.peer.admin.import(backwards)).await?;
    let results: Vec<Imported> = own.into_iter().chain(peer).collect::<Result<_>>()?;
    assert_eq!(results.iter().filter(|result| matches!(result, Imported::Created(_))).count(), 50);
    Ok(())
}

pub(super) async fn no_step_is_lost_when_hosts_share_an_instance(s: &Subject) -> Result<()> {
    let id = s.add(json!({"state": 0})).await?;
    let host = async |turn| {
        let (store, owner) = (&s.side(turn).store, s.host().await?);
        let mut steps = 0;
        while steps < 15 {
            let Attempt::Taken(held) = store.lock(&for_message(owner, id)).await? else { continue };
            let count: u64 = parse(&json!(held.instance.state));
            store.save(&held.prepare(parse(&json!({"state": count + 1})))?).await?;
            steps += 1;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..4).map(host)).await?;
    assert_eq!(s.state(id).await?, "60");
    Ok(())
}
