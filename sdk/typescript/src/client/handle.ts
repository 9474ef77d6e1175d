// One instance, as a client sees it.

import { ApiError, WfmsError } from "../errors.js";
import { stringify } from "../json.js";
import type { PostOptions } from "../posts.js";
import { timeText } from "../time.js";
import type { Types } from "../workflow.js";
import { type Api, collect, query, repeatable, type WaitOptions, waitOf } from "./api.js";
import type { Command, Instance, InstanceDetail, JournalEntry, Repaired, Status } from "./records.js";

export type Target = { workflow: string; key: string; site?: string } | { instance: string };

export type CallOptions = PostOptions & WaitOptions;

export interface RepairOptions {
  reason?: string;
  /** Tells what would change, and changes nothing. */
  dryRun?: boolean;
}

const REPLY_WAIT = 30_000;

/** Names an instance, which need not exist yet. `post`, `call` and `result` need only the role `client`. */
export class Handle<T extends Types = Types> {
  readonly #api: Api;
  readonly #target: Target;

  constructor(api: Api, target: Target) {
    this.#api = api;
    this.#target = target;
  }

  /** Hands a message to the store, and returns its number in the inbox once it is durable. */
  async post(message: T["message"], options: PostOptions = {}): Promise<number> {
    const [number] = await this.#api.post({ ...this.#target, ...options, message });
    return number as number;
  }

  /** Posts, and waits for the reply: 30 s by default. A rejection or a fault is thrown with its own code. */
  async call(message: T["message"], options: CallOptions = {}): Promise<T["reply"]> {
    const post = repeatable({ ...this.#target, ...options, message });
    const request = (wait: string) =>
      ({ method: "POST", path: "/v1/messages", body: stringify({ ...post, wait }) }) as const;
    try {
      const limit = waitOf(options, REPLY_WAIT);
      const answer = await this.#api.poll<{ reply: T["reply"] }>("reply", limit, options.signal, request);
      if (answer) return answer.reply;
      throw new WfmsError("timeout", `${this} has not replied in time; the message ${post.id} stays in its inbox`);
    } finally {
      await this.#api.pacing.afterWrite?.();
    }
  }

  /** Waits for it to finish, by default for ever. If it did not complete, the error's code is its status. */
  async result(options: WaitOptions = {}): Promise<T["result"]> {
    const request = (wait: string) =>
      ({ method: "GET", path: `/v1/results${query({ ...this.#target, wait })}` }) as const;
    const limit = waitOf(options, this.#api.pacing.resultWait);
    const end = await this.#api.poll<{ status: Status; result: T["result"] }>("status", limit, options.signal, request);
    if (end?.status === "completed") return end.result;
    if (end) throw new WfmsError(end.status, `${this} was ${end.status}`);
    // Not every role may ask why.
    const detail = await this.get().catch(() => undefined);
    throw new WfmsError("timeout", `${this} has not finished${detail ? `: ${detail.why}` : ""}`);
  }

  async id(): Promise<string> {
    if ("instance" in this.#target) return this.#target.instance;
    const { items } = await this.#api.get<{ items: Instance[] }>("/v1/instances", { ...this.#target, limit: 2 });
    const [found, another] = items;
    if (!found) throw new ApiError(404, "not-found", `${this} does not exist`);
    if (another) throw new ApiError(400, "invalid", `${this} exists in several sites: say which`);
    return found.id;
  }

  async get(): Promise<InstanceDetail<T["state"], T["result"]>> {
    return this.#api.get(await this.#path());
  }

  async status(): Promise<Status> {
    return (await this.#api.get<Instance>(await this.#path(), { state: false })).status;
  }

  async state(): Promise<T["state"]> {
    const detail = await this.get();
    if (!("state" in detail)) throw new ApiError(403, "forbidden", "only the role operator may read states");
    return detail.state;
  }

  /** Its journal. With `diff`, each entry has its `changes`. */
  async steps({ diff }: { diff?: boolean } = {}): Promise<JournalEntry[]> {
    return collect(this.#api.items(`${await this.#path()}/steps`, { diff }));
  }

  /** Like the other three commands, this returns when the command is queued. */
  suspend(reason?: string): Promise<Command> {
    return this.#command("suspend", reason);
  }

  resume(reason?: string): Promise<Command> {
    return this.#command("resume", reason);
  }

  /** Ends it after its undos or its cancel handler have run. */
  cancel(reason?: string): Promise<Command> {
    return this.#command("cancel", reason);
  }

  /** Ends it without running any of its code. */
  terminate(reason?: string): Promise<Command> {
    return this.#command("terminate", reason);
  }

  /** Changes its state by a JSON merge patch or a jq program. */
  patch(patch: ({ merge: unknown } | { jq: string }) & { resume?: boolean }, options?: RepairOptions) {
    return this.#repair("patch", patch, options);
  }

  /** Takes it back to a step of its journal, or to before a time. */
  rewind(point: { to: number } | { before: Date | string }, options?: RepairOptions) {
    return this.#repair("rewind", "before" in point ? { before: timeText(point.before) } : point, options);
  }

  toString(): string {
    const target = this.#target;
    return "instance" in target ? `instance ${target.instance}` : `${target.workflow} "${target.key}"`;
  }

  async #command(action: Command["action"], reason?: string): Promise<Command> {
    return this.#api.change("POST", `${await this.#path()}/commands`, { action, reason });
  }

  async #repair(action: string, how: object, { reason, dryRun }: RepairOptions = {}): Promise<Repaired> {
    return this.#api.change("POST", `${await this.#path()}/repairs`, { action, with: how, reason, dry_run: dryRun });
  }

  async #path(): Promise<string> {
    return `/v1/instances/${encodeURIComponent(await this.id())}`;
  }
}
