// JSON that keeps every digit of an integer, and refuses what it cannot hold.

import { randomUUID } from "node:crypto";
import { Fault } from "./errors.js";

export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

/** What a value of type `T` is after it has been saved and read back: a `Date` is a string, for example. */
export type Saved<T> = T extends Json
  ? T
  : T extends { toJSON(): infer Written }
    ? Written
    : T extends object
      ? { [Key in keyof T]: Saved<Exclude<T[Key], undefined>> | Extract<T[Key], undefined> }
      : unknown extends T
        ? T
        : null;

/** A value that has been written already, so that later changes to it do not count. */
export class Encoded {
  constructor(readonly text: string) {}
}

const LONG_NUMBER = /(?:^|[:,[\s])-?\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const BIGINT_MARK = randomUUID();
// Deeper than the engine allows, so a cycle ends here.
const MAX_DEPTH = 128;

/** Reads JSON. An integer that a `number` would round is a `bigint`. */
export function parse(text: string): unknown {
  if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${BIGINT_MARK}${token}"` : token,
  );
  if (marked.length === text.length) return JSON.parse(text);
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(BIGINT_MARK) ? BigInt(value.slice(BIGINT_MARK.length)) : value,
  );
}

/** Writes JSON. `undefined` is null, or left out of an object. */
export function stringify(value: unknown): string {
  return (isPlain(value, 0) ? JSON.stringify(value) : write(value, [])) ?? "null";
}

/** Writes a user's value. If JSON cannot hold it, the fault's code is `bad-` and `what`. */
export function encode(what: "state" | "message" | "reply" | "result" | "property", value: unknown): Encoded {
  try {
    return new Encoded(stringify(value));
  } catch (cause) {
    const why = cause instanceof Error ? cause.message : "it threw";
    throw new Fault(`bad-${what}`, `the ${what} cannot be written as JSON: ${why}`, { cause });
  }
}

/** Whether `JSON.stringify`, which is much faster than `write`, gets it right. */
function isPlain(value: unknown, depth: number): boolean {
  if (typeof value === "number") return Math.abs(value) <= Number.MAX_SAFE_INTEGER;
  if (typeof value !== "object") return typeof value === "string" || typeof value === "boolean" || value === undefined;
  if (value === null) return true;
  if (depth > MAX_DEPTH) return false;
  if (Array.isArray(value)) return value.every((item) => isPlain(item, depth + 1));
  if (Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const key in value) if (!isPlain((value as Record<string, unknown>)[key], depth + 1)) return false;
  return true;
}

function write(given: unknown, path: (string | number)[]): string | undefined {
  if (given instanceof Encoded) return given.text;
  const value = typeof given === "object" && given && "toJSON" in given ? callToJson(given, path) : given;
  switch (typeof value) {
    case "bigint":
      return String(value);
    case "number":
      if (!Number.isFinite(value)) throw unwritable(String(value), path);
      // With an exponent it is read back as a number, not as a bigint.
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
    case "function":
    case "symbol":
      throw unwritable(`a ${typeof value}`, path);
    case "object":
      return value === null ? "null" : writeObject(value, path);
    default:
      return JSON.stringify(value);
  }
}

function callToJson(value: { toJSON: unknown }, path: (string | number)[]): unknown {
  if (value instanceof Date && Number.isNaN(value.getTime())) throw unwritable("an invalid Date", path);
  return typeof value.toJSON === "function" ? value.toJSON() : value;
}

function writeObject(value: object, path: (string | number)[]): string {
  if (path.length > MAX_DEPTH) throw unwritable("a cycle, or too much nesting,", path.slice(0, 3));
  const isList = Array.isArray(value);
  // A Map, a Set, a Promise or a Response would silently become `{}`.
  const kind = isList ? "Object" : Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") throw unwritable(`an object of the kind ${kind}`, path);
  let text = "";
  for (const key of isList ? value.keys() : Object.keys(value)) {
    path.push(key);
    const item = write((value as Record<string, unknown>)[key], path);
    path.pop();
    if (isList) text += `${text && ","}${item ?? "null"}`;
    else if (item !== undefined) text += `${text && ","}${JSON.stringify(key)}:${item}`;
  }
  return isList ? `[${text}]` : `{${text}}`;
}

function unwritable(what: string, path: (string | number)[]): TypeError {
  return new TypeError(path.length ? `there is ${what} at ${path.join(".")}` : `it is ${what}`);
}
