// The scenarios that every library passes, through a procedure that interprets their programs.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { type Ask, type Host, type ProcedureContext, WfmsError } from "wfms";
import type { TestKit } from "wfms/testing";
import { z } from "zod";
import { kitFor, never, quietHost, until } from "./support.js";

// biome-ignore lint/suspicious/noExplicitAny: the file's `about` describes its shapes
type Data = Record<string, any>;

const file = new URL("../../scenarios.json", import.meta.url);
const scenarios: { name: string; program: Data[]; script: Data[] }[] = JSON.parse(readFileSync(file, "utf8")).scenarios;
assert.ok(scenarios.length > 0);

function hostFor(program: Data[], calls: string[]): Host {
  const note = (call: string) => calls.push(call) && calls.filter((each) => each === call).length;
  const broken = () => Promise.reject(new WfmsError("broken", "it is scripted to fail"));

  function step(cx: ProcedureContext, { step: name, attempts, after, timeout, ...script }: Data) {
    const run = () => {
      const number = note(name);
      if (number <= script.hangs) return never();
      return number <= script.fails ? broken() : (script.returns ?? name);
    };
    const undo = () => (note(`undo ${name}`) <= script.undo_fails ? broken() : null);
    return cx.step(name, run, { attempts, after, timeout, undo: script.undo ? undo : undefined });
  }

  async function inOrder(cx: ProcedureContext, items: Data[]): Promise<unknown[]> {
    const values = [];
    for (const item of items) values.push(await carryOut(cx, item));
    return values;
  }

  function carryOut(cx: ProcedureContext, item: Data): Ask<unknown> | Promise<unknown> {
    const branches = (items: Data[]) => items.map((each) => () => carryOut(cx, each));
    const schema = item.numbered ? z.looseObject({ n: z.int() }) : undefined;
    if (item.step) return step(cx, item);
    if (item.sleep) return cx.sleep(item.sleep, item.for);
    if (item.receive) return cx.receive(item.receive, { timeout: item.timeout, schema });
    if (item.post) return cx.post(item.post, item.key, item.message, { start: true });
    if (item.child) return cx.child(item.child, item.workflow ?? "double", item.input);
    if (item.all) return cx.all(branches(item.all));
    if (item.race) return cx.race(branches(item.race));
    if (item.then) return inOrder(cx, item.then);
    if (item.repeat) return inOrder(cx, Array(item.repeat).fill(item.do));
    if (item.try) return carryOut(cx, item.try).catch((error) => (error as WfmsError).code);
    throw new Error(`unknown in a program: ${JSON.stringify(item)}`);
  }

  const host = quietHost();
  host.procedure("scripted", (cx) => inOrder(cx, program));
  host.procedure("double", { input: z.number() }, (_, number) => number * 2);
  host.procedure("waiter", (cx) => cx.receive("never"));
  return host;
}

async function observe(kit: TestKit, calls: string[]): Promise<Data> {
  const { id, status, result, fault, waiting_for } = await kit.instance("scripted", "it").get();
  const children = [];
  for await (const child of kit.list({ parent: id })) children.push(child.status);
  const dead_letters = (await kit.deadLetters()).map((letter) => letter.failure?.code);
  const sorted_calls = [...calls].sort();
  return { status, result, fault: fault?.code, waiting_for, children, dead_letters, calls, sorted_calls };
}

async function act(kit: TestKit, action: Data, calls: string[]): Promise<unknown> {
  const client = action.until_calls ? kit.client : kit;
  const it = client.instance("scripted", "it");
  if ("start" in action) return client.start("scripted", "it", action.start);
  if ("post" in action) return it.post(action.post, { id: action.id });
  if (action.advance) return kit.advance(action.advance);
  if (action.crash) return kit.crash({ settle: !action.until_calls });
  if (action.deploy) return kit.deploy(hostFor(action.deploy, calls));
  if (action.command) return it[action.command as "suspend" | "resume" | "cancel" | "terminate"]();
  if (action.repair) return "to" in action.repair ? it.rewind(action.repair) : it.patch(action.repair);
  const seen = await observe(kit, calls);
  return assert.deepEqual(Object.fromEntries(Object.keys(action.expect).map((key) => [key, seen[key]])), action.expect);
}

for (const { name, program, script } of scenarios) {
  test(name, async (t) => {
    const calls: string[] = [];
    const kit = await kitFor(t, hostFor(program, calls));
    for (const action of script) {
      await act(kit, action, calls);
      if (action.until_calls) await until(() => calls.length >= action.until_calls);
    }
  });
}
