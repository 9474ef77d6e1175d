//! Actions on a filter.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;

use super::steps::*;
use crate::{model::*, provider::Advance};

fn on_orders(operation: impl Into<Operation>) -> NewBulk {
    let filter = Filter { workflow: Some("order".into()), ..Filter::default() };
    NewBulk { request: asked(operation), filter, limit: None, rate: None }
}

/// The state, and the counts applied, failed, refused, withdrawn and left.
async fn progress(s: &Subject, id: BulkId) -> Result<(BulkState, [u64; 5])> {
    let bulk = s.bulks.get(id).await?;
    let counts = [bulk.applied, bulk.failed, bulk.refused, bulk.withdrawn, bulk.left];
    assert_eq!(counts.iter().sum::<u64>(), bulk.total, "{bulk:?}");
    Ok((bulk.state, counts))
}

async fn carry_out(s: &Subject, bulk: &NewBulk) -> Result<BulkId> {
    let id = s.bulks.start(bulk).await?.id;
    s.drive_bulk(id).await?;
    Ok(id)
}

pub(super) async fn starting_counts_and_touches_nothing(s: &Subject) -> Result<()> {
    s.orders(3).await?;
    s.add(json!({"workflow": "invoice"})).await?;
    let new = NewBulk { limit: Some(9), rate: Some("20/m".parse()?), ..on_orders(Action::Suspend) };
    let bulk = s.bulks.start(&new).await?;
    assert_eq!((&bulk.asked, bulk.total), (&new, 3));
    assert_eq!(progress(s, bulk.id).await?, (BulkState::Running, [0, 0, 0, 0, 3]));
    assert_eq!((s.queue().await?, s.bulks.unfinished().await?), (vec![], vec![bulk.id]));
    assert_eq!(s.peer.bulks.get(bulk.id).await?, bulk);
    Ok(())
}

pub(super) async fn an_action_needs_a_filter_and_a_known_number(s: &Subject) -> Result<()> {
    for operation in Operation::ALL {
        let everything = NewBulk { filter: Filter::default(), ..on_orders(operation) };
        assert_eq!(code(s.bulks.start(&everything).await), Code::Invalid, "{operation}");
    }
    assert_eq!(code(s.bulks.get(BulkId(7)).await), Code::NotFound);
    assert_eq!(code(s.bulks.stop(BulkId(7)).await), Code::NotFound);
    Ok(())
}

pub(super) async fn the_counts_add_up_whatever_becomes_of_the_commands(s: &Subject) -> Result<()> {
    s.one_command().await?;
    s.claim(1).await?;
    s.add(json!({"status": "completed"})).await?;
    s.orders(6).await?;
    let id = carry_out(s, &on_orders(Action::Suspend)).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Running, [0, 0, 2, 0, 6]));
    assert_eq!(s.bulks.unfinished().await?, []);
    let commands = s.queue().await?.split_off(1);
    assert_eq!(each(&commands, |c| (c.bulk, c.actor.clone())), vec![(Some(id), "alice".to_owned()); 6]);

    s.fulfil_next().await?;
    s.deliver(Verdict::GiveUp(failure("timeout"))).await?;
    s.apply(commands[2].instance).await?;
    s.operate(Operation::Withdraw, commands[3].instance).await?;
    s.operate(Operation::Delete, commands[4].instance).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Running, [2, 1, 2, 2, 1]));
    s.enqueue(Action::Cancel, commands[5].instance).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Done, [2, 1, 2, 3, 0]));
    let held = s.take_for(commands[1].instance, Purpose::Control).await?;
    s.store.save(&held.prepare_command(&commands[1])).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Done, [3, 0, 2, 3, 0]));
    Ok(())
}

pub(super) async fn a_limit_takes_the_newest_and_later_instances_are_left_alone(s: &Subject) -> Result<()> {
    let ids = s.orders(5).await?;
    let bulk = s.bulks.start(&NewBulk { limit: Some(2), ..on_orders(Operation::Delete) }).await?;
    s.wait_out(Duration::from_millis(2)).await?;
    let later = s.order().await?;
    s.drive_bulk(bulk.id).await?;
    assert_eq!((bulk.total, progress(s, bulk.id).await?), (2, (BulkState::Done, [2, 0, 0, 0, 0])));
    assert_eq!(s.matching(&[]).await?, [later, ids[2], ids[1], ids[0]]);
    assert_eq!(s.bulks.advance(bulk.id).await?, Advance::Finished);
    Ok(())
}

pub(super) async fn an_instance_that_stops_matching_is_left_alone(s: &Subject) -> Result<()> {
    let ids = s.orders(3).await?;
    let filter = Filter { status: vec![Status::Idle], ..Filter::default() };
    let bulk = s.bulks.start(&NewBulk { filter, ..on_orders(Operation::Delete) }).await?;
    s.step(ids[1], json!({"status": "active"})).await?;
    s.drive_bulk(bulk.id).await?;
    assert_eq!(s.matching(&[]).await?, [ids[1]]);
    assert_eq!(progress(s, bulk.id).await?, (BulkState::Done, [2, 0, 0, 0, 0]));
    Ok(())
}

pub(super) async fn the_rate_holds_across_drivers(s: &Subject) -> Result<()> {
    s.orders(20).await?;
    let before = s.query.now().await?;
    let id = s.bulks.start(&NewBulk { rate: Some("40/s".parse()?), ..on_orders(Action::Suspend) }).await?.id;
    try_join_all((0..4).map(|turn| s.side(turn).drive_bulk(id))).await?;
    let queue = s.queue().await?;
    assert_eq!(queue.len(), 20);
    // Four at a time, so the last four wait for sixteen others.
    assert!(queue[19].queued_at >= before + Duration::from_millis(400));
    Ok(())
}

pub(super) async fn two_drivers_take_up_each_instance_once(s: &Subject) -> Result<()> {
    s.orders(2500).await?;
    let id = s.bulks.start(&on_orders(Action::Suspend)).await?.id;
    try_join_all((0..2).map(|turn| s.side(turn).drive_bulk(id))).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Running, [0, 0, 0, 0, 2500]));
    assert_eq!((s.queue().await?.len(), s.ended().await?), (2500, vec![]));
    Ok(())
}

pub(super) async fn stop_withdraws_what_is_not_being_delivered(s: &Subject) -> Result<()> {
    let other = s.add(json!({"workflow": "invoice"})).await?;
    s.orders(4).await?;
    let id = carry_out(s, &on_orders(Action::Suspend)).await?;
    let unrelated = s.enqueue(Action::Cancel, other).await?;
    let claim = s.claim_next(LONG).await?;
    s.deliver(Verdict::Retry(failure("timeout"), LONG)).await?;
    assert_eq!(s.bulks.stop(id).await?.withdrawn, 3);
    assert_eq!(each(&s.queue().await?, |command| command.id), [claim.command, unrelated.id]);
    s.fulfil(claim).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Stopped, [1, 0, 0, 3, 0]));
    Ok(())
}

pub(super) async fn stop_keeps_an_action_from_reaching_the_rest(s: &Subject) -> Result<()> {
    s.orders(5).await?;
    let id = s.bulks.start(&NewBulk { rate: Some("1/h".parse()?), ..on_orders(Operation::Delete) }).await?.id;
    for _ in 0..3 {
        assert!(matches!(s.bulks.advance(id).await?, Advance::Again(pause) if !pause.is_zero()));
    }
    s.bulks.stop(id).await?;
    s.bulks.stop(id).await?;
    assert_eq!((s.bulks.advance(id).await?, s.bulks.unfinished().await?), (Advance::Finished, vec![]));
    assert_eq!(progress(s, id).await?, (BulkState::Stopped, [1, 0, 0, 4, 0]));
    assert_eq!(s.matching(&[]).await?.len(), 4);
    Ok(())
}

pub(super) async fn retry_and_withdraw_take_up_only_what_they_can_change(s: &Subject) -> Result<()> {
    s.backlog(3).await?;
    s.orders(2).await?;
    s.deliver(Verdict::GiveUp(failure("timeout"))).await?;
    let retry = carry_out(s, &on_orders(Operation::Retry)).await?;
    assert_eq!(progress(s, retry).await?, (BulkState::Running, [0, 0, 0, 0, 1]));
    let withdraw = carry_out(s, &on_orders(Operation::Withdraw)).await?;
    assert_eq!(progress(s, withdraw).await?, (BulkState::Done, [3, 0, 0, 0, 0]));
    let nothing = carry_out(s, &on_orders(Operation::Withdraw)).await?;
    assert_eq!(progress(s, nothing).await?, (BulkState::Done, [0; 5]));
    let listed = all_pages(2, async |page| s.bulks.list(page).await).await?;
    assert_eq!(each(&listed, |bulk| (bulk.id, bulk.withdrawn)), [(nothing, 0), (withdraw, 0), (retry, 1)]);
    Ok(())
}

pub(super) async fn the_counts_outlive_the_history(s: &Subject) -> Result<()> {
    s.orders(3).await?;
    let id = carry_out(s, &on_orders(Action::Suspend)).await?;
    let forget = async || {
        s.wait_out(BRIEF).await?;
        s.admin.purge(crate::provider::Retention { history: Some(BRIEF), ..Default::default() }).await
    };
    s.fulfil_next().await?;
    assert_eq!((forget().await?, forget().await?), (1, 0));
    s.deliver(Verdict::GiveUp(failure("timeout"))).await?;
    assert_eq!(progress(s, id).await?, (BulkState::Running, [1, 1, 0, 0, 1]));
    s.fulfil_next().await?;
    assert_eq!((forget().await?, code(s.bulks.get(id).await)), (2, Code::NotFound));
    assert!(s.bulks.start(&on_orders(Action::Resume)).await?.id > id, "a number is never used twice");
    Ok(())
}
