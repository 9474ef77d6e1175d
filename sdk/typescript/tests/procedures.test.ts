// Steps, values and children, beyond the shared scenarios.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ChildError, Reject, Retry, StepError, type WfmsError } from "wfms";
import { z } from "zod";
import { kitFor, latch, never, quietHost, until } from "./support.js";

test("a step's value is its JSON round trip, in which integers keep every digit", async (t) => {
  const host = quietHost();
  const seen: unknown[] = [];
  const echo = host.procedure("echo", async (cx, big: bigint) => {
    const value = await cx.step("a", () => ({ at: new Date(0), next: big + 1n, float: 1e20, gone: undefined }));
    seen.push([value.at satisfies string, value.next, value.float, "gone" in value, await cx.step("b", () => {})]);
    await cx.sleep("pause", 3_600_000);
    return value.next;
  });
  const kit = await kitFor(t, host);
  const it = await kit.start(echo, "it", 2n ** 64n);
  await kit.advance("1h");
  assert.equal(await it.result(), 2n ** 64n + 1n);
  assert.deepEqual(seen, Array(2).fill(["1970-01-01T00:00:00.000Z", 2n ** 64n + 1n, 1e20, false, null]));
});

test("a value that JSON cannot hold faults, and names the place", async (t) => {
  const host = quietHost();
  host.procedure("step", (cx) => cx.step("a", () => ({ rates: [1, Number.NaN] }), { attempts: 3 }));
  host.procedure("result", () => new Map());
  host.procedure("huge", (cx) => cx.step("a", () => "x".repeat(34 * 2 ** 20)));
  const kit = await kitFor(t, host);
  const faultOf = async (workflow: string) => (await (await kit.start(workflow, "it", null)).get()).fault;
  assert.match(JSON.stringify(await faultOf("step")), /bad-result.*NaN at rates\.1/);
  assert.match(JSON.stringify(await faultOf("result")), /bad-result.*Map/);
  assert.equal((await faultOf("huge"))?.code, "too-large");
});

test("a Retry needs no policy, a Reject defies one, and attempts share an idempotency key", async (t) => {
  const host = quietHost();
  const attempts: [number, string][] = [];
  const patient = host.procedure("patient", async (cx) => {
    await cx.step("busy", ({ attempt, idempotencyKey }) => {
      if (attempts.push([attempt, idempotencyKey]) < 3) throw new Retry("busy", "later", { after: "1h" });
    });
    const refuse = () => Promise.reject(new Reject("no", "never"));
    return cx.step("no", refuse, { attempts: 9 }).catch((error) => error instanceof StepError && error.code);
  });
  const kit = await kitFor(t, host);
  const it = await kit.start(patient, "it", null);
  await assert.rejects(it.result(), { code: "timeout", message: /has not finished: ./ });
  await kit.advance("121m");
  assert.equal(await it.result(), "no");
  const key = `${await it.id()}/step:busy`;
  assert.deepEqual(
    attempts,
    [1, 2, 3].map((attempt) => [attempt, key]),
  );
});

test("a fault has the stack of the step that failed, in the journal and the log", async (t) => {
  const host = quietHost();
  function chargeTheCard(): never {
    throw new TypeError("no card");
  }
  host.procedure("pay", (cx) => cx.step("charge", chargeTheCard));
  const it = await (await kitFor(t, host)).start("pay", "it", null);
  const { fault } = await it.get();
  assert.deepEqual([fault?.code, fault?.message], ["error", 'step "charge": no card']);
  assert.match((await it.steps()).find((entry) => entry.status === "faulted")?.stack ?? "", /chargeTheCard/);
  assert.match(host.log.join("\n"), /is faulted.*chargeTheCard/s);
});

test("a step's signal says whether it timed out or lost a race", async (t) => {
  const host = quietHost();
  const reasons: string[] = [];
  const hang = ({ signal }: { signal: AbortSignal }) => {
    signal.addEventListener("abort", () => reasons.push((signal.reason as WfmsError).code));
    return never();
  };
  host.procedure("slow", async (cx) => {
    await cx.step("late", hang, { timeout: 10 }).catch(() => {});
    return cx.race(
      cx.step("loser", hang),
      cx.step("winner", () => 1),
    );
  });
  assert.equal(await (await (await kitFor(t, host)).start("slow", "it", null)).result(), 1);
  assert.deepEqual(reasons, ["timeout", "race-lost"]);
});

test("properties and keys are saved while a step runs, and an async schema is awaited", async (t) => {
  const host = quietHost();
  const { opened, open } = latch();
  const even = z.object({ n: z.number().refine((n) => new Promise((done) => setTimeout(done, 5, n % 2 === 0))) });
  host.procedure("found", { input: even }, async (cx) => {
    cx.setProperty("total", 900);
    cx.addKey("alias");
    await cx.step("slow", () => opened);
    return (await cx.receive("pay", { schema: even })).n;
  });
  const kit = await kitFor(t, host);
  await kit.client.start("found", "it", { n: 0 });
  await until(() => kit.count({ where: "total>100" }));
  open();
  await kit.postAll([1, 2].map((n) => ({ workflow: "found", key: "alias", message: { type: "pay", n } })));
  assert.equal(await kit.result("found", "it"), 2);
});

test("a child's result has its type, and a terminated child is an error", async (t) => {
  const host = quietHost();
  const length = host.procedure("length", (_, text: string) => text.length);
  const waiter = host.procedure("waiter", (cx) => cx.receive("never"));
  const parent = host.procedure("parent", async (cx) => {
    // @ts-expect-error: its input is a string
    () => cx.child("wrong", length, 1);
    const four: number = await cx.child("a", length, "four");
    const error = await cx.child("b", waiter, null, { key: "b" }).catch((error) => error);
    return [four, error instanceof ChildError && error.code];
  });
  const kit = await kitFor(t, host);
  const it = await kit.start(parent, "it", null);
  await kit.instance(waiter, "b").terminate();
  assert.deepEqual(await it.result(), [4, "child-terminated"]);
});

test("thousands of steps side by side keep to maxSteps, and are replayed in order", async (t) => {
  const host = quietHost({ maxSteps: 200 });
  const numbers = Array.from({ length: 2500 }, (_, number) => number);
  const orders: number[][] = [];
  let [running, most, calls] = [0, 0, 0];
  host.procedure("wide", async (cx) => {
    const order: number[] = [];
    const work = async (number: number) => {
      calls++;
      most = Math.max(most, ++running);
      await new Promise((done) => setTimeout(done, (number * 7) % 5));
      running--;
    };
    await Promise.all(numbers.map((number) => cx.step("one", () => work(number)).then(() => order.push(number))));
    orders.push(order);
    await cx.receive("go");
  });
  const it = await (await kitFor(t, host)).start("wide", "it", null);
  await it.post("go");
  assert.deepEqual([await it.status(), calls, most], ["completed", 2500, 200]);
  assert.deepEqual(orders[1], orders[0]);
});
