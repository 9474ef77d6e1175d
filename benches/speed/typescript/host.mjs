// The host that the benchmarks measure, with default settings.

import { Host } from "wfms";

const PAD = "x".repeat(1000);
const host = new Host({ site: "bench", path: "/sdk" });

host.procedure("steps", async (cx, count) => {
  for (let number = 0; number < count; number++) await cx.step("step", () => PAD);
  return count;
});

host.procedure("short", async (cx) => {
  return (await cx.step("one", () => 1)) + (await cx.step("two", () => 2)) + (await cx.step("three", () => 3));
});

host.procedure("long", async (cx, count) => {
  for (let number = 0; number < count; number++) await cx.step("step", () => number);
  return count;
});

host.machine("counter", {
  initial: () => ({ count: 0, pad: PAD }),
  onMessage: (cx) => ++cx.state.count,
});

await host.start();
for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => host.stop());
console.log("ready");
