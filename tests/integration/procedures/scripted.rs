//! The procedures that `sdk/scenarios.json` describes.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use wfms::{
    Post, Procedure, ProcedureContext, Step, StepError,
    host::Builder,
    model::{Json, Span},
};

/// The steps that have been called, through crashes and deployments.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    pub fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    /// Says which call of that name it is.
    fn note(&self, name: String) -> u64 {
        let mut calls = self.0.lock();
        calls.push(name.clone());
        calls.iter().filter(|call| **call == name).count() as u64
    }
}

#[derive(Clone)]
struct Program(Value);

pub fn hosting(builder: Builder, program: &Value, calls: &Calls) -> Builder {
    let builder = builder.procedure::<Scripted>().procedure::<Double>().procedure::<Waiter>();
    builder.provide(Program(program.clone())).provide(calls.clone())
}

pub struct Scripted;

impl Procedure for Scripted {
    const NAME: &str = "scripted";
    type Input = u32;
    type Output = Value;

    async fn run(cx: &ProcedureContext, _: u32) -> Step<Value> {
        carry_out(cx, &json!({"then": cx.get::<Program>()?.0})).await
    }
}

struct Double;

impl Procedure for Double {
    const NAME: &str = "double";
    type Input = u32;
    type Output = u32;

    async fn run(_: &ProcedureContext, number: u32) -> Step<u32> {
        Ok(2 * number)
    }
}

struct Waiter;

impl Procedure for Waiter {
    const NAME: &str = "waiter";
    type Input = u32;
    type Output = Value;

    async fn run(cx: &ProcedureContext, _: u32) -> Step<Value> {
        cx.receive("never").await
    }
}

pub fn duration(text: &Value) -> Option<Duration> {
    Some(text.as_str()?.parse::<Span>().unwrap().0)
}

fn carry_out<'a>(cx: &'a ProcedureContext, op: &'a Value) -> BoxFuture<'a, Step<Value>> {
    let (kind, argument) = ["step", "sleep", "receive", "post", "child", "all", "then", "race", "try", "repeat"]
        .into_iter()
        .find_map(|kind| Some((kind, op.get(kind)?)))
        .unwrap();
    let name = argument.as_str().unwrap_or_default();
    async move {
        match kind {
            "step" => step(cx, name, op).await,
            "sleep" => cx.sleep(name, duration(&op["for"]).unwrap()).await.map(|()| Value::Null),
            "receive" => receive(cx, name, op).await,
            "post" => {
                let mut post = Post::to_key(name, op["key"].as_str().unwrap(), Json::of(&op["message"])?);
                cx.post(post.start().clone()).await.map(|()| Value::Null)
            }
            "child" => child(cx, name, op).await,
            "all" => Ok(cx.all(argument.as_array().unwrap().iter().map(|op| carry_out(cx, op))).await?.into()),
            "race" => cx.race(carry_out(cx, &argument[0]), carry_out(cx, &argument[1])).await,
            "try" => Ok(carry_out(cx, argument).await.unwrap_or_else(|error| json!(error.failure().code))),
            _ => {
                let repeated = vec![op["do"].clone(); argument.as_u64().unwrap_or(0) as usize];
                let mut values = Vec::new();
                for op in argument.as_array().unwrap_or(&repeated) {
                    values.push(carry_out(cx, op).await?);
                }
                Ok(values.into())
            }
        }
    }
    .boxed()
}

async fn step(cx: &ProcedureContext, name: &str, op: &Value) -> Step<Value> {
    async fn call((calls, name, hangs, fails): (Calls, String, u64, u64)) -> Step {
        match calls.note(name) {
            number if number <= hangs => std::future::pending().await,
            number if number <= fails => Err(StepError::fault("broken", "it is meant to be")),
            _ => Ok(()),
        }
    }

    let (calls, count) = (cx.get::<Calls>()?, |field: &str| op[field].as_u64().unwrap_or(0));
    let value = op.get("returns").cloned().unwrap_or(json!(name));
    let argument = ((calls.clone(), name.to_owned(), count("hangs"), count("fails")), value);
    let mut step = cx.step(name, async |(own, value)| call(own).await.map(|()| value), argument);
    if let Some(attempts) = op["attempts"].as_u64() {
        step = step.attempts(attempts as u32);
    }
    if let Some(after) = duration(&op["after"]) {
        step = step.after(after);
    }
    if let Some(limit) = duration(&op["timeout"]) {
        step = step.timeout(limit);
    }
    if op["undo"] == true {
        let undo = (calls, format!("undo {name}"), 0, count("undo_fails"));
        step = step.undo(move |_| call(undo.clone()));
    }
    step.await
}

async fn receive(cx: &ProcedureContext, name: &str, op: &Value) -> Step<Value> {
    #[derive(Deserialize)]
    struct Numbered {
        n: u64,
    }

    let limit = duration(&op["timeout"]);
    let numbered = |message: Numbered| json!({"type": name, "n": message.n});
    match (op["numbered"] == true, limit) {
        (true, Some(limit)) => Ok(cx.receive_within(name, limit).await?.map(numbered).into()),
        (true, None) => cx.receive(name).await.map(numbered),
        (false, Some(limit)) => Ok(cx.receive_within::<Value>(name, limit).await?.into()),
        (false, None) => cx.receive(name).await,
    }
}

async fn child(cx: &ProcedureContext, name: &str, op: &Value) -> Step<Value> {
    match (op["workflow"].as_str(), op["input"].as_u64()) {
        (Some(_), _) => cx.child::<Waiter>(name, 1).await,
        (None, Some(number)) => Ok(cx.child::<Double>(name, number as u32).await?.into()),
        // The types would not let this input through.
        (None, None) => {
            let child = cx.spawn(name, Post::to_key("double", name, Json::of(&op["input"])?)).await?;
            Err(StepError::fault(&format!("child-{}", child.status), "it did not complete"))
        }
    }
}
