// Spans and trace context, if the application has the OpenTelemetry API.

import { createRequire } from "node:module";
import type * as Otel from "@opentelemetry/api";

const otel = load();

function load(): typeof Otel | undefined {
  try {
    return createRequire(import.meta.url)("@opentelemetry/api");
  } catch {
    return undefined;
  }
}

/** The `traceparent` of the application's current span. */
export function activeTraceparent(): string | undefined {
  return format(otel?.trace.getActiveSpan()?.spanContext());
}

function format(span: Otel.SpanContext | undefined): string | undefined {
  if (!span || !otel?.isSpanContextValid(span)) return undefined;
  return `00-${span.traceId}-${span.spanId}-${span.traceFlags.toString(16).padStart(2, "0")}`;
}

function contextOf(api: typeof Otel, traceparent: string | undefined): Otel.Context {
  const [, traceId, spanId, flags] = traceparent?.split("-") ?? [];
  if (!traceId || !spanId || !flags) return api.ROOT_CONTEXT;
  const traceFlags = Number.parseInt(flags, 16);
  return api.trace.setSpanContext(api.ROOT_CONTEXT, { traceId, spanId, traceFlags, isRemote: true });
}

/** The span of one step. Without OpenTelemetry it only passes its parent on. */
export class StepSpan {
  /** Set only if a tracer has made a span. Otherwise the daemon makes one. */
  readonly own?: string;
  /** What calls from the step should carry. */
  readonly traceparent?: string;
  readonly #span?: Otel.Span;

  constructor(name: string, parent: string | undefined, instance: { id: string; workflow: string }) {
    if (otel) {
      const attributes = { "wfms.workflow": instance.workflow, "wfms.instance": instance.id };
      const options = { kind: otel.SpanKind.CONSUMER, attributes };
      this.#span = otel.trace.getTracer("wfms").startSpan(name, options, contextOf(otel, parent));
      const made = format(this.#span.spanContext());
      if (made !== parent) this.own = made;
    }
    this.traceparent = this.own ?? parent;
  }

  /** Calls `work` with this as the current span. */
  enter<T>(work: () => T): T {
    return otel && this.#span ? otel.context.with(otel.trace.setSpan(otel.ROOT_CONTEXT, this.#span), work) : work();
  }

  end(errorCode?: string): void {
    if (otel && errorCode) this.#span?.setStatus({ code: otel.SpanStatusCode.ERROR, message: errorCode });
    this.#span?.end();
  }
}
