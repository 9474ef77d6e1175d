//! The client that sends commands and deletes through the daemons' API.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wfms::model::{Action, Code, CommandId, InstanceId};

use super::balancer::Caller;
use super::record::{Deletion, Order};
use super::senders::{DIARIES, LASTING, key};

pub const OPERATORS: usize = 4;
const TRIES: u32 = 8;

/// Any number of tasks may order through it at once.
pub struct Operator {
    api: Caller,
    begun: AtomicUsize,
    orders: Mutex<Vec<Order>>,
    deletions: Mutex<Vec<Deletion>>,
}

impl Operator {
    pub fn new(api: Caller) -> Self {
        Self { api, begun: AtomicUsize::new(0), orders: Mutex::default(), deletions: Mutex::default() }
    }

    pub fn into_requests(self) -> (Vec<Order>, Vec<Deletion>) {
        (self.orders.into_inner(), self.deletions.into_inner())
    }

    /// Sends requests in close pairs until `stop`, so that the second meets the first at every stage of its way.
    pub async fn keep_ordering(&self, mut rng: Rng, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            sleep(Duration::from_millis(rng.u64(..100))).await;
            let diary = rng.usize(..DIARIES);
            let Some(instance) = self.find(&key(diary)).await else { continue };
            self.order(instance, Action::Suspend).await;
            sleep(Duration::from_millis(rng.u64(..80))).await;
            match rng.u8(..8) {
                0 | 1 if diary >= LASTING => self.order(instance, Action::Cancel).await,
                2 if diary >= LASTING => self.order(instance, Action::Terminate).await,
                3 | 4 if diary >= LASTING => self.delete(instance).await,
                _ => self.order(instance, Action::Resume).await,
            }
            if rng.u8(..8) == 0 {
                let withdrawal = json!({"action": "withdraw"});
                let _shows_in_the_history = self.api.call(Method::POST, &commands_path(instance), &withdrawal).await;
            }
        }
    }

    /// Every try is an order of its own, since one that seemed to fail may have been accepted.
    pub async fn order(&self, instance: InstanceId, action: Action) {
        for earlier in 0..TRIES {
            let reason = format!("order {}", self.begun.fetch_add(1, Relaxed));
            let request = json!({"action": action, "reason": reason, "force": action == Action::Terminate});
            let answer = self.api.call_after(earlier, Method::POST, &commands_path(instance), &request).await;
            let answer = answer.map(|command| CommandId(command["id"].as_i64().unwrap())).map_err(|error| error.code);
            self.orders.lock().push(Order { instance, action, reason, answer });
            if !matches!(answer, Err(Code::Busy | Code::Unavailable)) {
                return;
            }
        }
    }

    async fn delete(&self, instance: InstanceId) {
        let answer = self.api.call(Method::DELETE, &format!("/v1/instances/{instance}"), &Value::Null).await;
        self.deletions.lock().push(Deletion { instance, answer: answer.map(drop).map_err(|error| error.code) });
    }

    async fn find(&self, key: &str) -> Option<InstanceId> {
        let found = self.api.call(Method::GET, &format!("/v1/instances?key={key}"), &Value::Null).await.ok()?;
        found["items"][0]["id"].as_str()?.parse().ok()
    }
}

fn commands_path(instance: InstanceId) -> String {
    format!("/v1/instances/{instance}/commands")
}
