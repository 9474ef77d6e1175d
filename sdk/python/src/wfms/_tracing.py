"""Spans and trace context, if the OpenTelemetry API is installed."""

from types import TracebackType

from ._errors import Error

try:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    _INSTALLED = False
else:
    _INSTALLED = True
    _tracer = trace.get_tracer("wfms")
    _propagator = TraceContextTextMapPropagator()


def current_traceparent() -> str | None:
    if not _INSTALLED:
        return None
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get("traceparent")


class StepSpan:
    """The current span while a step runs. `traceparent` is None unless the application has a tracer that made one."""

    def __init__(self, workflow: str, instance: str, name: str, parent: str | None) -> None:
        self.traceparent: str | None = None
        self._start = (workflow, instance, name, parent)

    def __enter__(self) -> None:
        if not _INSTALLED:
            return
        workflow, instance, name, parent = self._start
        # Never the span under which the host happened to be started.
        outer = _propagator.extract({"traceparent": parent}, context.Context()) if parent else context.Context()
        attributes = {"wfms.workflow": workflow, "wfms.instance": instance}
        self._span = _tracer.start_span(f"{workflow} {name}", outer, trace.SpanKind.CONSUMER, attributes)
        self._token = context.attach(trace.set_span_in_context(self._span, outer))
        if self._span.get_span_context() != trace.get_current_span(outer).get_span_context():
            self.traceparent = current_traceparent()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not _INSTALLED:
            return
        if error is not None:
            self._span.set_status(trace.StatusCode.ERROR, error.code if isinstance(error, Error) else "error")
            self._span.record_exception(error)
        context.detach(self._token)
        self._span.end()
