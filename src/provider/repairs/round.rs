//! One try at repairing some instances, with one transaction.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Repairs, locking};
use crate::{
    model::{Code, Error, InstanceId, LockId, OwnerId, Repaired, Request, Result, Timestamp},
    provider::control::{BulkStep, Rewritten},
};

/// The most instances in a round.
pub(in crate::provider) const AT_ONCE: usize = 200;
/// After this long, a round writes what it has. What it read first grows stale meanwhile.
const DRAFTING: Duration = Duration::from_millis(500);
/// How long a host's step is waited for.
const PATIENCE: Duration = Duration::from_secs(60);

/// An instance that has yet to be repaired or refused.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(in crate::provider) struct Open {
    id: InstanceId,
    /// When it was first found locked or changed. From then on its lock is asked for.
    contested_at: Option<Timestamp>,
}

impl Open {
    pub(in crate::provider) fn new(id: InstanceId) -> Self {
        Self { id, contested_at: None }
    }
}

type Settled = Vec<(InstanceId, Result<Repaired>)>;
/// An action on a filter, whose record is made of the results and of what is left open.
type Step<'a> = BulkStep<'a, (Vec<Rewritten>, Vec<Open>)>;

impl Repairs {
    /// Returns the results of some, and the others that still match. `now` is the store's time.
    pub(in crate::provider) async fn round(
        &self,
        request: &Request,
        open: &[Open],
        now: Timestamp,
        step: Option<Step<'_>>,
    ) -> Result<(Settled, Vec<Open>)> {
        let contested: Vec<_> = open.iter().filter(|it| it.contested_at.is_some()).map(|it| it.id).collect();
        if contested.is_empty() {
            return self.draft_and_write(request, open, &HashSet::new(), now, step).await;
        }
        let owner = OwnerId::generate();
        let result = match locking::lock_some(&*self.store, owner, &contested).await {
            Ok(locks) => self.draft_and_write(request, open, &locks, now, step).await,
            Err(error) => Err(error),
        };
        // If this fails, its lease runs out.
        let _left = self.store.remove_owner(owner).await;
        result
    }

    async fn draft_and_write(
        &self,
        request: &Request,
        open: &[Open],
        locks: &HashSet<LockId>,
        now: Timestamp,
        step: Option<Step<'_>>,
    ) -> Result<(Settled, Vec<Open>)> {
        let snapshots = self.query.snapshots(&open.iter().map(|it| it.id).collect::<Vec<_>>()).await?;
        let (mut drafter, started) = (self.drafter(request, step.map(|step| step.id)), Instant::now());
        let (mut rewrites, mut reports, mut held_by_others) = (Vec::new(), HashMap::new(), HashSet::new());
        for (&Open { id, contested_at }, snapshot) in open.iter().zip(snapshots) {
            if snapshot.as_ref().is_some_and(|it| it.is_locked && !locks.contains(&it.held.lock)) {
                held_by_others.insert(id);
                let has_waited = contested_at.is_some_and(|since| since + PATIENCE <= now);
                rewrites.extend(has_waited.then(|| (id, Err(still_locked(id)))));
            } else if started.elapsed() < DRAFTING {
                let draft = drafter.draft(id, snapshot.as_ref()).await?;
                let keep_report = |(rewrite, report)| {
                    reports.insert(id, report);
                    rewrite
                };
                rewrites.push((id, draft.map(keep_report)));
            }
        }
        let left_after = |results: &[(InstanceId, Rewritten)]| -> Vec<Open> {
            let results: HashMap<_, _> = results.iter().map(|(id, result)| (*id, result)).collect();
            let left = |open: &Open| match results.get(&open.id) {
                None if !held_by_others.contains(&open.id) => Some(*open),
                None | Some(Rewritten::Stale) => Some(Open { contested_at: open.contested_at.or(Some(now)), ..*open }),
                Some(_) => None,
            };
            open.iter().filter_map(left).collect()
        };
        let results = match step {
            None => self.control.rewrite(request, &rewrites, None).await?,
            Some(BulkStep { id, filter, progress }) => {
                let progress = &|results: &[(InstanceId, Rewritten)]| {
                    progress(&(results.iter().map(|(_, result)| result.clone()).collect(), left_after(results)))
                };
                self.control.rewrite(request, &rewrites, Some(BulkStep { id, filter, progress })).await?
            }
        };
        let left = left_after(&results);
        let settled = results.into_iter().filter_map(|(id, result)| match result {
            Rewritten::Done => Some((id, Ok(reports.remove(&id)?))),
            Rewritten::Refused(refusal) => Some((id, Err(refusal))),
            Rewritten::Stale | Rewritten::Unmatched => None,
        });
        Ok((settled.collect(), left))
    }
}

fn still_locked(id: InstanceId) -> Error {
    Error::new(
        Code::Locked,
        format!("a host has held instance {id} for over a minute; try again when its step has ended"),
    )
}
