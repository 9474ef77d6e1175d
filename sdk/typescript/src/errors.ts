// The errors that workflows throw and catch, and how any error is written down.

import { inspect } from "node:util";
import { checkAttempts } from "./retry.js";
import { type Duration, timeText } from "./time.js";
import type { Child } from "./workflow.js";

/** An error with a `code`: a short name for its kind, by which operators filter and group. */
export class WfmsError extends Error {
  constructor(
    readonly code: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** Refuses a message or a cancel, and leaves the instance as it was. In `cx.step`, it fails the step for good. */
export class Reject extends WfmsError {}

/** Stops the instance until an operator resumes it. In `cx.step`, it fails the step for good. */
export class Fault extends WfmsError {}

export interface RetryOptions extends ErrorOptions {
  /** The wait before the next attempt. The default is 1 s, doubling up to 60 s. */
  after?: Duration;
  /** Gives up when this many attempts have failed. The default is never. */
  maxAttempts?: number;
}

/** Has the step tried again later. */
export class Retry extends WfmsError {
  readonly after?: Duration;
  readonly maxAttempts?: number;

  constructor(code: string, message: string, options: RetryOptions = {}) {
    super(code, message, options);
    checkAttempts(options.maxAttempts);
    this.after = timeText(options.after);
    this.maxAttempts = options.maxAttempts;
  }
}

/** What a procedure gets from a step that has failed for good. It is the same in every run of the function. */
export class StepError extends WfmsError {
  constructor(
    /** The name under which the error is recorded, such as `step:credit`. */
    readonly step: string,
    code: string,
    message: string,
  ) {
    super(code, message);
  }
}

/** What a procedure gets from a child that did not complete. Its code is `child-` and the child's status. */
export class ChildError extends WfmsError {
  constructor(readonly child: Child) {
    super(`child-${child.status}`, `${child.workflow} ${child.key ?? child.id ?? "child"} was ${child.status}`);
  }
}

/** A refusal from the daemon, or `unavailable` if none answered. */
export class ApiError extends WfmsError {
  constructor(
    readonly status: number,
    code: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(code, message, options);
  }
}

export interface Failure {
  code: string;
  message: string;
  stack?: string;
}

/** Where a host writes what went wrong. `console` fits, as do pino and winston. */
export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

// The engine keeps no more than this, and a save with a huge error would be refused.
const MESSAGE_LENGTH = 4096;
const STACK_LENGTH = 16_384;

/** Describes whatever was thrown. */
export function failureOf(error: unknown): Failure {
  const code = error instanceof WfmsError ? error.code : "error";
  return { code, message: messageOf(error).slice(0, MESSAGE_LENGTH), stack: stackOf(error)?.slice(0, STACK_LENGTH) };
}

function messageOf(error: unknown): string {
  if (error instanceof Error) return String(error.message || error.name);
  return typeof error === "string" ? error : inspect(error);
}

/** With the causes, but without the errors' other fields, which may hold a request and its secrets. */
function stackOf(error: unknown): string | undefined {
  const stacks: string[] = [];
  for (let link = error; link instanceof Error && stacks.length < 5; link = link.cause) stacks.push(String(link.stack));
  return stacks.join("\nCaused by: ") || undefined;
}
