// Procedures run on native promises, with all that JavaScript lets one do to those.

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type { ProcedureContext } from "wfms";
import { kitFor, latch, never, quietHost, until } from "./support.js";

type Body = (cx: ProcedureContext) => unknown;

async function started(t: TestContext, body: Body) {
  const host = quietHost();
  host.procedure("p", body);
  const kit = await kitFor(t, host);
  return { host, kit, it: await kit.start("p", "it", null) };
}

test("Promise.all runs steps, receives and async functions side by side", async (t) => {
  const { opened, open } = latch();
  const { kit, it } = await started(t, (cx) => {
    const later = async () => (await cx.receive("go")) && cx.step("c", () => "c");
    return Promise.all([cx.step("a", () => opened.then(() => "a")), cx.step("b", open), later()]);
  });
  await kit.crash();
  await it.post("go");
  assert.deepEqual(await it.result(), ["a", null, "c"]);
});

test("a loser is stopped also in what it asks for later, and in races within it", async (t) => {
  const calls: string[] = [];
  const { kit, it } = await started(t, async (cx) => {
    const note = (name: string) => cx.step(name, () => calls.push(name));
    const shared = cx.sleep("shared", "1h");
    const winner = await cx.race(
      cx.receive("yes").then(() => "won"),
      cx.receive("no").then(() => note("then")),
      cx.all(cx.receive("no"), () => cx.race(cx.receive("no"), () => cx.receive("no"))),
      async () => {
        await shared;
        await note("after the shared sleep");
      },
    );
    await shared;
    return [winner, await cx.receive("no")];
  });
  await it.post("yes");
  await it.post("no");
  await kit.advance("1h");
  assert.deepEqual([await it.result(), calls], [["won", "no"], []]);
});

test("a receive that loses to a step takes no message", async (t) => {
  const { opened, open } = latch();
  const host = quietHost();
  host.procedure("p", async (cx) => {
    const first = await cx.race(
      cx.receive("pay"),
      cx.step("slow", () => opened.then(() => "step")),
    );
    return [first, await cx.receive("pay", { timeout: "1h" })];
  });
  const kit = await kitFor(t, host);
  const it = await kit.client.start("p", "it", null);
  await until(() => kit.count({ waiting_for: "pay" }));
  await it.post("pay");
  open();
  await kit.advance("2h");
  // Either may win, but the message is received exactly once.
  assert.equal(((await it.result()) as unknown[]).filter((value) => value === "pay").length, 1);
});

test("steps and posts that nobody awaits are still made, and their errors harm nothing", async (t) => {
  const calls: string[] = [];
  const { kit, it } = await started(t, async (cx) => {
    const failing = cx.step("failing", () => Promise.reject(new Error("early")));
    void failing.then(() => calls.push("never"));
    await cx.step("slow", () => sleep(20));
    void cx.step("last", () => calls.push("last"));
    void cx.post("p", "absent", "hello", { expiresAfter: "1s" });
    return failing.catch(() => "caught");
  });
  await kit.advance("1m");
  assert.deepEqual([await it.result(), calls, (await kit.deadLetters()).length], ["caught", ["last"], 1]);
});

test("a function that is parked does not run its finally block", async (t) => {
  const calls: string[] = [];
  const { it } = await started(t, async (cx) => {
    try {
      await cx.receive("go").finally(() => calls.push("ask"));
    } finally {
      await cx.step("tidy", () => calls.push("block"));
    }
  });
  assert.deepEqual([...calls], []);
  await it.post("go");
  assert.deepEqual(calls, ["ask", "block"]);
});

const mistakes: [string, RegExp, Body][] = [
  ["a timer outside a step", /after step:a.*cx\.step/, (cx) => cx.step("a", () => 1).then(() => sleep(5))],
  ["a promise that never ends", /at its start.*cx\.step/, never],
  ["a foreign promise while an ask is open", /cx\.step/, (cx) => [cx.receive("open"), never()][1]],
  [
    "a foreign promise beside a running step",
    /woken by something/,
    (cx) => {
      const { opened, open } = latch();
      return Promise.all([cx.step("a", open), opened.then(() => cx.step("b", () => 1))]);
    },
  ],
  ["a step within a step", /within a step/, (cx) => cx.step("a", () => cx.step("b", () => 1))],
  ["a receive in Promise.race", /use cx\.race/, (cx) => Promise.race([cx.receive("a"), cx.sleep("b", "1h")])],
  ["a mapped receive in Promise.any", /use cx\.race/, (cx) => Promise.any([cx.receive("a").then(String)])],
  // @ts-expect-error: a promise is no branch
  ["a plain promise in cx.race", /pass `\(\) => work\(\)`/, (cx) => cx.race(cx.receive("a"), never())],
  [
    "a loser in a second race",
    /receive:a has lost a race/,
    async (cx) => {
      const message = cx.receive("a");
      const tick = () => cx.step("tick", () => 1);
      for (;;) await cx.race(message, tick);
    },
  ],
  ["a timeout that is no duration", /"soon" is not a duration/, (cx) => cx.step("a", () => 1, { timeout: "soon" })],
];

for (const [mistake, advice, body] of mistakes) {
  test(`${mistake} faults with advice`, async (t) => {
    const { it } = await started(t, body);
    assert.match((await it.get()).fault?.message ?? "no fault", advice);
  });
}

test("a foreign promise beside a wait is logged, and faults once it is all that is left", async (t) => {
  const gates: ReturnType<typeof latch>[] = [];
  const { host, it } = await started(t, (cx) => {
    const gate = latch();
    gates.push(gate);
    return Promise.all([cx.receive("go"), gate.opened.then(() => cx.step("a", () => 1))]);
  });
  gates[0]?.open();
  await until(() => /not from cx/.test(host.log.join()));
  await it.post("go");
  assert.equal((await it.get()).fault?.code, "bad-await");
});
