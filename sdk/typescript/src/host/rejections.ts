// Keeps a promise that one instance's code leaves rejected from ending the process.
//
// Asks never count as unhandled. But in `const a = first(), b = second(); await a; await b`, the promise of the async
// function `second` may fail before anybody awaits it, and only a listener on the process hears of that.

import { AsyncLocalStorage } from "node:async_hooks";
import { inspect } from "node:util";
import { ChildError, StepError } from "../errors.js";
import type { Lock } from "./lock.js";

/** Node calls the listener in the context in which the promise was made. */
export const runningUnder = new AsyncLocalStorage<Lock>();

const guards = new Set<object>();

/** Listens until the function that it returns is called. */
export function guardRejections(): () => void {
  const guard = {};
  if (guards.size === 0) process.on("unhandledRejection", onUnhandled);
  guards.add(guard);
  return () => {
    if (guards.delete(guard) && guards.size === 0) process.off("unhandledRejection", onUnhandled);
  };
}

function onUnhandled(reason: unknown): void {
  if (reason instanceof StepError || reason instanceof ChildError) return;
  const lock = runningUnder.getStore();
  if (lock) {
    lock.error(`a promise failed that nothing awaits: ${inspect(reason)}`);
    return;
  }
  // Any other is the application's, and ends the process if it would have without this listener.
  const flags = `${process.env.NODE_OPTIONS} ${process.execArgv.join(" ")}`;
  if (process.listenerCount("unhandledRejection") === 1 && !/unhandled-rejections[= ](warn|none)/.test(flags)) {
    throw reason;
  }
}
