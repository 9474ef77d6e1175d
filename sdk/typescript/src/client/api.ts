// The requests that a client and its handles make, and which of them are safe to repeat.

import { randomUUID } from "node:crypto";
import { CALL_TIMEOUT } from "../daemon.js";
import type { Call, Daemons } from "../daemons.js";
import { stringify } from "../json.js";
import { type Post, postBody } from "../posts.js";
import { type Duration, milliseconds } from "../time.js";
import { activeTraceparent } from "../tracing.js";

export interface WaitOptions {
  /** How long to wait, before an error with the code `timeout`. */
  wait?: Duration;
  signal?: AbortSignal;
}

/** What the test kit does differently. */
export interface Pacing {
  /** Runs after each change. */
  afterWrite?: () => Promise<void>;
  /** The default wait for a result, in milliseconds. */
  resultWait: number;
}

const LONGEST_POLL = 30_000;

export class Api {
  constructor(
    readonly daemons: Daemons,
    readonly patience: number,
    readonly pacing: Pacing,
  ) {}

  get<T>(path: string, parameters: object = {}): Promise<T> {
    return this.daemons.call({ method: "GET", path: path + query(parameters), patience: this.patience });
  }

  async *items<T>(path: string, parameters: object): AsyncGenerator<T, void> {
    let cursor: string | undefined;
    do {
      const page = await this.get<{ items: T[]; next?: string }>(path, { ...parameters, limit: 200, cursor });
      yield* page.items;
      cursor = page.next;
    } while (cursor);
  }

  /** A change that is not sent twice, since a repeat could overrule what somebody else did in between. */
  async change<T>(method: Call["method"], path: string, body?: object): Promise<T> {
    const text = body && stringify(body);
    const answer = await this.daemons.call<T>({ method, path, body: text, patience: this.patience, once: true });
    await this.pacing.afterWrite?.();
    return answer;
  }

  async post(posts: Post | readonly Post[]): Promise<number[]> {
    const body = stringify("message" in posts ? repeatable(posts) : posts.map(repeatable));
    const call: Call = { method: "POST", path: "/v1/messages", body, patience: this.patience };
    const { posted } = await this.daemons.call<{ posted: number[] }>(call);
    await this.pacing.afterWrite?.();
    return posted;
  }

  /** Asks again and again with the daemon's `wait`, until an answer has `field`. Undefined if the time runs out. */
  async poll<T extends object>(
    field: keyof T,
    limit: number,
    signal: AbortSignal | undefined,
    request: (wait: string) => Pick<Call, "method" | "path" | "body">,
  ): Promise<T | undefined> {
    const deadline = performance.now() + limit;
    do {
      const wait = Math.ceil(Math.max(0, Math.min(deadline - performance.now(), LONGEST_POLL)));
      const { method, path, body } = request(`${wait}ms`);
      const call = { method, path, body, signal, patience: this.patience, timeout: wait + CALL_TIMEOUT };
      const answer = await this.daemons.call<T | undefined>(call);
      if (answer && field in answer) return answer;
    } while (performance.now() < deadline);
    return undefined;
  }
}

/** With an id, a post can be sent again after a lost answer. */
export function repeatable(post: Post) {
  const body = postBody(post);
  body.id ??= randomUUID();
  body.traceparent ??= activeTraceparent();
  return body;
}

export function waitOf({ wait }: WaitOptions, otherwise: number): number {
  if (wait === undefined) return otherwise;
  return wait === Number.POSITIVE_INFINITY ? wait : milliseconds(wait);
}

export function query(parameters: object): string {
  const pairs: string[] = [];
  for (const [name, given] of Object.entries(parameters)) {
    for (const value of Array.isArray(given) ? given : [given]) {
      const text = value instanceof Date ? value.toISOString() : value;
      if (text !== undefined) pairs.push(`${encodeURIComponent(name)}=${encodeURIComponent(text)}`);
    }
  }
  return pairs.length ? `?${pairs.join("&")}` : "";
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}
