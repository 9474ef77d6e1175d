//! Commands, wakes, imports, retention and records.

use std::{collections::HashSet, time::Duration};

use chrono::TimeDelta;
use wfms::{
    model::*,
    provider::{BulkStep, Control, Imported, Purge, RecordWrite, Rewritten, Scope, async_trait, protocol::*},
};

use crate::{
    data::{Data, Entry, Kept, Queued, between},
    file::JsonStore,
    filter::matches,
    repairs,
};

#[async_trait]
impl Control for JsonStore {
    async fn execute(
        &self,
        request: &Request,
        instances: &[InstanceId],
        scope: Scope<'_>,
    ) -> Result<Vec<Result<Receipt>>> {
        request.check()?;
        self.transaction(|data| {
            let mut instances = instances.to_vec();
            if let Scope::Bulk(step) = scope {
                instances.retain(|id| data.instances.get(id).is_some_and(|entry| matches(data, entry, step.filter)));
            }
            let (mut results, bulk) = (Vec::new(), if let Scope::Bulk(step) = scope { Some(step.id) } else { None });
            for id in instances {
                let result = operate(data, request, id, scope);
                if result.is_ok()
                    && !matches!((request.action, scope), (Operation::Command(_), _) | (_, Scope::StopOf(_)))
                {
                    data.record(&request.act(id, bulk));
                }
                results.push(result);
            }
            match scope {
                Scope::Bulk(step) if !data.write_record(&(step.progress)(&results)?) => Err(overtaken()),
                _ => Ok(results),
            }
        })
        .await
    }

    async fn rewrite(
        &self,
        request: &Request,
        drafts: &[(InstanceId, Result<Rewrite>)],
        step: Option<BulkStep<'_, [(InstanceId, Rewritten)]>>,
    ) -> Result<Vec<(InstanceId, Rewritten)>> {
        self.transaction(|data| {
            let mut results = Vec::new();
            for (id, draft) in drafts {
                let is_meant =
                    |step: BulkStep<_>| data.instances.get(id).is_some_and(|it| matches(data, it, step.filter));
                let result = match draft {
                    _ if !step.is_none_or(is_meant) => Rewritten::Unmatched,
                    Ok(rewrite) => repairs::rewrite(data, rewrite)?,
                    Err(refusal) => Rewritten::Refused(refusal.clone()),
                };
                let act = request.act(*id, step.map(|step| step.id));
                match &result {
                    Rewritten::Done => data.record(&act),
                    Rewritten::Refused(error) => data.record(&Act { refusal: Some(error.clone()), ..act }),
                    Rewritten::Stale | Rewritten::Unmatched => {}
                }
                results.push((*id, result));
            }
            match step {
                Some(step) if !data.write_record(&(step.progress)(&results)?) => Err(overtaken()),
                _ => Ok(results),
            }
        })
        .await
    }

    async fn services(&self) -> Result<Vec<KnownService>> {
        self.transaction(|data| {
            let known = |(id, service): (i64, &Service)| {
                let commands = of_service(data, service).filter_map(|entry| Some(entry.queued.as_ref()?.command.id));
                let only_pulled = data.pulling(service).into_iter().min() == Some(true);
                KnownService {
                    only_pulled,
                    id: ServiceId(id),
                    service: service.clone().into(),
                    newest_command: commands.max(),
                }
            };
            Ok((1..).zip(&data.services).map(known).collect())
        })
        .await
    }

    async fn claim(&self, request: &ClaimRequest) -> Result<Vec<Claim>> {
        self.transaction(|data| claim(data, request)).await
    }

    async fn report(&self, machine: &str, reports: &[Report]) -> Result<Vec<Reported>> {
        self.transaction(|data| reports.iter().map(|it| report(data, machine, it)).collect()).await
    }

    async fn due(&self, horizon: Duration) -> Result<Vec<(Service, Duration)>> {
        self.transaction(|data| {
            let first = |service: &Service| {
                let wait = between(data.now, to_wake(data, service).first()?.0);
                (wait <= horizon).then(|| (service.clone(), wait))
            };
            Ok(data.services.iter().filter_map(first).collect())
        })
        .await
    }

    async fn claim_wakes(&self, service: &Service, limit: usize) -> Result<Vec<Wake>> {
        self.transaction(|data| {
            let (now, mut wakes) = (data.now, Vec::new());
            for (at, instance) in to_wake(data, service).into_iter().take(limit).filter(|(at, _)| *at <= now) {
                let entry = data.entry(instance)?;
                let timer = entry.progress.due_at(&entry.instance).filter(|due| *due > now);
                (entry.wake_at, entry.wakes) =
                    (timer.into_iter().chain([now + doubling_backoff(entry.wakes)]).min(), entry.wakes + 1);
                let (lock, alone) = entry.lock.as_ref().map_or((None, false), |lock| (Some(lock.id), lock.alone));
                let suspect =
                    LockState { lock, alone, crashes: entry.crashes, ..LockState::default() }.next_run_is_suspect();
                let (due_at, saved_at) = (entry.due_at().unwrap_or(at), entry.instance.updated_at);
                wakes.push(Wake {
                    instance,
                    attempt: entry.wakes,
                    due_at,
                    lag: between(due_at, now),
                    saved_at,
                    suspect,
                });
            }
            wakes.sort_by_key(|wake| wake.due_at);
            Ok(wakes)
        })
        .await
    }

    async fn report_wakes(&self, failures: &[(Wake, Failure)]) -> Result<HashSet<InstanceId>> {
        self.transaction(|data| {
            let record = |(wake, failure): &(Wake, Failure)| {
                let entry = data
                    .entry(wake.instance)
                    .ok()
                    .filter(|it| it.instance.updated_at == wake.saved_at && it.wakes > 0)?;
                entry.wake_failure = Some(failure.clone());
                entry.wakes = if failure.is(Code::Locked) { 0 } else { entry.wakes };
                Some(wake.instance)
            };
            Ok(failures.iter().filter_map(record).collect())
        })
        .await
    }

    async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
        self.transaction(|data| {
            // Each gets a microsecond of its own, so that they list in the order in which they came.
            let earlier = (0..instances.len() as i64).rev().map(TimeDelta::microseconds);
            let import = |(new, earlier): (NewInstance, TimeDelta)| {
                let instance = new.complete(data.now - earlier)?;
                match instance.id {
                    id if data.instances.contains_key(&id) => Ok(Imported::Exists(id)),
                    id => data.insert(instance, false).map(|()| Imported::Created(id)),
                }
            };
            Ok(instances.into_iter().zip(earlier).map(import).collect())
        })
        .await
    }

    async fn purge(&self, purge: Purge) -> Result<u64> {
        self.transaction(|data| {
            let (now, is_before) = (data.now, |time, limit: Option<Timestamp>| limit.is_some_and(|limit| time < limit));
            let history = data.history.extract_if(.., |entry| is_before(entry.ended_at, purge.history_before)).count();
            data.acts.retain(|act| !is_before(act.at, purge.history_before));
            let those = |test: &dyn Fn(&Entry) -> bool| -> Vec<_> {
                data.instances.values().filter(|entry| test(entry)).map(|entry| entry.instance.id).collect()
            };
            let old = those(&|it| {
                let parent = it.instance.parent.and_then(|id| data.instances.get(&id));
                parent.is_none_or(|parent| parent.instance.status.is_finished())
                    && it.instance.status.is_finished()
                    && is_before(it.instance.updated_at, purge.finished_before)
            });
            let orphans = those(&|entry| entry.is_unsaved && data.lease_left(entry).is_none());
            old.iter().try_for_each(|&id| data.delete(id))?;
            orphans.iter().try_for_each(|&id| data.abandon(id, None))?;
            let is_old = |_: &PostId, kept: &mut Kept| {
                kept.posted.state == PostState::Dead
                    && kept.ended_at.is_some_and(|at| is_before(at, purge.dead_letters_before))
            };
            let mut messages = data.inbox.extract_if(.., is_old).count();
            for Entry { instance, replied_at, .. } in data.instances.values_mut() {
                let past = replied_at.iter().take_while(|at| is_before(**at, purge.message_ids_before)).count();
                let forgotten = past.min(replied_at.len().saturating_sub(limits::REPLIES));
                messages += instance.replies.drain(..forgotten).zip(replied_at.drain(..forgotten)).count();
            }
            data.owners.retain(|_, owner| between(owner.expires_at, now) < Duration::from_hours(24));
            for records in data.records.values_mut() {
                records.retain(|_, record| record.expires_at.is_none_or(|end| end > now));
            }
            Ok((history + old.len() + messages) as u64)
        })
        .await
    }

    async fn write_record(&self, write: &RecordWrite) -> Result<bool> {
        self.transaction(|data| Ok(data.write_record(write))).await
    }
}

fn overtaken() -> Error {
    Error::new(Code::Busy, "somebody else has carried the action on")
}

pub fn of_service<'a>(data: &'a Data, service: &'a Service) -> impl Iterator<Item = &'a Entry> {
    data.instances.values().filter(|entry| entry.instance.site == service.site && entry.instance.path == service.path)
}

/// The instances that no live host holds, with when each is to be woken, earliest first.
fn to_wake(data: &Data, service: &Service) -> Vec<(Timestamp, InstanceId)> {
    let unheld = of_service(data, service).filter(|entry| data.lease_left(entry).is_none());
    let mut wakes: Vec<_> = unheld.filter_map(|entry| Some((entry.wake_at?, entry.instance.id))).collect();
    wakes.sort();
    wakes
}

pub fn operate(data: &mut Data, request: &Request, instance: InstanceId, scope: Scope<'_>) -> Result<Receipt> {
    let now = data.now;
    let entry = data.entry(instance)?;
    let existing = entry.command(now);
    let (action, reason) = match request.action {
        Operation::Command(action) => (action, request.reason.clone()),
        Operation::Retry => {
            let failed = entry.error.clone().filter(|(error, _)| error.gave_up);
            let (error, reason) = Request::admit_retry(instance, existing.as_ref(), failed)?;
            (error.action, request.reason.clone().or(reason))
        }
        Operation::Withdraw => {
            let own = existing.filter(|command| !matches!(scope, Scope::StopOf(bulk) if command.bulk != Some(bulk)));
            let command = Request::admit_withdrawal(instance, own)?;
            return data.end_command(instance, Outcome::Withdrawn).map(|()| Receipt::Withdrawn(command));
        }
        Operation::Delete => return data.delete(instance).map(|()| Receipt::Deleted),
        Operation::Patch | Operation::Rewind | Operation::Move => return Err(request.not_a_command()),
    };
    request.admit(instance, entry.instance.status, existing.as_ref())?;
    data.end_command(instance, Outcome::Replaced)?;
    data.last_command.0 += 1;
    let command = Command {
        id: data.last_command,
        instance,
        action,
        state: CommandState::Queued,
        attempts: 0,
        actor: request.actor.clone(),
        reason,
        bulk: if let Scope::Bulk(step) = scope { Some(step.id) } else { None },
        queued_at: now,
        next_attempt_at: None,
        deferred: None,
        traceparent: request.traceparent,
    };
    let entry = data.entry(instance)?;
    (entry.queued, entry.error) = (Some(Queued { command: command.clone(), claim: None }), None);
    Ok(Receipt::Queued { command, replaced: existing })
}

fn claim(data: &mut Data, request: &ClaimRequest) -> Result<Vec<Claim>> {
    let now = data.now;
    let is_free = |command: &Command| match (command.next_attempt_at, request.retries_until) {
        (Some(next), until) => next <= now && until.is_none_or(|until| command.id <= until),
        (None, until) => until.is_none(),
    };
    let commands = of_service(data, &request.service).filter_map(|entry| entry.command(now));
    let mut free: Vec<_> = commands.filter(|command| command.id > request.after && is_free(command)).collect();
    free.sort_by_key(|command| command.id);
    let mut claims = Vec::new();
    for Command { id, instance, action, attempts, reason, traceparent, .. } in free {
        if claims.len() == request.limit {
            break;
        }
        let token = fastrand::i64(..);
        let claim = Claim {
            command: id,
            instance,
            action,
            attempt: attempts + 1,
            reason,
            traceparent,
            service: request.service.clone(),
            token,
        };
        let Some(queued) = &mut data.entry(instance)?.queued else { continue };
        (queued.command.attempts, queued.command.next_attempt_at) = (claim.attempt, Some(now + request.lock_for));
        if queued.claim.replace(token).is_some() {
            let (failure, gave_up) = (Failure::new("abandoned", "its claim ran out"), attempts >= request.max_attempts);
            fail(data, &request.machine, &claim, (&failure, attempts), gave_up)?;
            if gave_up {
                continue;
            }
        }
        claims.push(claim);
    }
    Ok(claims)
}

fn report(data: &mut Data, machine: &str, Report { claim, verdict }: &Report) -> Result<Reported> {
    if data.history.iter().any(|ended| ended.id == claim.command && ended.outcome == Outcome::Applied) {
        return Ok(Reported::Applied);
    }
    let now = data.now;
    let current = data.entry(claim.instance).ok().and_then(|entry| entry.queued.as_mut());
    let Some(queued) = current.filter(|queued| queued.claim == Some(claim.token)) else {
        return Ok(Reported::Superseded);
    };
    let (delay, refund, deferred) = match verdict {
        Verdict::Retry(_, delay) => (*delay, 0, None),
        Verdict::Defer(failure, delay) => (*delay, 1, Some(failure.clone())),
        Verdict::GiveUp(_) | Verdict::GiveBack => (Duration::ZERO, 1, None),
    };
    (queued.claim, queued.command.next_attempt_at, queued.command.deferred) = (None, Some(now + delay), deferred);
    queued.command.attempts -= refund;
    if let Verdict::Retry(failure, _) | Verdict::GiveUp(failure) = verdict {
        fail(data, machine, claim, (failure, claim.attempt), matches!(verdict, Verdict::GiveUp(_)))?;
    }
    Ok(Reported::Recorded)
}

fn fail(
    data: &mut Data,
    machine: &str,
    claim: &Claim,
    (failure, attempts): (&Failure, u32),
    gave_up: bool,
) -> Result<()> {
    let (Failure { code, message }, last_attempt_at) = (Failure::new(&failure.code, &failure.message), data.now);
    let Claim { instance, command, action, .. } = *claim;
    let machine = machine.to_owned();
    let error = ErrorEntry { instance, command, action, code, message, last_attempt_at, machine, attempts, gave_up };
    data.entry(instance)?.error = Some((error, claim.reason.clone()));
    if gave_up { data.end_command(instance, Outcome::Failed) } else { Ok(()) }
}
