// Posts to, finds and controls instances, without hosting any.

import { type ConnectionOptions, findConnection } from "../connection.js";
import { Daemons } from "../daemons.js";
import type { Post, PostOptions } from "../posts.js";
import { type Duration, milliseconds } from "../time.js";
import { nameOf, type TypesOf, type WorkflowRef } from "../workflow.js";
import { Api, collect, type Pacing, type WaitOptions } from "./api.js";
import { type CallOptions, Handle } from "./handle.js";
import type { DeadLetter, Filter, Instance } from "./records.js";

export interface ClientOptions extends ConnectionOptions {
  /** How long to keep trying while no daemon answers. The default is 30 s. */
  retryFor?: Duration;
}

/** Its idle connections do not keep the process alive, so it needs no closing. */
export class Client {
  readonly #api: Api;

  constructor(options: ClientOptions = {}, pacing: Pacing = { resultWait: Number.POSITIVE_INFINITY }) {
    const daemons = new Daemons(findConnection(options, "operator"));
    this.#api = new Api(daemons, milliseconds(options.retryFor ?? "30s"), pacing);
  }

  /** A handle on an instance, by its id or by a key. This asks the daemon nothing. */
  instance(id: string): Handle;
  instance<W extends WorkflowRef>(workflow: W, key: string, options?: { site?: string }): Handle<TypesOf<W>>;
  instance(first: WorkflowRef, ...[key, options]: [string?, { site?: string }?]): Handle {
    if (key !== undefined) return new Handle(this.#api, { workflow: nameOf(first), key, site: options?.site });
    if (typeof first === "string") return new Handle(this.#api, { instance: first });
    throw new TypeError(`an instance of ${first.name} needs a key`);
  }

  /** Posts the message that creates an instance. Give an `id` if you might start the same one again. */
  async start<W extends WorkflowRef>(
    workflow: W,
    key: string,
    input: TypesOf<W>["input"],
    options: Omit<PostOptions, "start"> = {},
  ): Promise<Handle<TypesOf<W>>> {
    await this.#api.post({ ...options, workflow, key, message: input, start: true });
    return this.instance(workflow, key, options);
  }

  /** Hands a message to the store, and returns its number in the inbox once it is durable. */
  post<W extends WorkflowRef>(workflow: W, key: string, message: TypesOf<W>["message"], options?: PostOptions) {
    return this.instance(workflow, key).post(message, options);
  }

  /** Posts many messages in one commit. */
  async postAll(posts: readonly Post[]): Promise<number[]> {
    return posts.length ? this.#api.post(posts) : [];
  }

  /** Posts to a state machine, and waits for the reply. */
  call<W extends WorkflowRef>(
    workflow: W,
    key: string,
    message: TypesOf<W>["message"],
    options?: CallOptions,
  ): Promise<TypesOf<W>["reply"]> {
    return this.instance(workflow, key).call(message, options);
  }

  /** Waits for an instance to complete. */
  result<W extends WorkflowRef>(
    workflow: W,
    key: string,
    options?: WaitOptions & { site?: string },
  ): Promise<TypesOf<W>["result"]> {
    return this.instance(workflow, key, options).result(options);
  }

  /** The instances that match, newest first, fetched a page at a time. */
  list(filter: Filter = {}): AsyncGenerator<Instance, void> {
    return this.#api.items("/v1/instances", filter);
  }

  async count(filter: Filter = {}): Promise<number> {
    return (await this.countBy(["status"], filter)).reduce((sum, group) => sum + group.count, 0);
  }

  /** Counts for each combination of the fields' values, largest first. */
  async countBy<Field extends string>(fields: readonly Field[], filter: Filter = {}) {
    type Group = Record<Field, unknown> & { count: number };
    return (await this.#api.get<{ items: Group[] }>("/v1/counts", { ...filter, by: fields.join(",") })).items;
  }

  /** The messages that were not handled, oldest first. */
  deadLetters(filter: { instance?: string; workflow?: string; key?: string } = {}): Promise<DeadLetter[]> {
    return collect(this.#api.items("/v1/inbox", { ...filter, dead: true }));
  }

  retryDeadLetter(number: number): Promise<void> {
    return this.#api.change("POST", `/v1/inbox/${number}/retry`);
  }

  discardDeadLetter(number: number): Promise<void> {
    return this.#api.change("DELETE", `/v1/inbox/${number}`);
  }
}
