// Validation by any library that implements Standard Schema, such as Zod, Valibot or ArkType.

import { Fault, type Logger, Reject } from "./errors.js";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** A Standard Schema whose output is `T`. */
export interface Schema<T = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Verdict<T> | Promise<Verdict<T>>;
  };
}

/** Throws a `Reject` for a message and a `Fault` for a state. Viewers see those, so only the log gets the details. */
export async function validate<T>(
  what: "message" | "state",
  schema: Schema<T>,
  value: unknown,
  log: Pick<Logger, "warn">,
): Promise<T> {
  const verdict = await schema["~standard"].validate(value);
  if (!verdict.issues) return verdict.value;
  const issues = verdict.issues.slice(0, 5);
  log.warn(`the ${what} cannot be read: ${issues.map((issue) => `${placeOf(issue)}: ${issue.message}`).join("; ")}`);
  const message = `the ${what} does not fit its schema at ${[...new Set(issues.map(placeOf))].join(", ")}`;
  throw what === "message" ? new Reject("bad-message", message) : new Fault("bad-state", message);
}

function placeOf({ path = [] }: Issue): string {
  return path.map((part) => String(typeof part === "object" ? part.key : part)).join(".") || "the top level";
}
