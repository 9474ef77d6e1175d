//! Commands that end without being applied, and the error log (Q7, Q10). Only a save ends one as applied.

use std::collections::HashSet;

use super::{
    cancels,
    db::{Sql, Transaction, decode, params},
};
use crate::model::{Action, Claim, Command, CommandId, Failure, InstanceId, Outcome, Result};

const END: Sql = Sql {
    postgres: "WITH ended AS (
                   DELETE FROM commands USING unnest(:instance_id, :id, :claim) AS named (instance_id, id, claim)
                   WHERE commands.instance_id = ANY (ARRAY[named.instance_id])
                     AND (commands.id = named.id AND (named.claim IS NULL OR commands.claim = named.claim)) IS TRUE
                   RETURNING commands.*)
               INSERT INTO history (id, instance_id, queued_at, bulk_id, action, actor, reason, outcome, ended_at)
               SELECT id, instance_id, queued_at, bulk_id, action, actor, reason, :outcome, :now FROM ended
               RETURNING id, instance_id, action",
    sqlite: "INSERT INTO history (id, instance_id, queued_at, bulk_id, action, actor, reason, outcome, ended_at)
             SELECT DISTINCT commands.id, instance_id, queued_at, bulk_id, action, actor, reason, :outcome, :now
             FROM jsonb_each(:rows) CROSS JOIN commands ON commands.id = value ->> 'id'
             WHERE instance_id = value ->> 'instance_id' AND (value ->> 'claim' IS NULL OR claim = value ->> 'claim')
             RETURNING id, instance_id, action;
             DELETE FROM commands WHERE id IN (SELECT history.id FROM json_each(:id) CROSS JOIN history ON history.id = value)",
};
const RECORD_FAILURES: Sql = Sql {
    postgres: "INSERT INTO errors (instance_id, command_id, action, reason, code, message, attempts, machine, gave_up, last_attempt_at)
               SELECT *, :machine, :gave_up, :now
               FROM unnest(:instance_id, :command_id, :action, :reason, :code, :message, :attempts)
               ON CONFLICT (instance_id) DO UPDATE
               SET command_id = excluded.command_id, action = excluded.action, reason = excluded.reason,
                   code = excluded.code, message = excluded.message, attempts = excluded.attempts,
                   machine = excluded.machine, gave_up = excluded.gave_up, last_attempt_at = excluded.last_attempt_at",
    sqlite: "INSERT OR REPLACE INTO errors (instance_id, command_id, action, reason, code, message, attempts, machine, gave_up, last_attempt_at)
             SELECT value ->> 'instance_id', value ->> 'command_id', value ->> 'action', value ->> 'reason', value ->> 'code',
                    value ->> 'message', value ->> 'attempts', :machine, :gave_up, :now
             FROM jsonb_each(:rows)",
};

/// A command to end.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    instance: InstanceId,
    id: CommandId,
    /// The claim that must still be current, if any (Q4).
    claim: Option<i64>,
}

impl From<&Command> for Ending {
    fn from(command: &Command) -> Self {
        Self { instance: command.instance, id: command.id, claim: None }
    }
}

impl From<&Claim> for Ending {
    fn from(claim: &Claim) -> Self {
        Self { instance: claim.instance, id: claim.command, claim: Some(claim.token) }
    }
}

/// Moves commands into the history, and returns those that were still in the queue. The instance of a cancel must have
/// been locked.
pub(super) async fn end(
    transaction: &mut Transaction<'_>,
    outcome: Outcome,
    mut endings: Vec<Ending>,
) -> Result<HashSet<CommandId>> {
    endings.sort_by_key(|ending| ending.instance);
    let named = params()
        .set("outcome", outcome)
        .rows(endings)
        .column("instance_id", |ending| ending.instance)
        .column("id", |ending| ending.id)
        .column("claim", |ending| ending.claim);
    let ended: Vec<(CommandId, InstanceId, Action)> = decode(transaction.fetch(END, named.done()).await?, |row| {
        Ok((row.get("id")?, row.get("instance_id")?, row.get("action")?))
    })?;
    let canceling = ended.iter().filter_map(|&(_, instance, action)| (action == Action::Cancel).then_some(instance));
    cancels::abandon(transaction, canceling.collect()).await?;
    Ok(ended.into_iter().map(|(id, ..)| id).collect())
}

/// A failed attempt, for the error log.
pub(super) struct FailedAttempt<'a> {
    pub(super) claim: &'a Claim,
    pub(super) failure: &'a Failure,
    pub(super) attempts: u32,
}

pub(super) async fn record_failures(
    transaction: &mut Transaction<'_>,
    machine: &str,
    gave_up: bool,
    failed: &[FailedAttempt<'_>],
) -> Result<()> {
    let storable = |failed: &FailedAttempt| Failure::new(&failed.failure.code, &failed.failure.message);
    let entries = params()
        .set("machine", machine)
        .set("gave_up", gave_up)
        .rows(failed)
        .column("instance_id", |failed| failed.claim.instance)
        .column("command_id", |failed| failed.claim.command)
        .column("action", |failed| failed.claim.action)
        .column("reason", |failed| failed.claim.reason.as_ref())
        .column("code", |failed| storable(failed).code)
        .column("message", |failed| storable(failed).message)
        .column("attempts", |failed| failed.attempts);
    transaction.fetch(RECORD_FAILURES, entries.done()).await.map(drop)
}
