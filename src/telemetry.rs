//! The daemon's spans, which are exported by OTLP if the standard variables ask for that.

use std::{
    borrow::Cow,
    env,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

pub(crate) use opentelemetry::trace::SpanKind;
use opentelemetry::{
    Context, KeyValue, Value,
    trace::{Span as _, Status, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};

use crate::model::TraceParent;

/// How long a daemon that stops waits for a collector to take its last spans.
const LAST_SPANS: Duration = Duration::from_secs(2);

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// The variables may be set for a whole machine, so a mistake in them does not keep the daemon from its work.
pub(crate) fn start() {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.to_lowercase());
    let otlp = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_off = variable("OTEL_SDK_DISABLED").as_deref() == Some("true")
        || variable("OTEL_TRACES_EXPORTER").as_deref() == Some("none");
    if is_off || otlp("ENDPOINT").is_none() {
        return;
    }
    if let Some(protocol) = otlp("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        return tracing::warn!("traces are not exported: wfms speaks OTLP as http/protobuf, not {protocol}");
    }
    crate::tls::install_provider();
    let exporter = match opentelemetry_otlp::SpanExporter::builder().with_http().build() {
        Ok(exporter) => exporter,
        Err(error) => return tracing::warn!(%error, "traces are not exported"),
    };
    let mut resource = Resource::builder();
    if variable("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name("wfms");
    }
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build();
    EXPORT.get_or_init(|| (provider.clone(), provider.tracer("wfms")));
    tracing::info!("traces are exported by OTLP");
}

/// Exports the spans that are left.
pub(crate) async fn stop() {
    if let Some((provider, _)) = EXPORT.get() {
        let _collector_away = tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(LAST_SPANS)).await;
    }
}

/// A span that ends when it is dropped. While nothing is exported, it only stands for its parent.
pub(crate) struct Span {
    own: Option<opentelemetry_sdk::trace::Span>,
    parent: Option<TraceParent>,
}

impl Span {
    /// One that began `ago`. Without a parent it begins a trace.
    pub(crate) fn start<N: Into<Cow<'static, str>>>(
        name: impl FnOnce() -> N,
        kind: SpanKind,
        parent: Option<TraceParent>,
        ago: Duration,
    ) -> Self {
        let own = EXPORT.get().map(|(_, tracer)| {
            let builder = tracer.span_builder(name()).with_kind(kind).with_start_time(SystemTime::now() - ago);
            builder.start_with_context(tracer, &parent.map_or_else(Context::new, TraceParent::context))
        });
        Self { own, parent }
    }

    /// What its children name as their parent.
    pub(crate) fn traceparent(&self) -> Option<TraceParent> {
        self.own.as_ref().and_then(|span| TraceParent::of_context(span.span_context())).or(self.parent)
    }

    pub(crate) fn set<V: Into<Value>>(&mut self, name: &'static str, value: impl FnOnce() -> V) {
        if let Some(span) = &mut self.own {
            span.set_attribute(KeyValue::new(name, value()));
        }
    }

    /// Only the code, since a message may quote the state.
    pub(crate) fn fail(&mut self, code: &str) {
        self.own.iter_mut().for_each(|span| span.set_status(Status::error(code.to_owned())));
    }
}
