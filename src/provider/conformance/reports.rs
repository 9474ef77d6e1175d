//! How commands end, and the records that they leave: Q5 to Q7 and Q10.

use std::time::Duration;

use serde_json::json;

use super::steps::*;
use crate::model::*;

pub(super) async fn q5_only_a_save_ends_a_command_as_applied(s: &Subject) -> Result<()> {
    let commands = s.backlog(2).await?;
    s.deliver(unless_applied()).await?;
    assert_eq!((s.queue().await?.len(), s.ended().await?), (2, vec![]));
    assert_eq!(each(&s.errors().await?, |entry| entry.code.clone()), ["not-applied"]);
    s.fulfil_next().await?;
    assert_eq!((&s.queue().await?[..], s.errors().await?), (&commands[1..], vec![]));
    s.fulfil_next().await?;
    assert_eq!(s.ended().await?, each(&commands, |command| (command.id, Outcome::Applied)));
    assert_eq!(s.control.services().await?[0].newest_command, None);
    Ok(())
}

pub(super) async fn q5_a_save_just_after_the_last_report_leaves_no_failure(s: &Subject) -> Result<()> {
    let command = s.one_command().await?;
    let held = s.take_for(command.instance, Purpose::Control).await?;
    s.deliver(Verdict::GiveUp(failure("not-applied"))).await?;
    s.store.save(&held.prepare_command(&command)).await?;
    assert_eq!((s.ended().await?, s.errors().await?), (vec![(command.id, Outcome::Applied)], vec![]));
    Ok(())
}

pub(super) async fn q6_a_command_gets_its_attempts_and_is_then_removed(s: &Subject) -> Result<()> {
    let command = s.one_command().await?;
    let schedule = RetrySchedule { max_attempts: 5, first_delay: Duration::from_millis(2) };
    let mut not_before = s.query.now().await?;
    for attempt in 1..=5 {
        let claim = s.claim_next(LONG).await?;
        let now = s.query.now().await?;
        assert!(now >= not_before, "attempt {attempt} came early");
        assert_eq!(claim.attempt, attempt);
        let verdict = schedule.verdict(attempt, failure("http-500"));
        if let Verdict::Retry(_, delay) = verdict {
            not_before = now + delay;
        }
        s.report(claim, verdict).await?;
    }
    assert_eq!((s.queue().await?, s.ended().await?), (vec![], vec![(command.id, Outcome::Failed)]));
    assert_eq!(each(&s.errors().await?, |entry| (entry.attempts, entry.gave_up)), [(5, true)]);
    Ok(())
}

pub(super) async fn q6_a_crash_counts_as_an_attempt(s: &Subject) -> Result<()> {
    let doomed = s.one_command().await?;
    assert_eq!((s.claim_next(BRIEF).await?.attempt, s.claim_next(BRIEF).await?.attempt), (1, 2));
    let logged = |entry: &ErrorEntry| (entry.code.clone(), entry.attempts, entry.gave_up);
    assert_eq!(each(&s.errors().await?, logged), [("abandoned".into(), 1, false)]);
    s.wait_out(BRIEF).await?;
    let next = s.one_command().await?;
    let claims = s.control.claim(&ClaimRequest { max_attempts: 2, ..s.claim_request(10) }).await?;
    assert_eq!(each(&claims, |claim| claim.command), [next.id]);
    assert_eq!(s.ended().await?, [(doomed.id, Outcome::Failed)]);
    assert_eq!(each(&s.errors().await?, logged), [("abandoned".into(), 2, true)]);
    Ok(())
}

pub(super) async fn q6_a_drain_returns_the_attempt_and_the_place(s: &Subject) -> Result<()> {
    let commands = s.backlog(2).await?;
    s.deliver(Verdict::GiveBack).await?;
    assert_eq!(each(&s.claim(10).await?, |c| (c.command, c.attempt)), each(&commands, |command| (command.id, 1)));
    assert_eq!(s.errors().await?, []);
    Ok(())
}

pub(super) async fn q6_not_yet_costs_no_attempt_but_waits(s: &Subject) -> Result<()> {
    s.one_command().await?;
    for _ in 0..7 {
        let claim = s.claim_next(LONG).await?;
        assert_eq!(claim.attempt, 1);
        s.report(claim, Verdict::Defer(failure("locked"), Duration::from_millis(1))).await?;
    }
    s.deliver(Verdict::Defer(failure("too-new"), LONG)).await?;
    assert_eq!((s.claim(10).await?, s.errors().await?), (vec![], vec![]));
    let waiting = s.queue().await?.remove(0);
    assert_eq!((waiting.state, waiting.attempts), (CommandState::Pending, 0));
    assert_eq!(waiting.deferred, Some(failure("too-new")));
    Ok(())
}

pub(super) async fn q6_a_finished_instance_refuses_commands(s: &Subject) -> Result<()> {
    for status in Status::FINISHED {
        let id = s.add(json!({"status": status})).await?;
        for &action in Action::ALL {
            assert_eq!(code(s.operate(action, id).await), Code::Finished);
        }
    }
    assert_eq!((s.queue().await?, s.ended().await?), (vec![], vec![]));
    Ok(())
}

pub(super) async fn q7_the_error_log_has_the_last_failure_of_each_instance(s: &Subject) -> Result<()> {
    let command = s.one_command().await?;
    s.deliver(Verdict::Retry(failure("timeout"), Duration::ZERO)).await?;
    let (claim, before) = (s.claim_next(LONG).await?, s.query.now().await?);
    s.control.report("daemon-02", &[claim.report(Verdict::Retry(Failure::new("declined", "no funds"), LONG))]).await?;
    let errors = s.errors().await?;
    let expected = ErrorEntry {
        instance: command.instance,
        command: command.id,
        action: Action::Suspend,
        code: "declined".into(),
        message: "no funds".into(),
        last_attempt_at: errors[0].last_attempt_at,
        machine: "daemon-02".into(),
        attempts: 2,
        gave_up: false,
    };
    assert!(expected.last_attempt_at >= before);
    assert_eq!(s.detail(command.instance).await?.error.as_ref(), Some(&expected));
    assert_eq!(errors, [expected]);
    Ok(())
}

pub(super) async fn q7_success_a_new_command_or_a_delete_clears_the_entry(s: &Subject) -> Result<()> {
    let ids = each(&s.backlog(4).await?, |command| command.instance);
    let (retry, give_up) = (Verdict::Retry(failure("timeout"), Duration::ZERO), Verdict::GiveUp(failure("timeout")));
    let verdicts = [retry.clone(), retry, give_up.clone(), give_up];
    let reports: Vec<_> = s.claim(4).await?.into_iter().zip(verdicts).map(|(c, verdict)| c.report(verdict)).collect();
    s.control.report("daemon-01", &reports).await?;
    assert_eq!(s.errors().await?.len(), 4);
    s.fulfil_next().await?;
    assert_eq!(s.errors().await?.len(), 3);
    s.apply(ids[1]).await?;
    assert_eq!(s.errors().await?.len(), 2);
    s.enqueue(Action::Resume, ids[2]).await?;
    assert_eq!(each(&s.errors().await?, |entry| entry.instance), [ids[3]]);
    s.operate(Operation::Delete, ids[3]).await?;
    assert_eq!(s.errors().await?, []);
    Ok(())
}

pub(super) async fn q10_every_command_ends_in_the_history_once(s: &Subject) -> Result<()> {
    let commands = s.backlog(5).await?;
    s.fulfil_next().await?;
    s.deliver(Verdict::GiveUp(failure("http-500"))).await?;
    let unended = s.enqueue(Action::Resume, commands[2].instance).await?;
    s.operate_on(&Request::new(Operation::Withdraw, "bob"), commands[3].instance).await?;
    let claim = s.claim_next(LONG).await?;
    s.operate_on(&Request::new(Operation::Delete, "bob"), commands[4].instance).await?;
    s.report(claim, Verdict::GiveUp(failure("not-found"))).await?;

    let outcomes = [Outcome::Applied, Outcome::Failed, Outcome::Replaced, Outcome::Withdrawn, Outcome::Deleted];
    for (command, outcome) in commands.iter().zip(outcomes) {
        let history = s.query.history(Some(command.instance), PageRequest::first(10)).await?.items;
        let ended_at = history[0].ended_at;
        let Command { id, instance, action, actor, reason, bulk, queued_at, .. } = command.clone();
        assert_eq!(history, [HistoryEntry { id, instance, action, outcome, actor, reason, bulk, queued_at, ended_at }]);
        assert!(ended_at >= queued_at);
        assert_eq!(s.query.outcomes(&[(instance, id), (unended.instance, unended.id)]).await?, history);
    }
    assert_eq!((s.ended().await?.len(), s.errors().await?.len()), (5, 1));
    Ok(())
}

pub(super) async fn f4_a_repeated_report_counts_once(s: &Subject) -> Result<()> {
    let commands = s.backlog(5).await?;
    let verdicts = [
        unless_applied(),
        Verdict::GiveUp(failure("http-500")),
        Verdict::Retry(failure("http-500"), LONG),
        Verdict::Defer(failure("locked"), LONG),
        Verdict::GiveBack,
    ];
    let reports: Vec<_> = s.claim(5).await?.into_iter().zip(verdicts).map(|(c, verdict)| c.report(verdict)).collect();
    s.apply(commands[0].instance).await?;
    for rest in [Reported::Recorded, Reported::Superseded, Reported::Superseded] {
        assert_eq!(s.control.report("daemon-01", &reports).await?, [Reported::Applied, rest, rest, rest, rest]);
        assert_eq!(s.ended().await?, [(commands[0].id, Outcome::Applied), (commands[1].id, Outcome::Failed)]);
        assert_eq!(each(&s.queue().await?, |command| command.attempts), [1, 0, 0]);
    }
    Ok(())
}
