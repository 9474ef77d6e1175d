// The process `wfms test-server`: the real engine, on a store in memory whose clock can jump.

import { type ChildProcessByStdio, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { WfmsError } from "../errors.js";

export interface Access {
  url: string;
  host_token: string;
  operator_token: string;
}

export class TestServer {
  readonly #child: ChildProcessByStdio<Writable, Readable, Readable>;
  readonly #lines: AsyncIterator<string>;
  readonly #closed: Promise<unknown>;
  #complaint = "";

  constructor(program = process.env.WFMS_BIN || "wfms") {
    this.#child = spawn(program, ["test-server"]);
    this.#closed = new Promise((resolve) => this.#child.on("close", resolve));
    this.#child.on("error", (error) => {
      this.#complaint = `${error.message}. Put the program wfms on PATH, or set WFMS_BIN.`;
    });
    this.#child.stderr.on("data", (text) => {
      this.#complaint = (this.#complaint + text).slice(-4000);
    });
    // A server that has gone is noticed by its silence.
    this.#child.stdin.on("error", () => {});
    this.#lines = createInterface(this.#child.stdout)[Symbol.asyncIterator]();
  }

  /** Its first line. */
  access(): Promise<Access> {
    return this.#read();
  }

  async command(line: string): Promise<void> {
    this.#child.stdin.write(`${line}\n`);
    const { error } = await this.#read<{ error?: string }>();
    if (error) throw new WfmsError("test-server", `${line}: ${error}`);
  }

  async stop(): Promise<void> {
    this.#child.stdin.end();
    await this.#closed;
  }

  async #read<T>(): Promise<T> {
    const line = await Promise.race([this.#lines.next(), this.#closed.then(() => undefined)]);
    if (line && !line.done) return JSON.parse(line.value);
    await this.#closed;
    throw new WfmsError(
      "test-server",
      `wfms test-server is not running: ${this.#complaint.trim() || "it was stopped"}`,
    );
  }
}
