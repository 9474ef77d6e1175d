// What a canceled procedure runs in place of its function.

import { Fault } from "../errors.js";
import type { Execution } from "./execution.js";

/** Undoes the finished steps, one at a time and last recorded first. */
export async function undoAll(execution: Execution): Promise<void> {
  const { ledger, undoable } = execution;
  const finished = [...ledger.results].filter(([name, { result }]) => name.startsWith("step:") && !result.error);
  for (const [name, { result }] of finished) {
    if (result.undo && !undoable.has(name) && !ledger.resultOf(undoName(name))) {
      throw new Fault("undo-unreachable", `${name} has an undo, but the procedure no longer gets to it`);
    }
  }
  for (const [name, { result }] of finished.reverse()) {
    const { undo, attempts, after, timeout } = undoable.get(name) ?? {};
    if (!undo) continue;
    await execution.step(undoName(name), { attempts, after, timeout, run: (step) => undo(result.value ?? null, step) });
  }
}

function undoName(step: string): string {
  return `undo:${step.slice("step:".length)}`;
}
