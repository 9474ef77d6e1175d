// A retry policy, as the engine takes it.

import { type Duration, timeText } from "./time.js";

export function retryPolicy(attempts: number | undefined, after: Duration | undefined) {
  return { max_attempts: attempts === Number.POSITIVE_INFINITY ? undefined : attempts, after: timeText(after) };
}

export function checkAttempts(attempts: number | undefined): void {
  if (attempts === undefined || attempts === Number.POSITIVE_INFINITY) return;
  if (!Number.isInteger(attempts) || attempts < 1) throw new RangeError("attempts must be a whole number from 1 up");
}
