//! Freezes, long steps, deadly commands and races, one at a time, with a real daemon.

use std::time::Duration;

use futures_util::future::join_all;
use wfms::model::{Action, CommandId, InstanceId, Outcome, Receipt, Request, Status};
use wfms::provider::Providers;

use crate::support::{
    Answer, Database, Ledger, LedgerHost, MockHost, Posting, Signal, Wfms, detail, eventually, id_of, on_both_stores,
};

on_both_stores!(
    f13_a_host_that_wakes_from_a_freeze_cannot_undo_a_suspend,
    f14_a_step_of_many_leases_keeps_its_lock_while_a_daemon_asks_for_it,
    f15_a_command_that_kills_each_daemon_runs_out_of_attempts_and_the_queue_moves,
    f16_a_suspend_that_races_messages_a_timer_and_completion_loses_nothing,
);

/// A host whose lease is short, and another which the settings of the daemon point to.
async fn two_hosts(db: &Database) -> (LedgerHost, LedgerHost, Wfms) {
    let (brief, usual) = (Wfms::new(db).set("host.lease", "2s").set("machine", "brief"), Wfms::new(db));
    let (brief, other) = tokio::join!(LedgerHost::start(&brief), LedgerHost::start(&usual));
    let daemon = usual.site(Ledger::SITE, other.url()).set("dispatch.retry_delay", "50ms");
    (brief, other, daemon)
}

/// `None` if the instance has finished.
async fn suspend(store: &Providers, key: &str) -> Option<(InstanceId, CommandId)> {
    let id = id_of(store, key).await;
    match store.operate_on(&Request::new(Action::Suspend, "test"), id).await {
        Ok(Receipt::Queued { command, .. }) => Some((id, command.id)),
        Err(error) if error.code == wfms::model::Code::Finished => None,
        other => panic!("not queued: {other:?}"),
    }
}

async fn outcome(store: &Providers, command: (InstanceId, CommandId)) -> Outcome {
    let ended = async || store.query.outcomes(&[command]).await.unwrap().pop();
    eventually("the command ends", || async { ended().await.is_some() }).await;
    ended().await.unwrap().outcome
}

async fn f13_a_host_that_wakes_from_a_freeze_cannot_undo_a_suspend(db: Database) {
    let (store, (frozen, _other, wfms)) = (db.open().await, two_hosts(&db).await);
    let _daemon = wfms.serve().await;

    let slow = frozen.send("a", None, Posting::Slow { entry: "stale".into(), millis: 1500 });
    let (answer, ()) = tokio::join!(slow, async {
        frozen.process.wait_for_output("slow step began").await;
        frozen.process.signal(Signal::SIGSTOP);
        assert_eq!(outcome(&store, suspend(&store, "a").await.unwrap()).await, Outcome::Applied);
        frozen.process.signal(Signal::SIGCONT);
    });
    assert_eq!(answer, Err("lock-lost".into()));
    let after = detail(&store, "a").await;
    assert_eq!((after.instance.status, Ledger::of(&after)), (Status::Suspended, Ledger::default()));
}

async fn f14_a_step_of_many_leases_keeps_its_lock_while_a_daemon_asks_for_it(db: Database) {
    let (store, (busy, _other, wfms)) = (db.open().await, two_hosts(&db).await);
    let _daemon = wfms.serve().await;

    let slow = busy.send("a", None, Posting::Slow { entry: "long".into(), millis: 7000 });
    let (answer, ended) = tokio::join!(slow, async {
        busy.process.wait_for_output("slow step began").await;
        outcome(&store, suspend(&store, "a").await.unwrap()).await
    });
    assert_eq!((answer, ended), (Ok(1), Outcome::Applied));
    let after = detail(&store, "a").await;
    assert_eq!((after.instance.status, Ledger::of(&after).entries), (Status::Suspended, vec!["long".to_owned()]));
}

async fn f15_a_command_that_kills_each_daemon_runs_out_of_attempts_and_the_queue_moves(db: Database) {
    let (store, host) = (db.open().await, MockHost::of(&db).await);
    let wfms = Wfms::new(&db).site(Ledger::SITE, host.url()).set("dispatch.max_attempts", 2);
    let wfms = wfms.set("dispatch.lock_timeout", "3s").set("dispatch.request_timeout", "2900ms");
    let creator = LedgerHost::start(&wfms).await;
    for key in ["deadly", "behind"] {
        creator.send(key, None, Posting::add("first")).await.unwrap();
    }
    let deadly = suspend(&store, "deadly").await.unwrap();
    let is_deadly = move |request: &crate::support::Request| request.instance() == deadly.0.to_string();
    host.answer_with(move |request| if is_deadly(request) { Answer::hang() } else { Answer::ok() });
    for attempt in 1..=2 {
        let _killed_in_mid_call = wfms.serve().await;
        host.wait_for_requests(attempt).await;
    }

    let behind = suspend(&store, "behind").await.unwrap();
    let _survivor = wfms.serve().await;
    assert_eq!((outcome(&store, deadly).await, outcome(&store, behind).await), (Outcome::Failed, Outcome::Applied));
    let error = detail(&store, "deadly").await.error.unwrap();
    assert_eq!((error.code.as_str(), error.attempts, error.gave_up), ("abandoned", 2, true));
    assert_eq!(host.requests().iter().filter(|request| is_deadly(request)).count(), 2);
}

async fn f16_a_suspend_that_races_messages_a_timer_and_completion_loses_nothing(db: Database) {
    let (store, wfms) = (db.open().await, Wfms::new(&db).set("host.on_locked", "aggressive-retry"));
    let (first, second) = tokio::join!(LedgerHost::start(&wfms), LedgerHost::start(&wfms));
    let wfms = wfms.site(Ledger::SITE, second.url()).set("dispatch.retry_delay", "50ms");
    let _daemon = wfms.serve().await;

    // Each instance gets its suspend after another message, the last ones after the message that completes it.
    let race = async |number: usize| {
        let key = format!("race-{number}");
        first.send(&key, None, Posting::Timer { name: "due".into(), millis: 40 }).await.unwrap();
        let (mut acknowledged, mut command) = (Vec::new(), None);
        let postings = (0..6).map(|entry| Posting::Slow { entry: entry.to_string(), millis: 10 });
        for (place, posting) in postings.chain([Posting::Complete]).enumerate() {
            let suspending = async {
                if place == number % 7 {
                    tokio::time::sleep(Duration::from_millis(number as u64 / 7 * 4)).await;
                    command = suspend(&store, &key).await;
                }
            };
            match tokio::join!(first.send(&key, None, posting), suspending).0 {
                Ok(_) => acknowledged.push(place.to_string()),
                Err(code) => assert_eq!(code, "suspended"),
            }
        }
        let applied = match command {
            Some(command) => outcome(&store, command).await == Outcome::Applied,
            None => false,
        };
        let completed = acknowledged.pop_if(|place| place == "6").is_some();
        let after = detail(&store, &key).await;
        let (ledger, timers) = (Ledger::of(&after), after.instance.timers.len());
        assert_eq!(ledger.entries, acknowledged, "{key}");
        match (after.instance.status, applied, completed, ledger.fired.len() + timers) {
            (Status::Suspended, true, false, 1) | (Status::Completed, false, true, 0 | 1) => {}
            illegal => panic!("{key} ended as {illegal:?}"),
        }
    };
    join_all((0..28).map(race)).await;
}
