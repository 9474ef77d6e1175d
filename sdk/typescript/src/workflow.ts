// What procedures and state machines have in common: a name, types for senders, and a way to run under a lock.

import type { Failure } from "./errors.js";
import type { Lock } from "./host/lock.js";

/** What a workflow takes and gives. */
export interface Types {
  /** The message that starts it. */
  input: unknown;
  message: unknown;
  reply: unknown;
  result: unknown;
  state: unknown;
}

/** The definition of a workflow. Pass it in place of its name to have messages and results type-checked. */
export interface Workflow<T extends Types = Types> {
  readonly name: string;
  readonly kind: "procedure" | "machine";
  readonly version: number;
  /** Only for the type checker. */
  readonly types?: T;
  /** For the host: does what a grant says, saves, and tells how it failed, if it did. */
  readonly run: (lock: Lock) => Promise<Failure | undefined>;
}

/** A workflow's definition or its name. */
export type WorkflowRef = Workflow | string;

export type TypesOf<W extends WorkflowRef> = W extends Workflow<infer T> ? T : Types;

/** How a child ended. */
export interface Child<Result = unknown> {
  id?: string | null;
  workflow: string;
  key?: string | null;
  status: "completed" | "canceled" | "terminated" | "deleted" | "rejected";
  result: Result;
}

export function nameOf(workflow: WorkflowRef): string {
  return typeof workflow === "string" ? workflow : workflow.name;
}

export function checkName(what: string, name: unknown): void {
  if (typeof name !== "string" || !name) throw new TypeError(`${what} needs a name, which is a string and not empty`);
}
