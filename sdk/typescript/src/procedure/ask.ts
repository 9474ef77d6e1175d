// What a procedure awaits: a promise that a race can stop.

import { AsyncLocalStorage } from "node:async_hooks";

export interface Stoppable {
  stop(): void;
}

// Node tracks the context of promises only after its first use, so a host without races does not pay for it.
const scopes = new AsyncLocalStorage<Scope>();

/** All that one branch of a race has asked for. */
export class Scope implements Stoppable {
  stopped = false;
  readonly #members: Stoppable[] = [];

  static current(): Scope | undefined {
    return scopes.getStore();
  }

  /** What `work` asks for belongs to this scope, also after an `await`. */
  enter<T>(work: () => T): T {
    return scopes.run(this, work);
  }

  add(member: Stoppable): void {
    if (this.stopped) member.stop();
    else this.#members.push(member);
  }

  stop(): void {
    this.stopped = true;
    for (const member of this.#members.splice(0)) member.stop();
  }
}

/** What is behind an ask. */
export interface Source {
  /** Makes it part of a race's branch. Throws if it cannot be one. */
  join(scope: Scope): void;
  /** Somebody waits for it. */
  awaited?(): void;
  /** Set if it involves a receive. Called if it is given to `Promise.race` or `Promise.any`. */
  onNativeRace?: () => void;
}

/** The key of an ask's source. */
export const SOURCE = Symbol("source");

const ignore = () => {};

/** The promise of a step, sleep, message, post or child. It never counts as an unhandled rejection. */
export class Ask<T> implements Promise<T> {
  readonly [SOURCE]: Source;
  readonly #promise: Promise<T>;

  constructor(promise: Promise<T>, source: Source) {
    promise.catch(ignore);
    this.#promise = promise;
    this[SOURCE] = source;
  }

  /** For a function that has been stopped: it stays where it is, and not even its `finally` blocks run. */
  static never<T>(): Ask<T> {
    return new Ask<T>(new Promise(ignore), { join: ignore });
  }

  get [Symbol.toStringTag](): string {
    return "Ask";
  }

  // A getter, because `Promise.race` reads it while it is on the stack, and calls it only later.
  // biome-ignore lint/suspicious/noThenProperty: an ask is made to be awaited
  get then() {
    const { onNativeRace } = this[SOURCE];
    if (onNativeRace && isInNativeRace()) onNativeRace();
    return this.chain;
  }

  catch<Caught = never>(onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null): Ask<T | Caught> {
    return this.chain(undefined, onError);
  }

  finally(onEnd?: (() => unknown) | null): Ask<T> {
    const after = async (outcome: () => T) => {
      await onEnd?.();
      return outcome();
    };
    const rethrow = (error: unknown) => () => {
      throw error;
    };
    return this.chain(
      (value) => after(() => value),
      (error) => after(rethrow(error)),
    );
  }

  /** The same as `then`. If the new ask loses a race, this one is stopped, and so is what the callbacks ask for. */
  chain<Next = T, Caught = never>(
    onValue?: ((value: T) => Next | PromiseLike<Next>) | null,
    onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null,
  ): Ask<Next | Caught> {
    const source = this[SOURCE];
    source.awaited?.();
    let branch: Scope | undefined;
    const scoped = <In, Out>(callback?: ((input: In) => Out) | null) =>
      callback && ((input: In) => (branch ? branch.enter(() => callback(input)) : callback(input)));
    return new Ask(this.#promise.then(scoped(onValue), scoped(onError)), {
      onNativeRace: source.onNativeRace,
      join(scope) {
        branch = scope;
        source.join(scope);
      },
    });
  }
}

function isInNativeRace(): boolean {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 4;
  const { stack } = new Error();
  Error.stackTraceLimit = stackTraceLimit;
  return /\.(race|any) \(<anonymous>\)/.test(String(stack));
}
