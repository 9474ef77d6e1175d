// Durations and times, as the engine writes them.

/** Text such as `"500ms"`, `"90s"`, `"1h 30m"` or `"5d"`, or a number of milliseconds. */
export type Duration = string | number;

/** A duration from now by the store's clock, or a time. */
export type When = Duration | Date;

/** Node fires a longer timer at once. */
export const LONGEST_TIMER = 2 ** 31 - 1;

const UNITS: [RegExp, number][] = [
  [/^(ms|msec|millis)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
  [/^(w|weeks?)$/, 604_800_000],
];

/** For the engine, which checks text itself. */
export function timeText(when: When): string;
export function timeText(when: When | undefined): string | undefined;
export function timeText(when: When | undefined): string | undefined {
  if (when === undefined || typeof when === "string") return when;
  return when instanceof Date ? when.toISOString() : `${Math.ceil(milliseconds(when))}ms`;
}

/** For the waits that this process times itself. */
export function milliseconds(duration: Duration): number {
  const total = typeof duration === "string" ? sum(duration) : duration;
  if (Number.isFinite(total) && total >= 0) return total;
  throw new RangeError(`"${duration}" is not a duration: write "30s", "5d" or a number of milliseconds`);
}

function sum(text: string): number {
  let total = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?) *([a-z]+) */g, (_, count: string, unit: string) => {
    total += Number(count) * (UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
    return "";
  });
  return text && !rest ? total : Number.NaN;
}

/** Waits for a promise to settle, but no longer than this. Says whether it did. */
export async function within(limit: number, promise: Promise<unknown>): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const expired = new Promise<boolean>((resolve) => {
    timer = setTimeout(resolve, Math.min(limit, LONGEST_TIMER), false);
  });
  try {
    return await Promise.race([promise.then(() => true), expired]);
  } finally {
    clearTimeout(timer);
  }
}
