// A posted message, as the API takes it from a client and from a step.

import { encode } from "./json.js";
import { type Duration, timeText, type When } from "./time.js";
import { nameOf, type WorkflowRef } from "./workflow.js";

/** Where a workflow runs. Needed only if it runs in several places. */
export interface Place {
  site?: string;
  path?: string;
}

export interface PostOptions extends Place {
  /** Creates the instance if it does not exist. */
  start?: boolean;
  /** A repeat of this id has no effect, and gets the first reply. */
  id?: string;
  /** It is not handled before this. */
  at?: When;
  /** How long it waits for an instance that does not exist. The default is a day. */
  expiresAfter?: Duration;
  traceparent?: string;
}

export interface ChildOptions extends Place {
  /** A key by which messages find the child. */
  key?: string;
  /** What becomes of the child if its parent ends first. The default is `cancel`. */
  onParentEnd?: "cancel" | "terminate" | "leave";
}

/** An instance, by a key or by its id. */
export type Address = { workflow: WorkflowRef; key: string } | { instance: string };

export type Post = Address & PostOptions & { message: unknown };

export function postBody(post: Post) {
  const { start, id, site, path, traceparent } = post;
  return {
    instance: "instance" in post ? post.instance : undefined,
    workflow: "workflow" in post ? nameOf(post.workflow) : undefined,
    key: "key" in post ? post.key : undefined,
    message: encode("message", post.message),
    start,
    id,
    site,
    path,
    traceparent,
    at: timeText(post.at),
    expires_after: timeText(post.expiresAfter),
  };
}

export function childBody(workflow: WorkflowRef, input: unknown, { key, site, path, onParentEnd }: ChildOptions) {
  const message = encode("message", input);
  return { workflow: nameOf(workflow), key, message, child: true, site, path, on_parent_end: onParentEnd };
}
