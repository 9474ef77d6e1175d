// Runs a procedure's steps, and keeps their outcomes until they are reported.

import { Fault, failureOf, Reject, Retry, WfmsError } from "../errors.js";
import { describe, type Lock } from "../host/lock.js";
import { Encoded, encode, stringify } from "../json.js";
import { retryPolicy } from "../retry.js";
import { type Duration, LONGEST_TIMER } from "../time.js";
import { StepSpan } from "../tracing.js";
import type { Ledger, Request } from "./ledger.js";

/** What a step's function is told. */
export interface StepInfo {
  /** Aborted at the step's timeout, when it loses a race, and when the host loses the lock or has to stop. */
  readonly signal: AbortSignal;
  /** Counts from 1. An attempt that a crash cut off is not counted. */
  readonly attempt: number;
  /** The same for every attempt at this step of this instance, and for nothing else. */
  readonly idempotencyKey: string;
  readonly traceparent?: string;
}

export interface Work {
  run(step: StepInfo): unknown;
  attempts?: number;
  after?: Duration;
  /** In milliseconds. */
  timeout?: number;
  undo?: (value: unknown, step: StepInfo) => unknown;
}

class Attempt implements StepInfo {
  #controller?: AbortController;

  constructor(
    readonly attempt: number,
    readonly idempotencyKey: string,
    readonly traceparent?: string,
  ) {}

  /** Made on demand, since most steps never ask and it is not cheap. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  abort(reason: Error): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
  }
}

export class Steps {
  /** Each with the function that stops it. */
  readonly running = new Map<Request, (reason: Error) => void>();
  /** Those that are not reported yet, in the order of their ends, each with its entry. */
  readonly ended = new Map<Request, Encoded>();
  /** Where steps have failed in this run. A recorded error need not say. */
  readonly stacks = new Map<string, string | undefined>();

  constructor(
    readonly lock: Lock,
    readonly ledger: Ledger,
    readonly traceparent: string | undefined,
    readonly onEnd: () => void,
  ) {}

  /** The steps that are asked for and not waiting for their next attempt, as many as there is room for. */
  due(): Request[] {
    const due: Request[] = [];
    for (const request of this.ledger.open.steps) {
      if (due.length + this.running.size >= this.lock.maxSteps) break;
      if (!this.ledger.waiting[request.name]?.until) due.push(request);
    }
    return due;
  }

  abortAll(reason: Error): void {
    for (const abort of this.running.values()) abort(reason);
  }

  start(request: Request): void {
    if (request.need.kind !== "steps") return;
    const { name } = request;
    const { work } = request.need;
    const { instance } = this.lock.grant;
    const span = new StepSpan(`${instance.workflow} ${name}`, this.traceparent, instance);
    const number = (this.ledger.waiting[name]?.attempts ?? 0) + 1;
    const attempt = new Attempt(number, `${instance.id}/${name}`, span.traceparent);
    const startedAt = performance.now();
    let timer: NodeJS.Timeout | undefined;
    let isOver = false;

    const finish = (errorCode?: string) => {
      isOver = true;
      clearTimeout(timer);
      this.running.delete(request);
      span.end(errorCode);
    };
    const report = (entry: { value?: Encoded; undo?: true; error?: { code: string } }) => {
      finish(entry.error?.code);
      const ms = Math.round((performance.now() - startedAt) * 1000) / 1000;
      this.ended.set(request, new Encoded(stringify({ name, ms, ...entry })));
      this.onEnd();
    };
    const fail = (error: unknown) => isOver || report(this.#failure(name, work, number, error));
    const succeed = (value: unknown) => isOver || report({ value: encode("result", value), undo: work.undo && true });
    const abort = (reason: Error) => {
      finish("aborted");
      attempt.abort(reason);
    };

    this.ledger.open.steps.delete(request);
    this.running.set(request, abort);
    request.abort = () => {
      this.ended.delete(request);
      if (!isOver) abort(new WfmsError("race-lost", `${name} has lost its race`));
    };
    if (work.timeout !== undefined) {
      const expire = () => {
        const error = new WfmsError("timeout", `${name} took longer than ${work.timeout} ms`);
        fail(error);
        attempt.abort(error);
      };
      timer = setTimeout(expire, Math.min(work.timeout, LONGEST_TIMER));
    }
    span
      .enter(async () => work.run(attempt))
      .then(succeed)
      .catch(fail);
  }

  #failure(name: string, { attempts, after }: Work, attempt: number, thrown: unknown) {
    const error = failureOf(thrown);
    this.stacks.set(name, error.stack);
    this.lock.warn(`${name} failed in attempt ${attempt}: ${describe(error)}`);
    if (thrown instanceof Retry) {
      return { error, retry: retryPolicy(thrown.maxAttempts ?? attempts, thrown.after ?? after) };
    }
    const isFinal = thrown instanceof Fault || thrown instanceof Reject || (attempts ?? after) === undefined;
    return isFinal ? { error } : { error, retry: retryPolicy(attempts, after) };
  }
}
