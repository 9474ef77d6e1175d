// Makes a state machine workflow of an XState 5 machine.

import { isDeepStrictEqual } from "node:util";
import {
  type AnyEventObject,
  type AnyMachineSnapshot,
  type AnyStateMachine,
  type AnyStateNode,
  type ContextFrom,
  type EventFromLogic,
  type ExecutableActionObject,
  type InputFrom,
  initialTransition,
  type OutputFrom,
  type StateValue,
  type StateValueFrom,
  transition,
} from "xstate";
import { Fault, Reject } from "./errors.js";
import type { Saved } from "./json.js";
import type { MachineContext } from "./machine/context.js";
import { type MachineOptions, machine } from "./machine/machine.js";
import type { Workflow } from "./workflow.js";

/** XState's persisted snapshot. */
export interface Snapshot<Value = StateValue, Context = unknown> {
  status: string;
  value: Value;
  context: Context;
  /** The events of delayed `raise` actions, by their timers. That of an `after` is its timer's name. */
  delayed?: Record<string, AnyEventObject>;
}

type Cx = MachineContext<Snapshot | null>;

export interface XStateOptions<M extends AnyStateMachine>
  extends Pick<MachineOptions<unknown, unknown, unknown>, "version" | "upgrade" | "journalData" | "message"> {
  /** Implementations that need the step's context, such as an action that posts. */
  provide?: (cx: MachineContext) => Parameters<M["provide"]>[0];
}

export type XStateWorkflow<M extends AnyStateMachine> = Workflow<{
  input: InputFrom<M> | EventFromLogic<M>;
  message: EventFromLogic<M>;
  reply: { value: StateValueFrom<M>; context: Saved<ContextFrom<M>> };
  result: Saved<OutputFrom<M>>;
  state: Snapshot<StateValueFrom<M>, Saved<ContextFrom<M>>>;
}>;

const NO_ACTORS = "other actors would die with the process: use an async action, or cx.spawn and cx.post in `provide`";

/** The first message is the machine's input, and also an event if the initial state takes it. */
export function fromXState<M extends AnyStateMachine>(
  name: string,
  logic: M,
  { provide, ...options }: XStateOptions<M> = {},
): XStateWorkflow<M> {
  refuseInvokes(logic.root);
  const logicFor = (cx: Cx): AnyStateMachine => (provide ? logic.provide(provide(cx)) : logic);
  const offer = async (cx: Cx, event: AnyEventObject) => {
    const provided = logicFor(cx);
    const snapshot = restore(provided, cx.state);
    if (snapshot.can(event)) await commit(cx, provided, transition(provided, snapshot, event));
  };
  const workflow: Workflow = machine(name, {
    ...options,
    initial: (): Snapshot | null => null,
    onMessage: (cx, message) => onMessage(cx, logicFor(cx), message),
    onTimer(cx, timer) {
      const event = cx.state?.delayed?.[timer] ?? { type: timer };
      delete cx.state?.delayed?.[timer];
      return offer(cx, event);
    },
    onChild: (cx, child) => offer(cx, { type: "wfms.child", child }),
    onCancel: (cx, reason) => cx.state && offer(cx, { type: "wfms.cancel", reason }),
  });
  return workflow as XStateWorkflow<M>;
}

async function onMessage(cx: Cx, logic: AnyStateMachine, message: unknown): Promise<object> {
  const isFirst = cx.state === null;
  let snapshot = isFirst ? await commit(cx, logic, initialTransition(logic, message)) : restore(logic, cx.state);
  if (isEvent(message) && snapshot.status === "active" && snapshot.can(message)) {
    snapshot = await commit(cx, logic, transition(logic, snapshot, message));
  } else if (!isFirst) {
    if (!isEvent(message)) throw new Reject("bad-message", "the message needs a `type` that is not XState's or wfms's");
    throw new Reject("unhandled", `the state ${JSON.stringify(snapshot.value)} does not take "${message.type}"`);
  }
  return { value: snapshot.value, context: snapshot.context };
}

/** A sender must not be able to fire a timer early or feign a cancel. */
function isEvent(message: unknown): message is AnyEventObject {
  const type = (message as { type?: unknown } | null)?.type;
  return typeof type === "string" && !/^(xstate|wfms)\./.test(type);
}

function restore(logic: AnyStateMachine, saved: Snapshot | null): AnyMachineSnapshot {
  try {
    if (saved?.status !== "active") throw new Error("it is not the snapshot of a running machine");
    const { delayed: _, ...persisted } = saved;
    // Only the snapshots of child actors need the second argument.
    const snapshot = logic.restoreSnapshot({ ...persisted, children: {} } as never, undefined as never);
    const { value } = logic.resolveState({ value: saved.value, context: saved.context });
    if (!isDeepStrictEqual(value, saved.value)) throw new Error("its state has gained states within it");
    return snapshot;
  } catch (cause) {
    throw new Fault("bad-state", "the snapshot does not fit the machine: give it a version and an upgrade", { cause });
  }
}

async function commit(
  cx: Cx,
  logic: AnyStateMachine,
  [snapshot, actions]: [AnyMachineSnapshot, readonly unknown[]],
): Promise<AnyMachineSnapshot> {
  if (snapshot.status === "error") throw snapshot.error;
  if (Object.keys(snapshot.children).length) throw new Fault("unsupported", `the machine spawns, but ${NO_ACTORS}`);
  const delayed = { ...cx.state?.delayed };
  for (const action of actions) await perform(cx, action as ExecutableActionObject, delayed);
  const persisted = logic.getPersistedSnapshot(snapshot) as unknown as Snapshot;
  cx.state = { ...persisted, delayed: Object.keys(delayed).length ? delayed : undefined };
  if (snapshot.status === "done") cx.complete(snapshot.output);
  return snapshot;
}

async function perform(cx: Cx, action: ExecutableActionObject, delayed: Record<string, AnyEventObject>): Promise<void> {
  const params = action.params as { event: AnyEventObject; id?: string; delay?: number; sendId: string };
  switch (action.type) {
    case "xstate.raise": {
      // One without a delay has been handled within the transition.
      if (params.delay === undefined) return;
      const timer = params.id ?? unusedName(params.event.type, delayed);
      if (!timer.startsWith("xstate.after.")) delayed[timer] = params.event;
      return cx.setTimer(timer, params.delay);
    }
    case "xstate.cancel":
      delete delayed[params.sendId];
      return cx.clearTimer(params.sendId);
    case "xstate.sendTo":
    case "xstate.spawnChild":
    case "xstate.emit":
      throw new Fault("unsupported", `the machine uses ${action.type}, but ${NO_ACTORS}`);
    default:
      await action.exec?.(action.info, action.params);
  }
}

function unusedName(type: string, delayed: object): string {
  let number = 1;
  while (`${type}#${number}` in delayed) number++;
  return `${type}#${number}`;
}

function refuseInvokes(node: AnyStateNode): void {
  if (node.invoke.length) throw new TypeError(`the state ${node.id} has an invoke, but ${NO_ACTORS}`);
  for (const child of Object.values(node.states)) refuseInvokes(child);
}
