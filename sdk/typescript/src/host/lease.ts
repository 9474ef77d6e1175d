// A host's registration, kept alive by renewals that name its locks.

import { type Daemons, hasCode, pause } from "../daemons.js";
import { failureOf, type Logger, WfmsError } from "../errors.js";
import type { Lock } from "./lock.js";

export interface LeaseOptions {
  daemons: Daemons;
  logger: Logger;
  /** The body of the registration. */
  registration: string;
  signal: AbortSignal;
  /** Milliseconds between renewals, if not a third of the lease. */
  renewEvery?: number;
}

export class Lease {
  owner = "";
  /** Every lock that is held, and as undefined every one that is being asked for. */
  readonly locks = new Map<string, Lock | undefined>();
  readonly #options: LeaseOptions;
  #length = 0;
  #validUntil = 0;
  #registering?: Promise<void>;
  #overdue?: { promise: Promise<void>; resolve(): void };

  constructor(options: LeaseOptions) {
    this.#options = options;
    options.signal.addEventListener("abort", () => this.#overdue?.resolve());
  }

  /** Set while the lease may have run out, so that others may have taken the locks. The next renewal resolves it. */
  get overdue(): Promise<void> | undefined {
    if (performance.now() < this.#validUntil || this.#options.signal.aborted) return undefined;
    if (!this.#overdue) {
      let resolve = () => {};
      const promise = new Promise<void>((done) => {
        resolve = done;
      });
      this.#overdue = { promise, resolve };
    }
    return this.#overdue.promise;
  }

  /** Registers, waiting for a daemon if need be, and renews from then on. */
  async start(): Promise<void> {
    await this.#register();
    void this.#keep();
  }

  /** Registers again after the store has forgotten `owner`, unless that has been done. */
  async replace(owner: string): Promise<void> {
    if (owner !== this.owner) return;
    if (!this.#registering) {
      this.#options.logger.warn("wfms: the store has forgotten this host, which registers again");
      for (const lock of this.locks.values()) lock?.lose(lockLost());
      this.#registering = this.#register().finally(() => {
        this.#registering = undefined;
      });
    }
    await this.#registering;
  }

  /** Frees every lock at once. If it fails, they are freed when the lease runs out. */
  async leave(): Promise<void> {
    if (!this.owner) return;
    await this.#options.daemons
      .call({ method: "DELETE", path: `/v1/owners/${this.owner}`, patience: 1000, timeout: 5000 })
      .catch((error) => this.#options.logger.warn(`wfms: the host could not sign off: ${failureOf(error).message}`));
  }

  async #register(): Promise<void> {
    const { daemons, registration, signal } = this.#options;
    const { id, lease_seconds } = await daemons.call<{ id: string; lease_seconds: number }>({
      method: "POST",
      path: "/v1/owners",
      body: registration,
      patience: Number.POSITIVE_INFINITY,
      signal,
    });
    this.owner = id;
    this.#length = lease_seconds * 1000;
    this.#extend(performance.now());
  }

  async #keep(): Promise<void> {
    const { signal, logger, renewEvery } = this.#options;
    for (let renewed = true; ; ) {
      await pause(Math.min(renewEvery ?? this.#length / 3, renewed ? this.#length : 500), signal);
      if (signal.aborted) return;
      try {
        await this.#renew();
        renewed = true;
      } catch (error) {
        if (renewed && !signal.aborted) logger.warn(`wfms: the lease was not renewed: ${failureOf(error).message}`);
        renewed = false;
      }
    }
  }

  async #renew(): Promise<void> {
    const { owner } = this;
    const sentAt = performance.now();
    // A lock that is still being asked for counts as lost, and may be granted before the answer comes.
    const named = new Map(this.locks);
    try {
      const { lost, wanted } = await this.#options.daemons.call<{ lost: string[]; wanted: string[] }>({
        method: "PUT",
        path: `/v1/owners/${owner}`,
        body: JSON.stringify({ locks: [...named.keys()] }),
        patience: 0,
        // Short enough to reach another daemon within the lease.
        timeout: Math.ceil(Math.max(this.#length / 3, 1000)),
        signal: this.#options.signal,
      });
      for (const id of lost) named.get(id)?.lose(lockLost());
      for (const id of wanted) named.get(id)?.tell("wanted");
      this.#extend(sentAt);
    } catch (error) {
      if (!hasCode(error, "not-found")) throw error;
      await this.replace(owner);
    }
  }

  #extend(from: number): void {
    this.#validUntil = from + this.#length;
    this.#overdue?.resolve();
    this.#overdue = undefined;
  }
}

function lockLost(): Error {
  return new WfmsError("lock-lost", "the instance was terminated, deleted or taken over");
}
