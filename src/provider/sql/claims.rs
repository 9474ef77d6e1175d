//! Hands commands to daemons and takes their reports.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    db::{Database, Mode, Routine, arguments, decode, json},
    enqueue,
    logs::{self, END, FailedAttempt},
};
use crate::model::{
    Action, Claim, ClaimRequest, CommandId, Failure, Outcome, Report, Reported, Result, ServiceId, Verdict,
};

/// The array keeps the planner from running the subquery twice, which would claim more than the limit (F8).
pub(super) const CLAIM: Routine = Routine {
    name: "claim",
    parameters: "site text, path text, after bigint, until bigint, retries_only bigint, most bigint, token bigint, lock_for bigint",
    statement: "UPDATE commands
                SET claim = $7, available_at = clock() + $8, attempts = attempts + 1,
                    abandoned = CASE WHEN claim IS NOT NULL THEN 1 END
                WHERE ctid = ANY (ARRAY(
                    SELECT ctid FROM commands
                    WHERE service_id = (SELECT services.id FROM services WHERE site = $1 AND path = $2)
                      AND id > $3 AND id <= $4 AND available_at >= $5 AND available_at <= clock()
                    ORDER BY id LIMIT $6 FOR NO KEY UPDATE SKIP LOCKED))
                RETURNING id, instance_id, action, attempts, reason, abandoned",
    returns: "id bigint, instance_id uuid, action text, attempts bigint, reason text, abandoned bigint",
    ..Routine::PLAIN
};

pub(super) async fn claim(db: &Database, request: &ClaimRequest) -> Result<Vec<Claim>> {
    let (mut claims, mut after) = (Vec::new(), request.after);
    loop {
        let wanted = request.limit - claims.len();
        let claimed = claim_after(db, request, after, wanted).await?;
        let exhausted = claimed.len() < wanted;
        after = claimed.last().map_or(after, |(claim, _)| claim.command);
        record_abandoned(db, request, &claimed).await?;
        claims.extend(claimed.into_iter().filter(|claimed| !is_spent(claimed, request)).map(|(claim, _)| claim));
        if exhausted || claims.len() == request.limit {
            return Ok(claims);
        }
    }
}

/// Each claim, and whether the one before it ran out.
async fn claim_after(
    db: &Database,
    request: &ClaimRequest,
    after: CommandId,
    most: usize,
) -> Result<Vec<(Claim, bool)>> {
    let token = fastrand::i64(1..);
    let until = request.retries_until;
    let range = arguments()
        .bind(&request.service.site)
        .bind(request.service.path.as_str())
        .bind(after)
        .bind(until.unwrap_or(CommandId(i64::MAX)))
        .bind(until.is_some());
    let rows = db.call(Mode::Relaxed, &CLAIM, range.bind(most).bind(token).bind(request.lock_for)).await?;
    let mut claimed: Vec<_> = decode(rows, |row| {
        let (command, instance, action, attempt, reason) =
            (row.take()?, row.take()?, row.take()?, row.take()?, row.take()?);
        let service = request.service.clone();
        Ok((
            Claim { command, instance, action, attempt, reason, service, token },
            row.take::<Option<bool>>()?.is_some(),
        ))
    })?;
    claimed.sort_unstable_by_key(|(claim, _)| claim.command);
    Ok(claimed)
}

fn is_spent((claim, abandoned): &(Claim, bool), request: &ClaimRequest) -> bool {
    *abandoned && claim.attempt > request.max_attempts
}

/// An attempt that was never reported has failed too (Q6, F15).
async fn record_abandoned(db: &Database, request: &ClaimRequest, claimed: &[(Claim, bool)]) -> Result<()> {
    if !claimed.iter().any(|(_, abandoned)| *abandoned) {
        return Ok(());
    }
    let failure =
        Failure::new("abandoned", "the daemon that claimed the command did not report before its lock ran out");
    let attempts = |spent: bool| {
        let abandoned = claimed.iter().filter(|claimed| claimed.1 && is_spent(claimed, request) == spent);
        abandoned
            .map(|(claim, _)| FailedAttempt { claim, failure: &failure, attempts: claim.attempt - 1 })
            .collect::<Vec<_>>()
    };
    give_up(db, &request.machine, attempts(true)).await?;
    let mut failed = attempts(false);
    let statement = "SELECT id FROM commands WHERE instance_id = ANY (ARRAY(SELECT id FROM batch)) FOR SHARE";
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let rows = transaction.fetch(statement, arguments().ids(failed.iter().map(|failed| failed.claim.instance))).await?;
    let current: HashSet<CommandId> = decode(rows, |row| row.take())?;
    failed.retain(|failed| current.contains(&failed.claim.command));
    logs::record_failures(&mut transaction, &request.machine, false, failed).await?;
    transaction.commit().await
}

/// The places of the commands that no save has applied. While hosts do their work, this is all that a report costs.
pub(super) const UNAPPLIED: Routine = Routine {
    name: "unapplied",
    batch: "place bigint, instance_id uuid, id bigint",
    statement: "SELECT b.place FROM batch b
                WHERE (SELECT outcome FROM history WHERE history.instance_id = b.instance_id AND history.id = b.id)
                      IS DISTINCT FROM 'applied'",
    returns: "place bigint",
    ..Routine::PLAIN
};

pub(super) async fn report(db: &Database, machine: &str, reports: &[Report]) -> Result<Vec<Reported>> {
    let claims = reports.iter().map(|report| &report.claim).enumerate();
    let rows = claims.map(|(place, claim)| [place.into(), claim.instance.into(), claim.command.into()]);
    let rows = db.call(Mode::Read, &UNAPPLIED, arguments().batch(UNAPPLIED.batch, rows)).await?;
    let unapplied: Vec<usize> = decode(rows, |row| Ok(row.take::<u64>()? as usize))?;

    let (mut given_up, mut returned) = (Vec::new(), Vec::new());
    for report @ Report { claim, verdict } in unapplied.iter().map(|&place| &reports[place]) {
        match verdict {
            Verdict::GiveUp(failure) => given_up.push(FailedAttempt { claim, failure, attempts: claim.attempt }),
            Verdict::Retry(..) | Verdict::Defer(..) | Verdict::GiveBack => returned.push(report),
        }
    }
    let current = [give_up(db, machine, given_up).await?, put_back(db, machine, returned).await?].concat();
    let current: HashSet<_> = current.into_iter().map(|claim| (claim.command, claim.token)).collect();

    let mut results = vec![Reported::Applied; reports.len()];
    for place in unapplied {
        let Claim { command, token, .. } = reports[place].claim;
        results[place] = if current.contains(&(command, token)) { Reported::Recorded } else { Reported::Superseded };
    }
    Ok(results)
}

/// Returns the claims that were current.
async fn give_up<'a>(db: &Database, machine: &str, mut failed: Vec<FailedAttempt<'a>>) -> Result<Vec<&'a Claim>> {
    if failed.is_empty() {
        return Ok(Vec::new());
    }
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let cancels = |failed: &[FailedAttempt]| -> Vec<_> {
        failed.iter().filter(|failed| failed.claim.action == Action::Cancel).map(|it| it.claim.instance).collect()
    };
    enqueue::lock_instances(&mut transaction, &cancels(&failed)).await?;
    let ending = logs::claimed(Outcome::Failed, failed.iter().map(|failed| failed.claim));
    let mut ended: HashSet<CommandId> = decode(transaction.call(&END, ending).await?, |row| row.take())?;
    failed.retain(|failed| ended.remove(&failed.claim.command));
    super::cancels::abandon(&mut transaction, cancels(&failed)).await?;
    let claims = failed.iter().map(|failed| failed.claim).collect();
    logs::record_failures(&mut transaction, machine, true, failed).await?;
    transaction.commit().await?;
    Ok(claims)
}

/// Returns the claims that were current.
async fn put_back<'a>(db: &Database, machine: &str, mut reports: Vec<&'a Report>) -> Result<Vec<&'a Claim>> {
    if reports.is_empty() {
        return Ok(Vec::new());
    }
    reports.sort_by_key(|report| report.claim.instance);
    let rows = reports.iter().map(|Report { claim, verdict }| {
        let (delay, refund, deferred) = match verdict {
            Verdict::Retry(_, delay) => (*delay, false, None),
            Verdict::Defer(failure, delay) => (*delay, true, Some(json(failure))),
            _ => (Duration::ZERO, true, None),
        };
        [claim.instance.into(), claim.token.into(), delay.into(), refund.into(), deferred.into()]
    });
    let statement = "UPDATE commands
                     SET claim = NULL, available_at = clock() + b.delay, attempts = attempts - b.refund, deferred = b.deferred
                     FROM batch b WHERE commands.instance_id == b.instance_id AND commands.claim = b.claim
                     RETURNING commands.id, commands.service_id";
    let arguments =
        arguments().batch("instance_id uuid, claim bigint, delay bigint, refund bigint, deferred text", rows);
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let services: HashMap<CommandId, ServiceId> =
        decode(transaction.fetch(statement, arguments).await?, |row| Ok((row.take()?, row.take()?)))?;
    let mut current: HashSet<_> = services.keys().collect();
    reports.retain(|report| current.remove(&report.claim.command));
    let failed = reports.iter().filter_map(|Report { claim, verdict }| match verdict {
        Verdict::Retry(failure, _) => Some(FailedAttempt { claim, failure, attempts: claim.attempt }),
        _ => None,
    });
    logs::record_failures(&mut transaction, machine, false, failed.collect()).await?;
    transaction.commit().await?;
    let given_back = reports.iter().filter(|report| report.verdict == Verdict::GiveBack);
    db.signal(enqueue::signals(given_back.map(|report| (services[&report.claim.command], report.claim.command)))).await;
    Ok(reports.iter().map(|report| &report.claim).collect())
}
