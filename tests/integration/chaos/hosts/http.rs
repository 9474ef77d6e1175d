//! A host that runs diaries over the HTTP API, as one in another language would. It never opens the store.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use uuid::Uuid;
use wfms::Settings;
use wfms::model::{Code, Error, Result};

use super::{Options, serve};
use crate::chaos::balancer::Caller;
use crate::chaos::diary::{Diary, Event, Message, PATH, SITE, WORKFLOW};

const TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(50);

struct ApiHost {
    api: Caller,
    owner: String,
    locks: Mutex<HashSet<Uuid>>,
}

/// Keeps a lock named in the renewals.
struct Named<'a>(&'a ApiHost, Uuid);

impl Drop for Named<'_> {
    fn drop(&mut self) {
        self.0.locks.lock().remove(&self.1);
    }
}

pub async fn run(settings: Settings, port: u16, url: String, token: String) {
    let api = Caller::new(url).with_token(token);
    let registration = json!({"machine": settings.machine});
    let owner = loop {
        match api.call(Method::POST, "/v1/owners", &registration).await {
            Ok(owner) => break owner["id"].as_str().unwrap().to_owned(),
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
        tokio::time::sleep(PAUSE).await;
    };
    let host = Arc::new(ApiHost { api, owner, locks: Mutex::default() });
    let routes = Router::new()
        .route("/post/{key}", post(deliver))
        .route(&format!("{PATH}/_control"), get(StatusCode::NO_CONTENT))
        .route(&format!("{PATH}/_control/{{instance}}/{{action}}"), post(prompt))
        .with_state(host.clone());
    let registration = format!("/v1/owners/{}", host.owner);
    let renewing = async {
        loop {
            let locks = json!({"locks": *host.locks.lock()});
            let renewed = host.api.call(Method::PUT, &registration, &locks).await;
            tokio::time::sleep(if renewed.is_ok() { settings.host.lease / 3 } else { PAUSE }).await;
        }
    };
    tokio::select! {
        () = serve(port, routes, async {}) => {}
        () = renewing => {}
    }
    let _else_its_lease_runs_out = host.api.call(Method::DELETE, &registration, &Value::Null).await;
}

async fn deliver(
    State(host): State<Arc<ApiHost>>,
    Path(key): Path<String>,
    Query(Options { id }): Query<Options>,
    Json(message): Json<Message>,
) -> Result<Json<Value>> {
    let request = json!({"workflow": WORKFLOW, "key": key, "create": {"site": SITE, "path": PATH}, "message_id": id});
    host.step(request, Some(message)).await.map(Json)
}

async fn prompt(
    State(host): State<Arc<ApiHost>>,
    Path((instance, action)): Path<(String, String)>,
    _body: String,
) -> Result<()> {
    let purpose = if action == "run" { "run" } else { "control" };
    host.step(json!({"for": purpose, "instance": instance}), None).await.map(drop)
}

impl ApiHost {
    /// Locks, does what the daemon says, saves, and gives the reply.
    async fn step(&self, mut request: Value, message: Option<Message>) -> Result<Value> {
        let lock = Named(self, Uuid::now_v7());
        self.locks.lock().insert(lock.1);
        request["owner"] = json!(self.owner);
        let grant = self.insist(Method::PUT, &format!("/v1/locks/{}", lock.1), &request).await?;
        let event = match grant["do"].as_str().unwrap() {
            "message" => Event::Message(message.unwrap()),
            "timer" => Event::Timer(grant["timer"].as_str().unwrap().to_owned()),
            "run" => Event::Work,
            "cancel" => Event::Cancel,
            _ => return Ok(grant["reply"].clone()),
        };
        let mut diary = Diary::parse(&grant["instance"]["state"].to_string());
        let effects = diary.step(event).await;
        let mut save = json!({
            "instance": grant["instance"]["id"], "fence": grant["fence"],
            "status": effects.status, "state": diary, "reply": effects.reply,
        });
        if let Some((name, delay)) = effects.timer {
            save["timers"] = json!({name: format!("{}ms", delay.as_millis())});
        }
        self.insist(Method::POST, &format!("/v1/locks/{}/save", lock.1), &save).await?;
        Ok(json!(effects.reply))
    }

    /// Sends the same request again while its fate is unknown.
    async fn insist(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        for earlier in 0..TRIES {
            match self.api.call_after(earlier, method.clone(), path, body).await {
                Err(error) if error.is_transient() => {}
                Err(error) if error.code == Code::Unknown => break,
                answer => return answer,
            }
        }
        Err(Error::unavailable("no daemon said what became of the request"))
    }
}
