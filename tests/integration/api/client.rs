//! A daemon with a token of each role, and a client for its API.

use reqwest::{Body, Method, header::HeaderMap};
use serde_json::{Value, json};
use uuid::Uuid;
use wfms::{api::tokens, model::Role, provider::Providers};

use crate::support::{Database, Output, PATIENCE, Process, Wfms, eventually, eventually_within};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Api {
    pub daemon: Process,
    pub wfms: Wfms,
    pub providers: Providers,
    pub viewer: Client,
    pub operator: Client,
    pub host: Client,
}

impl Api {
    pub async fn start(db: &Database) -> Self {
        Self::start_with(db, Wfms::new(db)).await
    }

    pub async fn start_with(db: &Database, wfms: Wfms) -> Self {
        let providers = db.open().await;
        let daemon = wfms.serve().await;
        let client = async |role: Role| {
            let token = tokens::create(&providers, &format!("the-{role}"), role).await.unwrap();
            Client::new(&wfms.api_url(), &token)
        };
        let (viewer, operator) = (client(Role::Viewer).await, client(Role::Operator).await);
        let host = client(Role::Host).await;
        Self { daemon, wfms, providers, viewer, operator, host }
    }

    /// Imports an order of the shop, with `fields` on top, and returns its id.
    pub async fn import(&self, fields: Value) -> String {
        let order =
            merged(json!({"id": Uuid::now_v7(), "site": "shop", "path": "/orders", "workflow": "order"}), fields);
        text(&self.operator.post("/v1/instances", order).await.expect(201)["id"])
    }

    pub async fn show(&self, id: &str) -> Value {
        self.operator.get(&format!("/v1/instances/{id}")).await.expect(200)
    }

    pub async fn command(&self, id: &str, body: Value) -> Reply {
        self.operator.post(&format!("/v1/instances/{id}/commands"), body).await
    }

    /// Registers a host whose lease outlasts the test.
    pub async fn owner(&self) -> String {
        let owner = json!({"machine": "web-01", "lease_seconds": 3600});
        text(&self.host.post("/v1/owners", owner).await.expect(201)["id"])
    }

    /// Waits until the value at `pointer` in the instance is `wanted`.
    pub async fn wait_until(&self, id: &str, pointer: &str, wanted: Value) {
        let what = format!("{pointer} of {id} is {wanted}");
        eventually(&what, || async { self.show(id).await.pointer(pointer) == Some(&wanted) }).await;
    }
}

/// One holder of a token. An empty token sends no header.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    pub token: String,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Self {
        Self { http: http().build().unwrap(), url: url.to_owned(), token: token.to_owned() }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, "").await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PUT, path, body.to_string()).await
    }

    pub async fn send(&self, method: Method, path: &str, body: impl Into<Body>) -> Reply {
        Reply::to(self.request(method, path).body(body)).await.unwrap()
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }
}

pub fn http() -> reqwest::ClientBuilder {
    wfms::tls::install_provider();
    // Idle connections are dropped well before the daemon would close them under a request.
    let idle = wfms::api::limits::SILENCE / 5;
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).pool_idle_timeout(idle)
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: reqwest::RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, text: response.text().await? })
    }

    /// Asserts the status, and returns the body's JSON, or null.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", &self.text[..self.text.floor_char_boundary(2000)]);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// Asserts problem details with this status and code, and returns their `detail`.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str) -> String {
        let problem = self.expect(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)), "{problem}");
        text(&problem["detail"])
    }
}

/// The path of a lock that nobody has asked for yet.
pub fn new_lock() -> String {
    format!("/v1/locks/{}", Uuid::now_v7())
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}")).to_owned()
}

pub fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// Waits for a program that does far more than one wfms command.
pub async fn finish_slowly(process: Process) -> Output {
    eventually_within(10 * PATIENCE, "the program ends", || async { !process.is_running() }).await;
    Output::of(process).await
}
