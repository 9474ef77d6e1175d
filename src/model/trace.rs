//! The W3C trace context that travels with messages, timers and commands.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Error, Result, limits::quoted};

/// A span in a trace, as a `traceparent` header names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TraceParent {
    /// The trace.
    pub trace_id: [u8; 16],
    /// The span.
    pub span_id: [u8; 8],
    /// The lowest bit says whether the trace is being recorded.
    pub flags: u8,
}

impl TraceParent {
    /// The trace's id as tracing tools show it.
    pub fn trace(&self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.trace_id))
    }

    /// The application's current `tracing` span, if it is part of an OpenTelemetry trace.
    pub fn current() -> Option<Self> {
        Self::of(&tracing::Span::current())
    }

    fn read(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut hex = |digits| {
            let field =
                fields.next().filter(|it| it.len() == digits && it.bytes().all(|byte| byte.is_ascii_hexdigit()));
            u128::from_str_radix(field?, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
        // A later version may add fields.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then(|| Self { trace_id: trace.to_be_bytes(), span_id: span.to_be_bytes(), flags })
    }
}

#[cfg(feature = "opentelemetry")]
mod open_telemetry {
    use opentelemetry::{
        Context, SpanId, TraceFlags, TraceId,
        trace::{SpanContext, TraceContextExt, TraceState},
    };
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::TraceParent;

    impl TraceParent {
        pub(crate) fn of(span: &tracing::Span) -> Option<Self> {
            Self::of_context(span.context().span().span_context())
        }

        /// Makes a span that has not begun a child of this one.
        pub(crate) fn adopt(self, span: &tracing::Span) {
            let _not_traced = span.set_parent(self.context());
        }

        pub(crate) fn of_context(span: &SpanContext) -> Option<Self> {
            let (trace_id, span_id) = (span.trace_id().to_bytes(), span.span_id().to_bytes());
            span.is_valid().then(|| Self { trace_id, span_id, flags: span.trace_flags().to_u8() })
        }

        pub(crate) fn context(self) -> Context {
            let (trace, span) = (TraceId::from_bytes(self.trace_id), SpanId::from_bytes(self.span_id));
            let remote = SpanContext::new(trace, span, TraceFlags::new(self.flags), true, TraceState::NONE);
            Context::new().with_remote_span_context(remote)
        }
    }
}

#[cfg(not(feature = "opentelemetry"))]
impl TraceParent {
    pub(crate) fn of(_: &tracing::Span) -> Option<Self> {
        None
    }

    pub(crate) fn adopt(self, _: &tracing::Span) {}
}

impl FromStr for TraceParent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text.trim()).ok_or_else(|| {
            let example = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
            Error::invalid(format!("{} is not a traceparent such as {example}", quoted(text)))
        })
    }
}

impl TryFrom<String> for TraceParent {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<TraceParent> for String {
    fn from(parent: TraceParent) -> Self {
        parent.to_string()
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{:016x}-{:02x}", self.trace(), u64::from_be_bytes(self.span_id), self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn it_is_read_as_the_standard_says() {
        assert_eq!(VALID.parse::<TraceParent>().unwrap().to_string(), VALID);
        assert_eq!(format!("cc{}-more", &VALID[2..]).parse::<TraceParent>().unwrap().to_string(), VALID);
        let zero = VALID.replace("00f067aa0ba902b7", "0000000000000000");
        for bad in [&format!("{VALID}-more"), &format!("ff{}", &VALID[2..]), &VALID.replace("-0af", "-+af"), &zero, ""]
        {
            assert!(bad.parse::<TraceParent>().is_err(), "{bad}");
        }
    }
}
