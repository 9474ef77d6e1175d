import subprocess
import sys
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import PATIENCE

from wfms.testing import TestKit


def test_one_trace_runs_from_a_post_through_steps_a_sleep_and_a_child(host, monkeypatch):
    exporter, provider, seen = InMemorySpanExporter(), TracerProvider(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once, and would then trace every other test.
    monkeypatch.setattr("wfms._tracing._tracer", tracer := provider.get_tracer("test"))

    def query():
        tracer.start_span("query").end()

    @host.procedure("p")
    async def procedure(cx):
        seen.append(cx.traceparent)
        await cx.step("a", query)
        await cx.sleep("pause", "1d")
        await cx.child("c", "machine")

    @host.workflow("machine")
    @dataclass
    class Machine:
        def on_message(self, cx, message):
            cx.set_timer("t", "1d")

        def on_timer(self, cx, name):
            seen.append(cx.traceparent)
            raise ValueError

    with TestKit(host) as kit:
        with tracer.start_as_current_span("request") as request:
            kit.start("p", "k")
        kit.advance("3d")
    spans, trace_id = {span.name: span for span in exporter.get_finished_spans()}, request.context.trace_id
    assert {span.context.trace_id for span in spans.values()} == {trace_id}
    assert {traceparent.split("-")[1] for traceparent in seen} == {f"{trace_id:032x}"}
    for child, parent in [("p step:a", "request"), ("query", "p step:a"), ("machine timer", "machine message")]:
        assert spans[child].parent.span_id == spans[parent].context.span_id
    assert spans["machine timer"].status.status_code == trace.StatusCode.ERROR


def test_opentelemetry_is_optional():
    script = """if True:
        import sys
        sys.modules["opentelemetry"] = None
        import wfms, wfms.testing
        host = wfms.Host()
        @host.procedure("p")
        async def procedure(cx):
            return await cx.step("a", abs, -1)
        with wfms.testing.TestKit(host) as kit:
            kit.start("p", "k")
            print(kit.result("p", "k"))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=PATIENCE) == "1\n"
