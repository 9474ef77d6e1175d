// Defines a procedure: an async function whose progress outlives its process.

import type { Saved } from "../json.js";
import type { Schema } from "../schema.js";
import { checkName, type Workflow } from "../workflow.js";
import type { ProcedureContext } from "./context.js";
import { Run, VERSION } from "./run.js";

/** It runs again from the top after each wait or crash, so effects, clocks and random numbers go inside steps. */
export type ProcedureFunction<Input, Result> = (cx: ProcedureContext, input: Input) => Result | PromiseLike<Result>;

export interface ProcedureOptions<Input> {
  /** Checks the message that starts it. One that does not fit is rejected with `bad-message`. */
  input?: Schema<Input>;
  /** False keeps values and messages out of the journal. */
  journalData?: boolean;
}

export type Procedure<Input, Result> = Workflow<{
  input: Input;
  message: unknown;
  reply: unknown;
  result: Saved<Result>;
  state: unknown;
}>;

/** Defines a procedure, for `host.add`. */
export function procedure<Input, Result>(name: string, run: ProcedureFunction<Input, Result>): Procedure<Input, Result>;
export function procedure<Input, Result>(
  name: string,
  options: ProcedureOptions<Input>,
  run: ProcedureFunction<Input, Result>,
): Procedure<Input, Result>;
export function procedure<Input, Result>(
  name: string,
  second: ProcedureOptions<Input> | ProcedureFunction<Input, Result>,
  third?: ProcedureFunction<Input, Result>,
): Procedure<Input, Result> {
  checkName("a procedure", name);
  const [options, main] = typeof second === "function" ? [{}, second] : [second, third];
  if (typeof main !== "function") throw new TypeError(`the procedure ${name} needs a function`);
  return { name, kind: "procedure", version: VERSION, run: (lock) => new Run(lock, options).toEnd(main) };
}
