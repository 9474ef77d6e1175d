// Calls the HTTP API, moving on to the next daemon when one fails.

import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "./connection.js";
import { type Answer, Daemon, type Exchange, Unanswered } from "./daemon.js";
import { ApiError } from "./errors.js";
import { parse } from "./json.js";

export interface Call extends Exchange {
  /** Milliseconds for which a failure is followed by another try. */
  patience: number;
  /** A repeat might have a second effect, so only a request that was never sent is tried again. */
  once?: boolean;
}

export class Daemons {
  readonly #daemons: Daemon[];
  readonly #onOutage?: (error: ApiError) => void;
  #current = 0;
  #failing = false;

  /** `onOutage` hears of the first failure after a success. */
  constructor({ urls, token }: Connection, onOutage?: (error: ApiError) => void) {
    this.#daemons = urls.map((url) => new Daemon(url, token));
    this.#onOutage = onOutage;
  }

  /** Returns the answer's JSON, or undefined if it has no body. */
  async call<T>(call: Call): Promise<T> {
    let giveUpAt: number | undefined;
    for (let tries = 1; ; tries++) {
      const index = this.#current;
      try {
        const answer = read(await (this.#daemons[index] as Daemon).send(call));
        this.#failing = false;
        return answer as T;
      } catch (error) {
        call.signal?.throwIfAborted();
        if (!isTransient(error)) throw error;
        if (!this.#failing) this.#onOutage?.(error);
        this.#failing = true;
        if (index === this.#current) this.#current = (index + 1) % this.#daemons.length;
        const mayRepeat = !call.once || (error instanceof Unanswered && !error.sent);
        // Counted from the first failure, since a request may have waited long for its answer.
        giveUpAt ??= performance.now() + call.patience;
        const triedAll = tries >= this.#daemons.length;
        if (!mayRepeat || (triedAll && performance.now() >= giveUpAt)) throw error;
        if (triedAll) await pause(Math.min(25 * 2 ** tries, 1000) * (0.5 + Math.random() / 2), call.signal);
        call.signal?.throwIfAborted();
      }
    }
  }

  /** Drops every connection. Calls that are under way need a signal of their own to stop trying. */
  async close(): Promise<void> {
    await Promise.all(this.#daemons.map((daemon) => daemon.close()));
  }
}

/** Waits this many milliseconds, or until the signal is aborted. */
export function pause(length: number, signal?: AbortSignal): Promise<void> {
  return sleep(length, undefined, { signal }).catch(() => {});
}

export function hasCode(error: unknown, ...codes: string[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}

function isTransient(error: unknown): error is ApiError {
  return error instanceof ApiError && [408, 502, 503, 504].includes(error.status);
}

function read({ status, text }: Answer): unknown {
  let body: unknown;
  try {
    body = text ? parse(text) : undefined;
  } catch {
    throw new ApiError(status, `http-${status}`, `the answer is not a daemon's: ${text.slice(0, 200)}`);
  }
  if (status < 300) return body;
  const { code = `http-${status}`, detail = `the answer is HTTP ${status}` } = (body ?? {}) as Record<string, string>;
  throw new ApiError(status, code, detail);
}
