import assert from "node:assert/strict";
import { test } from "node:test";
import type { Workflow } from "wfms";
import { fromXState } from "wfms/xstate";
import { assign, cancel, createMachine, fromPromise, raise, setup, spawnChild } from "xstate";
import { kitFor, quietHost } from "./support.js";

function hostOf(...workflows: Workflow[]) {
  const host = quietHost();
  for (const workflow of workflows) host.add(workflow);
  return host;
}

const order = setup({
  types: {
    input: {} as { total: number },
    context: {} as { total: number; reminders: number },
    events: {} as { type: "pay" | "hold" | "release" | "wfms.cancel" },
    output: {} as number,
  },
  actions: { note: (_, _what: string) => {} },
}).createMachine({
  context: ({ input }) => ({ total: input.total, reminders: 0 }),
  output: ({ context }) => context.total,
  initial: "live",
  on: { "wfms.cancel": { actions: { type: "note", params: "canceled" } } },
  states: {
    live: {
      initial: "new",
      on: { hold: "held", pay: "paid" },
      states: {
        new: { after: { 86400000: "late" } },
        late: { entry: [assign({ reminders: ({ context }) => context.reminders + 1 })] },
        last: { type: "history" },
      },
    },
    held: { on: { release: "live.last" } },
    paid: { type: "final", entry: { type: "note", params: "paid" } },
  },
});

test("delays are durable, history is kept, actions run, and a final state completes", async (t) => {
  const notes: string[] = [];
  const workflow = fromXState("order", order, {
    provide: (cx) => ({ actions: { note: async (_, what) => void notes.push(`${what} ${cx.instance.keys}`) } }),
  });
  const kit = await kitFor(t, hostOf(workflow));
  const [it, other] = [await kit.start(workflow, "a", { total: 5 }), await kit.start(workflow, "b", { total: 1 })];
  await other.call({ type: "hold" });
  assert.deepEqual((await other.get()).timers, {});
  await other.cancel();
  await kit.crash();
  await kit.advance("1d");
  assert.deepEqual(await it.call({ type: "hold" }), { value: "held", context: { total: 5, reminders: 1 } });
  assert.deepEqual((await it.call({ type: "release" })).value, { live: "late" });
  await assert.rejects(it.call({ type: "release" }), { code: "unhandled" });
  await assert.rejects(it.call({ type: "wfms.cancel" }), { code: "bad-message" });
  await it.post({ type: "pay" });
  assert.deepEqual([await it.result(), notes], [5, ["canceled b", "paid a"]]);
});

test("a delayed raise keeps its event, and can be canceled", async (t) => {
  const logic = createMachine({
    types: { events: {} as { type: "go" } | { type: "add"; n: number } },
    context: { sum: 0 },
    on: {
      go: {
        actions: [
          raise({ type: "add", n: 1 }, { delay: 60_000 }),
          raise({ type: "add", n: 2 }, { delay: 60_000 }),
          raise({ type: "add", n: 4 }, { delay: 60_000, id: "four" }),
          cancel("four"),
          raise({ type: "add", n: 8 }),
        ],
      },
      add: { actions: assign({ sum: ({ context, event }) => context.sum + event.n }) },
    },
  });
  const workflow = fromXState("sum", logic);
  const kit = await kitFor(t, hostOf(workflow));
  const it = await kit.start(workflow, "it", { type: "go" });
  assert.equal((await it.state()).context.sum, 8);
  await kit.advance("2m");
  assert.equal((await it.state()).context.sum, 11);
});

test("an old snapshot faults only its instance, and an upgrade mends it", async (t) => {
  const named = (state: string) => createMachine({ initial: state, states: { [state]: { on: { ping: state } } } });
  const kit = await kitFor(t, hostOf(fromXState("m", named("old"))));
  const it = await kit.start("m", "old", null);
  await kit.deploy(hostOf(fromXState("m", named("new"))));
  await assert.rejects(it.call({ type: "ping" }), { code: "bad-state" });
  assert.deepEqual(await kit.call("m", "new", { type: "ping" }, { start: true }), { value: "new", context: {} });
  const upgrade = (_: number, snapshot: object) => ({ ...snapshot, value: "new" });
  await kit.deploy(hostOf(fromXState("m", named("new"), { version: 2, upgrade })));
  await it.resume();
  assert.equal(await it.status(), "idle");
});

test("other actors are refused", async (t) => {
  const actor = fromPromise(async () => 1);
  assert.throws(() => fromXState("m", createMachine({ invoke: { src: actor } })), /has an invoke/);
  const kit = await kitFor(t, hostOf(fromXState("m", createMachine({ entry: spawnChild(actor) }))));
  await assert.rejects(kit.call("m", "it", null, { start: true }), { code: "unsupported" });
});
