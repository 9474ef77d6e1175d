//! Instances, locks and commands as rows: how they are read from the schema's views, and how an instance is written.

use std::time::Instant;

use super::db::{Row, Rows, json};
use crate::model::{Clock, Command, CommandState, Held, Instance, Progress, Result, Service, StepInfo, Timestamp};

pub(super) fn service(row: &Row) -> Result<Service> {
    Ok(Service { site: row.get("site")?, path: row.get("path")? })
}

/// Reads a row of `summaries`.
pub(super) fn instance(row: &Row) -> Result<Instance> {
    Ok(Instance {
        id: row.get("id")?,
        site: row.get("site")?,
        path: row.get("path")?,
        workflow: row.get("workflow")?,
        version: row.get("version")?,
        status: row.get("status")?,
        reason: row.maybe("reason")?,
        fault: row.json("fault")?,
        keys: row.json("keys")?,
        properties: row.json("properties")?,
        waiting_for: row.json("waiting_for")?,
        timers: row.json("timers")?,
        machine: row.maybe("machine")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        resumes_as: row.maybe("resumes_as")?,
        parent: row.maybe("parent_id")?,
        on_parent_end: row.maybe("on_parent_end")?,
        result: None,
        inbox: Vec::new(),
        replies: Vec::new(),
        state: None,
    })
}

/// Adds the columns that both an insert and a save write.
pub(super) fn content<'a, T: Copy>(rows: Rows<'a, T>, instance: fn(T) -> &'a Instance) -> Rows<'a, T> {
    rows.column("id", |row| instance(row).id)
        .column("version", |row| instance(row).version)
        .column("status", |row| instance(row).status)
        .column("resumes_as", |row| instance(row).resumes_as)
        .column("reason", |row| instance(row).reason.as_ref())
        .column("fault_code", |row| instance(row).fault_code())
        .column("fault", |row| instance(row).fault.as_ref().map(json))
        .column("keys", |row| json(&instance(row).keys))
        .column("properties", |row| json(&instance(row).properties))
        .column("waiting_for", |row| json(&instance(row).waiting_for))
        .column("timers", |row| json(&instance(row).timers))
        .column("result", |row| instance(row).result.as_ref())
        .document("state", |row| instance(row).state.as_ref())
}

/// Reads a row of `held_locks` with `now`, for a call made at `asked`.
pub(super) fn held(row: &Row, asked: Instant) -> Result<Held> {
    Ok(Held {
        lock: row.get("lock_id")?,
        fence: row.get("fence")?,
        created: row.get("unstarted")?,
        instance: instance(row)?,
        appended_bytes: row.maybe("part_bytes")?,
        progress: Progress {
            run_at: row.maybe("run_at")?,
            retrying: row.json::<Option<_>>("retrying")?.unwrap_or_default(),
            canceling: row.maybe("canceling")?,
            traces: row.json::<Option<_>>("traces")?.unwrap_or_default(),
        },
        crashes: row.get("crashes")?,
        waiting_posts: row.get("waiting_posts")?,
        message: None,
        trigger: row.json("step")?,
        version: row.maybe("lock_version")?,
        found: None,
        step: StepInfo::since(row.get::<Timestamp>("taken_at")?.max(row.get("updated_at")?)),
        clock: Clock::new(row.get("now")?, asked),
    })
}

/// Reads a row of `queue`, as it stands at `now`.
pub(super) fn command(row: &Row, now: Timestamp) -> Result<Command> {
    let next_attempt_at = Some(row.get("available_at")?).filter(|at| *at != Timestamp::UNIX_EPOCH);
    Ok(Command {
        id: row.get("command_id")?,
        instance: row.get("instance_id")?,
        action: row.get("action")?,
        state: CommandState::of(next_attempt_at, row.maybe::<i64>("claim")?.is_some(), now),
        attempts: row.get("attempts")?,
        actor: row.get("actor")?,
        reason: row.maybe("command_reason")?,
        bulk: row.maybe("bulk_id")?,
        queued_at: row.get("queued_at")?,
        next_attempt_at,
        deferred: row.json("deferred")?,
        traceparent: row.maybe("command_trace")?,
    })
}
