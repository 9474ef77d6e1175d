//! The operators that patch and rewind accounts while messages and retention reach them too.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wfms::model::InstanceId;
use wfms::{Context, Step, Workflow};

use super::balancer::Caller;
use crate::support::Family;

/// What the farm's journals keep: few enough that they are trimmed.
pub const KEEP: usize = 12;

/// Each step adds one to `steps`, and each patch one to `patches`.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub steps: u64,
    pub patches: u64,
}

impl Workflow for Account {
    const NAME: &str = "account";
    type Message = ();
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, (): ()) -> Step {
        cx.run_on();
        self.steps += 1;
        Ok(())
    }

    async fn on_run(&mut self, _: &mut Context) -> Step {
        // Long enough that a repair often finds the account locked.
        sleep(Duration::from_millis(fastrand::u64(..60))).await;
        self.steps += 1;
        Ok(())
    }
}

/// Until `stop`. Gives the number of acknowledged repairs of each account.
pub async fn keep_repairing(daemons: &Caller, mut rng: Rng, stop: &CancellationToken) -> BTreeMap<InstanceId, usize> {
    let (busy, mut acknowledged) = (InstanceId::generate(), BTreeMap::new());
    let import = async |id, status| {
        let account = json!({
            "id": id, "site": Family::SITE, "path": Family::PATH, "workflow": Account::NAME, "status": status,
            "state": Account::default(), "created_at": "2020-01-01T00:00:00Z",
        });
        let _shows_in_the_repair = daemons.call(Method::POST, "/v1/instances", &account).await;
    };
    while !stop.is_cancelled() {
        import(busy, "idle").await;
        let _in_doubt = daemons.call(Method::POST, "/v1/messages", &json!({"instance": busy, "message": null})).await;
        // Each daemon that starts purges the finished ones that no repair has reached.
        let old = InstanceId::generate();
        import(old, "completed").await;
        sleep(Duration::from_millis(rng.u64(..100))).await;
        let steps = daemons.call(Method::GET, &format!("/v1/instances/{busy}/steps"), &Value::Null).await;
        let recent = steps.ok().and_then(|page| page["items"].as_array()?.iter().rev().nth(2)?["number"].as_u64());
        let patch = json!({"action": "patch", "with": {"jq": ".patches += 1"}});
        let (id, repair) = match (rng.u8(..4), recent) {
            (0, Some(number)) => (busy, json!({"action": "rewind", "with": {"to": number}})),
            (1, _) => (old, patch),
            _ => (busy, patch),
        };
        if daemons.call(Method::POST, &format!("/v1/instances/{id}/repairs"), &repair).await.is_ok() {
            *acknowledged.entry(id).or_default() += 1;
        }
    }
    acknowledged
}
