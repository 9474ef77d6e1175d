//! The scenarios that the Python and TypeScript libraries run too.

use futures_util::FutureExt;
use serde_json::{Value, json};
use wfms::{
    host::testing::TestHost,
    model::{Action, Filter, Json, PageRequest, Post},
};

use super::scripted::{Calls, Scripted, duration, hosting};
use crate::support::eventually;

#[tokio::test(flavor = "multi_thread")]
async fn every_shared_scenario_holds() {
    let file: Value = serde_json::from_str(include_str!("../../../sdk/scenarios.json")).unwrap();
    let mut failed = Vec::new();
    for scenario in file["scenarios"].as_array().unwrap() {
        if std::panic::AssertUnwindSafe(play(scenario)).catch_unwind().await.is_err() {
            failed.push(&scenario["name"]);
        }
    }
    assert_eq!(failed, [&json!(null); 0]);
}

async fn play(scenario: &Value) {
    let calls = Calls::default();
    let mut test = TestHost::new(|host| hosting(host, &scenario["program"], &calls)).await.unwrap();
    for action in scenario["script"].as_array().unwrap() {
        let it = test.procedure::<Scripted>("it");
        if let Some(count) = action["until_calls"].as_u64() {
            tokio::select! {
                _ = it.start(1) => panic!("it has not hung"),
                () = eventually("the steps are called", || async { calls.all().len() as u64 == count }) => {}
            }
        } else if action.get("start").is_some() {
            it.start(1).await.unwrap();
        } else if let Some(message) = action.get("post") {
            let mut post = Post::to_key("scripted", "it", Json::of(message).unwrap());
            post.id = action["id"].as_str().map(str::to_owned);
            test.post(&post).await.unwrap();
        } else if let Some(time) = duration(&action["advance"]) {
            test.advance(time).await.unwrap();
        } else if let Some(command) = action["command"].as_str() {
            it.command(Action::try_from(command.to_owned()).unwrap()).await.unwrap();
        } else if let Some(repair) = action.get("repair") {
            let (id, repair) = (it.instance().await.unwrap().id, serde_json::from_str(&repair.to_string()).unwrap());
            test.host().client().repair(id, repair, None).await.unwrap();
        } else if let Some(program) = action.get("deploy") {
            test.deploy(|host| hosting(host, program, &calls)).await.unwrap();
        } else if action.get("crash").is_some() {
            test.crash().await.unwrap();
        } else {
            test.settle().await.unwrap();
            let seen = observe(&test, &calls).await;
            for (name, expected) in action["expect"].as_object().unwrap() {
                assert_eq!(seen[name], *expected, "{name} in {}: {seen:#}", scenario["name"]);
            }
        }
    }
}

async fn observe(test: &TestHost, calls: &Calls) -> Value {
    let it = test.procedure::<Scripted>("it").instance().await.unwrap();
    let children = Filter { parent: Some(it.id), ..Filter::default() };
    let children = test.host().client().list(&children, PageRequest::first(100)).await.unwrap().items;
    let dead = test.dead_letters().await.unwrap();
    let mut sorted = calls.all();
    sorted.sort();
    json!({
        "status": it.status, "result": it.result, "fault": it.fault.map(|fault| fault.code), "waiting_for": it.waiting_for,
        "calls": calls.all(), "sorted_calls": sorted, "state": it.state,
        "children": children.iter().map(|child| child.status).collect::<Vec<_>>(),
        "dead_letters": dead.iter().map(|letter| &letter.failure.as_ref().unwrap().code).collect::<Vec<_>>(),
    })
}
