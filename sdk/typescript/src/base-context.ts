// What the contexts of procedures and state machines share: the instance, and how it is found.

import type { Instance } from "./client/records.js";
import { type Encoded, encode, stringify } from "./json.js";

/** The properties and keys that have changed since the last save. */
export class Labels {
  readonly #savedProperties: Map<string, string>;
  readonly #properties = new Map<string, Encoded>();
  #savedKeys: readonly string[];
  #keys?: Set<string>;

  constructor({ properties, keys }: Instance) {
    this.#savedProperties = new Map(Object.entries(properties).map(([name, value]) => [name, stringify(value)]));
    this.#savedKeys = keys;
  }

  get changed(): boolean {
    return this.#properties.size > 0 || this.#keysChanged();
  }

  get keys(): Set<string> {
    this.#keys ??= new Set(this.#savedKeys);
    return this.#keys;
  }

  /** A procedure sets its properties again in every run, which must not look like news. */
  setProperty(name: string, value: unknown): void {
    const encoded = encode("property", value);
    if (encoded.text === (this.#savedProperties.get(name) ?? "null")) this.#properties.delete(name);
    else this.#properties.set(name, encoded);
  }

  /** The fields for a save. */
  take(): { properties?: object; keys?: readonly string[] } {
    const properties = this.#properties.size ? Object.fromEntries(this.#properties) : undefined;
    for (const [name, { text }] of this.#properties) this.#savedProperties.set(name, text);
    this.#properties.clear();
    const keys = this.#keysChanged() ? [...this.keys] : undefined;
    this.#savedKeys = keys ?? this.#savedKeys;
    return { properties, keys };
  }

  #keysChanged(): boolean {
    const keys = this.#keys;
    return !!keys && (keys.size !== this.#savedKeys.length || this.#savedKeys.some((key) => !keys.has(key)));
  }
}

export class BaseContext {
  /** The instance's id. */
  readonly id: string;
  /** The W3C `traceparent` for calls to other services, if the work is part of a trace. */
  readonly traceparent?: string;
  readonly #labels: Labels;

  constructor(id: string, labels: Labels, traceparent?: string) {
    this.id = id;
    this.traceparent = traceparent;
    this.#labels = labels;
  }

  /** Sets a value that operators can search and group by. Null removes it. */
  setProperty(name: string, value: unknown): void {
    this.#labels.setProperty(name, value);
  }

  clearProperty(name: string): void {
    this.#labels.setProperty(name, null);
  }

  /** Adds a key by which messages find the instance. If it names another one, this one faults with `key-taken`. */
  addKey(key: string): void {
    this.#labels.keys.add(key);
  }

  removeKey(key: string): void {
    this.#labels.keys.delete(key);
  }
}
