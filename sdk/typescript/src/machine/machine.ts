// Defines a state machine: a saved state, and a handler for each thing that can happen to it.

import type { Saved } from "../json.js";
import type { Schema } from "../schema.js";
import { type Child, checkName, type Workflow } from "../workflow.js";
import type { MachineContext } from "./context.js";
import { runStep } from "./step.js";

export interface MachineOptions<State, Message, Reply> {
  /** The state of a new instance. */
  initial: () => State;
  /** Checks the saved state before each step. One that does not fit faults its instance with `bad-state`. */
  state?: Schema<State>;
  /** Checks each message. One that does not fit is rejected with `bad-message`. */
  message?: Schema<Message>;
  /** Raise it when older code could not handle what the new code saves. The default is 1. */
  version?: number;
  /** Turns the state of version `from` into that of `from + 1`. */
  // biome-ignore lint/suspicious/noExplicitAny: the types of older states are usually gone from the code
  upgrade?: (from: number, state: any) => unknown;
  /** False keeps states and messages out of the journal. */
  journalData?: boolean;
  /** What it returns is the reply. */
  onMessage: (cx: MachineContext<State>, message: Message) => Reply | Promise<Reply>;
  onTimer?: (cx: MachineContext<State>, name: string) => unknown;
  /** Runs after `cx.runOn()`. The instance then goes idle, unless this calls `cx.runOn()` again. */
  onRun?: (cx: MachineContext<State>) => unknown;
  onChild?: (cx: MachineContext<State>, child: Child) => unknown;
  /** Runs when an operator cancels. The instance then ends as `canceled`. */
  onCancel?: (cx: MachineContext<State>, reason: string | undefined) => unknown;
}

export type Machine<State, Message, Reply> = Workflow<{
  input: Message;
  message: Message;
  reply: Saved<Reply>;
  result: unknown;
  state: Saved<State>;
}>;

/** Defines a state machine, for `host.add`. */
export function machine<State, Message, Reply>(
  name: string,
  options: MachineOptions<State, Message, Reply>,
): Machine<State, Message, Reply> {
  checkName("a state machine", name);
  const { version = 1 } = options;
  if (!Number.isInteger(version) || version < 1) throw new RangeError("version must be a whole number from 1 up");
  for (const needed of ["initial", "onMessage"] as const) {
    if (typeof options[needed] !== "function") throw new TypeError(`${name} needs a function \`${needed}\``);
  }
  return { name, kind: "machine", version, run: (lock) => runStep(lock, options, version) };
}
