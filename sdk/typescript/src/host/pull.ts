// Asks the daemon for work, as long as the host has room for it.

import { CALL_TIMEOUT } from "../daemon.js";
import { hasCode, pause } from "../daemons.js";
import { failureOf } from "../errors.js";
import type { Grant } from "./lock.js";
import type { Session } from "./session.js";

const MOST_ROOM = 1000;
const WAIT = 20_000;
// Short, since the pull of a full host is not aborted when room comes free: its answer might hold a cancel.
const WAIT_WHEN_FULL = 1000;

export async function pull(session: Session): Promise<void> {
  let commands: Promise<void> | undefined;
  while (!session.draining.aborted) {
    if (session.room > 0) {
      await pullOnce(session, Math.min(session.room, MOST_ROOM), WAIT);
    } else {
      commands ??= pullWhileFull(session).finally(() => {
        commands = undefined;
      });
      await Promise.race([session.released(), commands]);
    }
  }
}

/** The daemon applies commands during a pull, so a full host goes on pulling. */
async function pullWhileFull(session: Session): Promise<void> {
  while (session.room === 0 && !session.draining.aborted) await pullOnce(session, 0, WAIT_WHEN_FULL);
}

async function pullOnce(session: Session, room: number, wait: number): Promise<void> {
  const { plan, lease, procedures, draining: signal } = session;
  const { owner } = lease;
  const workflows = Object.fromEntries([...plan.workflows].map(([name, { version }]) => [name, version]));
  const { site, path } = plan;
  try {
    const sentAt = performance.now();
    const { steps } = await session.daemons.call<{ steps: Grant[] }>({
      method: "POST",
      path: "/v1/pull",
      body: JSON.stringify({ owner, site, path, workflows, procedures, room, wait: `${wait}ms` }),
      patience: Number.POSITIVE_INFINITY,
      timeout: wait + CALL_TIMEOUT,
      signal,
    });
    for (const grant of steps) void session.execute(grant);
    // A daemon that is draining answers at once.
    if (steps.length === 0 && performance.now() - sentAt < 100) await pause(100, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (hasCode(error, "not-found")) return lease.replace(owner).catch((error) => complain(session, error));
    // After `lock-lost` the lease has run out, and the next renewal mends that.
    await (hasCode(error, "lock-lost") ? pause(250, signal) : complain(session, error));
  }
}

async function complain({ logger, draining }: Session, error: unknown): Promise<void> {
  const { code, message } = failureOf(error);
  if (!draining.aborted) logger.error(`wfms: the host cannot pull: ${code}: ${message}`);
  await pause(2000, draining);
}
