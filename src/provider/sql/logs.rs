//! The end of a command: out of the queue, into the history, and into or out of the error log (Q7, Q10).

use std::collections::HashSet;

use super::db::{Arguments, Routine, Transaction, arguments, decode};
use crate::model::{Claim, CommandId, Failure, InstanceId, Outcome, Result};

/// The only way out of the queue. `IS TRUE` makes the planner hash the batch rather than loop over it.
pub(super) const END: Routine = Routine {
    name: "end",
    parameters: "outcome text, by_claim bigint",
    batch: "instance_id uuid, id bigint, claim bigint",
    statement: "DELETE FROM commands
                WHERE instance_id = ANY (ARRAY(SELECT instance_id FROM batch))
                  AND ((id, CASE WHEN $2 = 1 THEN claim ELSE 0 END) IN (SELECT id, claim FROM batch)) IS TRUE
                RETURNING id, instance_id, queued_at, bulk_id, action, actor, reason",
    returns: "id bigint",
    passes: "instance_id uuid, queued_at bigint, bulk_id bigint, action text, actor text, reason text",
    followers: &[
        "INSERT INTO history (id, instance_id, queued_at, bulk_id, action, actor, reason, outcome, ended_at)
         SELECT c.id, c.instance_id, c.queued_at, c.bulk_id, c.action, c.actor, c.reason, $1, clock() FROM changed c",
        "DELETE FROM errors WHERE $1 = 'applied' AND instance_id = ANY (ARRAY(SELECT c.instance_id FROM changed c))",
    ],
    ..Routine::PLAIN
};

/// The arguments of [`END`] for commands whose claims must still be current (Q4).
pub(super) fn claimed<'a>(outcome: Outcome, claims: impl IntoIterator<Item = &'a Claim>) -> Arguments<'static> {
    let rows = claims.into_iter().map(|claim| [claim.instance.into(), claim.command.into(), claim.token.into()]);
    arguments().bind(outcome).bind(true).batch(END.batch, rows)
}

/// Ends commands whoever has claimed them, and returns those that were still in the queue.
pub(super) async fn end(
    transaction: &mut Transaction<'_>,
    outcome: Outcome,
    commands: &[(InstanceId, CommandId)],
) -> Result<HashSet<CommandId>> {
    let rows = commands.iter().map(|&(instance, command)| [instance.into(), command.into(), 0i64.into()]);
    decode(transaction.call(&END, arguments().bind(outcome).bind(false).batch(END.batch, rows)).await?, |row| {
        row.take()
    })
}

/// Ends the commands that saves have applied, and corrects the record of any that ended another way meanwhile (I4).
pub(super) async fn end_applied(transaction: &mut Transaction<'_>, commands: &[(InstanceId, CommandId)]) -> Result<()> {
    let ended = end(transaction, Outcome::Applied, commands).await?;
    let statement = "UPDATE history SET outcome = 'applied' FROM batch b
                     WHERE history.instance_id == b.instance_id AND history.id == b.id";
    transaction.fetch(statement, pairs(commands.iter().filter(|(_, command)| !ended.contains(command)))).await?;
    // END's own snapshot misses the entry of a failure that was reported while it waited for the command's row.
    let statement = "DELETE FROM errors WHERE instance_id = ANY (ARRAY(SELECT instance_id FROM batch))
                                          AND (command_id IN (SELECT id FROM batch)) IS TRUE";
    transaction.fetch(statement, pairs(commands)).await.map(drop)
}

/// A batch of commands, each with its instance.
pub(super) fn pairs<'a>(commands: impl IntoIterator<Item = &'a (InstanceId, CommandId)>) -> Arguments<'static> {
    let rows = commands.into_iter().map(|&(instance, command)| [instance.into(), command.into()]);
    arguments().batch("instance_id uuid, id bigint", rows)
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
    failed: Vec<FailedAttempt<'_>>,
) -> Result<()> {
    let rows = failed.into_iter().map(|FailedAttempt { claim, failure, attempts }| {
        let Failure { code, message } = Failure::new(&failure.code, &failure.message);
        [
            claim.instance.into(),
            claim.command.into(),
            claim.action.into(),
            claim.reason.as_ref().into(),
            code.into(),
            message.into(),
            attempts.into(),
        ]
    });
    let declaration =
        "instance_id uuid, command_id bigint, action text, reason text, code text, message text, attempts bigint";
    let statement = "INSERT INTO errors (instance_id, command_id, action, reason, code, message, attempts, machine, gave_up, last_attempt_at)
                     SELECT batch.*, $1, $2, clock() FROM batch WHERE true
                     ON CONFLICT (instance_id) DO UPDATE
                     SET command_id = excluded.command_id, action = excluded.action, reason = excluded.reason, code = excluded.code,
                         message = excluded.message, attempts = excluded.attempts, machine = excluded.machine,
                         gave_up = excluded.gave_up, last_attempt_at = excluded.last_attempt_at";
    transaction.fetch(statement, arguments().bind(machine).bind(gave_up).batch(declaration, rows)).await.map(drop)
}
