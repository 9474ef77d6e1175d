// One run of a procedure's function, which is handed its results one at a time.

import { setImmediate as nextTurn } from "node:timers/promises";
import { Labels } from "../base-context.js";
import { Fault, StepError } from "../errors.js";
import type { Lock } from "../host/lock.js";
import { type Encoded, encode } from "../json.js";
import { Ask, Scope } from "./ask.js";
import { Ledger, type Need, type Recorded, Request } from "./ledger.js";
import type { Work } from "./steps.js";

export type Ending = { result?: Encoded } | { error: unknown };

interface Asking<T> {
  request: Request;
  /** Waits for a name. `take` gets its result, and settles the ask or expects another name. */
  expect(name: string, need: Need, take: Request["take"]): void;
  resolve(value: T): void;
  reject(error: unknown): void;
}

// A long replay lets the lease and the other instances have the event loop this often.
const RESULTS_PER_TURN = 500;

const FOREIGN = "put timers, fetch and all other I/O in cx.step, or wait with cx.sleep";

export class Execution {
  readonly ledger = new Ledger();
  readonly labels: Labels;
  /** The steps that have named an undo. */
  readonly undoable = new Map<string, Work>();
  ending?: Ending;
  /** Whether `cx` was used out of turn. If a step did that, it waits for ever. */
  isAstray = false;
  /** Whether the function is running on what it was handed. If it moves at any other time, something foreign woke it. */
  #isItsTurn = false;
  #handed = 0;
  #lastHanded?: string;
  #main?: object;

  constructor(
    readonly lock: Lock,
    readonly onChange: () => void,
  ) {
    this.labels = new Labels(lock.grant.instance);
  }

  /** Runs `main` until it can get no further. It takes the place of any function before it. */
  async begin(main: () => unknown): Promise<void> {
    this.#main = main;
    this.ending = undefined;
    const end = (ending: Ending) => {
      if (this.#main === main && this.#mayMove()) this.ending ??= ending;
    };
    this.#isItsTurn = true;
    (async () => main())()
      .then((value) => end(value === undefined ? {} : { result: encode("result", value) }))
      .catch((error) => end({ error }));
    await this.#endTurn();
  }

  /** Hands over every result that the function comes to wait for. With `pastEnd`, its other branches go on too. */
  async advance(pastEnd = false): Promise<void> {
    while (!this.lock.lost && (pastEnd || !this.ending)) {
      const request = this.ledger.nextReady();
      if (!request) return;
      this.ledger.remove(request);
      this.#lastHanded = request.name;
      this.#isItsTurn = true;
      const validating = request.take(this.ledger.resultOf(request.name) as Recorded);
      if (validating instanceof Promise) await this.lock.whileHeld(validating);
      await this.#endTurn();
      if (++this.#handed % RESULTS_PER_TURN === 0) await nextTurn();
    }
  }

  /** Faults a function that has not ended and waits for nothing that the engine could bring. */
  checkWaiting(): void {
    if (this.ending || this.ledger.awaited.size > 0) return;
    const where = this.#lastHanded ? `after ${this.#lastHanded}` : "at its start";
    this.misuse(`${where}, the procedure awaits something that is not from cx or has lost a race: ${FOREIGN}`);
  }

  /** Faults the instance, whatever the function catches. */
  misuse(message: string): void {
    if (!this.ending || !("error" in this.ending)) this.ending = { error: new Fault("bad-await", message) };
    this.onChange();
  }

  /** Leaves the function where it stands. */
  drop(): void {
    this.#isItsTurn = false;
  }

  ask<T>(begin: (asking: Asking<T>) => void): Ask<T> {
    const scope = Scope.current();
    if (scope?.stopped || !this.#mayMove()) return Ask.never();
    const request = new Request(this.ledger);
    const expect: Asking<T>["expect"] = (name, need, take) => this.ledger.expect(request, name, need, take);
    const promise = new Promise<T>((resolve, reject) => begin({ request, expect, resolve, reject }));
    scope?.add(request);
    return new Ask(promise, request);
  }

  step<T>(base: string, work: Work): Ask<T> {
    return this.ask(({ expect, resolve, reject }) => {
      const name = this.ledger.count(base);
      if (work.undo) this.undoable.set(name, work);
      expect(name, { kind: "steps", work }, ({ value = null, error }) =>
        error ? reject(new StepError(name, error.code, error.message ?? "")) : resolve(value as T),
      );
    });
  }

  #mayMove(): boolean {
    if (this.#isItsTurn) return true;
    const message = `the procedure was woken by something that is not from cx, or uses cx within a step: ${FOREIGN}`;
    // The lock may be gone, or on its way back, and then only the log can say it.
    if (!this.isAstray && !this.ending && !this.lock.lost) this.lock.error(message);
    this.isAstray = true;
    this.misuse(message);
    return false;
  }

  async #endTurn(): Promise<void> {
    await drained();
    this.#isItsTurn = false;
  }
}

/** Resolves when no promise can get further. A tick that a microtask asks for runs after all microtasks. */
export function drained(): Promise<void> {
  return new Promise((resolve) => void Promise.resolve().then(() => process.nextTick(resolve)));
}
