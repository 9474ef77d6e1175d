// The lease, the limit on steps, and hosts in processes of their own.

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { fileURLToPath } from "node:url";
import type { WfmsError } from "wfms";
import type { TestKit } from "wfms/testing";
import { cleanEnv, defer, kitFor, latch, launch, never, quietHost, until } from "./support.js";

function hostProcess(t: TestContext, { url, hostToken }: TestKit, lease = "10s") {
  const program = fileURLToPath(new URL("host-process.js", import.meta.url));
  return launch(t, process.execPath, [program, lease], cleanEnv({ WFMS_URL: url, WFMS_TOKEN: hostToken }));
}

const PLACE = { site: "default", path: "/" };

test("a step whose lock is lost is aborted, and its place comes free though it goes on", async (t) => {
  const host = quietHost({ maxSteps: 2 });
  const signals: AbortSignal[] = [];
  const hang = ({ signal }: { signal: AbortSignal }) => signals.push(signal) && never();
  host.procedure("procedure", (cx) => cx.step("hang", hang));
  host.machine("machine", { initial: () => ({}), onMessage: hang });
  host.procedure("quick", () => "done");
  const kit = await kitFor(t, host);
  const both = [await kit.client.start("procedure", "it", 1), await kit.client.start("machine", "it", 1)];
  await until(() => signals.length === 2);
  for (const it of both) await it.terminate();
  await until(() => signals.every((signal) => signal.aborted));
  for (const { reason } of signals) assert.equal((reason as WfmsError).code, "lock-lost");
  assert.equal(await (await kit.start("quick", "it", 1)).result(), "done");
});

test("no more than maxSteps instances run at once", async (t) => {
  const host = quietHost({ maxSteps: 3 });
  const { opened, open } = latch();
  let [running, most] = [0, 0];
  host.machine("m", {
    initial: () => ({}),
    async onMessage(cx) {
      most = Math.max(most, ++running);
      await opened;
      running--;
      cx.complete();
    },
  });
  const kit = await kitFor(t, host);
  await kit.client.postAll(
    Array.from({ length: 20 }, (_, n) => ({ workflow: "m", key: `${n}`, message: n, start: true })),
  );
  await until(async () => running >= 3 && (await kit.count()) === 20);
  open();
  await kit.settle();
  assert.deepEqual([most, await kit.count({ status: "completed" })], [3, 20]);
});

test("a suspend stops a procedure between two steps", async (t) => {
  const host = quietHost();
  let steps = 0;
  let isEnough = false;
  host.procedure("busy", async (cx) => {
    while (!(await cx.step("one", () => ++steps && isEnough)));
  });
  const kit = await kitFor(t, host);
  const it = await kit.client.start("busy", "it", 1);
  await until(() => steps > 3);
  await it.suspend();
  await until(async () => (await it.status()) === "suspended");
  isEnough = true;
  await it.resume();
  assert.equal(await it.result({ wait: "60s" }), null);
});

test("an instance that has killed two hosts runs with nothing beside it", async (t) => {
  const kit = await kitFor(t);
  await kit.client.start("killer", "suspect", "suspect", PLACE);
  for (const _ of ["once", "twice"]) assert.equal(await hostProcess(t, kit, "500ms").exited, null);

  const host = quietHost({ url: kit.url, token: kit.hostToken });
  const events: string[] = [];
  const { opened, open } = latch();
  host.machine("killer", {
    initial: () => ({}),
    async onMessage(_, name: string) {
      events.push(name);
      await opened;
      events.push(`${name} ends`);
    },
  });
  await host.start();
  defer(t, () => host.stop());
  defer(t, open);
  await until(() => events.length);
  await kit.client.start("killer", "other", "other");
  const witness = await kit.client.start("killer", "witness", "witness");
  await until(async () => (await kit.count()) === 3);
  // A command is applied by a pull, which would have brought the other's message too.
  await witness.terminate();
  await until(async () => (await witness.status()) === "terminated");
  open();
  await until(() => events.length >= 4);
  assert.deepEqual(events, ["suspect", "suspect ends", "other", "other ends"]);
});

test("a host that the store has forgotten registers again", async (t) => {
  const kit = await kitFor(t);
  const host = quietHost({ url: kit.url, token: kit.hostToken, lease: "1s" });
  host.procedure("p", () => "done");
  await host.start();
  defer(t, () => host.stop());
  await kit.crash({ settle: false });
  assert.equal(await (await kit.client.start("p", "it", 1)).result({ wait: "60s" }), "done");
  assert.match(host.log.join(), /registers again/);
});

test("the shutdown timeout aborts a step, which then runs again", async (t) => {
  const kit = await kitFor(t);
  const host = quietHost({ url: kit.url, token: kit.hostToken, shutdownTimeout: 10 });
  const signals: AbortSignal[] = [];
  host.procedure("p", (cx) => cx.step("a", ({ signal }) => (signals.push(signal) === 1 ? never() : "done")));
  await host.start();
  defer(t, () => host.stop());
  const it = await kit.client.start("p", "it", 1);
  await until(() => signals.length);
  await host.stop();
  assert.equal(signals[0]?.aborted, true);
  await host.start();
  assert.equal(await it.result({ wait: "60s" }), "done");
});

test("on SIGTERM the running step ends, no other starts, and the next host goes on", async (t) => {
  const kit = await kitFor(t);
  const first = hostProcess(t, kit);
  const it = await kit.client.start("draining", "it", 1, PLACE);
  await until(() => first.output.text.includes("first"));
  assert.equal(await first.end("SIGTERM"), 0);
  assert.equal(first.output.text, "first\ndrained\n");
  assert.equal((await it.get()).lock ?? null, null);
  const second = hostProcess(t, kit);
  assert.equal(await it.result({ wait: "60s" }), "done");
  assert.equal(await second.end("SIGINT"), 0);
  assert.equal(second.output.text, "second\ndrained\n");
});

test("an instance's error that nobody awaits spares the process, but the application's own does not", async (t) => {
  const kit = await kitFor(t);
  const host = hostProcess(t, kit);
  assert.equal(await (await kit.client.start("floating", "it", 1, PLACE)).result({ wait: "60s" }), "caught");
  assert.equal(await (await kit.client.start("careless", "it", 1)).result({ wait: "60s" }), null);
  assert.equal(await host.end("SIGUSR2"), 1);
  assert.match(host.output.text, /careless .*the step's own.*the application's own/s);
});

test("a mistake in setting up a host is named at once", async (t) => {
  const kit = await kitFor(t);
  const host = quietHost({ url: kit.url, token: kit.operatorToken });
  await assert.rejects(host.run(), /no workflows/);
  host.procedure("p", () => 1);
  assert.throws(() => host.procedure("p", () => 2), /named p already/);
  await assert.rejects(host.run(), { code: "forbidden" });
  assert.throws(() => quietHost({ maxSteps: 0 }), /maxSteps/);
  host.schedule("bad", { cron: "every day", workflow: "p" });
  await assert.rejects(kit.deploy(host), { code: "invalid" });
});
