// A set of workflows and schedules, and the process that runs them.

import { hostname } from "node:os";
import { type ConnectionOptions, findConnection } from "../connection.js";
import type { Logger } from "../errors.js";
import { encode, stringify } from "../json.js";
import { type Machine, type MachineOptions, machine } from "../machine/machine.js";
import { type Procedure, type ProcedureFunction, type ProcedureOptions, procedure } from "../procedure/procedure.js";
import { type Duration, milliseconds } from "../time.js";
import { nameOf, type TypesOf, type Workflow, type WorkflowRef } from "../workflow.js";
import { controlHandler, type Handler } from "./control.js";
import { type Plan, Session } from "./session.js";

export interface HostOptions extends ConnectionOptions {
  /** The default is `default`. */
  site?: string;
  /** Its virtual path within the site. The default is `/`. */
  path?: string;
  /** False for a host that daemons call through `handler` instead. */
  pull?: boolean;
  /** How many instances it runs at once, and how many steps one procedure runs side by side. The default is 256. */
  maxSteps?: number;
  /** How long running steps get when it stops. The default is 30 s. */
  shutdownTimeout?: Duration;
  /** How long its locks outlive its last sign of life. The default is the daemon's `host.lease`. */
  lease?: Duration;
  /** What operators see on its locks. The default is the machine's name. */
  machineName?: string;
  logger?: Logger;
}

export interface ScheduleOptions<W extends WorkflowRef = WorkflowRef> {
  /** Five fields, six with seconds first, or a name such as `@daily`. */
  cron: string;
  /** Such as `Europe/Prague`. The default is UTC. */
  tz?: string;
  workflow: W;
  /** Each tick goes to this instance, instead of starting one of its own. */
  key?: string;
  message?: TypesOf<W>["input"];
  /** Which ticks fire after downtime. The default is `latest`. */
  missed?: "latest" | "all" | "none";
  skipWhileRunning?: boolean;
}

/** The key of the method by which the test kit learns what a host would run. */
export const PLAN = Symbol("plan");

const SIGNALS = ["SIGTERM", "SIGINT"] as const;

export class Host {
  /** Serves the control endpoint, for a host with `pull: false`. */
  readonly handler: Handler;
  readonly #options: HostOptions;
  readonly #workflows = new Map<string, Workflow>();
  readonly #schedules = new Map<string, object>();
  #session?: Session;
  #onStopped?: () => void;

  constructor(options: HostOptions = {}) {
    const { maxSteps = 1 } = options;
    if (!Number.isInteger(maxSteps) || maxSteps < 1) throw new RangeError("maxSteps must be a whole number from 1 up");
    this.#options = options;
    this.handler = controlHandler(options.path ?? "/", () => this.#session);
  }

  /** Defines a procedure and adds it. */
  procedure<Input, Result>(name: string, run: ProcedureFunction<Input, Result>): Procedure<Input, Result>;
  procedure<Input, Result>(
    name: string,
    options: ProcedureOptions<Input>,
    run: ProcedureFunction<Input, Result>,
  ): Procedure<Input, Result>;
  procedure(...definition: unknown[]): Workflow {
    return this.add(procedure(...(definition as Parameters<typeof procedure>)));
  }

  /** Defines a state machine and adds it. */
  machine<State, Message, Reply>(
    name: string,
    options: MachineOptions<State, Message, Reply>,
  ): Machine<State, Message, Reply> {
    return this.add(machine(name, options));
  }

  /** Adds a workflow that was defined elsewhere. */
  add<W extends Workflow>(workflow: W): W {
    this.#checkNew("workflow", workflow.name, this.#workflows);
    this.#workflows.set(workflow.name, workflow);
    return workflow;
  }

  /** Puts a schedule in the store at each start. Taking it out of the code does not delete it. */
  schedule<W extends WorkflowRef>(name: string, options: ScheduleOptions<W>): void {
    this.#checkNew("schedule", name, this.#schedules);
    const { cron, tz, key, missed, skipWhileRunning: skip_while_running } = options;
    const [workflow, message] = [nameOf(options.workflow), encode("message", options.message)];
    this.#schedules.set(name, { name, cron, tz, workflow, key, message, missed, skip_while_running });
  }

  /** Works until SIGTERM, SIGINT or `stop`, and returns after the drain. A second signal ends the process at once. */
  async run(): Promise<void> {
    const started = this.start();
    const session = this.#session;
    const stopped = new Promise<void>((resolve) => {
      this.#onStopped = resolve;
    });
    const unlisten = () => {
      for (const signal of SIGNALS) process.off(signal, onSignal);
    };
    const onSignal = () => {
      unlisten();
      void this.stop();
    };
    for (const signal of SIGNALS) process.on(signal, onSignal);
    try {
      // A stop while it still waits for a daemon is no failure.
      await started.catch((error) => (session?.wasStopped ? undefined : Promise.reject(error)));
      await stopped;
    } finally {
      unlisten();
    }
  }

  /** Returns once the host is registered, waiting for a daemon if need be. It works until `stop`. */
  async start(): Promise<void> {
    if (this.#session) throw new Error("the host is running already");
    const session = new Session(this[PLAN](), findConnection(this.#options, "host"));
    this.#session = session;
    try {
      await session.start();
    } catch (error) {
      if (this.#session === session) this.#session = undefined;
      throw error;
    }
  }

  /** Starts no more steps, gives the running ones `shutdownTimeout`, and frees its locks. */
  async stop(): Promise<void> {
    const session = this.#session;
    await session?.stop();
    if (this.#session === session) this.#session = undefined;
    this.#onStopped?.();
  }

  [PLAN](overrides: Partial<Plan> = {}): Plan {
    if (this.#workflows.size === 0) throw new Error("the host has no workflows: add them before it starts");
    const { site = "default", path = "/", maxSteps = 256, logger = console, lease } = this.#options;
    const pulls = overrides.pulls ?? this.#options.pull ?? true;
    const registration = stringify({
      machine: this.#options.machineName ?? hostname(),
      lease_seconds: lease === undefined ? undefined : milliseconds(lease) / 1000,
      site,
      path,
      pull: pulls,
      workflows: [...this.#workflows.keys()],
      schedules: [...this.#schedules.values()],
    });
    const shutdownTimeout = milliseconds(this.#options.shutdownTimeout ?? "30s");
    const workflows = new Map(this.#workflows);
    return { site, path, pulls, maxSteps, shutdownTimeout, workflows, registration, logger, ...overrides };
  }

  #checkNew(what: string, name: string, known: Map<string, unknown>): void {
    if (this.#session) throw new Error(`the ${what} ${name} comes too late: add it before the host starts`);
    if (known.has(name)) throw new Error(`the host has a ${what} named ${name} already`);
  }
}
