// The package's main entry: hosts, workflows and the client.

export type { WaitOptions } from "./client/api.js";
export { Client, type ClientOptions } from "./client/client.js";
export type { CallOptions, Handle, RepairOptions } from "./client/handle.js";
export type * from "./client/records.js";
export type { Failure, Logger, RetryOptions } from "./errors.js";
export { ApiError, ChildError, Fault, Reject, Retry, StepError, WfmsError } from "./errors.js";
export type { Handler } from "./host/control.js";
export { Host, type HostOptions, type ScheduleOptions } from "./host/host.js";
export type { Json, Saved } from "./json.js";
export type { MachineContext } from "./machine/context.js";
export { type Machine, type MachineOptions, machine } from "./machine/machine.js";
export type { ChildOptions, Post, PostOptions } from "./posts.js";
export type { Ask } from "./procedure/ask.js";
export type { Branch } from "./procedure/branches.js";
export type { ProcedureContext, ReceiveOptions, StepOptions } from "./procedure/context.js";
export { type Procedure, type ProcedureFunction, type ProcedureOptions, procedure } from "./procedure/procedure.js";
export type { StepInfo } from "./procedure/steps.js";
export type { Schema } from "./schema.js";
export type { Duration, When } from "./time.js";
export type { Child, Types, TypesOf, Workflow, WorkflowRef } from "./workflow.js";
