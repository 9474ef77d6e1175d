//! Operators, daemons and hosts at work on the queue at the same time.

use std::collections::BTreeSet;

use futures_util::future::{try_join, try_join_all};
use serde_json::json;

use super::{
    lock_races::{RACERS, race_to_save},
    steps::*,
};
use crate::model::*;

pub(super) async fn racing_claims_hand_out_each_command_once(s: &Subject) -> Result<()> {
    let commands = s.backlog(300).await?;
    let request = s.claim_request(10);
    let daemon = async |turn| {
        let mut claimed = Vec::new();
        loop {
            let claims = s.side(turn).control.claim(&request).await?;
            if claims.is_empty() {
                return Ok::<_, Error>(claimed);
            }
            claimed.extend(each(&claims, |claim| claim.command));
            try_join_all(claims.iter().map(|claim| s.apply(claim.instance))).await?;
            let reports: Vec<_> = claims.into_iter().map(|claim| claim.report(unless_applied())).collect();
            s.side(turn).control.report("daemon-01", &reports).await?;
        }
    };
    let mut claimed = try_join_all((0..RACERS).map(daemon)).await?.concat();
    claimed.sort();
    assert_eq!(claimed, each(&commands, |command| command.id));
    assert_eq!(s.ended().await?, each(&commands, |command| (command.id, Outcome::Applied)));
    Ok(())
}

pub(super) async fn racing_daemons_wake_each_instance_once(s: &Subject) -> Result<()> {
    s.add_many(40, json!({"status": "active"})).await?;
    let service = shop();
    let wakes = try_join_all((0..RACERS).map(|turn| s.side(turn).control.claim_wakes(&service, 10))).await?.concat();
    let distinct: BTreeSet<_> = wakes.iter().map(|wake| (wake.instance, wake.attempt)).collect();
    assert!(!wakes.is_empty() && distinct.len() == wakes.len());
    Ok(())
}

pub(super) async fn racing_operators_leave_one_command_per_instance(s: &Subject) -> Result<()> {
    let forwards = s.orders(20).await?;
    let orders = [forwards.clone(), forwards.into_iter().rev().collect()];
    let request = asked(Action::Suspend);
    let operating = (0..RACERS).map(|turn| s.side(turn).control.operate(&request, &orders[turn % 2]));
    let receipts: Vec<Receipt> = try_join_all(operating).await?.into_iter().flatten().collect::<Result<_>>()?;
    let accepted: BTreeSet<_> = receipts.into_iter().map(|receipt| queued(receipt).0.id).collect();
    let (queue, ended) = (s.queue().await?, s.ended().await?);
    assert_eq!((queue.len(), ended.len()), (20, 20 * (RACERS - 1)));
    assert_eq!(accepted, queue.iter().map(|command| command.id).chain(ended.iter().map(|&(id, _)| id)).collect());
    Ok(())
}

pub(super) async fn an_instance_named_twice_in_one_call_is_accounted_for(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let results = s.control.operate(&asked(Action::Suspend), &[id, id]).await?;
    assert!(results.len() == 2 && results[0].is_ok(), "{results:?}");
    let accepted: BTreeSet<_> = results.into_iter().flatten().map(|receipt| queued(receipt).0.id).collect();
    assert_eq!(s.queue().await?.len(), 1);
    for operation in [Operation::Withdraw, Operation::Delete] {
        let results = s.control.operate(&asked(operation), &[id, id]).await?;
        assert!(results.len() == 2 && results[0].is_ok(), "{results:?}");
    }
    assert_eq!(each(&s.ended().await?, |&(id, _)| id), Vec::from_iter(accepted));
    Ok(())
}

pub(super) async fn q10_a_command_ends_once_whoever_races_to_end_it(s: &Subject) -> Result<()> {
    let commands = s.backlog(60).await?;
    let mut saves = Vec::new();
    for command in commands.iter().rev() {
        saves.push(s.take_for(command.instance, Purpose::Control).await?.prepare_command(command));
    }
    let give_up = |claim: Claim| claim.report(Verdict::GiveUp(failure("timeout")));
    let reports: Vec<Report> = s.claim(40).await?.into_iter().map(give_up).collect();
    let (ids, withdraw) = (each(&commands, |command| command.instance), asked(Operation::Withdraw));
    let (saved, reported, withdrawn) = tokio::join!(
        race_to_save(s, &saves),
        s.peer.control.report("daemon-01", &reports),
        s.control.operate(&withdraw, &ids),
    );
    saved.into_iter().try_for_each(|saved| saved.map(drop)).and(reported.map(drop)).and(withdrawn)?;
    assert_eq!(s.ended().await?, each(&commands, |command| (command.id, Outcome::Applied)));
    assert_eq!((s.queue().await?, s.errors().await?), (vec![], vec![]));
    Ok(())
}

pub(super) async fn operations_on_the_same_instances_in_any_order_all_succeed(s: &Subject) -> Result<()> {
    let forwards = s.orders(1000).await?;
    let backwards: Vec<_> = forwards.iter().rev().copied().collect();
    let mut accepted = BTreeSet::new();
    let [suspend, cancel] = [Action::Suspend, Action::Cancel].map(Operation::from);
    for (first, second) in
        [(suspend, cancel), (Operation::Withdraw, cancel), (Operation::Withdraw, suspend), (Operation::Delete, cancel)]
    {
        // Commands on every other instance, so that some orders meet one and some do not.
        let half: Vec<_> = forwards.iter().step_by(2).copied().collect();
        s.control.operate(&asked(Operation::Withdraw), &half).await?;
        let (first, second) = (asked(first), asked(second));
        let (own, peer) =
            try_join(s.control.operate(&first, &forwards), s.peer.control.operate(&second, &backwards)).await?;
        for receipt in own.into_iter().chain(peer).flatten() {
            if let Receipt::Queued { command, .. } = receipt {
                accepted.insert(command.id);
            }
        }
    }
    assert_eq!((each(&s.ended().await?, |&(id, _)| id), s.queue().await?), (Vec::from_iter(accepted), vec![]));
    Ok(())
}

pub(super) async fn q10_holds_while_operators_daemons_and_hosts_all_work(s: &Subject) -> Result<()> {
    let ids = s.orders(30).await?;
    let (claiming, owner) = (s.claim_request(10), s.host().await?);
    let worker = async |turn: usize| {
        let (store, mut random, mut accepted) = (s.side(turn), fastrand::Rng::with_seed(turn as u64), Vec::new());
        for _ in 0..25 {
            let mut some = ids.clone();
            random.shuffle(&mut some);
            let operation = [Action::Resume.into(), Operation::Retry, Operation::Withdraw][random.usize(..5) % 3];
            for receipt in store.control.operate(&asked(operation), &some[..random.usize(1..20)]).await? {
                if let Ok(Receipt::Queued { command, .. }) = receipt {
                    accepted.push(command.id);
                }
            }
            let claims = store.control.claim(&claiming).await?;
            let apply = async |claim: &Claim| {
                let request = LockRequest::new(owner, Target::Id(claim.instance), Purpose::Control);
                let Attempt::Taken(held) = store.store.lock(&request).await? else { return Ok(()) };
                match store.store.find(claim.instance, &Purpose::Control).await?.command {
                    Some(command) => store.store.save(&held.prepare_command(&command)).await.map(drop),
                    None => store.store.release(held.lock).await,
                }
            };
            try_join_all(claims.iter().step_by(2).map(apply)).await?;
            let verdicts = [unless_applied(), Verdict::GiveBack, Verdict::GiveUp(failure("timeout"))];
            let reports: Vec<_> =
                claims.into_iter().map(|claim| claim.report(verdicts[random.usize(..3)].clone())).collect();
            store.control.report("daemon-01", &reports).await?;
        }
        Ok::<_, Error>(accepted)
    };
    let mut accepted = try_join_all((0..6).map(worker)).await?.concat();
    let mut known = [each(&s.ended().await?, |&(id, _)| id), each(&s.queue().await?, |command| command.id)].concat();
    accepted.sort();
    known.sort();
    assert_eq!(known, accepted);
    Ok(())
}
