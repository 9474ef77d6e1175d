// A host that the tests run as a process of its own.

import { once } from "node:events";
import { Host } from "wfms";

const host = new Host({ lease: process.argv[2] });

host.machine("killer", { initial: () => ({}), onMessage: () => process.kill(process.pid, "SIGKILL") });

host.procedure("draining", async (cx) => {
  await cx.step("first", async () => {
    const signaled = once(process, "SIGTERM");
    console.log("first");
    await signaled;
  });
  await cx.step("second", () => console.log("second"));
  return "done";
});

host.procedure("floating", async (cx) => {
  const failing = (async () => await cx.step("failing", () => Promise.reject(new Error("early"))))();
  await cx.sleep("meanwhile", "100ms");
  return failing.catch(() => "caught");
});

host.procedure("careless", (cx) => cx.step("a", () => void Promise.reject(new Error("the step's own"))));

process.once("SIGUSR2", () => void Promise.reject(new Error("the application's own")));

await host.run();
console.log("drained");
