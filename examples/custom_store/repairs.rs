//! Writes repairs.

use std::time::Instant;

use wfms::{
    model::*,
    provider::{Rewritten, protocol::*},
};

use crate::{
    data::{Data, Kept, Lock},
    store,
};

pub fn rewrite(data: &mut Data, Rewrite { save, seen_at, baseline }: &Rewrite) -> Result<Rewritten> {
    let (now, new) = (data.now, &save.instance);
    let keys_are_free = data.check_keys(new);
    let Ok(entry) = data.entry(new.id) else { return Ok(Rewritten::Stale) };
    let is_current =
        entry.fence == save.fence && entry.instance.updated_at == *seen_at && entry.progress.canceling.is_none();
    if !is_current || entry.lock.as_ref().is_some_and(|lock| lock.id != save.lock) {
        return Ok(Rewritten::Stale);
    }
    if let Err(refusal) = keys_are_free {
        return Ok(Rewritten::Refused(refusal));
    }
    baseline.iter().for_each(|baseline| entry.note(baseline, now));
    entry.instance.result = None;
    let (id, owner) = (save.lock, OwnerId::generate());
    entry.lock = Some(Lock { id, owner, taken_at: now, alone: false, version: None, trigger: None });
    let old = entry.summary();
    store::write(data, save, Instant::now())?;
    if (&old.workflow, &old.path) != (&new.workflow, &new.path) {
        follow(data, &old, new);
    }
    Ok(Rewritten::Done)
}

/// Has messages follow an instance that has moved.
fn follow(data: &mut Data, old: &Instance, new: &Instance) {
    for Kept { posted: Posted { to, kind, .. }, .. } in data.inbox.values_mut() {
        let by_key = to.instance.is_none()
            && *kind != PostKind::Spawn
            && to.key.iter().any(|key| old.keys.contains(key))
            && to.site.as_deref().map(site_key) == Some(site_key(&old.site));
        if (by_key || to.instance == Some(old.id)) && to.workflow.as_ref() == Some(&old.workflow) {
            to.workflow = Some(new.workflow.clone());
        }
    }
    if !data.services.contains(&new.service()) {
        data.services.push(new.service());
    }
    let is_left =
        |it: &Instance| it.workflow == old.workflow && it.service() == old.service() && !it.status.is_finished();
    if data.pulling(&old.service()).is_empty() && !data.instances.values().any(|entry| is_left(&entry.instance)) {
        data.workflows.remove(&(old.workflow.clone(), old.service()));
    }
    data.workflows.insert((new.workflow.clone(), new.service()));
}
