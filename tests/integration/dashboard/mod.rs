//! The dashboard of a real daemon with a real host: in headless Chromium, and over plain HTTP.

mod access;
mod browser;
mod chromium;
mod pages;
mod sessions;

use reqwest::{Client, ClientBuilder, Method, RequestBuilder, StatusCode, redirect::Policy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use wfms::{
    host::{Context, Host, Step, Workflow},
    model::{Filter, InstanceId, Role},
    provider::{Imported, Providers},
    settings::Settings,
};

use crate::support::{Database, Process, Wfms};

#[derive(Default, Serialize, Deserialize)]
struct Order {}

impl Workflow for Order {
    const NAME: &str = "order";
    type Message = ();
    type Reply = ();

    async fn on_message(&mut self, _: &mut Context, (): ()) -> Step {
        Ok(())
    }
}

/// A daemon that serves the site `shop`, whose host is at `/orders`.
struct Dashboard {
    url: String,
    providers: Providers,
    client: Client,
    _running: (Process, Host, AbortOnDropHandle<std::io::Result<()>>, Wfms, Database),
}

impl Dashboard {
    async fn start(db: Database) -> Self {
        let providers = db.open().await;
        let host = Host::builder(Settings::for_store(db.url()), "shop", "/orders").providers(providers.clone());
        let host = host.workflow::<Order>().start().await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let wfms = Wfms::new(&db).site("shop", format!("http://{}", listener.local_addr().unwrap()));
        let wfms = wfms.set("dispatch.retry_delay", "5ms");
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, host.control_router()).into_future()));
        let daemon = wfms.serve().await;
        let client = client().build().unwrap();
        Self { url: wfms.api_url(), providers, client, _running: (daemon, host, server, wfms, db) }
    }

    /// A token named after its role.
    async fn token(&self, role: Role) -> String {
        wfms::api::tokens::create(&self.providers, role.into(), role).await.unwrap()
    }

    /// Imports `count` orders of the host's service, with `fields` on top.
    async fn add(&self, count: usize, fields: Value) -> Vec<InstanceId> {
        let mut order = json!({"site": "shop", "path": "/orders", "workflow": "order"});
        order.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let imported = self.providers.admin.import(vec![serde_json::from_str(&order.to_string()).unwrap(); count]);
        let id = |imported| match imported {
            Ok(Imported::Created(id)) => id,
            other => panic!("not imported: {other:?}"),
        };
        imported.await.unwrap().into_iter().map(id).collect()
    }

    async fn count(&self, filter: &str, value: &str) -> u64 {
        self.providers.total(&Filter::parse([(filter, value)], chrono::Utc::now()).unwrap()).await.unwrap()
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    fn cookie_name(&self) -> String {
        format!("wfms_session_{}", self.url.rsplit(':').next().unwrap())
    }

    fn stranger(&self) -> Visitor<'_> {
        Visitor { dashboard: self, cookie: String::new() }
    }

    async fn sign_in(&self, role: Role) -> Visitor<'_> {
        let answer = self.stranger().post("/sign-in", &format!("token={}", self.token(role).await)).await;
        Visitor { dashboard: self, cookie: answer.cookie() }
    }
}

/// A browser without JavaScript.
struct Visitor<'a> {
    dashboard: &'a Dashboard,
    cookie: String,
}

impl Visitor<'_> {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.dashboard.request(method, path).header("cookie", &self.cookie)
    }

    async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, form: &str) -> Answer {
        Answer::to(self.request(Method::POST, path).header("origin", &self.dashboard.url).body(form.to_owned())).await
    }

    /// Reloads a page until it holds `text`, and returns it.
    async fn wait_for(&self, path: &str, text: &str) -> String {
        let last = parking_lot::Mutex::new(String::new());
        crate::support::eventually(&format!("{path} shows {text:?}"), || async {
            let answer = self.get(path).await;
            assert_eq!(answer.status, StatusCode::OK, "{path}: {}", answer.body);
            *last.lock() = answer.body;
            last.lock().contains(text)
        })
        .await;
        last.into_inner()
    }
}

struct Answer {
    status: StatusCode,
    headers: reqwest::header::HeaderMap,
    body: String,
}

impl Answer {
    async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self { status: response.status(), headers: response.headers().clone(), body: response.text().await.unwrap() }
    }

    /// The cookie that it sets, as a browser sends it back.
    fn cookie(&self) -> String {
        self.header("set-cookie").split(';').next().unwrap().to_owned()
    }

    /// Empty if it is absent.
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// A client that shows redirects rather than following them.
pub fn client() -> ClientBuilder {
    wfms::tls::install_provider();
    Client::builder().no_proxy().redirect(Policy::none())
}

fn faulted(code: &str) -> Value {
    json!({"status": "faulted", "fault": {"code": code, "message": "it broke", "at": "2027-01-01T00:00:00Z"}})
}
