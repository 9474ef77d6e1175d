// Runs one step of a state machine, and saves how it ended.

import { Labels } from "../base-context.js";
import { type Failure, Fault, failureOf, Reject, Retry } from "../errors.js";
import { describe, type Lock } from "../host/lock.js";
import { encode } from "../json.js";
import { retryPolicy } from "../retry.js";
import { validate } from "../schema.js";
import { StepSpan } from "../tracing.js";
import type { Child } from "../workflow.js";
import { type Changes, MachineContext } from "./context.js";
import type { MachineOptions } from "./machine.js";

export async function runStep<State, Message, Reply>(
  lock: Lock,
  options: MachineOptions<State, Message, Reply>,
  version: number,
): Promise<Failure | undefined> {
  const { instance, traceparent, do: trigger } = lock.grant;
  const span = new StepSpan(`${instance.workflow} ${trigger}`, traceparent, instance);
  const always = { journal_data: options.journalData, traceparent: span.own };
  let failure: Failure | undefined;
  try {
    const outcome = await lock
      .whileHeld(span.enter(() => apply(lock, options, version, span.traceparent)))
      .catch((error) => {
        if (lock.lost) throw lock.lost;
        failure = failureOf(error);
        return failed(lock, error, failure);
      });
    await lock.save({ ...outcome, ...always }, (fault) => ({ fault, ...always }));
    return failure;
  } finally {
    span.end(failure?.code);
  }
}

function failed(lock: Lock, error: unknown, failure: Failure): object {
  if (error instanceof Reject && ["message", "child", "cancel"].includes(lock.grant.do)) return { reject: failure };
  if (error instanceof Retry) {
    lock.warn(`a step asks for a retry: ${describe(failure)}`);
    return { retry: { ...failure, ...retryPolicy(error.maxAttempts, error.after) } };
  }
  lock.error(`the instance is faulted: ${describe(failure)}`);
  return { fault: failure };
}

async function apply<State, Message, Reply>(
  lock: Lock,
  options: MachineOptions<State, Message, Reply>,
  version: number,
  traceparent?: string,
): Promise<object> {
  const { grant } = lock;
  const changes: Changes = { status: grant.do === "run" ? "idle" : undefined };
  const labels = new Labels(grant.instance);
  const cx = new MachineContext(lock, await load(lock, options, version), changes, labels, traceparent);
  let reply: unknown;
  if (grant.do === "message") {
    const message = options.message ? await validate("message", options.message, grant.message, lock) : grant.message;
    reply = encode("reply", await options.onMessage(cx, message as Message));
  } else if (grant.do === "timer") {
    await (options.onTimer ?? missing("onTimer"))(cx, grant.timer as string);
  } else if (grant.do === "run") {
    await (options.onRun ?? missing("onRun"))(cx);
  } else if (grant.do === "child") {
    await options.onChild?.(cx, grant.child as Child);
  } else {
    await options.onCancel?.(cx, grant.reason ?? undefined);
  }
  return { state: encode("state", cx.state), version, reply, ...changes, ...labels.take() };
}

async function load<State, Message, Reply>(
  lock: Lock,
  options: MachineOptions<State, Message, Reply>,
  version: number,
): Promise<State> {
  const { instance } = lock.grant;
  let { state } = instance;
  if (state === null || state === undefined) return options.initial();
  for (let from = instance.version; from < version && options.upgrade; from++) {
    try {
      state = await options.upgrade(from, state);
      if (state === undefined) throw new TypeError("upgrade returned no state");
    } catch (cause) {
      throw new Fault("upgrade-failed", `from version ${from}: ${failureOf(cause).message}`, { cause });
    }
  }
  return options.state ? validate("state", options.state, state, lock) : (state as State);
}

function missing(handler: string): never {
  throw new Fault("no-handler", `the workflow has no ${handler}`);
}
