//! Leases, locks and saves.

use std::{collections::BTreeSet, time::Instant};

use wfms::{
    model::*,
    provider::{Store, async_trait, protocol::*},
};

use crate::{
    data::{Data, Entry, Lock, Registration, Waiter, between},
    file::JsonStore,
};

#[async_trait]
impl Store for JsonStore {
    async fn register_owner(&self, owner: &Owner) -> Result<()> {
        owner.check()?;
        let Owner { id, machine, lease, serves } = owner;
        self.transaction(|data| {
            let started_at = data.owners.get(id).map_or(data.now, |owner| owner.started_at);
            if let Some(Serves { service, workflows, .. }) = serves {
                data.workflows.extend(workflows.iter().map(|name| (name.clone(), service.clone())));
            }
            let (pulls, serves) = (serves.iter().any(|it| it.pulls), serves.as_ref().map(|it| it.service.clone()));
            let owner = Registration {
                serves,
                pulls,
                machine: machine.clone(),
                lease: *lease,
                started_at,
                expires_at: data.now + *lease,
            };
            data.owners.insert(*id, owner);
            Ok(())
        })
        .await
    }

    async fn renew(&self, owner: OwnerId, named: &[LockId]) -> Result<Renewal> {
        self.transaction(|data| {
            let (now, registration) = (data.now, data.owners.get_mut(&owner).ok_or_else(|| Error::no_owner(owner))?);
            registration.expires_at = now + registration.lease;
            let a_lease_ago = now - registration.lease;
            release(data, |lock| lock.owner == owner && lock.taken_at < a_lease_ago && !named.contains(&lock.id))?;
            let mut renewal = Renewal::default();
            for &lock in named {
                match under(data, lock).filter(|entry| entry.lock.as_ref().is_some_and(|lock| lock.owner == owner)) {
                    None => renewal.lost.push(lock),
                    Some(entry) => {
                        let has_post = entry.posts_at.is_some_and(|at| at <= now);
                        renewal.wanted.extend((has_post || entry.is_wanted(now)).then_some(lock))
                    }
                }
            }
            Ok(renewal)
        })
        .await
    }

    async fn remove_owner(&self, owner: OwnerId) -> Result<()> {
        self.transaction(|data| {
            data.owners.remove(&owner);
            release(data, |lock| lock.owner == owner)
        })
        .await
    }

    async fn lock(&self, request: &LockRequest) -> Result<Attempt> {
        request.check()?;
        let asked = Instant::now();
        self.transaction(|data| lock(data, request, asked)).await
    }

    async fn find(&self, instance: InstanceId, purpose: &Purpose) -> Result<Found> {
        self.transaction(|data| {
            let Some(entry) = data.instances.get(&instance) else { return Ok(Found::default()) };
            let first = entry.pinned.or(entry.line.first().copied()).filter(|_| *purpose == Purpose::Run);
            let first = first.map(|id| &data.inbox[&id].posted);
            let sent_id = if let Purpose::Message { id } = purpose { id.as_ref() } else { None };
            Ok(Found {
                command: entry.command(data.now).filter(|_| *purpose == Purpose::Control),
                post: first.and_then(|posted| Some((posted.incoming(), posted.message.clone()?))),
                reply: entry.reply_to(first.map_or(sent_id, |posted| posted.message_id.as_ref())),
            })
        })
        .await
    }

    async fn assign(&self, lock: LockId, trigger: &Trigger) -> Result<bool> {
        self.transaction(|data| {
            let Some(entry) = under(data, lock) else { return Ok(false) };
            if let Some(cancel) = trigger.command() {
                if entry.queued.as_ref().is_none_or(|queued| queued.command.id != cancel) {
                    return Ok(false);
                }
                entry.progress.canceling = Some(cancel);
                entry.plan_wake(None);
            }
            entry.lock.iter_mut().for_each(|lock| lock.trigger = Some(trigger.clone()));
            Ok(true)
        })
        .await
    }

    async fn held(&self, lock: LockId) -> Result<Option<Held>> {
        let asked = Instant::now();
        self.transaction(|data| {
            let clock = Clock::new(data.now, asked);
            let Some(mut held) = under(data, lock).and_then(|entry| held(entry, clock)) else { return Ok(None) };
            if let Some(Trigger::Posted(post)) = &held.trigger {
                held.message = data.inbox.get(&post.id).and_then(|kept| kept.posted.message.clone());
            }
            Ok(Some(held))
        })
        .await
    }

    async fn write(&self, save: &Save) -> Result<Option<Saved>> {
        let asked = Instant::now();
        self.transaction(|data| write(data, save, asked)).await
    }

    async fn note(&self, _instance: InstanceId, lock: LockId, new: &NewEntry) -> Result<()> {
        self.transaction(|data| {
            let now = data.now;
            under(data, lock).into_iter().for_each(|entry| entry.note(new, now));
            Ok(())
        })
        .await
    }

    async fn recent_saves(&self, instance: InstanceId, lock: LockId) -> Result<RecentSaves> {
        self.transaction(|data| {
            let entry = data.instances.get(&instance);
            let ids = entry.iter().flat_map(|entry| &entry.saves).copied().map(SaveId).collect();
            let lost_at = data.lost_locks.get(&lock).copied();
            Ok(RecentSaves { fence: entry.map(|entry| entry.fence), ids, lost_at, now: data.now })
        })
        .await
    }

    async fn release(&self, id: LockId) -> Result<()> {
        self.transaction(|data| release(data, |lock| lock.id == id)).await
    }
}

fn under(data: &mut Data, lock: LockId) -> Option<&mut Entry> {
    data.instances.values_mut().find(|entry| entry.lock.as_ref().is_some_and(|held| held.id == lock))
}

fn held(entry: &Entry, clock: Clock) -> Option<Held> {
    let Lock { version, trigger, taken_at, .. } = entry.lock.as_ref()?;
    let step = StepInfo::since(entry.instance.updated_at.max(*taken_at));
    Some(Held { trigger: trigger.clone(), version: *version, step, ..as_held(entry, clock) })
}

/// Under its lock, or else under a new id.
pub fn as_held(entry: &Entry, clock: Clock) -> Held {
    Held {
        lock: entry.lock.as_ref().map_or_else(LockId::generate, |lock| lock.id),
        fence: entry.fence,
        created: entry.unstarted,
        instance: entry.summary(),
        appended_bytes: None,
        progress: entry.progress.clone(),
        crashes: entry.crashes,
        waiting_posts: entry.line.len() as u64,
        message: None,
        trigger: None,
        version: None,
        found: None,
        step: StepInfo::since(clock.earliest()),
        clock,
    }
}

fn release(data: &mut Data, which: impl Fn(&Lock) -> bool) -> Result<()> {
    let mut unsaved = Vec::new();
    for entry in data.instances.values_mut().filter(|entry| entry.lock.as_ref().is_some_and(&which)) {
        entry.lock = None;
        unsaved.extend(entry.is_unsaved.then_some(entry.instance.id));
    }
    unsaved.into_iter().try_for_each(|id| data.abandon(id, None))
}

/// The instance that is asked for, which is created if need be.
fn resolve(data: &mut Data, request: &LockRequest) -> Result<InstanceId> {
    let site = request.site_key();
    let found = match &request.target {
        Target::Id(id) => data.instances.contains_key(id).then_some(*id),
        Target::Key { workflow, key } => {
            let sites: BTreeSet<_> = data.services.iter().map(|service| site_key(&service.site)).collect();
            let mut found = sites
                .iter()
                .filter(|known| site.as_ref().is_none_or(|site| site == *known))
                .filter_map(|site| data.named(site, workflow, key));
            match (found.next(), found.next()) {
                (found, None) => found,
                _ => return Err(LockRequest::ambiguous_site(key)),
            }
        }
    };
    match (found, request.new_instance()) {
        (Some(id), _) if site.is_none_or(|site| site == site_key(&data.instances[&id].instance.site)) => Ok(id),
        (None, Some(new)) => {
            let instance = new.complete(data.now)?;
            let id = instance.id;
            data.insert(instance, true).map(|()| id)
        }
        _ => Err(request.target.not_found()),
    }
}

fn lock(data: &mut Data, request: &LockRequest, asked: Instant) -> Result<Attempt> {
    let (now, taker) = (data.now, data.owners.get(&request.owner).ok_or_else(|| Error::no_owner(request.owner))?);
    if taker.expires_at <= now {
        return Err(Error::new(Code::LockLost, format!("the lease of owner {} has run out", request.owner)));
    }
    let (machine, id) = (taker.machine.clone(), resolve(data, request)?);
    let is_reused =
        |entry: &mut Entry| entry.instance.id != id || entry.lock.iter().any(|it| it.owner != request.owner);
    if under(data, request.lock).is_some_and(is_reused) {
        return Err(Error::invalid(format!("lock {} is in use", request.lock)));
    }
    let lease_left = data.lease_left(&data.instances[&id]);
    let entry = data.instances.get_mut(&id).ok_or_else(|| Error::no_instance(id))?;
    let waiting = |it: Waiter| (it.lock, Waiting { waited: between(it.since, now), hold: between(now, it.until) });
    let state = LockState {
        lock: entry.lock.as_ref().map(|lock| lock.id),
        lease_left,
        alone: entry.lock.as_ref().is_some_and(|lock| lock.alone),
        waiter: entry.waiter.filter(|waiter| waiter.until > now).map(waiting),
        command: entry.queued.as_ref().map(|queued| queued.command.action),
        crashes: entry.crashes,
    };
    match state.contest(request) {
        Contest::Same => {}
        Contest::Take { crashes } => {
            data.lost_locks.extend(state.lock.map(|old| (old, entry.fence)));
            data.takeovers += u64::from(state.lock.is_some() && lease_left.is_none());
            let LockRequest { lock: id, owner, alone, version, .. } = *request;
            entry.lock = Some(Lock { id, owner, taken_at: now, alone, version, trigger: request.trigger() });
            (entry.fence, entry.crashes, entry.waiter) = (Fence(entry.fence.0 + 1), crashes, None);
            entry.instance.machine = Some(machine);
        }
        Contest::Refuse { mark, free_in } => {
            entry.waiter = match request.waiting.filter(|_| mark) {
                Some(Waiting { waited, hold }) => {
                    Some(Waiter { lock: request.lock, since: now - waited, until: now + hold })
                }
                None => entry.waiter.filter(|waiter| waiter.lock != request.lock),
            };
            let (owner, machine) = (entry.lock.as_ref().map(|lock| lock.owner), entry.instance.machine.clone());
            return Ok(Attempt::Busy(Busy {
                instance: id,
                owner,
                machine,
                free_in,
                has_command: state.command.is_some(),
            }));
        }
    }
    let mut held = held(entry, Clock::new(now, asked)).ok_or_else(|| Error::no_instance(id))?;
    held.instance.state = entry.instance.state.clone();
    Ok(Attempt::Taken(Box::new(held)))
}

pub fn write(data: &mut Data, save: &Save, asked: Instant) -> Result<Option<Saved>> {
    let (now, id) = (data.now, save.instance.id);
    if under(data, save.lock).is_none_or(|entry| entry.instance.id != id || entry.fence != save.fence) {
        return Ok(None);
    }
    data.check_keys(&save.instance)?;
    save.handles.iter().for_each(|(post, fate)| data.settle(post.id, fate));
    let (fence, clock) = (Fence(save.fence.0 + 1), Clock::new(now, asked));
    if save.abandons {
        data.abandon(id, save.handles.as_ref().and_then(|(_, fate)| fate.failure()))?;
        return Ok(Some(Saved { fence, wanted: false, waiting_posts: 0, clock }));
    }
    data.add_posts(save.posts.clone())?;
    data.ended.extend(save.instance.status.is_finished().then_some(id));
    let entry = data.entry(id)?;
    let mut replies = std::mem::take(&mut entry.instance.replies);
    replies.extend(save.reply.clone());
    entry.replied_at.resize(replies.len(), now);
    let state = match (&save.instance.state, &save.appends) {
        (Some(state), Some(appended)) => Some(appended.onto(state, entry.instance.state.as_ref())?),
        (state, _) => state.clone().or(entry.instance.state.take()),
    };
    let result = save.instance.result.clone().or(entry.instance.result.take());
    let on_parent_end = entry.instance.on_parent_end;
    entry.instance = Instance { state, result, replies, on_parent_end, updated_at: now, ..save.instance.clone() };
    (entry.progress, entry.unstarted) = (save.progress.clone(), save.unstarted);
    (entry.fence, entry.crashes, entry.is_unsaved) = (fence, save.crashes, false);
    entry.saves.insert(0, save.id.0);
    entry.saves.truncate(RecentSaves::KEPT);
    save.entry.iter().for_each(|new| entry.note(new, now));
    entry.plan_wake(save.posts_from());
    entry.wake_failure = save.progress.retrying.worst().map(|(_, failure)| failure.clone());
    entry.lock = entry.lock.take().filter(|_| save.keep_lock).map(|lock| Lock { trigger: None, ..lock });
    let saved = Saved { fence, wanted: entry.is_wanted(now), waiting_posts: entry.line.len() as u64, clock };

    if let Some(applied) = save.applies {
        entry.error.take_if(|(error, _)| error.command == applied);
        if entry.queued.as_ref().is_some_and(|queued| queued.command.id == applied) {
            data.end_command(id, Outcome::Applied)?;
        }
        // It may have ended another way meanwhile. The effect is what counts.
        data.history.iter_mut().filter(|ended| ended.id == applied).for_each(|ended| ended.outcome = Outcome::Applied);
    }
    Ok(Some(saved))
}
