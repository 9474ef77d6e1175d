// What the tests share: a kit, real daemons, child processes, and ways to wait.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client, Host, type HostOptions } from "wfms";
import { TestKit } from "wfms/testing";

export const WFMS = process.env.WFMS_BIN || "wfms";
export const execute = promisify(execFile);

const cleanups = new WeakMap<TestContext, (() => unknown)[]>();

/** Cleanups run last first, so that a host stops before its daemon. */
export function defer(t: TestContext, cleanup: () => unknown): void {
  if (!cleanups.has(t)) {
    cleanups.set(t, []);
    t.after(async () => {
      for (const each of cleanups.get(t) ?? []) await each();
    });
  }
  cleanups.get(t)?.unshift(cleanup);
}

/** A host that keeps its log to itself. */
export function quietHost(options: HostOptions = {}): Host & { log: string[] } {
  const log: string[] = [];
  const note = (line: string) => void log.push(line);
  return Object.assign(new Host({ logger: { warn: note, error: note }, ...options }), { log });
}

export async function kitFor(t: TestContext, ...hosts: Host[]): Promise<TestKit> {
  const kit = await TestKit.create(...hosts);
  defer(t, () => kit.stop());
  return kit;
}

export async function until(condition: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(10)) {
    if (Date.now() > deadline) throw new Error(`this never came true: ${condition}`);
  }
}

export const never = () => new Promise<never>(() => {});

/** A promise that the test resolves. */
export function latch(): { opened: Promise<void>; open(): void } {
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { opened, open };
}

export async function scratch(t: TestContext): Promise<string> {
  const directory = await mkdtemp(join(tmpdir(), "wfms-test-"));
  defer(t, () => rm(directory, { recursive: true, force: true }));
  return directory;
}

/** Returns the server's URL. */
export async function listen(t: TestContext, server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => server.close());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function freeAddress(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

/** This process's environment without anything that leads to a daemon or a store of the developer's. */
export function cleanEnv(more: Record<string, string> = {}): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => !/^(WFMS_|OTEL_|NODE_TEST)/.test(name));
  return { ...Object.fromEntries(kept), ...more };
}

export function launch(t: TestContext, program: string, args: string[], env: NodeJS.ProcessEnv, cwd?: string) {
  const child = spawn(program, args, { env, cwd });
  const output = { text: "" };
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output.text += text));
  const exited = once(child, "close").then(([code]) => code as number | null);
  const end = (signal: NodeJS.Signals = "SIGKILL") => {
    child.kill(signal);
    return exited;
  };
  defer(t, end);
  return { output, exited, end };
}

/** A SQLite store with tokens, on which daemons can be started. */
export async function farm(t: TestContext, settings = "") {
  const directory = await scratch(t);
  const config = join(directory, "wfms.toml");
  await writeFile(config, `[store]\nurl = "sqlite:${join(directory, "store.db")}"\n${settings}`);
  const env = cleanEnv({ WFMS_CONFIG: config });
  const token = async (role: string) =>
    (await execute(WFMS, ["token", "create", role, "--role", role], { env })).stdout.trim();
  const [hostToken, operatorToken] = [await token("host"), await token("operator")];
  return {
    hostToken,
    operatorToken,
    async serve(given?: string) {
      const address = given ?? (await freeAddress());
      const url = `http://${address}`;
      const daemon = launch(t, WFMS, ["serve"], { ...env, WFMS_API__LISTEN: address });
      const client = new Client({ url, token: operatorToken });
      await client.count();
      return { ...daemon, address, url, client };
    },
  };
}
