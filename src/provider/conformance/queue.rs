//! How commands join the queue and are handed out: Q1 to Q4, Q8 and Q9.

use serde_json::json;

use super::steps::*;
use crate::model::*;

pub(super) async fn q1_delete_is_carried_out_at_once(s: &Subject) -> Result<()> {
    let (id, other) = (s.order().await?, s.order().await?);
    assert_eq!(s.operate(Operation::Delete, id).await?, Receipt::Deleted);
    assert_eq!(code(s.detail(id).await), Code::NotFound);
    assert_eq!(code(s.operate(Operation::Delete, id).await), Code::NotFound);
    assert_eq!(s.queue().await?, []);
    assert_eq!(s.matching(&[]).await?, [other]);
    Ok(())
}

pub(super) async fn q1_every_other_command_is_queued(s: &Subject) -> Result<()> {
    for &action in Action::ALL {
        let (id, before) = (s.order().await?, s.query.now().await?);
        let command = s.enqueue(action, id).await?;
        assert_eq!((command.instance, command.action, command.state), (id, action, CommandState::Queued));
        assert_eq!((&*command.actor, command.reason.as_deref()), ("alice", Some("fraud check")));
        assert_eq!((command.attempts, command.bulk, command.next_attempt_at), (0, None, None));
        assert!((before..=s.query.now().await?).contains(&command.queued_at));
        let detail = s.detail(id).await?;
        assert_eq!((detail.instance.status, detail.command), (Status::Idle, Some(command)));
    }
    assert_eq!(each(&s.queue().await?, |command| command.action), Action::ALL);
    Ok(())
}

pub(super) async fn q2_the_oldest_free_commands_come_first(s: &Subject) -> Result<()> {
    let mut commands = Vec::new();
    // Against the order of the instances, which must not count.
    for id in s.orders(5).await?.into_iter().rev() {
        commands.push(s.enqueue(Action::Suspend, id).await?.id);
    }
    assert!(commands.is_sorted());
    let mut first = s.claim(2).await?;
    assert_eq!(each(&first, |claim| claim.command), commands[..2]);
    s.report(first.remove(0), Verdict::Retry(failure("http-500"), LONG)).await?;
    assert_eq!(each(&s.claim(10).await?, |claim| claim.command), commands[2..]);
    assert_eq!(s.claim(10).await?, []);
    Ok(())
}

pub(super) async fn q2_a_claim_starts_after_its_cursor(s: &Subject) -> Result<()> {
    let commands = each(&s.backlog(4).await?, |command| command.id);
    let beyond = s.control.claim(&ClaimRequest { after: commands[1], ..s.claim_request(10) }).await?;
    assert_eq!(each(&beyond, |claim| claim.command), commands[2..]);
    assert_eq!(each(&s.claim(10).await?, |claim| claim.command), commands[..2]);
    Ok(())
}

pub(super) async fn q2_a_service_that_is_down_gets_only_its_retries(s: &Subject) -> Result<()> {
    let commands = s.backlog(3).await?;
    s.deliver(Verdict::Retry(failure("unreachable"), BRIEF)).await?;
    s.wait_out(BRIEF).await?;
    let request = ClaimRequest { retries_until: Some(commands[2].id), ..s.claim_request(10) };
    assert_eq!(each(&s.control.claim(&request).await?, |claim| claim.command), [commands[0].id]);
    Ok(())
}

pub(super) async fn q3_a_new_command_replaces_a_queued_one_and_joins_the_back(s: &Subject) -> Result<()> {
    let commands = s.backlog(2).await?;
    let (new, replaced) = queued(s.operate(Action::Cancel, commands[0].instance).await?);
    assert_eq!(replaced.as_ref(), Some(&commands[0]));
    assert_eq!(s.queue().await?, [commands[1].clone(), new.clone()]);
    assert_eq!(s.ended().await?, [(commands[0].id, Outcome::Replaced)]);
    assert_eq!(each(&s.claim(10).await?, |claim| claim.command), [commands[1].id, new.id]);
    Ok(())
}

pub(super) async fn q3_only_a_forced_terminate_replaces_a_locked_or_pending_command(s: &Subject) -> Result<()> {
    let commands = s.backlog(2).await?;
    let locked = s.claim_next(LONG).await?;
    s.deliver(Verdict::Retry(failure("http-500"), LONG)).await?;
    assert_eq!(each(&s.queue().await?, |command| command.state), [CommandState::Locked, CommandState::Pending]);
    for old in &commands {
        for &action in Action::ALL {
            assert_eq!(code(s.operate(action, old.instance).await), Code::Busy);
        }
        let forced = Request { force: true, ..asked(Action::Terminate) };
        let (new, replaced) = queued(s.operate_on(&forced, old.instance).await?);
        assert_eq!((new.state, new.attempts, replaced.map(|old| old.id)), (CommandState::Queued, 0, Some(old.id)));
    }
    assert_eq!(s.report(locked, unless_applied()).await?, Reported::Superseded);
    assert_eq!(each(&s.queue().await?, |command| command.action), [Action::Terminate; 2]);
    assert_eq!(s.ended().await?, each(&commands, |old| (old.id, Outcome::Replaced)));
    Ok(())
}

pub(super) async fn q3_one_refusal_does_not_hold_up_the_others(s: &Subject) -> Result<()> {
    let busy = s.one_command().await?.instance;
    s.claim(1).await?;
    let (finished, free) = (s.add(json!({"status": "completed"})).await?, s.order().await?);
    let results = s.control.operate(&asked(Action::Cancel), &[free, InstanceId::generate(), finished, busy]).await?;
    let codes = each(&results, |result| result.as_ref().err().map(|error| error.code));
    assert_eq!(codes, [None, Some(Code::NotFound), Some(Code::Finished), Some(Code::Busy)]);
    assert_eq!(each(&s.queue().await?, |command| command.instance), [busy, free]);
    assert_eq!(s.control.operate(&asked(Action::Cancel), &[]).await?, []);
    Ok(())
}

pub(super) async fn q4_an_expired_claim_is_handed_out_again(s: &Subject) -> Result<()> {
    let command = s.one_command().await?;
    let (before, first) = (s.query.now().await?, s.claim_next(BRIEF).await?);
    let second = s.claim_next(LONG).await?;
    assert!(s.query.now().await? >= before + BRIEF, "the claim ended early");
    assert_eq!((second.command, first.attempt, second.attempt), (command.id, 1, 2));
    assert_ne!(first.token, second.token);
    let ends = s.queue().await?[0].next_attempt_at.expect("a claim has an end");
    assert!((before + LONG..=s.query.now().await? + LONG).contains(&ends));
    Ok(())
}

pub(super) async fn q4_the_report_of_an_older_claim_changes_nothing(s: &Subject) -> Result<()> {
    s.one_command().await?;
    let old = s.claim_next(LONG).await?;
    let again = || Claim { reason: None, service: old.service.clone(), ..old };
    // Giving back returns the attempt, so the attempt's number cannot serve as the token.
    s.report(again(), Verdict::GiveBack).await?;
    let current = s.claim_next(LONG).await?;
    let before = s.queue().await?;
    for verdict in [
        Verdict::Retry(failure("http-500"), BRIEF),
        Verdict::GiveUp(failure("http-500")),
        Verdict::Defer(failure("locked"), BRIEF),
        Verdict::GiveBack,
    ] {
        assert_eq!(s.report(again(), verdict).await?, Reported::Superseded);
    }
    assert_eq!((s.queue().await?, s.errors().await?, s.ended().await?), (before, vec![], vec![]));
    s.report(current, Verdict::GiveUp(failure("http-500"))).await?;
    assert_eq!(s.queue().await?, []);
    Ok(())
}

pub(super) async fn q8_a_claim_is_a_batch_with_the_property_bag(s: &Subject) -> Result<()> {
    let commands = s.backlog(25).await?;
    for expected in commands.chunks(10) {
        let claims = s.claim(10).await?;
        assert_eq!(each(&claims, |c| (c.command, c.instance)), each(expected, |c| (c.id, c.instance)));
        for claim in claims {
            assert_eq!((claim.action, claim.attempt, claim.reason), (Action::Suspend, 1, Some("fraud check".into())));
            assert_eq!(*claim.service, shop());
        }
    }
    Ok(())
}

pub(super) async fn q9_a_command_for_a_site_that_nobody_serves_waits(s: &Subject) -> Result<()> {
    let elsewhere = s.add(json!({"site": "billing"})).await?;
    s.add(json!({"path": "/returns"})).await?;
    s.enqueue(Action::Suspend, elsewhere).await?;
    let own = s.one_command().await?;
    s.control.heartbeat(&super::farm::daemon("SHOP")).await?;
    assert_eq!(each(&s.claim(10).await?, |claim| claim.command), [own.id]);

    let mut known =
        each(&s.control.services().await?, |known| (known.service.to_string(), known.newest_command.is_some()));
    known.sort();
    assert_eq!(known, [("billing/orders".into(), true), ("shop/orders".into(), true), ("shop/returns".into(), false)]);
    assert_eq!(s.status().await?.unserved_sites, ["billing"]);
    let shown = s.show(elsewhere, false).await?;
    assert_eq!(shown.detail.command.map(|command| command.state), Some(CommandState::Queued));
    assert!(shown.why.contains("billing"), "{}", shown.why);
    Ok(())
}

pub(super) async fn withdraw_takes_back_what_is_not_being_delivered(s: &Subject) -> Result<()> {
    let commands = s.backlog(3).await?;
    s.claim(1).await?;
    s.deliver(Verdict::Retry(failure("http-500"), LONG)).await?;
    assert_eq!(code(s.operate(Operation::Withdraw, commands[0].instance).await), Code::Busy);
    for command in &commands[1..] {
        let receipt = s.operate(Operation::Withdraw, command.instance).await?;
        assert!(matches!(&receipt, Receipt::Withdrawn(taken) if taken.id == command.id), "{receipt:?}");
        assert_eq!(code(s.operate(Operation::Withdraw, command.instance).await), Code::NotFound);
    }
    assert_eq!(s.ended().await?, each(&commands[1..], |command| (command.id, Outcome::Withdrawn)));
    assert_eq!(each(&s.queue().await?, |command| command.id), [commands[0].id]);
    Ok(())
}

pub(super) async fn retry_queues_again_what_the_daemon_gave_up_on(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    assert_eq!(code(s.operate(Operation::Retry, id).await), Code::NotFound);
    let old = s.enqueue(Action::Cancel, id).await?;
    s.deliver(Verdict::GiveUp(failure("http-500"))).await?;
    let (new, _) = queued(s.operate_on(&Request::new(Operation::Retry, "bob"), id).await?);
    assert!(new.id > old.id, "command ids are never used twice");
    assert_eq!((new.action, new.attempts, &*new.actor, &new.reason), (Action::Cancel, 0, "bob", &old.reason));
    assert_eq!(s.errors().await?, []);
    assert_eq!(code(s.operate(Operation::Retry, id).await), Code::NotFound, "a queued command has not failed");
    assert_eq!(s.queue().await?, [new]);
    Ok(())
}
