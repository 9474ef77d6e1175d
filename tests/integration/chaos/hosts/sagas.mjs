// The TypeScript library's host in the fault run. ../sagas.rs describes its workflows.

import { randomInt } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { Host } from "../../../../sdk/typescript/dist/index.js";

const host = new Host({ site: "sagas", shutdownTimeout: "1s" });

const draw = () => setTimeout(randomInt(100), randomInt(2 ** 32));

host.procedure("saga", async (cx, key) => {
  const drawn = [];
  while (drawn.length < 3) {
    drawn.push(await cx.step("draw", draw, { undo: draw }));
    await cx.post("tally", key, drawn.at(-1), { start: true });
  }
  const [echoed] = await cx.all(cx.child("echo", "echo", drawn[0]), cx.receive("go"));
  await cx.sleep("rest", "200ms");
  return [...drawn, echoed];
});

host.procedure("echo", async (_, number) => number);

host.machine("tally", {
  initial: () => ({ numbers: [] }),
  onMessage: (cx, number) => void cx.state.numbers.push(number),
});

await host.start();
process.once("SIGTERM", () => host.stop());
console.log("saga host is ready");
