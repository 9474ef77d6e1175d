import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { type TestContext, test } from "node:test";
import { TestKit } from "wfms/testing";
import { ledger, outages } from "./bank.js";
import { host, loan, portfolio } from "./loan.js";
import { webhook } from "./webhook.js";

const APPROVAL = { type: "decision", approved: true };

async function open(t: TestContext): Promise<TestKit> {
  ledger.length = 0;
  outages.clear();
  const kit = await TestKit.create(host);
  t.after(() => kit.stop());
  return kit;
}

const apply = (kit: TestKit, amount = 900) => kit.start(loan, "loan:7", { id: "7", amount });
const entries = (service: string) => ledger.filter((entry) => entry.startsWith(service));

test("a loan that fails a check is declined", async (t) => {
  const application = await apply(await open(t), 90_000);
  assert.equal(await application.result(), "declined");
});

test("a loan that an officer turns down is declined, and nothing is paid", async (t) => {
  const application = await apply(await open(t));
  await application.post({ type: "decision", approved: false });
  assert.equal(await application.result(), "declined");
  assert.deepEqual(entries("pay"), []);
});

test("a check is tried again, and the others are not", async (t) => {
  const kit = await open(t);
  outages.add("fraud");
  const application = await apply(kit);
  outages.clear();
  await kit.advance("1m");
  assert.deepEqual((await application.get()).waiting_for, ["decision"]);
  assert.deepEqual([entries("credit"), entries("fraud")], [["credit 7"], ["fraud 7"]]);
});

test("without a decision there is a reminder each day, and after five days it expires", async (t) => {
  const kit = await open(t);
  const application = await apply(kit);
  await kit.advance("4d 12h");
  assert.equal(entries("remind").length, 4);
  await kit.crash();
  await kit.advance("1d");
  assert.equal(await application.result(), "expired");
});

test("payments count once, though they come early, twice and during a suspension", async (t) => {
  const kit = await open(t);
  const server = createServer(webhook(kit)).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const send = async (event: object) => (await fetch(url, { method: "POST", body: JSON.stringify(event) })).status;

  assert.equal(await send({ id: "evt_0", loan: "7" }), 400);
  assert.equal(await send({ id: "evt_1", loan: "7", amount: 500 }), 202);
  const application = await apply(kit);
  await application.post(APPROVAL);
  assert.equal(await send({ id: "evt_1", loan: "7", amount: 500 }), 202);
  assert.equal(await application.status(), "idle");
  await application.suspend();
  assert.equal(await send({ id: "evt_2", loan: "7", amount: 400 }), 202);
  await application.resume();
  assert.equal(await application.result(), "repaid");
  assert.deepEqual(entries("pay"), ["pay 7 900"]);
});

test("a cancel after the payout refunds it", async (t) => {
  const application = await apply(await open(t));
  await application.post(APPROVAL);
  await application.cancel();
  assert.equal(await application.status(), "canceled");
  assert.deepEqual(entries("refund"), ["refund 7 900"]);
});

test("interest accrues every night at two in Prague", async (t) => {
  const kit = await open(t);
  await kit.advance("3d");
  const hours: string[] = [];
  for await (const { created_at } of kit.list({ workflow: "nightly", status: "completed" })) {
    hours.push(new Date(created_at).toLocaleString("en-GB", { timeZone: "Europe/Prague", hour: "2-digit" }));
  }
  assert.equal(entries("interest").length, hours.length);
  // On the night that the clocks go forward there is no two o'clock.
  assert.ok(hours.filter((hour) => hour === "02").length >= 2, String(hours));
});

test("a portfolio counts the results of its 200 loans", async (t) => {
  const kit = await open(t);
  const all = await kit.start(portfolio, "portfolio:p", { id: "p", amount: 100 });
  const to = (number: number, message: object) => ({ workflow: loan, key: `loan:p-${number}`, message });
  const refusals = Array.from({ length: 197 }, (_, number) => to(number + 3, { type: "decision", approved: false }));
  await kit.postAll([to(0, APPROVAL), to(0, { type: "payment", amount: 100 }), ...refusals]);
  await kit.advance("6d");
  assert.deepEqual(await all.result(), { declined: 197, expired: 2, repaid: 1 });
});
