// The control endpoint, through which a daemon prompts a host that does not pull.

import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { unescape as percentDecode } from "node:querystring";
import { ApiError, failureOf } from "../errors.js";
import { within } from "../time.js";
import type { Grant } from "./lock.js";
import type { Session } from "./session.js";

/** Fits `http.createServer`, and as middleware Express and Connect. */
export type Handler = (request: IncomingMessage, response: ServerResponse, next?: () => void) => void;

const ROUTE = /^(.*)\/_control(?:\/([^/]+)\/(run|suspend|resume|cancel|terminate))?$/;
// Within the daemon's own timeout. Longer work goes on after the answer.
const ANSWER_WITHIN = 30_000;
const STATUSES: Record<string, number> = { locked: 409, "lock-lost": 409, "too-new": 409, "not-found": 404 };

export function controlHandler(path: string, running: () => Session | undefined): Handler {
  const base = path.replace(/\/+$/, "");
  return (request, response, next) => {
    const url = (request as { originalUrl?: string }).originalUrl ?? request.url ?? "";
    const [, prefix, instance, action] = ROUTE.exec(url.split("?")[0] as string) ?? [];
    // The site's URL may have a path of its own.
    const isOurs =
      prefix !== undefined && percentDecode(prefix).endsWith(base) && request.method === (action ? "POST" : "GET");
    if (!isOurs && next) return next();
    // The body says nothing that the store does not.
    request.resume();
    const serve = async () => {
      const session = running();
      if (!isOurs) throw new ApiError(404, "not-found", "there is no such route");
      if (!session?.lease.owner || session.draining.aborted) {
        throw new ApiError(503, "unavailable", "the host is not running");
      }
      if (instance) await within(ANSWER_WITHIN, prompt(session, instance, action === "run"));
    };
    serve().then(
      () => response.writeHead(204).end(),
      (error) => refuse(response, error),
    );
  };
}

async function prompt(session: Session, instance: string, isRun: boolean): Promise<void> {
  if (isRun && session.room === 0) throw new ApiError(409, "locked", "the host runs its maxSteps steps already");
  const lock = randomUUID();
  const grant = await take(session, lock, instance, isRun);
  if (!grant) return;
  const ended = session.execute({ ...grant, lock });
  // A procedure keeps its lock for as long as it has steps to run.
  const failure = grant.do === "procedure" ? undefined : await ended;
  // A step that was saved as failed has still answered a `run`.
  if (failure && (!isRun || failure.code in STATUSES)) {
    throw new ApiError(STATUSES[failure.code] ?? 500, failure.code, failure.message);
  }
}

async function take(session: Session, lock: string, instance: string, isRun: boolean): Promise<Grant | undefined> {
  const { lease, plan, procedures, draining: signal } = session;
  const purpose = isRun
    ? { for: "run", inbox: true, on_locked: "no-retry" }
    : { for: "control", on_locked: "aggressive-retry", lock_wait: "1s" };
  const body = JSON.stringify({ owner: lease.owner, site: plan.site, instance, procedures, ...purpose });
  lease.locks.set(lock, undefined);
  try {
    const call = { method: "PUT", path: `/v1/locks/${lock}`, body, patience: 5000, signal } as const;
    const answer = await session.daemons.call<Grant | { do: "nothing" }>(call);
    if (answer.do !== "nothing") return answer;
    session.forget(lock);
    return undefined;
  } catch (error) {
    session.forget(lock);

    if (signal.aborted) throw new ApiError(503, "unavailable", "the host is shutting down");
    throw error;
  }
}

function refuse(response: ServerResponse, error: unknown): void {
  const status = error instanceof ApiError && error.status >= 400 ? error.status : 500;
  const { code, message: detail } = failureOf(error);
  response.writeHead(status, { "content-type": "application/problem+json" });
  response.end(JSON.stringify({ status, code, detail }));
}
