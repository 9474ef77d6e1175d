// Runs the README's tutorial as it is printed, on the packed library, in a directory outside the checkout.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { cleanEnv, execute, freeAddress, launch, scratch, until, WFMS } from "./support.js";

const PACKAGE = fileURLToPath(new URL("..", import.meta.url));

/** Packs undici too, from where it is installed, so that the test needs no registry. */
async function install(cwd: string): Promise<void> {
  const npm = (...args: string[]) => execute("npm", [...args, "--ignore-scripts", "--offline"], { cwd });
  await npm("pack", PACKAGE);
  await execute("tar", ["-czf", "undici.tgz", "-C", join(PACKAGE, "node_modules"), "undici"], { cwd });
  const tarballs = (await readdir(cwd)).map((name) => `./${name}`);
  await npm("install", "--no-audit", "--prefix", cwd, ...tarballs);
}

test("the tutorial runs as it is printed", async (t) => {
  const cwd = await scratch(t);
  await install(cwd);
  const readme = await readFile(join(cwd, "node_modules", "wfms", "README.md"), "utf8");
  const tutorial = readme.split(/^## /m).find((section) => section.startsWith("Tutorial")) ?? "";
  for (const [, code = "", name = ""] of tutorial.matchAll(/^```js\n(\/\/ (\S+)\n.*?)^```/gms)) {
    await writeFile(join(cwd, name), code);
  }
  const env = cleanEnv({ XDG_STATE_HOME: cwd, HOME: cwd });
  const store = `sqlite:${join(cwd, "store.db")}`;
  launch(t, WFMS, ["dev", "--store", store], { ...env, WFMS_API__LISTEN: await freeAddress() }, cwd);
  await until(() => existsSync(join(cwd, "wfms", "dev.json")));

  assert.match(tutorial, /^node host\.mjs$/m);
  const host = launch(t, process.execPath, ["host.mjs"], env, cwd);
  const { url, operator_token } = JSON.parse(await readFile(join(cwd, "wfms", "dev.json"), "utf8"));
  const headers = { authorization: `Bearer ${operator_token}` };
  await until(async () => /"pulls":\s*\{/.test(await (await fetch(`${url}/v1/status`, { headers })).text()));

  const node = (...args: string[]) => execute(process.execPath, args, { cwd, env: { ...env, WFMS_BIN: WFMS } });
  const [, command = "", printed] = /^```console\n\$ node (\S+)\n(.*?)^```/ms.exec(tutorial) ?? [];
  assert.equal((await node(command)).stdout, printed);
  assert.equal(await host.end("SIGINT"), 0);

  const [, testFile = ""] = /^node --test (\S+)$/m.exec(tutorial) ?? [];
  assert.match((await node("--test", "--test-reporter=tap", testFile)).stdout, /^# pass 1$/m);
});
