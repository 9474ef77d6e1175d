// Asks side by side: all of them, or the first.

import { Ask, Scope, SOURCE } from "./ask.js";

/** An ask, or an async function that makes several. */
export type Branch = Ask<unknown> | (() => unknown);

export type ValueOf<B> = B extends () => infer Returned ? Awaited<Returned> : Awaited<B>;

export function all(branches: readonly (Branch | PromiseLike<unknown>)[]): Ask<unknown[]> {
  const asks = branches.map((branch) => (typeof branch === "function" ? begin(branch, newScope()) : branch));
  return new Ask(Promise.all(asks), {
    onNativeRace: receiving(asks),
    join(scope) {
      for (const ask of asks) stoppable(ask)[SOURCE].join(scope);
    },
  });
}

export function race(branches: readonly Branch[]): Ask<unknown> {
  if (branches.length === 0) throw new TypeError("cx.race needs a branch");
  const runners = branches.map((branch) => {
    const scope = newScope();
    if (typeof branch === "function") return { scope, ask: begin(branch, scope) };
    stoppable(branch)[SOURCE].join(scope);
    return { scope, ask: branch };
  });
  const first = new Promise((resolve, reject) => {
    let decided = false;
    for (const { scope, ask } of runners) {
      const win = (settle: (outcome: unknown) => void) => (outcome: unknown) => {
        if (decided) return;
        decided = true;
        for (const other of runners) if (other.scope !== scope) other.scope.stop();
        settle(outcome);
      };
      ask.chain(win(resolve), win(reject));
    }
  });
  return new Ask(first, {
    onNativeRace: receiving(runners.map(({ ask }) => ask)),
    join(outer) {
      for (const { scope } of runners) outer.add(scope);
    },
  });
}

function newScope(): Scope {
  const scope = new Scope();
  Scope.current()?.add(scope);
  return scope;
}

function begin(branch: () => unknown, scope: Scope): Ask<unknown> {
  return new Ask(
    scope.enter(async () => branch()),
    { join: (outer) => outer.add(scope) },
  );
}

function stoppable(branch: unknown): Ask<unknown> {
  if (branch instanceof Ask) return branch;
  throw new TypeError("cx.race cannot stop a plain promise: pass `() => work()` instead of `work()`");
}

function receiving(branches: readonly unknown[]): (() => void) | undefined {
  const asks = branches.filter((branch) => branch instanceof Ask);
  return asks.find((ask) => ask[SOURCE].onNativeRace)?.[SOURCE].onNativeRace;
}
