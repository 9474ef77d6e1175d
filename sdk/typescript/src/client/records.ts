// What the API says of instances. Fields have the API's own names, and times are RFC 3339 text.

import type { Failure } from "../errors.js";

export type Status = "active" | "idle" | "suspended" | "faulted" | "completed" | "canceled" | "terminated";

export interface Instance {
  id: string;
  workflow: string;
  version: number;
  site: string;
  path: string;
  status: Status;
  keys: string[];
  properties: Record<string, unknown>;
  timers: Record<string, string>;
  waiting_for: string[];
  created_at: string;
  updated_at: string;
  parent?: string | null;
  reason?: string | null;
  fault?: { code: string; message: string; at: string } | null;
}

export interface InstanceDetail<State = unknown, Result = unknown> extends Instance {
  /** Says in a sentence what it is doing or waiting for. */
  why: string;
  state?: State;
  result?: Result;
  retries: number;
  running_children: number;
  waiting_messages: number;
  command?: Command | null;
  lock?: { machine: string; owner: string; since: string; expires_at: string; live: boolean } | null;
}

export interface Command {
  id: number;
  instance: string;
  action: "suspend" | "resume" | "cancel" | "terminate";
  state: "queued" | "locked" | "pending";
  actor: string;
  attempts: number;
  queued_at: string;
  reason?: string | null;
}

export interface Difference {
  path: string;
  before?: unknown;
  after?: unknown;
}

export interface JournalEntry {
  number: number;
  at: string;
  trigger: string;
  outcome: "ok" | "reject" | "retry" | "fault";
  status: Status;
  name?: string | null;
  input?: unknown;
  state?: unknown;
  result?: unknown;
  changes?: Difference[];
  failure?: Failure | null;
  stack?: string | null;
  trace_id?: string | null;
  duration_ms?: number | null;
}

export interface Repaired {
  instance: string;
  changes: Difference[];
  /** The step to rewind to, to take the repair back. */
  undo?: number | null;
}

export interface DeadLetter {
  /** Its number in the inbox. */
  id: number;
  why: string;
  posted_at: string;
  failure?: Failure | null;
  message?: unknown;
  message_id?: string | null;
  instance?: string | null;
  workflow?: string | null;
  key?: string | null;
}

/** Which instances. The fields are the API's parameters. */
export interface Filter {
  site?: string;
  path?: string;
  workflow?: string;
  workflow_version?: number;
  status?: Status;
  machine?: string;
  key?: string;
  parent?: string;
  waiting_for?: string;
  fault?: string;
  reason_contains?: string;
  /** Tests of properties, such as `"total>100"`. */
  where?: string | string[];
  created_before?: string | Date;
  created_after?: string | Date;
  updated_before?: string | Date;
  updated_after?: string | Date;
  failed?: true;
  queued?: true;
  overdue?: true;
  retrying?: true;
}
