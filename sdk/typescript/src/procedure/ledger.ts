// What a run has asked for and what the engine has recorded, matched by name.

import type { Failure } from "../errors.js";
import type { Scope, Source } from "./ask.js";
import { Heap } from "./heap.js";
import type { Work } from "./steps.js";

export interface Recorded {
  value?: unknown;
  error?: Failure;
  undo?: boolean;
  from?: string;
  until?: string;
  timed_out?: boolean;
}

export interface Progress {
  results?: Record<string, Recorded>;
  waiting?: Record<string, { until?: string | null; attempts?: number }>;
}

/** What has to happen for a name to get its result. A child's end comes by itself. */
export type Need =
  { kind: "steps"; work: Work } | { kind: "waits" | "posts" | "rejects"; entry: object } | { kind: "nothing" };

/** One ask. It may wait for several names in turn, as for a child's start and then its end. */
export class Request implements Source {
  name = "";
  need: Need = { kind: "nothing" };
  /** Gets the result of `name`. */
  take: (result: Recorded) => unknown = () => {};
  /** The place of that result in the order of recording. */
  order = 0;
  isAwaited = false;
  isStopped = false;
  onNativeRace?: () => void;
  /** Stops the step that is running for it. */
  abort?: () => void;

  constructor(readonly ledger: Ledger) {}

  awaited(): void {
    this.isAwaited = true;
    if (this.ledger.isPending(this)) this.ledger.awaited.add(this);
  }

  join(scope: Scope): void {
    if (this.isStopped) throw new TypeError(`${this.name} has lost a race and was stopped: ask for it again`);
    scope.add(this);
  }

  stop(): void {
    if (!this.ledger.isPending(this)) return;
    this.isStopped = true;
    this.ledger.remove(this);
    this.abort?.();
  }
}

export class Ledger {
  /** In the order of recording. */
  readonly results = new Map<string, { order: number; result: Recorded }>();
  waiting: NonNullable<Progress["waiting"]> = {};
  /** The requests without a result, by what they need. Steps, posts and rejects leave when they are under way. */
  readonly open = {
    steps: new Set<Request>(),
    waits: new Set<Request>(),
    posts: new Set<Request>(),
    rejects: new Set<Request>(),
  };
  /** The pending requests that somebody waits for. */
  readonly awaited = new Set<Request>();
  /** Whether a wait has come since the last report. */
  hasNewWait = false;
  readonly #pending = new Map<string, Request>();
  readonly #ready = new Heap<Request>();
  readonly #counts = new Map<string, number>();
  readonly #used = new Set<string>();

  /** The name for another use of `base`. */
  count(base: string): string {
    let number = this.#counts.get(base) ?? 0;
    let name: string;
    do name = ++number === 1 ? base : `${base}#${number}`;
    while (this.#used.has(name));
    this.#counts.set(base, number);
    return name;
  }

  expect(request: Request, name: string, need: Need, take: Request["take"]): void {
    request.name = name;
    request.need = need;
    request.take = take;
    this.#used.add(name);
    this.#pending.set(name, request);
    if (request.isAwaited) this.awaited.add(request);
    const known = this.results.get(name);
    if (known) this.#makeReady(request, known.order);
    else if (need.kind !== "nothing") this.open[need.kind].add(request);
    this.hasNewWait ||= !known && need.kind === "waits";
  }

  /** Says whether there were new results. */
  record({ results = {}, waiting = {} }: Progress): boolean {
    const before = this.results.size;
    this.waiting = waiting;
    for (const [name, result] of Object.entries(results)) {
      if (this.results.has(name)) continue;
      const order = this.results.size;
      this.results.set(name, { order, result });
      const request = this.#pending.get(name);
      if (request) this.#makeReady(request, order);
    }
    return this.results.size > before;
  }

  /** Of the pending requests, the one whose result was recorded first. It stays pending until it is removed. */
  nextReady(): Request | undefined {
    let request = this.#ready.pop();
    while (request?.isStopped) request = this.#ready.pop();
    return request;
  }

  resultOf(name: string): Recorded | undefined {
    return this.results.get(name)?.result;
  }

  isPending(request: Request): boolean {
    return this.#pending.get(request.name) === request;
  }

  remove(request: Request): void {
    this.#pending.delete(request.name);
    this.awaited.delete(request);
    this.#close(request);
  }

  stopAll(): void {
    for (const request of this.#pending.values()) request.stop();
  }

  /** The `waits` and `dropped` of a report. */
  waits(): { waits: object[]; dropped: string[] } {
    const waits = [...this.open.waits].map(entryOf);
    const dropped: string[] = [];
    for (const name in this.waiting) {
      const request = this.#pending.get(name);
      if (request?.need.kind === "steps") waits.push({ name });
      else if (!request && this.#used.has(name)) dropped.push(name);
    }
    return { waits, dropped };
  }

  #makeReady(request: Request, order: number): void {
    request.order = order;
    this.#ready.push(request);
    this.#close(request);
  }

  #close(request: Request): void {
    if (request.need.kind !== "nothing") this.open[request.need.kind].delete(request);
  }
}

/** What a report says of a wait, a post or a reject. */
export function entryOf({ name, need }: Request): object {
  return "entry" in need ? { name, ...need.entry } : { name };
}
