// Puts together what a run has to tell the engine.

import { type Failure, failureOf, StepError } from "../errors.js";
import { Encoded, stringify } from "../json.js";
import type { Ending, Execution } from "./execution.js";
import { entryOf, type Request } from "./ledger.js";
import type { Steps } from "./steps.js";

export interface Report {
  status: "running" | "idle" | "yielded" | "done" | "faulted" | "rejected";
  steps?: Encoded[];
  posts?: Encoded[];
  rejects?: Encoded[];
  waits?: object[];
  dropped?: string[];
  result?: Encoded;
  error?: Failure & { step?: string };
}

// Keeps a report within the API's limits. What does not fit goes in the next.
const LIST_ENTRIES = 2000;
const LIST_LENGTH = 256 * 1024;

/** Also returns the steps that it reports. `mustYield` says that no more steps may start. */
export function compose(execution: Execution, steps: Steps, mustYield: boolean): [Report, Request[]] {
  const { ledger, ending } = execution;
  const ended = takeSome(steps.ended.keys(), (request) => steps.ended.get(request) as Encoded, steps.ended);
  const reported = [...ended.keys()];
  const report: Report = { status: "running", steps: listOf(ended) };
  ledger.hasNewWait = false;
  // A function that has ended must not be given another message.
  if (!ending) {
    const { waits, dropped } = ledger.waits();
    if (waits.length) report.waits = waits;
    if (dropped.length) report.dropped = dropped;
  }

  const isBusy = steps.running.size > 0 || steps.ended.size > 0;
  const hasFailed = ending && "error" in ending;
  const hasUnsent = !hasFailed && ledger.open.posts.size + ledger.open.rejects.size > 0;
  if (mustYield && !isBusy && (report.steps || hasUnsent || (!hasFailed && steps.due().length > 0))) {
    return [{ ...report, status: "yielded" }, reported];
  }
  if (hasUnsent) {
    const written = (request: Request) => new Encoded(stringify(entryOf(request)));
    report.posts = listOf(takeSome(ledger.open.posts, written, ledger.open.posts));
    report.rejects = listOf(takeSome(ledger.open.rejects, written, ledger.open.rejects));
  }
  if (isBusy || report.steps || hasUnsent) return [report, reported];
  return [ending ? conclusion(ending, steps) : { ...report, status: "idle" }, reported];
}

function conclusion(ending: Ending, steps: Steps): Report {
  if (!("error" in ending)) return { status: "done", result: ending.result };
  const error = failureOf(ending.error);
  if (!(ending.error instanceof StepError)) return { status: "faulted", error };
  const { step } = ending.error;
  // The place where the step failed says more than the place where its error was handed over.
  const stack = steps.stacks.get(step) ?? steps.ledger.resultOf(step)?.error?.stack ?? error.stack;
  return { status: "faulted", error: { ...error, stack, step } };
}

/** Takes from the front of `queue` as many as fit, and at least one. */
function takeSome(
  requests: Iterable<Request>,
  entry: (request: Request) => Encoded,
  queue: { delete(request: Request): unknown },
): Map<Request, Encoded> {
  const taken = new Map<Request, Encoded>();
  let length = 0;
  for (const request of requests) {
    const encoded = entry(request);
    length += encoded.text.length;
    if (taken.size === LIST_ENTRIES || (taken.size > 0 && length > LIST_LENGTH)) break;
    taken.set(request, encoded);
    queue.delete(request);
  }
  return taken;
}

function listOf(taken: Map<Request, Encoded>): Encoded[] | undefined {
  return taken.size ? [...taken.values()] : undefined;
}
