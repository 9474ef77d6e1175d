//! Patch, rewind and move, on any store.
//!
//! An instance that is free is read, changed and written back on its fence, so that no message finds it locked. Only one
//! that a host holds, or keeps changing, is locked between two of its steps.

mod drafting;
pub(crate) mod jq;
mod locking;
mod round;

use std::{collections::HashMap, sync::Arc};

pub(super) use self::round::{AT_ONCE, Open};
use super::{control::Control, posts::Posts, query::Query, store::Store};
use crate::model::{Error, InstanceId, Repaired, Request, Result};

/// The repairs of a store.
#[derive(Clone)]
pub struct Repairs {
    pub(super) store: Arc<dyn Store>,
    pub(super) query: Arc<dyn Query>,
    pub(super) control: Arc<dyn Control>,
    pub(super) posts: Posts,
}

impl Repairs {
    /// Repairs the instances, with one result for each, in their order. One's refusal does not hold up the others.
    ///
    /// A step that is running is waited for, for up to a minute. After an error some may have been repaired, as the
    /// record of acts shows.
    pub async fn apply(&self, request: &Request, ids: &[InstanceId]) -> Result<Vec<Result<Repaired>>> {
        self.check(request).await?;
        let (mut seen, mut results) = (std::collections::HashSet::new(), HashMap::new());
        let mut rest = ids.iter().filter(|id| seen.insert(**id)).map(|&id| Open::new(id));
        let mut open = Vec::new();
        loop {
            open.extend(rest.by_ref().take(AT_ONCE - open.len()));
            if open.is_empty() {
                let result = |id| results.get(id).cloned().unwrap_or_else(|| Err(Error::no_instance(*id)));
                return Ok(ids.iter().map(result).collect());
            }
            let (settled, left) = self.round(request, &open, self.query.now().await?, None).await?;
            results.extend(settled);
            open = left;
        }
    }

    /// What [`Repairs::apply`] would do to the instances as they are now. It changes nothing and waits for no step.
    pub async fn rehearse(&self, request: &Request, ids: &[InstanceId]) -> Result<Vec<Result<Repaired>>> {
        self.check(request).await?;
        let (mut drafter, mut results) = (self.drafter(request, None), Vec::new());
        while results.len() < ids.len() {
            let rest = &ids[results.len()..ids.len().min(results.len() + AT_ONCE)];
            for (&id, snapshot) in rest.iter().zip(self.query.snapshots(rest).await?) {
                let draft = match drafter.draft(id, snapshot.as_ref()).await? {
                    Ok((rewrite, repaired)) => self.check_keys(&rewrite.save).await?.map(|()| repaired),
                    Err(refusal) => Err(refusal),
                };
                results.push(draft);
            }
        }
        Ok(results)
    }

    /// Refuses what is no repair, and a jq program that does not compile.
    pub(super) async fn check(&self, request: &Request) -> Result<()> {
        request.check()?;
        match &request.repair.as_ref().ok_or_else(|| Error::invalid(format!("{} is no repair", request.action)))?.jq {
            Some(program) => jq::Program::start(program).await.map(drop),
            None => Ok(()),
        }
    }
}
