// One grant, from its arrival to its last save.

import type { Instance } from "../client/records.js";
import { hasCode } from "../daemons.js";
import { type Failure, failureOf, type Logger } from "../errors.js";
import { stringify } from "../json.js";
import type { Child } from "../workflow.js";
import type { Lease } from "./lease.js";
import type { Receipt, Saves } from "./saves.js";

export interface Grant {
  do: "message" | "timer" | "run" | "child" | "cancel" | "procedure";
  lock: string;
  fence: number;
  instance: Instance & { state?: unknown };
  retries?: number;
  alone?: boolean;
  traceparent?: string;
  message?: unknown;
  message_id?: string | null;
  timer?: string;
  child?: Child;
  reason?: string | null;
  input?: unknown;
}

/** What a lock needs of its host. */
export interface Holder {
  readonly saves: Saves;
  readonly lease: Lease;
  readonly logger: Logger;
  readonly plan: { maxSteps: number };
}

export class Lock implements Logger {
  /** Why the work must be dropped, once it must. */
  lost?: Error;
  /** A renewal has said that somebody waits for the lock. */
  wanted = false;
  /** The host is shutting down, or has to run another instance alone. */
  mustYield = false;
  /** Called when any of those three changes. */
  onChange?: () => void;
  readonly #holder: Holder;
  #fence: number;
  #controller?: AbortController;

  constructor(
    readonly grant: Grant,
    holder: Holder,
  ) {
    this.#holder = holder;
    this.#fence = grant.fence;
  }

  /** Made on demand, since most steps never ask and it is not cheap. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.lost) this.#controller.abort(this.lost);
    return this.#controller.signal;
  }

  /** Set while the lease may have run out. No step starts before it resolves. */
  get renewal(): Promise<void> | undefined {
    return this.#holder.lease.overdue;
  }

  get maxSteps(): number {
    return this.#holder.plan.maxSteps;
  }

  lose(reason: Error): void {
    this.lost ??= reason;
    this.#controller?.abort(this.lost);
    this.onChange?.();
  }

  tell(news: "wanted" | "mustYield"): void {
    this[news] = true;
    this.onChange?.();
  }

  /** Waits for user code, which may ignore its signal, for no longer than the lock is held. */
  whileHeld<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.onChange = () => this.lost && reject(this.lost);
      this.onChange();
      work.then(resolve, reject);
    });
  }

  /** `asFault` gives the save to make instead if this one never reaches the engine, or it would come again for ever. */
  async save(fields: object, asFault?: (failure: Failure) => object): Promise<Receipt> {
    const { lock, instance } = this.grant;
    try {
      const text = stringify({ lock, instance: instance.id, fence: this.#fence, ...fields });
      const receipt = await this.#holder.saves.send(text);
      this.#fence = receipt.fence;
      return receipt;
    } catch (error) {
      if (asFault && hasCode(error, "too-large", "http-413"))
        await this.save(asFault(failureOf(error))).catch(() => {});
      throw error;
    }
  }

  warn(message: string): void {
    this.#holder.logger.warn(this.#about(message));
  }

  error(message: string): void {
    this.#holder.logger.error(this.#about(message));
  }

  #about(message: string): string {
    return `wfms: ${this.grant.instance.workflow} ${this.grant.instance.id}: ${message}`;
  }
}

export function describe({ code, message, stack }: Failure): string {
  return `${code}: ${message}${stack ? `\n${stack}` : ""}`;
}
