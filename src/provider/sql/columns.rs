//! The pieces of SQL that several statements share, each beside the code that reads or writes its columns.

use std::time::Instant;

use super::db::{Row, Value, json};
use crate::model::{Clock, Command, Held, Instance, Progress, Result};

/// The columns that [`instance`] reads.
macro_rules! instance_columns {
    () => {
        "instances.id,
         (SELECT site FROM services WHERE services.id = instances.service_id),
         (SELECT path FROM services WHERE services.id = instances.service_id),
         instances.workflow, instances.version, instances.status, instances.reason, instances.fault, instances.keys,
         instances.properties, instances.waiting_for, instances.timers, instances.machine, instances.created_at,
         instances.updated_at, instances.resumes_as"
    };
}

/// Reads an instance without its state.
pub(super) fn instance(row: &mut Row) -> Result<Instance> {
    Ok(Instance {
        id: row.take()?,
        site: row.take()?,
        path: row.take()?,
        workflow: row.take()?,
        version: row.take()?,
        status: row.take()?,
        reason: row.take()?,
        fault: row.take_json()?,
        keys: row.take_json()?,
        properties: row.take_json()?,
        waiting_for: row.take_json()?,
        timers: row.take_json()?,
        machine: row.take()?,
        created_at: row.take()?,
        updated_at: row.take()?,
        resumes_as: row.take()?,
        replies: Vec::new(),
        state: None,
    })
}

/// A batch's columns for what both a save and an insert write.
macro_rules! content_declaration {
    () => {
        "id uuid, version bigint, status text, resumes_as text, reason text, fault_code text, fault text, keys text,
         properties text, waiting_for text, timers text, state text"
    };
}

/// The values for [`content_declaration`], followed by `rest`.
pub(super) fn content<'a, const REST: usize, const ALL: usize>(
    instance: &'a Instance,
    rest: [Value<'a>; REST],
) -> [Value<'a>; ALL] {
    let content: [Value<'a>; 12] = [
        instance.id.into(),
        instance.version.into(),
        instance.status.into(),
        instance.resumes_as.into(),
        instance.reason.as_ref().into(),
        instance.fault_code().into(),
        instance.fault.as_ref().map(json).into(),
        json(&instance.keys).into(),
        json(&instance.properties).into(),
        json(&instance.waiting_for).into(),
        json(&instance.timers).into(),
        instance.state.as_ref().map(|state| state.text()).into(),
    ];
    const { assert!(ALL == 12 + REST) };
    let mut values = content.into_iter().chain(rest);
    std::array::from_fn(|_| values.next().unwrap_or(Value::Int(None)))
}

/// The columns that [`held`] reads, but for the last: the state, or NULL.
macro_rules! held_columns {
    () => {
        concat!(
            "instances.lock_id, instances.fence, ",
            $crate::provider::sql::columns::instance_columns!(),
            ", instances.run_at, instances.retrying, instances.canceling, instances.unstarted, instances.crashes, fresh_clock()"
        )
    };
}

/// The names and types of [`held_columns`] and the state.
macro_rules! held_declaration {
    () => {
        "lock_id uuid, fence bigint, id uuid, site text, path text, workflow text, version bigint, status text, reason text,
         fault text, keys text, properties text, waiting_for text, timers text, machine text, created_at bigint,
         updated_at bigint, resumes_as text, run_at bigint, retrying text, canceling bigint, unstarted bigint,
         crashes bigint, now bigint, state text"
    };
}

/// Reads a lock and its instance, for a call made at `asked`.
pub(super) fn held(row: &mut Row, asked: Instant) -> Result<Held> {
    let (lock, fence, mut instance) = (row.take()?, row.take()?, instance(row)?);
    let progress = Progress {
        run_at: row.take()?,
        retrying: row.take_json::<Option<_>>()?.unwrap_or_default(),
        canceling: row.take()?,
    };
    let (created, crashes, clock) = (row.take()?, row.take()?, Clock::new(row.take()?, asked));
    instance.state = row.take()?;
    Ok(Held { lock, fence, created, instance, progress, crashes, task: None, version: None, clock })
}

/// The state of a row in `commands`.
macro_rules! command_state {
    () => {
        "CASE WHEN commands.available_at = 0 THEN 'queued'
              WHEN commands.claim IS NOT NULL AND commands.available_at > clock() THEN 'locked'
              ELSE 'pending' END"
    };
}

/// The columns that [`command`] reads.
macro_rules! command_columns {
    () => {
        concat!(
            "commands.id, commands.instance_id, commands.action, ",
            $crate::provider::sql::columns::command_state!(),
            ", commands.attempts, commands.actor, commands.reason, commands.bulk_id, commands.queued_at,
             nullif(commands.available_at, 0), commands.deferred"
        )
    };
}

pub(super) fn command(row: &mut Row) -> Result<Command> {
    Ok(Command {
        id: row.take()?,
        instance: row.take()?,
        action: row.take()?,
        state: row.take()?,
        attempts: row.take()?,
        actor: row.take()?,
        reason: row.take()?,
        bulk: row.take()?,
        queued_at: row.take()?,
        next_attempt_at: row.take()?,
        deferred: row.take_json()?,
    })
}

/// When others may take the locks of the row in `owners`: not within a lease of an outage's end (I3).
///
/// `$calm` is the placeholder for [`Database::calm`](super::db::Database::calm).
macro_rules! lease_end {
    ($calm:literal) => {
        concat!("greatest(owners.expires_at, greatest(store_started(), clock() - ", $calm, ") + owners.lease)")
    };
}

/// Whether no live owner holds the row in `instances`.
macro_rules! unheld {
    ($calm:literal) => {
        concat!(
            "(instances.owner_id IS NULL OR coalesce((SELECT ",
            $crate::provider::sql::columns::lease_end!($calm),
            " FROM owners WHERE owners.id = instances.owner_id), 0) <= clock())"
        )
    };
}

/// Whether somebody waits for the lock on the row in `instances`, as 0 or 1.
macro_rules! wanted {
    () => {
        "CASE WHEN instances.waiter IS NOT NULL AND instances.waiter_until > clock() THEN 1 ELSE 0 END"
    };
}

/// A test that every time passes. PostgreSQL may use an index by age only if the query tests that time on its own.
pub(super) fn any_time(column: &str) -> String {
    format!("{column} >= -{}", i64::MAX)
}

/// The statuses in a list for `IN`.
pub(super) fn status_list(statuses: &[crate::model::Status]) -> String {
    statuses.iter().map(|status| format!("'{status}'")).collect::<Vec<_>>().join(", ")
}

pub(super) use {
    command_columns, command_state, content_declaration, held_columns, held_declaration, instance_columns, lease_end,
    unheld, wanted,
};
