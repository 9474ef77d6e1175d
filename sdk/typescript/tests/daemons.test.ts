// Hosts and clients against real daemons, which push, die and lose answers.

import assert from "node:assert/strict";
import { createServer, request } from "node:http";
import { createServer as createTcpServer } from "node:net";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { Client, type Host, Reject } from "wfms";
import { cleanEnv, defer, farm, kitFor, launch, listen, quietHost, until } from "./support.js";

function addCounter(host: Host) {
  return host.machine("counter", { initial: () => ({ count: 0 }), onMessage: (cx) => ++cx.state.count });
}

test("a pushed host gets messages, timers, procedures and commands", async (t) => {
  let host: Host | undefined;
  const server = createServer((request, response) => host?.handler(request, response));
  const site = await listen(t, server);
  const { hostToken, serve } = await farm(t, `[[site]]\nname = "shop"\nurl = "${site}/base"\n`);
  const { url, client } = await serve();
  host = quietHost({ url, token: hostToken, site: "shop", path: "/my orders", pull: false });
  const undone: unknown[] = [];
  host.machine("bell", {
    initial: () => ({}),
    onMessage(cx, delay: string) {
      if (delay === "never") throw new Reject("no-delay", "give a delay");
      cx.setTimer("ring", delay);
    },
    onTimer: (cx) => cx.complete("rung"),
  });
  host.procedure("saga", async (cx) => {
    await cx.step("book", () => 7, { undo: (value) => undone.push(value) });
    await cx.receive("never");
  });
  const probe = async (path = "/base/my%20orders/_control") => (await fetch(site + path)).status;
  assert.equal(await probe(), 503);
  await host.start();
  defer(t, () => host.stop());
  assert.deepEqual([await probe(), await probe("/base/other/_control")], [204, 404]);

  assert.equal(await (await client.start("bell", "soon", "10ms")).result({ wait: "60s" }), "rung");
  const late = await client.start("bell", "late", "1d");
  await assert.rejects(late.call("never"), { code: "no-delay" });
  const saga = await client.start("saga", "it", null);
  await until(() => client.count({ waiting_for: "never" }));
  for (const it of [late, saga]) {
    await it.cancel();
    await assert.rejects(it.result({ wait: "60s" }), { code: "canceled" });
  }
  assert.deepEqual(undone, [7]);

  const absent = "01940000-0000-7000-8000-000000000000";
  const answer = await fetch(`${site}/base/my%20orders/_control/${absent}/run`, { method: "POST" });
  assert.match(await answer.text(), new RegExp(`"not-found".*${absent}`));
});

test("under load, a daemon's restart and then its loss cost no message and repeat none", async (t) => {
  const { hostToken, operatorToken, serve } = await farm(t);
  const [first, second] = [await serve(), await serve()];
  await second.end();
  const url = `${first.url}, ${second.url}`;
  const host = quietHost({ url, token: hostToken, lease: "2s" });
  const counter = addCounter(host);
  const sum = host.procedure("sum", async (cx) => (await cx.step("a", () => 1)) + (await cx.step("a", () => 2)));
  await host.start();
  defer(t, () => host.stop());

  const client = new Client({ url, token: operatorToken, retryFor: "60s" });
  let rounds = 0;
  let isOver = false;
  const load = Promise.all(
    ["a", "b", "c", "d"].map(async (key) => {
      for (let count = 1; !isOver; count++, rounds++) {
        assert.equal(await client.call(counter, key, "add", { start: true, wait: "60s" }), count);
        assert.equal(await (await client.start(sum, `${key}${count}`, null)).result({ wait: "60s" }), 3);
      }
    }),
  );
  const moreRounds = (from = rounds) => Promise.race([load, until(() => rounds >= from + 12)]);
  try {
    await moreRounds();
    await first.end();
    const again = await serve(first.address);
    await moreRounds();
    await serve(second.address);
    await again.end();
    await moreRounds();
  } finally {
    isOver = true;
  }
  await load;
  assert.deepEqual(await client.deadLetters(), []);
});

test("after a lost answer, posts and saves are repeated with the same bytes, and commands are not", async (t) => {
  const kit = await kitFor(t);
  const bodies: string[] = [];
  const proxy = createServer(async (incoming, response) => {
    let body = "";
    for await (const chunk of incoming) body += chunk;
    const isLost = /messages|saves|commands/.test(incoming.url ?? "") && !bodies.includes(body);
    bodies.push(body);
    const { method, headers } = incoming;
    const outgoing = request(kit.url + incoming.url, { method, headers }, (answer) => {
      if (isLost) response.destroy();
      else answer.pipe(response.writeHead(answer.statusCode ?? 502));
    });
    response.on("close", () => outgoing.destroy());
    outgoing.on("error", () => response.destroy()).end(body);
  });
  const url = await listen(t, proxy);
  const host = quietHost({ url, token: kit.hostToken });
  const counter = addCounter(host);
  await host.start();
  defer(t, () => host.stop());

  const client = new Client({ url, token: kit.operatorToken });
  await client.postAll(["a", "b", "c"].map((key) => ({ workflow: counter, key, message: "add", start: true })));
  assert.equal(await client.call(counter, "a", "add"), 2);
  await assert.rejects(client.instance(counter, "a").suspend(), { code: "unavailable" });
  await host.stop();
  const saves = bodies.filter((body) => body.includes('"fence"'));
  assert.equal(saves.length, 2 * new Set(saves).size);
  assert.equal(bodies.filter((body) => body.includes("suspend")).length, 1);
  assert.doesNotMatch(host.log.join(), /not saved/);
});

// In a process of its own, since only the first connection of a process meets undici with its parser still loading.
for (const how of ["end", "resetAndDestroy"] as const) {
  test(`a starting host outlasts a server that greets each connection with ${how}`, async (t) => {
    let connections = 0;
    const server = createTcpServer((socket) => {
      connections++;
      socket.on("error", () => {}).resume();
      socket[how]();
    });
    const env = cleanEnv({ WFMS_URL: await listen(t, server), WFMS_TOKEN: "unused" });
    const host = launch(t, process.execPath, [fileURLToPath(new URL("host-process.js", import.meta.url))], env);
    await Promise.race([host.exited, until(() => connections >= 3)]);
    assert.equal(await host.end("SIGTERM"), 0, host.output.text);
    assert.match(host.output.text, /does not answer.*drained/s);
  });
}

test("a host gives up on a request that is never answered, and goes to the next daemon", async (t) => {
  const kit = await kitFor(t);
  const silent = createServer((incoming, response) => {
    if (incoming.url === "/v1/owners")
      incoming.pipe(
        request(`${kit.url}/v1/owners`, { method: "POST", headers: incoming.headers }, (answer) =>
          answer.pipe(response),
        ),
      );
  });
  const host = quietHost({ url: [await listen(t, silent), kit.url], token: kit.hostToken, lease: "1s" });
  addCounter(host);
  await host.start();
  defer(t, () => host.stop());
  await until(() => /does not answer: its time is up/.test(host.log.join()));
  await host.stop();
  assert.doesNotMatch(host.log.join(), /could not sign off/);
});
