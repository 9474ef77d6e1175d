// What a procedure can ask for.

import { BaseContext } from "../base-context.js";
import { ChildError, failureOf, Reject } from "../errors.js";
import type { Saved } from "../json.js";
import { type ChildOptions, childBody, type PostOptions, postBody } from "../posts.js";
import { checkAttempts } from "../retry.js";
import { type Schema, validate } from "../schema.js";
import { type Duration, milliseconds, timeText, type When } from "../time.js";
import { type Child, checkName, nameOf, type TypesOf, type WorkflowRef } from "../workflow.js";
import type { Ask } from "./ask.js";
import { all, type Branch, race, type ValueOf } from "./branches.js";
import type { Execution } from "./execution.js";
import type { Recorded } from "./ledger.js";
import type { StepInfo, Work } from "./steps.js";

export interface StepOptions<T = unknown> {
  /** How many times to try in all. Without this or `after`, only a `Retry` is tried again. */
  attempts?: number;
  /** The wait between attempts. The default is 1 s, doubling up to 60 s. */
  after?: Duration;
  /** An attempt that takes longer fails with the code `timeout`. */
  timeout?: Duration;
  /** Runs if the instance is canceled after this step. It has the step's retry policy and timeout. */
  undo?: (value: Saved<T>, step: StepInfo) => unknown;
}

export interface ReceiveOptions<T> {
  /** Gives `undefined` if no message has come by then. */
  timeout?: When;
  /** A message that does not fit becomes a dead letter, and the wait goes on. */
  schema?: Schema<T>;
}

type Values<Branches> = { -readonly [Index in keyof Branches]: ValueOf<Branches[Index]> };
type Beside = Branch | PromiseLike<unknown>;

/** Results are recorded by name. A name that is used again, as in a loop, is counted. */
export class ProcedureContext extends BaseContext {
  readonly #execution: Execution;

  constructor(execution: Execution, traceparent?: string) {
    super(execution.lock.grant.instance.id, execution.labels, traceparent);
    this.#execution = execution;
  }

  /** Runs `run` until its result is recorded, and never after. If it fails for good, this throws a `StepError`. */
  step<T>(name: string, run: (step: StepInfo) => T | PromiseLike<T>, options: StepOptions<T> = {}): Ask<Saved<T>> {
    checkName("a step", name);
    if (typeof run !== "function") throw new TypeError(`the step ${name} needs a function: write \`() => work()\``);
    const { attempts, after, timeout, undo } = options;
    checkAttempts(attempts);
    const limit = timeout === undefined ? undefined : milliseconds(timeout);
    const work = { run, attempts, after: timeText(after), timeout: limit, undo: undo as Work["undo"] };
    return this.#execution.step(`step:${name}`, work);
  }

  /** Waits for a duration or until a time, holding no lock and no memory. */
  sleep(name: string, until: When): Ask<void> {
    checkName("a sleep", name);
    if (until === undefined) throw new TypeError(`cx.sleep takes a name and a duration, and got only "${name}"`);
    const entry = { until: timeText(until) };
    return this.#execution.ask(({ expect, resolve }) =>
      expect(this.#count(`sleep:${name}`), { kind: "waits", entry }, () => resolve()),
    );
  }

  /** Takes the oldest message of this name, also one that came earlier. */
  receive<T = unknown>(name: string, options?: ReceiveOptions<T> & { timeout?: undefined }): Ask<T>;
  receive<T = unknown>(name: string, options: ReceiveOptions<T>): Ask<T | undefined>;
  receive<T>(name: string, { timeout, schema }: ReceiveOptions<T> = {}): Ask<T | undefined> {
    checkName("a receive", name);
    const { ledger, lock } = this.#execution;
    const firstUntil = timeText(timeout);
    return this.#execution.ask(({ request, expect, resolve, reject }) => {
      const listen = (until?: string): void =>
        expect(this.#count(`receive:${name}`), { kind: "waits", entry: { message: name, until } }, take);
      const take = ({ from, until }: Recorded): unknown => {
        if (from === undefined) return resolve(undefined);
        const message = ledger.resultOf(from)?.value ?? null;
        const rejection = `reject:${request.name}`;
        // It is a dead letter already, even if today's schema would take it.
        if (ledger.resultOf(rejection)) return expect(rejection, { kind: "nothing" }, () => listen(until));
        if (!schema) return resolve(message as T);
        return validate("message", schema, message, lock).then(resolve, (error) => {
          if (!(error instanceof Reject)) return reject(error);
          const entry = { message, error: { ...failureOf(error), stack: undefined } };
          expect(rejection, { kind: "rejects", entry }, () => listen(until));
        });
      };
      request.onNativeRace = () =>
        this.#execution.misuse(
          `the receive of "${name}" is in Promise.race or Promise.any, where it would still take a message after ` +
            "it has lost: use cx.race",
        );
      listen(firstUntil);
    });
  }

  /** Posts a message, once. */
  post<W extends WorkflowRef>(
    workflow: W,
    key: string,
    message: TypesOf<W>["message"],
    options?: PostOptions,
  ): Ask<void> {
    const entry = { post: postBody({ ...options, workflow, key, message }) };
    return this.#execution.ask(({ expect, resolve }) =>
      expect(this.#count(`post:${nameOf(workflow)}/${key}`), { kind: "posts", entry }, () => resolve()),
    );
  }

  /** Starts a child, and gives its result. If it does not complete, this throws a `ChildError`. */
  child<W extends WorkflowRef>(
    name: string,
    workflow: W,
    input: TypesOf<W>["input"],
    options: ChildOptions = {},
  ): Ask<TypesOf<W>["result"]> {
    checkName("a child", name);
    const entry = { post: childBody(workflow, input, options) };
    return this.#execution.ask(({ expect, resolve, reject }) => {
      const onEnd = ({ value }: Recorded) => {
        const child = value as Child;
        if (child.status === "completed") resolve(child.result ?? null);
        else reject(new ChildError(child));
      };
      const onStart = ({ value: id }: Recorded) => expect(`ended:${id}`, { kind: "nothing" }, onEnd);
      expect(this.#count(`child:${name}`), { kind: "posts", entry }, onStart);
    });
  }

  /** Like `Promise.all`, but it also takes functions, and can be a branch of a race. */
  all<const Branches extends readonly Beside[]>(branches: Branches): Ask<Values<Branches>>;
  all<Branches extends Beside[]>(...branches: Branches): Ask<Values<Branches>>;
  all(...branches: unknown[]): Ask<unknown> {
    return all(listed(branches));
  }

  /** Gives the outcome of the branch that ends first, and stops the others. The winner is the same in every run. */
  race<const Branches extends readonly Branch[]>(branches: Branches): Ask<ValueOf<Branches[number]>>;
  race<Branches extends Branch[]>(...branches: Branches): Ask<ValueOf<Branches[number]>>;
  race(...branches: unknown[]): Ask<unknown> {
    return race(listed(branches));
  }

  #count(base: string): string {
    return this.#execution.ledger.count(base);
  }
}

function listed(branches: unknown[]): Branch[] {
  return branches.length === 1 && Array.isArray(branches[0]) ? branches[0] : (branches as Branch[]);
}
