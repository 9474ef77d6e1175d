// Sends the saves that are ready together in one request.

import { type Daemons, hasCode, pause } from "../daemons.js";
import { ApiError, type Failure } from "../errors.js";

export interface Receipt {
  fence: number;
  procedure?: unknown;
}

interface Save {
  text: string;
  resolve(receipt: Receipt): void;
  reject(error: unknown): void;
}

const BODY_BYTES = 33 * 2 ** 20 - "[]".length;
// In UTF-16 units, each of which is up to three bytes. A larger save goes by itself.
const BATCH_LENGTH = 4 * 2 ** 20;
const BATCH_SAVES = 1000;
// With two, the host prepares one batch while the store commits the other, and one slow save does not hold up all.
const REQUESTS_AT_ONCE = 2;

export class Saves {
  readonly #daemons: Daemons;
  readonly #signal: AbortSignal;
  readonly #queue: Save[] = [];
  #senders = 0;
  #senderIsStarting = false;

  constructor(daemons: Daemons, signal: AbortSignal) {
    this.#daemons = daemons;
    this.#signal = signal;
  }

  /** Repeats the same bytes until a daemon says what became of them. */
  send(text: string): Promise<Receipt> {
    return new Promise((resolve, reject) => {
      if (text.length > BATCH_LENGTH && Buffer.byteLength(text) > BODY_BYTES) {
        throw new ApiError(413, "too-large", `the save is over ${BODY_BYTES} bytes`);
      }
      this.#enqueue({ text, resolve, reject });
    });
  }

  #enqueue(save: Save): void {
    this.#queue.push(save);
    if (this.#senderIsStarting || this.#senders >= REQUESTS_AT_ONCE) return;
    this.#senders++;
    this.#senderIsStarting = true;
    // The other steps that end in this turn of the event loop go along.
    setImmediate(async () => {
      this.#senderIsStarting = false;
      while (this.#queue.length) await this.#sendBatch(this.#takeBatch());
      this.#senders--;
    });
  }

  #takeBatch(): Save[] {
    let count = 0;
    let length = 0;
    for (const { text } of this.#queue) {
      length += text.length;
      if (count === BATCH_SAVES || (count > 0 && length > BATCH_LENGTH)) break;
      count++;
    }
    return this.#queue.splice(0, count);
  }

  async #sendBatch(batch: Save[]): Promise<void> {
    try {
      const answers = await this.#daemons.call<(Receipt | { error: Failure })[]>({
        method: "POST",
        path: "/v1/saves",
        body: `[${batch.map((save) => save.text).join(",")}]`,
        patience: Number.POSITIVE_INFINITY,
        signal: this.#signal,
      });
      for (const [index, save] of batch.entries()) this.#conclude(save, answers[index] as Receipt | { error: Failure });
    } catch (error) {
      if (batch.length > 1 && hasCode(error, "invalid", "too-large", "http-413")) {
        // One bad save, or a proxy's limit on the body, must not fail the others.
        for (const save of batch) await this.#sendBatch([save]);
      } else {
        for (const save of batch) save.reject(error);
      }
    }
  }

  #conclude(save: Save, answer: Receipt | { error: Failure }): void {
    if (!("error" in answer)) save.resolve(answer);
    else if (answer.error.code === "unavailable") void pause(250, this.#signal).then(() => this.#enqueue(save));
    else save.reject(new ApiError(409, answer.error.code, answer.error.message));
  }
}
