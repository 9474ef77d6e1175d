// Usage: load.mjs WORKLOAD COUNT. Puts load on host.mjs, checks the results, and prints the time that it took.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { Client } from "wfms";

const AT_ONCE = 16;
const COUNTERS = 1000;

const client = new Client();
// Keys of its own let it run again on the same store.
const run = randomUUID().slice(0, 8);

async function repeat(count, work) {
  let next = 0;
  const worker = async () => {
    while (next < count) await work(next++);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, worker));
}

async function complete(workflow, number, input, expected) {
  const instance = await client.start(workflow, `${run}:${number}`, input);
  assert.equal(await instance.result(), expected);
}

async function calls(count) {
  const replies = Array.from({ length: COUNTERS }, () => []);
  await repeat(count, async (number) => {
    const counter = number % COUNTERS;
    replies[counter].push(await client.call("counter", `${run}:${counter}`, "add", { start: true, id: `m${number}` }));
  });
  for (const counts of replies) assert.ok(counts.sort((a, b) => a - b).every((count, index) => count === index + 1));
}

const workloads = {
  steps: (count) => repeat(count, (number) => complete("steps", number, 100, 100)),
  short: (count) => repeat(count, (number) => complete("short", number, null, 6)),
  long: (count) => complete("long", 0, count, count),
  calls,
};

const [workload, count] = process.argv.slice(2);
if (!Object.hasOwn(workloads, workload) || !/^\d+$/.test(count)) {
  console.error(`usage: load.mjs ${Object.keys(workloads).join("|")} COUNT`);
  process.exit(2);
}
const startedAt = performance.now();
await workloads[workload](Number(count));
console.log(JSON.stringify({ seconds: (performance.now() - startedAt) / 1000 }));
