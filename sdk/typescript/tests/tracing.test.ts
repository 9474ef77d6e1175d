import assert from "node:assert/strict";
import { test } from "node:test";
import { trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { kitFor, quietHost } from "./support.js";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";

test("a trace goes through steps, with or without a tracer", async (t) => {
  const host = quietHost();
  const seen: (string | undefined)[] = [];
  const audit = host.machine("audit", { initial: () => ({}), onMessage: (cx) => seen.push(cx.traceparent) });
  host.procedure("loan", async (cx, key: string) => {
    await cx.step("credit", ({ traceparent }) => {
      seen.push(traceparent);
      trace.getTracer("test").startSpan("query").end();
    });
    await cx.post(audit, key, "hello", { start: true });
  });
  const kit = await kitFor(t, host);
  const traces = () => seen.splice(0).map((traceparent) => traceparent?.split("-")[1]);

  await kit.start("loan", "a", "a", { traceparent: `00-${TRACE}-00f067aa0ba902b7-01` });
  assert.deepEqual(traces(), [TRACE, TRACE]);

  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  const root = await trace.getTracer("test").startActiveSpan("request", async (span) => {
    await kit.start("loan", "b", "b");
    span.end();
    return span.spanContext().traceId;
  });
  await kit.stop();
  assert.deepEqual(traces(), [root, root]);
  const spans = exporter.getFinishedSpans();
  const parentOf = (name: string) => {
    const parent = spans.find((span) => span.name === name)?.parentSpanContext?.spanId;
    return spans.find((span) => span.spanContext().spanId === parent)?.name;
  };
  assert.deepEqual(["query", "loan step:credit", "loan procedure", "audit message"].map(parentOf), [
    "loan step:credit",
    "loan procedure",
    "request",
    "loan procedure",
  ]);
});
