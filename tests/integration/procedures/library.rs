//! Procedures on a Rust host that pulls from a real store.

use std::time::Duration;

use serde_json::{Value, json};
use wfms::{
    Host, Post, Procedure, ProcedureContext, Settings, Step, StepError,
    host::{Builder, testing::TestHost},
    model::{Action, Cause, Ended, Filter, Instance, InstanceId, Json, Outcome, PageRequest, Repair, Status},
};

use super::scripted::{Calls, Scripted, hosting};
use crate::support::{Database, PATIENCE, Wfms, eventually, on_both_stores};

on_both_stores!(
    operators_see_one_state_and_can_repair_export_and_delete_it,
    a_cancel_gets_in_between_steps_and_is_applied_with_the_last_undo,
    a_failed_undo_ends_the_command_so_that_a_resume_is_taken,
    one_that_was_exported_before_it_ran_keeps_its_input,
    a_message_wins_a_race_against_a_running_step,
    a_shutdown_hands_a_procedure_over_without_repeating_a_step,
);

fn builder(db: &Database) -> Builder {
    Host::builder(Settings::for_store(db.url()), "bank", "/").pull()
}

async fn start(db: &Database, program: Value) -> (Host, Calls, InstanceId) {
    let calls = Calls::default();
    let host = hosting(builder(db), &program, &calls).start().await.unwrap();
    host.client().post(&Post::starting::<Scripted>("it", 1).unwrap()).await.unwrap();
    eventually("it exists", || async { host.client().find("scripted", "it").await.is_ok() }).await;
    let id = host.client().find("scripted", "it").await.unwrap();
    (host, calls, id)
}

async fn reaches(host: &Host, id: InstanceId, holds: impl Fn(&Instance) -> bool) -> Instance {
    let read = async || host.client().show(id).await.unwrap().detail.instance;
    eventually("it gets there", || async { holds(&read().await) }).await;
    read().await
}

fn names(state: &Option<Json>) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct State {
        results: indexmap::IndexMap<String, Value>,
    }

    serde_json::from_str::<State>(state.as_ref().unwrap().text()).unwrap().results.into_keys().collect()
}

async fn operators_see_one_state_and_can_repair_export_and_delete_it(db: Database) {
    let program =
        json!([{"step": "z", "returns": "é😀"}, {"step": "a", "fails": 1}, {"receive": "go", "timeout": "1d"}]);
    let (host, calls, id) = start(&db, program).await;
    let (client, wfms) = (host.client(), Wfms::new(&db));
    let faulted = reaches(&host, id, |it| it.status == Status::Faulted).await;
    assert_eq!(faulted.fault.unwrap().message, "step \"a\": it is meant to be");
    client.command(id, Action::Resume, None).await.unwrap();
    let waiting = reaches(&host, id, |it| it.status == Status::Idle).await;
    assert_eq!(names(&waiting.state), ["input", "step:z", "step:a"]);
    let why = client.show(id).await.unwrap().why;
    assert!(why.contains("a message (go) or for its timer \"receive:go\""), "{why}");

    let journal = client.steps(id, PageRequest::first(100)).await.unwrap().items;
    let told: Vec<_> = journal.iter().map(|it| (it.event.trigger, it.event.outcome, names(&it.state).len())).collect();
    let (step, run, ok) = (Cause::Step, Cause::Run, Ended::Ok);
    assert_eq!(
        told,
        [
            (step, ok, 2),
            (step, Ended::Error, 3),
            (run, Ended::Fault, 2),
            (Cause::Resume, ok, 2),
            (step, ok, 3),
            (run, ok, 3)
        ]
    );
    assert!(journal[1].event.stack.as_ref().unwrap().contains("scripted.rs"));

    client.repair(id, Repair::rewind_to(1), None).await.unwrap();
    eventually("the step has run again", || async { calls.all() == ["z", "a", "a", "a"] }).await;
    reaches(&host, id, |it| it.status == Status::Idle).await;
    let exported = wfms.run(&["export"]).await.success().stdout;
    client.delete(id).await.unwrap();
    wfms.run_with_input(&["import", "-"], exported).await.success();
    client.post(&Post::to_procedure::<Scripted>("it", "go").unwrap()).await.unwrap();
    let ended = client.result_of(id, PATIENCE).await.unwrap().unwrap();
    assert_eq!((ended.result.unwrap().text(), calls.all().len()), (r#"["é😀","a","go"]"#, 4));
    let exported = host.providers().query.export(&Filter::default(), PageRequest::first(1)).await.unwrap().items;
    assert_eq!(names(&exported[0].state), ["input", "step:z", "step:a", "message:1", "receive:go"]);
    host.shutdown().await;
}

async fn a_cancel_gets_in_between_steps_and_is_applied_with_the_last_undo(db: Database) {
    let slow = json!({"try": {"step": "slow", "hangs": 1_000_000, "timeout": "20ms"}});
    let (host, calls, id) = start(&db, json!([{"step": "a", "undo": true}, {"repeat": 100_000, "do": slow}])).await;
    eventually("it is at work", || async { calls.all().len() > 2 }).await;
    host.client().command(id, Action::Cancel, Some("changed my mind")).await.unwrap();
    let canceled = reaches(&host, id, |it| it.status == Status::Canceled).await;
    let history = host.providers().query.history(Some(id), PageRequest::first(9)).await.unwrap().items;
    assert_eq!((history.len(), history[0].outcome), (1, Outcome::Applied));
    assert_eq!((canceled.reason.as_deref(), calls.all().pop().as_deref()), (Some("changed my mind"), Some("undo a")));
    host.shutdown().await;
}

async fn a_failed_undo_ends_the_command_so_that_a_resume_is_taken(db: Database) {
    let (host, calls, id) = start(&db, json!([{"step": "a", "undo": true, "undo_fails": 1}, {"receive": "go"}])).await;
    reaches(&host, id, |it| !it.waiting_for.is_empty()).await;
    host.client().command(id, Action::Cancel, None).await.unwrap();
    let error = async || host.client().show(id).await.unwrap().detail.error.filter(|error| error.gave_up);
    eventually("the command has failed", || async { error().await.is_some_and(|it| it.code == "undo-failed") }).await;
    host.client().command(id, Action::Resume, None).await.unwrap();
    reaches(&host, id, |it| it.status == Status::Canceled).await;
    assert_eq!(calls.all(), ["a", "undo a", "undo a"]);
    host.shutdown().await;
}

async fn a_message_wins_a_race_against_a_running_step(db: Database) {
    let (host, calls, id) = start(&db, json!([{"race": [{"step": "slow", "hangs": 1}, {"receive": "stop"}]}])).await;
    eventually("the step runs", || async { calls.all().len() == 1 }).await;
    host.client().post(&Post::to_procedure::<Scripted>("it", "stop").unwrap()).await.unwrap();
    assert_eq!(host.client().result_of(id, PATIENCE).await.unwrap().unwrap().result.unwrap().text(), r#"["stop"]"#);
    host.shutdown().await;
}

async fn a_shutdown_hands_a_procedure_over_without_repeating_a_step(db: Database) {
    let program = json!([{"repeat": 500, "do": {"step": "a"}}]);
    let (host, calls, id) = start(&db, program.clone()).await;
    eventually("it is at work", || async { !calls.all().is_empty() }).await;
    host.shutdown().await;
    let host = hosting(builder(&db), &program, &calls).start().await.unwrap();
    host.client().result_of(id, PATIENCE).await.unwrap().unwrap();
    assert_eq!(calls.all().len(), 500);
    host.shutdown().await;
}

struct Careless;

impl Procedure for Careless {
    const NAME: &str = "careless";
    type Input = String;
    type Output = f64;

    async fn run(cx: &ProcedureContext, mistake: String) -> Step<f64> {
        cx.set_property("mistake", &mistake);
        match mistake.as_str() {
            "sleeps" => tokio::time::sleep(Duration::from_secs(1)).await,
            "panics" => cx.step("boom", async |()| panic!("boom"), ()).await?,
            "grows" => _ = cx.step("big", async |()| Ok("x".repeat(17 << 20)), ()).await?,
            "refuses" => cx.step("no", async |()| Err(StepError::reject("no", "")), ()).attempts(5).await?,
            "misaddresses" => cx.post(Post::to_key("nobody", "k", Json::null())).await?,
            "takes a key" => {
                cx.add_key("sleeps");
                cx.step("pay", async |()| Ok(()), ()).await?;
            }
            "fails late" => {
                let branch = async |number| match number {
                    40 => cx.step("last", async |()| Err(StepError::fault("late", "")), ()).await,
                    _ => cx.receive::<()>("never").await,
                };
                cx.all((1..=40).map(branch)).await?;
            }
            "reuses a key" => {
                let child = || cx.spawn("child", Post::to_key("careless", "sleeps", Json::null()));
                return Err(StepError::fault(&child().await?.status.to_string(), ""));
            }
            _ => {}
        }
        Ok(f64::NAN)
    }
}

#[tokio::test]
async fn each_mistake_faults_its_own_instance_with_its_cause() {
    let test = TestHost::new(Builder::procedure::<Careless>).await.unwrap();
    for (mistake, code) in [
        ("sleeps", "bad-await"),
        ("panics", "panic"),
        ("grows", "too-large"),
        ("refuses", "no"),
        ("misaddresses", "invalid"),
        ("reuses a key", "rejected"),
        ("takes a key", "key-taken"),
        ("fails late", "late"),
        ("returns NaN", "bad-result"),
    ] {
        let it = test.procedure::<Careless>(mistake);
        it.start(mistake.to_owned()).await.unwrap();
        assert_eq!(it.result().await.unwrap_err().code(), code, "{mistake}");
    }
    let refused = test.procedure::<Careless>("takes a key").instance().await.unwrap();
    assert_eq!(names(&refused.state), ["input", "step:pay"]);
    assert_eq!(
        json!(test.procedure::<Careless>("panics").instance().await.unwrap().properties),
        json!({"mistake": "panics"})
    );
}

#[tokio::test]
async fn messages_that_nothing_receives_do_not_crowd_out_the_one_that_is_awaited() {
    let test = TestHost::new(|host| hosting(host, &json!([{"receive": "go"}]), &Calls::default())).await.unwrap();
    let it = test.procedure::<Scripted>("it");
    it.start(1).await.unwrap();
    for _ in 0..17 {
        it.post(json!({"noise": "x".repeat(1_000_000)})).await.unwrap();
    }
    it.post("go").await.unwrap();
    assert_eq!(it.result().await.unwrap(), Some(json!(["go"])));
    let dead = test.host().providers().query.workload().await.unwrap().inbox.dead;
    assert_eq!(dead, 17);
}

async fn one_that_was_exported_before_it_ran_keeps_its_input(db: Database) {
    let wfms = Wfms::new(&db);
    let line = json!({"site": "bank", "path": "/", "workflow": "double", "keys": ["k"], "inbox": [{"message": 21}]});
    wfms.run_with_input(&["import", "-"], line.to_string()).await.success();
    let host = hosting(builder(&db), &json!([]), &Calls::default()).start().await.unwrap();
    assert_eq!(host.client().result("double", "k", PATIENCE).await.unwrap().unwrap().result.unwrap().text(), "42");
    host.shutdown().await;
}
