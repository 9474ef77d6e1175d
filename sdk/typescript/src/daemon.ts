// One try at a request to one daemon. It ends by its deadline, and keeps the process alive until it has ended.

import { buildConnector, type Dispatcher, Pool } from "undici";
import { ApiError } from "./errors.js";

export interface Exchange {
  method: Dispatcher.HttpMethod;
  path: string;
  body?: string;
  /** Milliseconds from the connection to the end of the answer. A large body adds to it. */
  timeout?: number;
  signal?: AbortSignal;
}

export interface Answer {
  status: number;
  text: string;
}

/** Longer than the store may take to answer the daemon. */
export const CALL_TIMEOUT = 30_000;
const CONNECT_TIMEOUT = 5000;
// The slowest upload that the daemon accepts.
const BYTES_PER_MILLISECOND = 500;

/** The request got no answer. */
export class Unanswered extends ApiError {
  constructor(
    url: URL,
    readonly sent: boolean,
    cause: Error,
  ) {
    const why = cause.message || (cause as NodeJS.ErrnoException).code;
    super(503, "unavailable", `the daemon at ${url.origin} does not answer: ${why}`, { cause });
  }
}

export class Daemon {
  readonly #url: URL;
  readonly #prefix: string;
  readonly #headers: string[];
  readonly #pool: Pool;

  constructor(url: URL, token: string) {
    this.#url = url;
    this.#prefix = url.pathname.replace(/\/$/, "");
    this.#headers = ["authorization", `Bearer ${token}`, "content-type", "application/json"];
    this.#pool = new Pool(url.origin, { connect: pausedConnector(), headersTimeout: 0, bodyTimeout: 0 });
  }

  // `dispatch` makes no stream for the body, which would be most of the cost of a small call.
  send({ method, path, body, signal, timeout = CALL_TIMEOUT }: Exchange): Promise<Answer> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const chunks: Buffer[] = [];
      let status = 0;
      let isOver = false;
      let abortRequest: (() => void) | undefined;

      const finish = () => {
        isOver = true;
        clearTimeout(timer);
        signal?.removeEventListener("abort", onAbort);
      };
      const fail = (error: unknown) => {
        if (isOver) return;
        finish();
        reject(error);
        abortRequest?.();
      };
      const onAbort = () => fail(signal?.reason);
      const onError = (error: Error) => fail(new Unanswered(this.#url, abortRequest !== undefined, error));
      const expire = () => onError(new Error("its time is up"));
      let timer = setTimeout(expire, CONNECT_TIMEOUT);
      signal?.addEventListener("abort", onAbort);

      this.#pool.dispatch(
        { method, path: this.#prefix + path, body, headers: this.#headers },
        {
          onConnect(abort) {
            if (isOver) return abort();
            abortRequest = abort;
            clearTimeout(timer);
            timer = setTimeout(expire, timeout + Math.floor((body?.length ?? 0) / BYTES_PER_MILLISECOND));
          },
          onHeaders(code) {
            status = code;
            return true;
          },
          onData: (chunk) => chunks.push(chunk) > 0,
          onComplete() {
            finish();
            resolve({ status, text: String(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)) });
          },
          onError,
        },
      );
    });
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }
}

/**
 * undici listens to a new socket only once its parser has loaded, and loses the request if the socket has closed by
 * then. A paused socket does not notice its end until undici reads from it.
 */
function pausedConnector(): buildConnector.connector {
  const connect = buildConnector({ timeout: CONNECT_TIMEOUT });
  return (options, callback) =>
    connect(options, (...outcome) => {
      outcome[1]?.pause();
      callback(...outcome);
    });
}
