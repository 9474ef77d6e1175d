//! One request is one trace, as an OTLP receiver sees it.

use std::sync::Arc;

use axum::{Router, body::Bytes, routing::post};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use parking_lot::Mutex;
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::task::AbortOnDropHandle;
use tracing_subscriber::{layer::SubscriberExt, util::SubscriberInitExt};
use wfms::model::TraceParent;

use super::host;
use crate::api::client::{Api, Reply, merged};
use crate::support::{Database, MockHost, Process, Wfms, eventually, on_both_stores};

on_both_stores!(a_rust_hosts_spans_join_the_callers_trace, a_daemon_makes_the_spans_of_a_host_that_has_none);

const CALLER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const STORE: &str = "TRACED_HOST_STORE";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// Takes OTLP over HTTP, as protobuf.
struct Receiver {
    url: String,
    spans: Arc<Mutex<Vec<Span>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    async fn start() -> Self {
        let (listener, spans) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<Span>>>::default());
        let (url, received) = (format!("http://{}", listener.local_addr().unwrap()), spans.clone());
        let take = move |body: Bytes| async move {
            let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
            received.lock().extend(resources.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
        };
        let server = axum::serve(listener, Router::new().route("/v1/traces", post(take)));
        Self { url, spans, _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())) }
    }

    fn exporting(&self, db: &Database) -> Wfms {
        Wfms::new(db).env(ENDPOINT, &self.url).env("OTEL_BSP_SCHEDULE_DELAY", "50").env("no_proxy", "*")
    }

    /// Waits for these spans, each the child of the one before, and the first of the caller's.
    async fn sees_in_turn(&self, names: &[&str]) {
        let caller: TraceParent = CALLER.parse().unwrap();
        let mut parent = caller.span_id.to_vec();
        for name in names {
            let find =
                || self.spans.lock().iter().find(|span| span.parent_span_id == parent && span.name == *name).cloned();
            eventually(&format!("the span {name:?} arrives"), || async { find().is_some() }).await;
            let span = find().unwrap();
            assert_eq!(span.trace_id, caller.trace_id);
            parent = span.span_id;
        }
    }
}

async fn call(api: &Api, path: &str, body: Value) {
    let request = api.operator.request(Method::POST, path).header("traceparent", CALLER).body(body.to_string());
    Reply::to(request).await.unwrap().expect(202);
}

fn check_loan() -> Value {
    json!({"workflow": "loan", "site": "bank", "path": "/loans", "key": "a", "start": true, "message": {"type": "check"}})
}

const THROUGH_A_CHILD_AND_A_TIMER: [&str; 5] =
    ["post_messages", "loan message", "loan message", "loan child", "loan timer"];

async fn a_rust_hosts_spans_join_the_callers_trace(db: Database) {
    let receiver = Receiver::start().await;
    let api = Api::start_with(&db, receiver.exporting(&db)).await;
    let mut command = api.wfms.command_of("/proc/self/exe");
    let _host = Process::spawn(command.args(["--exact", "repairs::traces::main", "--ignored"]).env(STORE, db.url()));
    call(&api, "/v1/messages", check_loan()).await;
    receiver.sees_in_turn(&THROUGH_A_CHILD_AND_A_TIMER).await;
    // The application's own span is the parent of what it sends and posts.
    receiver.sees_in_turn(&["checkout", "loan message"]).await;
    receiver.sees_in_turn(&["webhook", "loan message"]).await;

    let id = wfms::Client::of(api.providers.clone()).find("loan", "a").await.unwrap();
    let steps = api.viewer.get(&format!("/v1/instances/{id}/steps")).await.expect(200);
    assert!(steps["items"].as_array().unwrap().iter().all(|entry| entry["trace_id"] == CALLER[3..35]), "{steps}");
}

async fn a_daemon_makes_the_spans_of_a_host_that_has_none(db: Database) {
    let (receiver, pushed) = (Receiver::start().await, MockHost::start().await);
    let api = Api::start_with(&db, receiver.exporting(&db).site("shop", pushed.url())).await;
    let pull = json!({"owner": api.owner().await, "site": "bank", "path": "/loans", "room": 1, "wait": "30s"});
    call(&api, "/v1/messages", check_loan()).await;
    let child = json!({"posts": [{"workflow": "loan", "key": "b", "child": true, "message": 0}]});
    for save in [child, json!({"status": "completed"}), json!({"timers": {"close": "10ms"}}), json!({})] {
        let step = api.host.post("/v1/pull", pull.clone()).await.expect(200)["steps"][0].take();
        assert!(step["traceparent"].as_str().unwrap().starts_with(&CALLER[..36]));
        let named = json!({"lock": step["lock"], "instance": step["instance"]["id"], "fence": step["fence"]});
        api.host.post("/v1/saves", merged(named, save)).await.expect(200);
    }
    receiver.sees_in_turn(&THROUGH_A_CHILD_AND_A_TIMER).await;

    call(&api, &format!("/v1/instances/{}/commands", api.import(json!({})).await), json!({"action": "suspend"})).await;
    receiver.sees_in_turn(&["send_command", "deliver suspend"]).await;
    assert!(pushed.wait_for_requests(1).await[0].headers["traceparent"].to_str().unwrap().starts_with(&CALLER[..36]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "not a test: an application with a subscriber and an exporter of its own"]
async fn main() {
    use opentelemetry::propagation::TextMapPropagator;
    use tracing::Instrument;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let Ok(url) = std::env::var(STORE) else { return };
    wfms::tls::install_provider();
    let exporter =
        opentelemetry_otlp::SpanExporter::builder().with_http().with_timeout(crate::support::PATIENCE).build().unwrap();
    let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder().with_batch_exporter(exporter).build();
    tracing_subscriber::registry().with(tracing_opentelemetry::layer().with_tracer(provider.tracer("bank"))).init();
    let host = host(&url).start().await.unwrap();
    let called = |span: tracing::Span| {
        let headers = std::collections::HashMap::from([("traceparent".to_owned(), CALLER.to_owned())]);
        span.set_parent(opentelemetry_sdk::propagation::TraceContextPropagator::new().extract(&headers)).unwrap();
        span
    };
    host.start::<super::Loan>("sent", super::Event::Close)
        .instrument(called(tracing::info_span!("checkout")))
        .await
        .unwrap();
    let mut post = wfms::Post::of::<super::Loan>("posted", super::Event::Close).unwrap();
    host.client().post(post.start()).instrument(called(tracing::info_span!("webhook"))).await.unwrap();
    signal(SignalKind::terminate()).unwrap().recv().await;
}
