import assert from "node:assert/strict";
import { test } from "node:test";
import { Fault, machine, Reject, Retry } from "wfms";
import { z } from "zod";
import { kitFor, quietHost } from "./support.js";

const order = machine("order", {
  initial: () => ({ paid: false, notes: [] as string[] }),
  message: z.object({ type: z.enum(["place", "pay"]) }),
  onMessage(cx, { type }) {
    cx.state.notes.push(`${type} ${cx.messageId}`);
    if (cx.state.paid) throw new Reject("paid", "it is paid already");
    if (type === "place") {
      cx.setTimer("remind", "3d");
      cx.setProperty("total", 120);
      cx.addKey("invoice:9");
      cx.waitingFor("payment");
    } else {
      cx.state.paid = true;
      cx.clearTimer("remind");
      cx.runOn();
    }
    return cx.state.notes.length;
  },
  onTimer: (cx, name) => cx.state.notes.push(name),
  onRun(cx) {
    if (cx.retries < 2) throw new Retry("no-van", "no van is free", { after: "1h", maxAttempts: 5 });
    cx.complete("shipped");
  },
  onCancel: (cx, reason) => cx.state.notes.push(`cancel ${reason}`),
});

function shop() {
  const host = quietHost();
  host.add(order);
  return host;
}

test("messages, a timer and retried work take an order to its result", async (t) => {
  const kit = await kitFor(t, shop());
  const it = await kit.start(order, "order:1", { type: "place" }, { id: "a" });
  const { properties, waiting_for } = await it.get();
  assert.deepEqual([properties, waiting_for], [{ total: 120 }, ["payment"]]);
  await kit.advance("4d");
  const reply: number = await kit.call(order, "invoice:9", { type: "pay" }, { id: "b" });
  assert.deepEqual([reply, await it.call({ type: "pay" }, { id: "b" })], [3, 3]);
  await kit.advance("119m");
  assert.equal(await it.status(), "active");
  await kit.advance("2m");
  assert.equal(await it.result(), "shipped");
  assert.deepEqual((await it.state()).notes, ["place a", "remind", "pay b"]);
});

test("a cancel runs its handler, and a result then says so", async (t) => {
  const it = await (await kitFor(t, shop())).start(order, "order:1", { type: "place" });
  await it.cancel("fraud");
  assert.equal((await it.state()).notes[1], "cancel fraud");
  await assert.rejects(it.result(), { code: "canceled" });
});

test("an unreadable message or state is named by its place, and not quoted", async (t) => {
  const host = quietHost();
  const quoting = z.string({ error: (issue) => `got ${issue.input}` });
  const card = z.object({ card: quoting });
  host.machine("safe", { initial: () => ({ card: "" }), state: card, message: card, onMessage: () => "fine" });
  const kit = await kitFor(t, host);
  const it = await kit.start("safe", "it", { card: "a" });
  await assert.rejects(it.call({ card: 4111 }), { code: "bad-message", message: /^\D*at card$/ });
  const [letter] = await kit.deadLetters();
  assert.deepEqual(letter?.message, { card: 4111 });
  await kit.discardDeadLetter(letter.id);
  assert.deepEqual(await kit.deadLetters(), []);
  await it.patch({ merge: { card: 4222 } });
  await assert.rejects(it.call({ card: "b" }), { code: "bad-state" });
  assert.match((await it.get()).fault?.message ?? "", /^\D*at card$/);
  assert.match(host.log.join(), /got 4222/);
});

test("older state is upgraded one version at a time", async (t) => {
  const version = (version: number, upgrade?: (from: number, state: number[]) => unknown) => {
    const host = quietHost();
    host.machine("list", { version, upgrade, initial: (): number[] => [], onMessage: (cx) => cx.state });
    return host;
  };
  const kit = await kitFor(t, version(1));
  const it = await kit.start("list", "it", "hello");
  await kit.deploy(version(3, (from, state) => [...state, from]));
  assert.deepEqual(await it.call("hello"), [1, 2]);
  assert.deepEqual([await it.call("hello"), (await it.get()).version], [[1, 2], 3]);
  await kit.deploy(version(4, () => undefined));
  await assert.rejects(it.call("hello"), { code: "upgrade-failed" });
});

test("a parent spawns children, is posted to by them, and hears of their ends", async (t) => {
  const host = quietHost();
  const quote = host.machine("quote", {
    initial: () => ({}),
    onMessage(cx, bank: string) {
      cx.postTo(cx.instance.parent as string, []);
      cx.post("tender", "copy", [], { start: true });
      cx.complete(bank.length);
    },
  });
  const tender = host.machine("tender", {
    initial: () => ({ messages: 0, sum: 0 }),
    onMessage(cx, banks: string[]) {
      cx.state.messages++;
      for (const bank of banks) cx.spawn(quote, bank, { key: bank });
    },
    onChild: (cx, child) => (cx.state.sum += child.result as number),
  });
  const kit = await kitFor(t, host);
  assert.deepEqual(await (await kit.start(tender, "it", ["ab", "cde"])).state(), { messages: 3, sum: 5 });
  assert.equal((await kit.instance(tender, "copy").state()).messages, 2);
});

test("journalData keeps states and messages out of the journal", async (t) => {
  const host = quietHost();
  host.machine("machine", { journalData: false, initial: () => ({ pin: "secret" }), onMessage: () => {} });
  host.procedure("procedure", { journalData: false }, (cx) => cx.step("a", () => "secret").then(() => {}));
  const kit = await kitFor(t, host);
  for (const workflow of ["machine", "procedure"]) {
    const journal = await (await kit.start(workflow, "it", "secret")).steps();
    assert.ok(journal.length > 0);
    assert.doesNotMatch(JSON.stringify(journal), /secret/);
  }
});

test("bad instances fault alone, among good ones", async (t) => {
  const cycle: Record<string, unknown> = {};
  cycle.self = cycle;
  const host = quietHost();
  host.machine("mixed", {
    initial: (): unknown => ({}),
    onMessage(cx, kind: string) {
      if (kind === "error") throw Object.create(null);
      if (kind === "own") throw new Fault("own", `\0\ud800${"long".repeat(1e6)}`);
      if (kind === "bad-state") cx.state = cycle;
      if (kind === "bad-property") cx.setProperty("rate", 1 / 0);
      if (kind === "bad-message") cx.post("mixed", "other", () => {});
      if (kind === "too-large") cx.state = "x".repeat(34 * 2 ** 20);
      if (kind === "invalid") cx.setTimer("t", "whenever");
      if (kind === "no-handler") cx.runOn();
      return kind === "bad-reply" ? Number.NaN : cx.state === undefined;
    },
  });
  const kit = await kitFor(t, host);
  const bad = ["error", "own", "bad-state", "bad-property", "bad-message", "too-large", "invalid", "no-handler"];
  const kinds = [...bad, "bad-reply", "good"];
  await kit.postAll(kinds.map((kind) => ({ workflow: "mixed", key: kind, message: kind, start: true })));
  for (const kind of kinds) {
    const { fault, status } = await kit.instance("mixed", kind).get();
    assert.equal(fault?.code ?? status, kind === "good" ? "idle" : kind);
  }
});
