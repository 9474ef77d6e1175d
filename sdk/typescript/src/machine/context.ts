// What a state machine's step can read and change.

import { BaseContext, type Labels } from "../base-context.js";
import type { Instance } from "../client/records.js";
import type { Lock } from "../host/lock.js";
import { type Encoded, encode } from "../json.js";
import { type ChildOptions, childBody, type PostOptions, postBody } from "../posts.js";
import { timeText, type When } from "../time.js";
import type { TypesOf, WorkflowRef } from "../workflow.js";

/** Fields of a save. */
export interface Changes {
  status?: "active" | "idle" | "completed";
  timers?: Record<string, string | null>;
  waiting_for?: string[];
  result?: Encoded;
  posts?: object[];
}

/** What is changed here is saved together with the state, or not at all. */
export class MachineContext<State = unknown> extends BaseContext {
  /** Change it in place, or assign another. */
  state: State;
  readonly #lock: Lock;
  readonly #changes: Changes;

  constructor(lock: Lock, state: State, changes: Changes, labels: Labels, traceparent?: string) {
    super(lock.grant.instance.id, labels, traceparent);
    this.state = state;
    this.#lock = lock;
    this.#changes = changes;
  }

  /** The instance as it was last saved. */
  get instance(): Instance {
    return this.#lock.grant.instance;
  }

  /** The id that the sender gave the message. */
  get messageId(): string | undefined {
    return this.#lock.grant.message_id ?? undefined;
  }

  /** How many times in a row this message, timer, work or cancel has been tried in vain. */
  get retries(): number {
    return this.#lock.grant.retries ?? 0;
  }

  /** Aborted if the lock is lost or the shutdown timeout passes. Nothing of the step is saved then. */
  get signal(): AbortSignal {
    return this.#lock.signal;
  }

  /** Says that there is more to do now: after the save, `onRun` is called. */
  runOn(): void {
    this.#changes.status = "active";
  }

  /** Drops unfinished work, so that the instance waits for a message or a timer. */
  goIdle(): void {
    this.#changes.status = "idle";
  }

  /** Ends the instance. Its parent and whoever waits for it get the result. */
  complete(result?: unknown): void {
    this.#changes.result = result === undefined ? undefined : encode("result", result);
    this.#changes.status = "completed";
  }

  /** Sets or moves a timer. */
  setTimer(name: string, when: When): void {
    this.#changes.timers = { ...this.#changes.timers, [name]: timeText(when) };
  }

  clearTimer(name: string): void {
    this.#changes.timers = { ...this.#changes.timers, [name]: null };
  }

  /** Tells operators what the instance waits for, in place of what it said before. */
  waitingFor(...things: string[]): void {
    this.#changes.waiting_for = things;
  }

  /** Posts a message, which exists if and only if this step is saved. */
  post<W extends WorkflowRef>(workflow: W, key: string, message: TypesOf<W>["message"], options?: PostOptions): void {
    this.#add(postBody({ ...options, workflow, key, message }));
  }

  /** The same, to an instance by its id, such as `cx.instance.parent`. */
  postTo(instance: string, message: unknown, options?: PostOptions): void {
    this.#add(postBody({ ...options, instance, message }));
  }

  /** Starts a child. `onChild` is called when it has ended. */
  spawn<W extends WorkflowRef>(workflow: W, input: TypesOf<W>["input"], options: ChildOptions = {}): void {
    this.#add(childBody(workflow, input, options));
  }

  #add(post: object): void {
    this.#changes.posts ??= [];
    this.#changes.posts.push(post);
  }
}
