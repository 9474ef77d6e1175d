//! The short steps on a store from which the cases are built.

use std::time::Duration;

use serde_json::{Value, json};

pub(super) use super::{Subject, values::*};
use crate::{
    model::*,
    provider::{Imported, Providers},
};

/// A daemon's verdict on a 2xx.
pub(super) fn unless_applied() -> Verdict {
    Verdict::Retry(failure("not-applied"), Duration::ZERO)
}

/// Instances.
impl Subject {
    /// The store or its peer, in turn.
    pub(super) fn side(&self, turn: usize) -> &Providers {
        if turn.is_multiple_of(2) { self } else { &self.peer }
    }

    pub(super) async fn add(&self, fields: Value) -> Result<InstanceId> {
        Ok(self.add_many(1, fields).await?[0])
    }

    /// Their ids are in the order of their creation.
    pub(super) async fn add_many(&self, count: usize, fields: Value) -> Result<Vec<InstanceId>> {
        let results = self.admin.import(vec![order(fields); count]).await?;
        let created = |result: Result<Imported>| match result? {
            Imported::Created(id) => Ok(id),
            Imported::Exists(id) => panic!("the new instance {id} is said to exist"),
        };
        results.into_iter().map(created).collect()
    }

    pub(super) async fn orders(&self, count: usize) -> Result<Vec<InstanceId>> {
        self.add_many(count, json!({})).await
    }

    pub(super) async fn order(&self) -> Result<InstanceId> {
        self.add(json!({})).await
    }

    pub(super) async fn detail(&self, id: InstanceId) -> Result<Detail> {
        self.query.get(id, true).await
    }

    pub(super) async fn instance(&self, id: InstanceId) -> Result<Instance> {
        Ok(self.detail(id).await?.instance)
    }

    pub(super) async fn state(&self, id: InstanceId) -> Result<String> {
        Ok(self.instance(id).await?.state.expect("the state was asked for").text().to_owned())
    }

    pub(super) async fn matching(&self, pairs: &[(&str, &str)]) -> Result<Vec<InstanceId>> {
        let filter = Filter::parse(pairs.iter().copied(), self.query.now().await?)?;
        let found = all_pages(500, async |page| self.query.list(&filter, page).await).await?;
        assert_eq!(self.total(&filter).await?, found.len() as u64, "count and list differ for {pairs:?}");
        Ok(found.into_iter().map(|instance| instance.id).collect())
    }

    /// Waits until the store's clock has moved on by `time`.
    pub(super) async fn wait_out(&self, time: Duration) -> Result<()> {
        let end = self.query.now().await? + time;
        eventually("the store's clock moves on", async || Ok((self.query.now().await? > end).then_some(()))).await
    }
}

/// Locks.
impl Subject {
    pub(super) async fn owner(&self, machine: &str, lease: Duration) -> Result<OwnerId> {
        let id = OwnerId::generate();
        self.store.register_owner(&Owner { id, machine: machine.to_owned(), lease, serves: None }).await?;
        Ok(id)
    }

    pub(super) async fn host(&self) -> Result<OwnerId> {
        self.owner("web-01", LONG).await
    }

    pub(super) async fn granted(&self, request: &LockRequest) -> Result<Held> {
        match self.store.lock(request).await? {
            Attempt::Taken(held) => Ok(*held),
            Attempt::Busy(busy) => panic!("the lock was refused: {busy:?}"),
        }
    }

    pub(super) async fn refused(&self, request: &LockRequest) -> Result<Busy> {
        match self.store.lock(request).await? {
            Attempt::Taken(held) => panic!("the lock on {} was granted", held.instance.id),
            Attempt::Busy(busy) => Ok(busy),
        }
    }

    /// Locks for a message, as a new host.
    pub(super) async fn take(&self, id: InstanceId) -> Result<Held> {
        self.take_for(id, MESSAGE).await
    }

    pub(super) async fn take_for(&self, id: InstanceId, purpose: Purpose) -> Result<Held> {
        self.granted(&LockRequest::new(self.host().await?, Target::Id(id), purpose)).await
    }

    /// Asks until the lock is granted, keeping the taker's own lease alive.
    pub(super) async fn take_over(&self, request: &LockRequest) -> Result<Held> {
        eventually("the lock is granted", async || {
            self.store.renew(request.owner, &[request.lock]).await?;
            match self.store.lock(request).await {
                Ok(Attempt::Taken(held)) => Ok(Some(*held)),
                Err(error) if error.code != Code::LockLost => Err(error),
                _ => Ok(None),
            }
        })
        .await
    }

    /// Locks as a host with a brief lease that is not renewed afterwards.
    pub(super) async fn take_and_die(&self, id: InstanceId) -> Result<(OwnerId, Held)> {
        let owner = self.owner("doomed", BRIEF).await?;
        Ok((owner, self.take_over(&for_message(owner, id)).await?))
    }

    pub(super) async fn save(&self, held: &mut Held, changes: Value) -> Result<Saved> {
        let save = prepare(held, &changes)?;
        let saved = self.store.save(&save).await?;
        held.advance(save, saved);
        Ok(saved)
    }

    /// One whole step: lock, save and release.
    pub(super) async fn step(&self, id: InstanceId, changes: Value) -> Result<Saved> {
        self.save(&mut self.take(id).await?, changes).await
    }

    /// Applies the stored suspend, resume or terminate, as a host does.
    pub(super) async fn apply(&self, id: InstanceId) -> Result<Saved> {
        let held = self.take_for(id, Purpose::Control).await?;
        let command = self.store.find(id, &Purpose::Control).await?.command.expect("a command is stored");
        self.store.save(&held.prepare_command(&command)).await
    }
}

/// Commands.
impl Subject {
    pub(super) async fn operate(&self, operation: impl Into<Operation>, id: InstanceId) -> Result<Receipt> {
        self.operate_on(&asked(operation), id).await
    }

    pub(super) async fn enqueue(&self, action: Action, id: InstanceId) -> Result<Command> {
        Ok(queued(self.operate(action, id).await?).0)
    }

    /// New instances, each with a suspend in the queue.
    pub(super) async fn backlog(&self, count: usize) -> Result<Vec<Command>> {
        let receipts = self.control.operate(&asked(Action::Suspend), &self.orders(count).await?).await?;
        receipts.into_iter().map(|receipt| Ok(queued(receipt?).0)).collect()
    }

    pub(super) async fn one_command(&self) -> Result<Command> {
        Ok(self.backlog(1).await?.remove(0))
    }

    pub(super) fn claim_request(&self, limit: usize) -> ClaimRequest {
        ClaimRequest {
            service: shop().into(),
            after: CommandId(0),
            retries_until: None,
            limit,
            lock_for: LONG,
            max_attempts: 5,
            machine: "daemon-01".into(),
        }
    }

    pub(super) async fn claim(&self, limit: usize) -> Result<Vec<Claim>> {
        self.control.claim(&self.claim_request(limit)).await
    }

    /// Waits until a command is free, and claims it.
    pub(super) async fn claim_next(&self, lock_for: Duration) -> Result<Claim> {
        let request = ClaimRequest { lock_for, ..self.claim_request(1) };
        eventually("a command is free", async || Ok(self.control.claim(&request).await?.pop())).await
    }

    pub(super) async fn report(&self, claim: Claim, verdict: Verdict) -> Result<Reported> {
        Ok(self.control.report("daemon-01", &[claim.report(verdict)]).await?[0])
    }

    /// Claims the next command and reports on it.
    pub(super) async fn deliver(&self, verdict: Verdict) -> Result<()> {
        assert_eq!(self.report(self.claim_next(LONG).await?, verdict).await?, Reported::Recorded);
        Ok(())
    }

    /// Applies a claimed command as a host does, and reports the host's 2xx.
    pub(super) async fn fulfil(&self, claim: Claim) -> Result<()> {
        self.apply(claim.instance).await?;
        assert_eq!(self.report(claim, unless_applied()).await?, Reported::Applied);
        Ok(())
    }

    pub(super) async fn fulfil_next(&self) -> Result<()> {
        self.fulfil(self.claim_next(LONG).await?).await
    }

    pub(super) async fn queue(&self) -> Result<Vec<Command>> {
        all_pages(500, async |page| self.query.queue(page).await).await
    }

    pub(super) async fn errors(&self) -> Result<Vec<ErrorEntry>> {
        all_pages(500, async |page| self.query.errors(page).await).await
    }

    /// The whole history, by command id.
    pub(super) async fn ended(&self) -> Result<Vec<(CommandId, Outcome)>> {
        let history = all_pages(500, async |page| self.query.history(None, page).await).await?;
        let mut ended: Vec<_> = history.into_iter().map(|entry| (entry.id, entry.outcome)).collect();
        ended.sort_by_key(|&(id, _)| id);
        Ok(ended)
    }
}
