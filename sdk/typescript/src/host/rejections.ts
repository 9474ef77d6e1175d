// Keeps a recorded error from ending the process as an unhandled rejection.
//
// Asks never count as unhandled. But in `const a = first(), b = second(); await a; await b`, the promise of the async
// function `second` may fail before anybody awaits it, and only a listener on the process hears of that.

import { ChildError, StepError } from "../errors.js";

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
  // Any other is the application's, and ends the process if it would have without this listener.
  const flags = `${process.env.NODE_OPTIONS} ${process.execArgv.join(" ")}`;
  if (process.listenerCount("unhandledRejection") === 1 && !/unhandled-rejections[= ](warn|none)/.test(flags)) {
    throw reason;
  }
}
