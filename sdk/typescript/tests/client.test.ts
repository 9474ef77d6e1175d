import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { Client } from "wfms";
import { TestKit } from "wfms/testing";
import { defer, kitFor, quietHost, scratch } from "./support.js";

function echoing() {
  const host = quietHost();
  const echo = host.machine("echo", {
    initial: (): unknown => ({}),
    onMessage(cx, message) {
      cx.state = { message };
      return message;
    },
  });
  return { host, echo };
}

test("any JSON comes back as it was sent, and what is not JSON is refused", async (t) => {
  const { host, echo } = echoing();
  const it = await (await kitFor(t, host)).start(echo, "it", 0);
  const tricky = JSON.parse(
    '{"__proto__": 1, "text": "a\\" 12345678901234567890 \\\\", "fraction": 0.1234567890123456}',
  );
  for (const value of [null, -(2n ** 53n), 2 ** 53 - 1, 2 ** 60, [tricky, 10n ** 30n, [], {}]]) {
    assert.deepEqual(await it.call(value), value);
  }
  for (const value of [{ a: [Number.NEGATIVE_INFINITY] }, new Set(), new Date("never"), Symbol()]) {
    await assert.rejects(it.post(value), { code: "bad-message" });
  }
});

test("lists go through all pages, and counts agree", async (t) => {
  const { host, echo } = echoing();
  const kit = await kitFor(t, host);
  const keys = Array.from({ length: 210 }, (_, number) => `a&b ${number}`);
  assert.equal((await kit.postAll(keys.map((key) => ({ workflow: echo, key, message: 1, start: true })))).length, 210);
  await kit.instance(echo, "a&b 7").suspend();
  const listed = [];
  for await (const { keys } of kit.list({ created_after: new Date(0) })) listed.push(...keys);
  assert.deepEqual(listed.sort(), keys.sort());
  assert.deepEqual(await kit.countBy(["status"]), [
    { status: "idle", count: 209 },
    { status: "suspended", count: 1 },
  ]);
});

test("a post can be delayed, a call can time out or be aborted, and a rewind can be rehearsed", async (t) => {
  const { host, echo } = echoing();
  const kit = await kitFor(t, host);
  const it = kit.instance(await (await kit.start(echo, "it", "first")).id());
  await assert.rejects(it.call("second", { at: "1h", wait: 10 }), { code: "timeout" });
  await assert.rejects(it.result({ wait: "1h", signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  await kit.advance("1h");
  const to = (await it.steps()).find((entry) => entry.input === "first")?.number ?? 0;
  assert.equal((await it.rewind({ to }, { dryRun: true })).changes.length, 1);
  assert.deepEqual(await it.state(), { message: "second" });
  await it.rewind({ to });
  assert.deepEqual(await it.state(), { message: "first" });
  await assert.rejects(kit.instance(echo, "absent").get(), { code: "not-found" });
  await assert.rejects(kit.post("ecko", "it", 1), { message: /echo/ });
});

test("the development token is used for its own daemon and no other", async (t) => {
  const [kit, other, home] = [await kitFor(t), await kitFor(t), await scratch(t)];
  const before = process.env;
  defer(t, () => {
    process.env = before;
  });
  process.env = { XDG_STATE_HOME: home };
  assert.throws(() => new Client(), /run `wfms dev`, or set WFMS_TOKEN/);
  await mkdir(join(home, "wfms"));
  const access = { url: kit.url, host_token: kit.hostToken, operator_token: kit.operatorToken };
  await writeFile(join(home, "wfms", "dev.json"), JSON.stringify(access));
  assert.deepEqual([await new Client().count(), await new Client({ url: `${kit.url}/` }).count()], [0, 0]);
  assert.throws(() => new Client({ url: [kit.url, other.url] }), /no token for/);
  assert.throws(() => new Client({ url: "nowhere" }), /not a daemon's URL/);

  process.env = { WFMS_BIN: join(home, "absent") };
  await assert.rejects(TestKit.create(), /set WFMS_BIN/);
});
