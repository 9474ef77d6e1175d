// A host from its start to its stop: it runs grants under one lease.

import { setMaxListeners } from "node:events";
import type { Connection } from "../connection.js";
import { Daemons } from "../daemons.js";
import { ApiError, type Failure, failureOf, type Logger, WfmsError } from "../errors.js";
import { within } from "../time.js";
import type { Workflow } from "../workflow.js";
import { Gate } from "./gate.js";
import { Lease } from "./lease.js";
import { type Grant, Lock } from "./lock.js";
import { pull } from "./pull.js";
import { guardRejections, runningUnder } from "./rejections.js";
import { Saves } from "./saves.js";

export interface Plan {
  site: string;
  path: string;
  pulls: boolean;
  maxSteps: number;
  shutdownTimeout: number;
  workflows: ReadonlyMap<string, Workflow>;
  registration: string;
  logger: Logger;
  renewEvery?: number;
}

export class Session {
  readonly daemons: Daemons;
  readonly lease: Lease;
  readonly saves: Saves;
  readonly logger: Logger;
  /** The names of its procedures, or undefined if it has none. */
  readonly procedures?: string[];
  /** Whether `stop` has been called. */
  wasStopped = false;
  readonly #gate = new Gate();
  readonly #draining = new AbortController();
  readonly #ended = new AbortController();
  readonly #unguard = guardRejections();
  readonly #onRelease: (() => void)[] = [];
  #stopped?: Promise<void>;

  constructor(
    readonly plan: Plan,
    connection: Connection,
  ) {
    const { logger, registration, renewEvery } = plan;
    const { signal } = this.#ended;
    setMaxListeners(0, signal, this.#draining.signal);
    this.logger = logger;
    this.daemons = new Daemons(connection, (error) => logger.warn(`wfms: ${error.message}; trying again`));
    this.lease = new Lease({ daemons: this.daemons, logger, registration, signal, renewEvery });
    this.saves = new Saves(this.daemons, signal);
    const procedures = [...plan.workflows.values()].filter(({ kind }) => kind === "procedure");
    if (procedures.length) this.procedures = procedures.map(({ name }) => name);
  }

  /** Aborted when the host takes no more work. */
  get draining(): AbortSignal {
    return this.#draining.signal;
  }

  /** How many more grants it can run. */
  get room(): number {
    return this.#gate.isNarrow ? 0 : Math.max(0, this.plan.maxSteps - this.lease.locks.size);
  }

  async start(): Promise<void> {
    try {
      await this.lease.start();
    } catch (error) {
      await this.abort();
      throw error;
    }
    if (this.plan.pulls) void pull(this);
  }

  /** Resolves when the next lock has been given up. */
  released(): Promise<void> {
    return new Promise((resolve) => this.#onRelease.push(resolve));
  }

  /** Stops naming a lock in renewals. */
  forget(lock: string): void {
    this.lease.locks.delete(lock);
    if (this.#onRelease.length) for (const resolve of this.#onRelease.splice(0)) resolve();
  }

  /** Runs a grant to its end, and tells how it failed, if it did. It never throws. */
  async execute(grant: Grant): Promise<Failure | undefined> {
    const lock = new Lock(grant, this);
    this.lease.locks.set(grant.lock, lock);
    try {
      const workflow = this.#workflowFor(grant);
      const admitted = !this.draining.aborted && (await this.#gate.enter(lock));
      if (lock.renewal) await lock.renewal;
      if (lock.lost) throw lock.lost;
      if (admitted) return await runningUnder.run(lock, () => workflow.run(lock));
      await this.#giveBack(grant);
      return { code: "locked", message: "the host cannot run this step now" };
    } catch (error) {
      const failure = failureOf(error);
      if (!this.#ended.signal.aborted) lock.warn(`a step was not saved: ${failure.code}: ${failure.message}`);
      if (!lock.lost) await this.#giveBack(grant);
      return failure;
    } finally {
      this.#gate.leave(lock);
      this.forget(grant.lock);
    }
  }

  /** Takes no more work, gives running steps the shutdown timeout, and signs off. */
  stop(): Promise<void> {
    this.wasStopped = true;
    this.#stopped ??= this.#drain();
    return this.#stopped;
  }

  /** Drops everything without a word to the daemon, as a crash does. */
  async abort(): Promise<void> {
    this.#end();
    this.#stopped ??= this.daemons.close();
    await this.#stopped;
  }

  async #drain(): Promise<void> {
    this.#draining.abort();
    this.#gate.clear();
    for (const lock of this.lease.locks.values()) lock?.tell("mustYield");
    if (!(await within(this.plan.shutdownTimeout, this.#emptied()))) {
      this.logger.warn(`wfms: the shutdown timeout cuts off ${this.lease.locks.size} steps, which will run again`);
    }
    this.#end();
    await this.lease.leave();
    await this.daemons.close();
  }

  async #emptied(): Promise<void> {
    while (this.lease.locks.size) await this.released();
  }

  #end(): void {
    const reason = new WfmsError("unavailable", "the host has stopped");
    this.#draining.abort(reason);
    this.#ended.abort(reason);
    this.#gate.clear();
    for (const lock of this.lease.locks.values()) lock?.lose(reason);
    this.#unguard();
  }

  /** A pull names its workflows and versions, but a pushed host learns the workflow only from the grant. */
  #workflowFor({ instance }: Grant): Workflow {
    const workflow = this.plan.workflows.get(instance.workflow);
    if (!workflow) throw new ApiError(404, "not-found", `this host has no workflow ${instance.workflow}`);
    if (instance.version <= workflow.version) return workflow;
    throw new ApiError(409, "too-new", `version ${instance.version} saved it, and this host has ${workflow.version}`);
  }

  /** If this fails, the next renewals leave the lock out, and the store frees it. */
  async #giveBack({ lock, do: trigger }: Grant): Promise<void> {
    // A release would count as rejecting the cancel.
    if (trigger === "cancel") return;
    const call = { method: "DELETE", path: `/v1/locks/${lock}`, patience: 0, signal: this.#ended.signal } as const;
    await this.daemons.call(call).catch(() => {});
  }
}
