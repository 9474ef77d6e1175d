// Tests workflows on the real engine, with a clock that jumps and hosts that crash on demand.

import { Client } from "../client/client.js";
import { type Connection, findConnection } from "../connection.js";
import { type Host, PLAN } from "../host/host.js";
import { Session } from "../host/session.js";
import { type Duration, timeText } from "../time.js";
import { type Access, TestServer } from "./server.js";

// A host learns of a command for a running step from a renewal, and a test should not wait long for that.
const RENEW_EVERY = 100;

/**
 * A client whose every change is followed by `settle`, also those made through its handles.
 * `result` does not wait: it throws if the instance has not finished, and says why.
 */
export class TestKit extends Client implements AsyncDisposable {
  /** An ordinary client, which does not settle. Use it while a step is meant to be running. */
  readonly client: Client;
  /** For code under test that makes a client or a host of its own. */
  readonly url: string;
  readonly operatorToken: string;
  readonly hostToken: string;
  readonly #server: TestServer;
  readonly #connection: Connection;
  #hosts: Host[] = [];
  #sessions: Session[] = [];

  private constructor(server: TestServer, { url, host_token, operator_token }: Access) {
    const options = { url, token: operator_token, retryFor: 0 };
    super(options, { afterWrite: () => server.command("settle"), resultWait: 0 });
    this.client = new Client(options);
    this.url = url;
    this.operatorToken = operator_token;
    this.hostToken = host_token;
    this.#server = server;
    this.#connection = findConnection({ url, token: host_token }, "host");
  }

  /** Starts an engine of its own, and has the hosts pull from it, whatever their URL and token. */
  static async create(...hosts: Host[]): Promise<TestKit> {
    const server = new TestServer();
    const kit = new TestKit(server, await server.access());
    try {
      await kit.#launch(hosts);
    } catch (error) {
      await kit.stop();
      throw error;
    }
    return kit;
  }

  /** Waits until nothing is left to do at the present time. */
  settle(): Promise<void> {
    return this.#server.command("settle");
  }

  /** Moves the store's clock, running timers, retries, delayed posts and schedules in order. */
  advance(duration: Duration): Promise<void> {
    return this.#server.command(`advance ${timeText(duration).replace(/\s+/g, " ")}`);
  }

  /** Kills the hosts in mid-step, and starts them again. */
  async crash({ settle = true } = {}): Promise<void> {
    await this.#abort();
    await this.#server.command("crash");
    await this.#launch(this.#hosts);
    if (settle) await this.settle();
  }

  /** Stops the hosts in good order, and starts these in their place. */
  async deploy(...hosts: Host[]): Promise<void> {
    await Promise.all(this.#sessions.splice(0).map((session) => session.stop()));
    await this.#launch(hosts);
    await this.settle();
  }

  /** Ends the hosts and the engine. */
  async stop(): Promise<void> {
    await this.#abort();
    await this.#server.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #launch(hosts: Host[]): Promise<void> {
    this.#hosts = hosts;
    for (const host of hosts) {
      const session = new Session(host[PLAN]({ pulls: true, renewEvery: RENEW_EVERY }), this.#connection);
      this.#sessions.push(session);
      await session.start();
    }
  }

  async #abort(): Promise<void> {
    await Promise.all(this.#sessions.splice(0).map((session) => session.abort()));
  }
}
