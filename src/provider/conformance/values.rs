//! The values that the cases pass to a store, and the ways in which they read its answers.

use std::{fmt::Debug, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::*;

/// A lease, lock or delay that a case waits out. No case relies on acting before it ends.
pub(super) const BRIEF: Duration = Duration::from_millis(100);
/// A lease, lock or delay that outlasts any case.
pub(super) const LONG: Duration = Duration::from_secs(3600);
pub(super) const MESSAGE: Purpose = Purpose::Message { id: None };
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn shop() -> Service {
    Service::new("shop", "/orders").expect("the service is valid")
}

/// An order of the shop, with `fields` laid over it.
pub(super) fn order(fields: Value) -> NewInstance {
    let mut all = json!({"site": "shop", "path": "/orders", "workflow": "order"});
    for (name, value) in fields.as_object().expect("the fields are an object") {
        all[name] = value.clone();
    }
    parse(&all)
}

/// Through text, since a state is read as raw JSON.
pub(super) fn parse<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).expect("the case's JSON is valid")
}

pub(super) fn at(time: &str) -> Timestamp {
    time.parse().expect("the case's time is valid")
}

pub(super) fn for_message(owner: OwnerId, id: InstanceId) -> LockRequest {
    LockRequest::new(owner, Target::Id(id), MESSAGE)
}

pub(super) fn by_key(owner: OwnerId, key: &str) -> LockRequest {
    LockRequest::new(owner, Target::Key { workflow: "order".to_owned(), key: key.to_owned() }, MESSAGE)
}

pub(super) fn creating(owner: OwnerId, key: &str) -> LockRequest {
    LockRequest { create: Some(Creation { service: shop(), workflow: "order".to_owned() }), ..by_key(owner, key) }
}

/// A request that has waited for `seconds` and will ask again.
pub(super) fn waiting(owner: OwnerId, id: InstanceId, seconds: u64) -> LockRequest {
    LockRequest {
        waiting: Some(Waiting { waited: Duration::from_secs(seconds), hold: LONG }),
        ..for_message(owner, id)
    }
}

pub(super) fn asked(operation: impl Into<Operation>) -> Request {
    Request { reason: Some("fraud check".to_owned()), ..Request::new(operation, "alice") }
}

pub(super) fn cancel_by(Command { id, reason, actor, bulk, traceparent, .. }: Command) -> Trigger {
    Trigger::Cancel { command: id, reason, actor: Some(actor), bulk, traceparent, retries: 0, claim: None }
}

pub(super) fn failure(code: &str) -> Failure {
    Failure::new(code, "it went wrong")
}

/// The new command and the one that it replaced.
#[track_caller]
pub(super) fn queued(receipt: Receipt) -> (Command, Option<Command>) {
    match receipt {
        Receipt::Queued { command, replaced } => (command, replaced),
        other => panic!("nothing was queued: {other:?}"),
    }
}

#[track_caller]
pub(super) fn code<T: Debug>(result: Result<T>) -> Code {
    result.expect_err("the call should have been refused").code
}

/// The field of each item.
pub(super) fn each<T, F>(items: &[T], field: impl Fn(&T) -> F) -> Vec<F> {
    items.iter().map(field).collect()
}

pub(super) async fn all_pages<T>(limit: usize, read: impl AsyncFn(PageRequest) -> Result<Page<T>>) -> Result<Vec<T>> {
    let (mut items, mut after) = (Vec::new(), None);
    loop {
        let page = read(PageRequest { limit, after }).await?;
        assert!(page.items.len() <= limit, "a page of {limit} has {} items", page.items.len());
        items.extend(page.items);
        if page.next.is_none() {
            return Ok(items);
        }
        assert_ne!(page.next, after, "the cursor stands still");
        after = page.next;
    }
}

pub(super) async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let polling = async {
        loop {
            if let Some(found) = attempt().await? {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for: {what}"))
}

/// The save for changes that are written as the body of a save over HTTP.
pub(super) fn prepare(held: &Held, body: &Value) -> Result<Save> {
    let outcome = match (body.get("fault"), body.get("retry")) {
        (Some(failure), _) => StepOutcome::Fault(parse(failure)),
        (_, Some(failure)) => StepOutcome::Retry(parse(failure), RetryPolicy::default()),
        _ => StepOutcome::Changes(parse(body)),
    };
    let save = held.conclude(outcome)?.expect("the outcome has something to save");
    Ok(Save { keep_lock: body["keep_lock"] == true, ..save })
}
