// A procedure under one lock: the loop of handing over results, starting steps and reporting.

import { type Failure, Fault, Reject, WfmsError } from "../errors.js";
import { describe, type Lock } from "../host/lock.js";
import { validate } from "../schema.js";
import { LONGEST_TIMER } from "../time.js";
import { StepSpan } from "../tracing.js";
import { ProcedureContext } from "./context.js";
import { drained, Execution } from "./execution.js";
import type { Progress } from "./ledger.js";
import type { ProcedureFunction, ProcedureOptions } from "./procedure.js";
import { compose, type Report } from "./report.js";
import { Steps } from "./steps.js";
import { undoAll } from "./undo.js";

interface Reply extends Progress {
  again_ms?: number | null;
  stop?: boolean;
  released?: boolean;
}

/** Results are matched by name, so changed code needs no new version. */
export const VERSION = 1;

export class Run<Input> {
  readonly #lock: Lock;
  readonly #options: ProcedureOptions<Input>;
  readonly #span: StepSpan;
  readonly #execution: Execution;
  readonly #steps: Steps;
  #wake = () => {};
  #isToldToStop = false;
  #isInputRecorded: boolean;
  /** When the engine has more to tell, by `performance.now()`. */
  #againAt?: number;
  /** Whether the engine knows that the function only waits, and has had nothing to say to that. */
  #isKnownIdle = false;
  #failure?: Failure;

  constructor(lock: Lock, options: ProcedureOptions<Input>) {
    const { instance, traceparent } = lock.grant;
    const wake = () => this.#wake();
    this.#lock = lock;
    this.#options = options;
    this.#isInputRecorded = !("input" in lock.grant);
    this.#span = new StepSpan(`${instance.workflow} procedure`, traceparent, instance);
    this.#execution = new Execution(lock, wake);
    this.#steps = new Steps(lock, this.#execution.ledger, this.#span.traceparent, wake);
  }

  async toEnd(main: ProcedureFunction<Input, unknown>): Promise<Failure | undefined> {
    try {
      await this.#begin(main);
      while (await this.#round());
      return this.#failure;
    } finally {
      this.#execution.drop();
      if (this.#steps.running.size)
        this.#steps.abortAll(this.#lock.lost ?? new WfmsError("lock-lost", "the lock is gone"));
      this.#span.end(this.#failure?.code);
    }
  }

  async #begin(main: ProcedureFunction<Input, unknown>): Promise<void> {
    const execution = this.#execution;
    const state = (this.#lock.grant.instance.state ?? {}) as Progress & { canceling?: unknown };
    execution.ledger.record(state);
    const cx = new ProcedureContext(execution, this.#span.traceparent);
    const start = await this.#readInput().then(
      (input) => () => main(cx, input),
      (error) => () => Promise.reject(error),
    );
    await execution.begin(() => this.#span.enter(start));
    if (state.canceling === undefined) return;
    await execution.advance(true);
    execution.ledger.stopAll();
    await execution.begin(() => undoAll(execution));
  }

  async #readInput(): Promise<Input> {
    const { input: schema } = this.#options;
    const given = this.#isInputRecorded ? this.#execution.ledger.resultOf("input")?.value : this.#lock.grant.input;
    if (!schema) return (given ?? null) as Input;
    return this.#lock.whileHeld(validate("message", schema, given ?? null, this.#lock)).catch((error) => {
      if (!this.#isInputRecorded || !(error instanceof Reject)) throw error;
      throw new Fault("bad-state", `the recorded input can no longer be read: ${error.message}`);
    });
  }

  /** Goes as far as the next report, and says whether the lock is still held after it. */
  async #round(): Promise<boolean> {
    const [lock, execution] = [this.#lock, this.#execution];
    await execution.advance();
    execution.checkWaiting();
    lock.onChange = () => {
      if (lock.lost) this.#steps.abortAll(lock.lost);
      this.#wake();
    };
    if (lock.renewal) await lock.renewal;
    this.#startSteps();
    for (; !lock.lost; await this.#nap()) {
      if (execution.isAstray) this.#steps.abortAll(new Fault("bad-await", "the procedure has faulted"));
      if (this.#hasToReport()) break;
    }
    // Steps that end together are reported together.
    if (this.#steps.running.size) await drained();
    if (lock.lost) throw lock.lost;
    return this.#report();
  }

  get #mustYield(): boolean {
    return this.#isToldToStop || this.#lock.mustYield;
  }

  #startSteps(): void {
    const { ending } = this.#execution;
    if (this.#mustYield || this.#lock.lost || (ending && "error" in ending)) return;
    for (const request of this.#steps.due()) {
      this.#steps.start(request);
      this.#isToldToStop ||= this.#lock.grant.alone === true;
    }
  }

  #hasToReport(): boolean {
    const { ledger, labels, ending } = this.#execution;
    if (this.#steps.ended.size || this.#lock.wanted || labels.changed) return true;
    if (!ending && (ledger.hasNewWait || ledger.open.posts.size || ledger.open.rejects.size)) return true;
    if (this.#againAt !== undefined && performance.now() >= this.#againAt) return true;
    if (this.#steps.running.size) return false;
    return !this.#isKnownIdle || this.#againAt === undefined || this.#lock.mustYield || ending !== undefined;
  }

  async #nap(): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      if (this.#againAt === undefined) return;
      timer = setTimeout(resolve, Math.min(Math.max(this.#againAt - performance.now(), 1), LONGEST_TIMER));
    });
    clearTimeout(timer);
  }

  async #report(): Promise<boolean> {
    const { ledger, labels } = this.#execution;
    const [report, reported] = compose(this.#execution, this.#steps, this.#mustYield);
    if (report.status === "idle" && this.#isKnownIdle && this.#lock.mustYield) report.status = "yielded";
    if (report.error) this.#noteFailure(report, report.error);
    this.#lock.wanted = false;
    const always = { journal_data: this.#options.journalData, traceparent: this.#span.own };
    const asFault = (error: Failure) => ({ procedure: { status: "faulted", error }, ...always });
    const receipt = await this.#lock.save(
      { procedure: report, version: VERSION, ...labels.take(), ...always },
      asFault,
    );
    const reply = receipt.procedure as Reply;
    if (reply.released) return false;

    this.#isInputRecorded = true;
    this.#isKnownIdle = !ledger.record(reply) && report.status === "idle";
    this.#isToldToStop ||= reply.stop === true;
    this.#againAt = typeof reply.again_ms === "number" ? performance.now() + reply.again_ms : undefined;
    // A step that was reported and has no result is to be tried again.
    for (const request of reported) if (!ledger.resultOf(request.name)) ledger.open.steps.add(request);
    return true;
  }

  #noteFailure(report: Report, failure: Failure): void {
    const { ending } = this.#execution;
    this.#failure = failure;
    if (!this.#isInputRecorded && ending && "error" in ending && ending.error instanceof Reject) {
      report.status = "rejected";
    } else {
      this.#lock.error(`the instance is faulted: ${describe(failure)}`);
    }
  }
}
