//! Hands commands to daemons and takes their reports.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    db::{Database, Mode, Sql, column, decode, json, params},
    endings::{self, FailedAttempt},
    enqueue,
};
use crate::model::{
    Action, Claim, ClaimRequest, CommandId, Failure, Outcome, Report, Reported, Result, ServiceId, Signal, Verdict,
};

const CLAIM: Sql = Sql {
    postgres: "SELECT * FROM wfms.claim(_site => :site, _path => :path, _after => :after, _until => :until,
                                        _retries_only => :retries_only, _most => :most, _token => :token, _lock_for => :lock_for)",
    sqlite: "UPDATE commands
             SET claim = :token, available_at = :now + :lock_for, attempts = attempts + 1, abandoned = claim IS NOT NULL
             WHERE id IN (SELECT id FROM commands
                          WHERE service_id = (SELECT id FROM services WHERE site = :site AND path = :path)
                            AND id > :after AND id <= :until AND available_at >= :retries_only AND available_at <= :now
                          ORDER BY id LIMIT :most)
             RETURNING id, instance_id, action, attempts, reason, abandoned, traceparent",
};
const KEEP_IN_QUEUE: Sql = Sql {
    postgres: "SELECT id FROM commands WHERE instance_id = ANY (:ids) FOR SHARE",
    sqlite: "SELECT id FROM commands WHERE instance_id IN (SELECT value FROM json_each(:ids))",
};
/// While hosts do their work, this is all that a report costs.
const UNAPPLIED: Sql = Sql {
    postgres:
        "SELECT place - 1 AS place FROM unnest(:instance_id, :id) WITH ORDINALITY AS named (instance_id, id, place)
               WHERE (SELECT outcome FROM history WHERE instance_id = named.instance_id AND id = named.id)
                     IS DISTINCT FROM 'applied'",
    sqlite: "SELECT key AS place FROM jsonb_each(:rows) named
             WHERE (SELECT outcome FROM history WHERE history.id = named.value ->> 'id'
                                                  AND instance_id = named.value ->> 'instance_id') IS NOT 'applied'",
};
const PUT_BACK: Sql = Sql {
    postgres: "UPDATE commands
               SET claim = NULL, available_at = :now + delay, attempts = attempts - refund, deferred = named.deferred
               FROM unnest(:instance_id, :claim, :delay, :refund, :deferred) AS named (instance_id, claim, delay, refund, deferred)
               WHERE commands.instance_id = ANY (ARRAY[named.instance_id]) AND (commands.claim = named.claim) IS TRUE
               RETURNING id, service_id",
    sqlite: "UPDATE commands
             SET claim = NULL, available_at = :now + (value ->> 'delay'), attempts = attempts - (value ->> 'refund'),
                 deferred = value ->> 'deferred'
             FROM jsonb_each(:rows) WHERE instance_id = value ->> 'instance_id' AND claim = value ->> 'claim'
             RETURNING id, service_id",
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
    let range = params()
        .set("site", &request.service.site)
        .set("path", request.service.path.as_str())
        .set("after", after)
        .set("until", until.unwrap_or(CommandId(i64::MAX)))
        .set("retries_only", until.is_some())
        .set("most", most)
        .set("token", token)
        .set("lock_for", request.lock_for);
    let mut claimed: Vec<_> = decode(db.call(Mode::Relaxed, CLAIM, range).await?, |row| {
        let claim = Claim {
            command: row.get("id")?,
            instance: row.get("instance_id")?,
            action: row.get("action")?,
            attempt: row.get("attempts")?,
            reason: row.maybe("reason")?,
            traceparent: row.maybe("traceparent")?,
            service: request.service.clone(),
            token,
        };
        Ok((claim, row.get("abandoned")?))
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
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let instances = params().list("ids", failed.iter().map(|failed| failed.claim.instance));
    let current: HashSet<CommandId> = column(transaction.fetch(KEEP_IN_QUEUE, instances).await?, "id")?;
    failed.retain(|failed| current.contains(&failed.claim.command));
    endings::record_failures(&mut transaction, &request.machine, false, &failed).await?;
    transaction.commit().await
}

pub(super) async fn report(db: &Database, machine: &str, reports: &[Report]) -> Result<Vec<Reported>> {
    let named = params()
        .rows(reports)
        .column("instance_id", |report| report.claim.instance)
        .column("id", |report| report.claim.command);
    let unapplied: Vec<usize> = column(db.fetch(Mode::Read, UNAPPLIED, named.done()).await?, "place")?;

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
    let canceling = failed.iter().filter(|failed| failed.claim.action == Action::Cancel);
    enqueue::lock_instances(&mut transaction, &canceling.map(|failed| failed.claim.instance).collect::<Vec<_>>())
        .await?;
    let claims = failed.iter().map(|failed| failed.claim.into()).collect();
    let mut ended = endings::end(&mut transaction, Outcome::Failed, claims).await?;
    failed.retain(|failed| ended.remove(&failed.claim.command));
    endings::record_failures(&mut transaction, machine, true, &failed).await?;
    transaction.commit().await?;
    Ok(failed.iter().map(|failed| failed.claim).collect())
}

/// Returns the claims that were current.
async fn put_back<'a>(db: &Database, machine: &str, mut reports: Vec<&'a Report>) -> Result<Vec<&'a Claim>> {
    if reports.is_empty() {
        return Ok(Vec::new());
    }
    reports.sort_by_key(|report| report.claim.instance);
    let verdicts = params()
        .rows(reports.iter().copied())
        .column("instance_id", |report| report.claim.instance)
        .column("claim", |report| report.claim.token)
        .column("delay", |report| match report.verdict {
            Verdict::Retry(_, delay) | Verdict::Defer(_, delay) => delay,
            _ => Duration::ZERO,
        })
        .column("refund", |report| !matches!(report.verdict, Verdict::Retry(..)))
        .column(
            "deferred",
            |report| if let Verdict::Defer(failure, _) = &report.verdict { Some(json(failure)) } else { None },
        );
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let services: HashMap<CommandId, ServiceId> = decode(transaction.fetch(PUT_BACK, verdicts.done()).await?, |row| {
        Ok((row.get("id")?, row.get("service_id")?))
    })?;
    let mut current: HashSet<_> = services.keys().collect();
    reports.retain(|report| current.remove(&report.claim.command));
    let failed = reports.iter().filter_map(|Report { claim, verdict }| match verdict {
        Verdict::Retry(failure, _) => Some(FailedAttempt { claim, failure, attempts: claim.attempt }),
        _ => None,
    });
    endings::record_failures(&mut transaction, machine, false, &failed.collect::<Vec<_>>()).await?;
    transaction.commit().await?;
    let given_back = reports.iter().filter(|report| report.verdict == Verdict::GiveBack);
    db.signals
        .send(given_back.map(|report| Signal::Queued(services[&report.claim.command], report.claim.command)))
        .await;
    Ok(reports.iter().map(|report| &report.claim).collect())
}
