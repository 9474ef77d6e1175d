//! All the providers of one store, and the few operations that combine them.

use std::sync::Arc;

use super::{
    admin::Admin,
    bulks::{Advance, Bulks},
    control::Control,
    inbox::Inbox,
    posts::Posts,
    query::Query,
    repairs::Repairs,
    schedules::Schedules,
    store::Store,
};
use crate::model::{
    Actor, BulkId, BulkPlan, Code, Error, Explained, FarmStatus, Filter, InstanceId, NewBulk, PageRequest, Receipt,
    Rehearsed, Request, Result,
};

/// How many instances the dry run of a repair shows.
const SAMPLE: u64 = 10;

/// An open store. Cloning is cheap.
#[derive(Clone)]
#[non_exhaustive]
pub struct Providers {
    /// Where the store is, without a password.
    pub name: Arc<str>,
    /// Leases, locks and saves.
    pub store: Arc<dyn Store>,
    /// Reads.
    pub query: Arc<dyn Query>,
    /// The command queue and activation.
    pub control: Arc<dyn Control>,
    /// Posted messages.
    pub inbox: Arc<dyn Inbox>,
    /// Posting, and waiting for replies and results.
    pub posts: Posts,
    /// Schedules.
    pub schedules: Schedules,
    /// Patches, rewinds and moves.
    pub repairs: Repairs,
    /// Actions on a filter.
    pub bulks: Bulks,
    /// Migration, import, retention and tokens.
    pub admin: Admin,
}

impl Providers {
    /// Bundles four providers of one store.
    pub fn new(
        name: &str,
        store: Arc<dyn Store>,
        query: Arc<dyn Query>,
        control: Arc<dyn Control>,
        inbox: Arc<dyn Inbox>,
    ) -> Self {
        let posts = Posts::new(inbox.clone(), store.clone(), query.clone());
        let by = Arc::<Actor>::default();
        let schedules = Schedules {
            query: query.clone(),
            control: control.clone(),
            inbox: inbox.clone(),
            posts: posts.clone(),
            by: by.clone(),
        };
        let repairs =
            Repairs { store: store.clone(), query: query.clone(), control: control.clone(), posts: posts.clone() };
        let bulks = Bulks { query: query.clone(), control: control.clone(), repairs: repairs.clone(), by: by.clone() };
        let admin =
            Admin { store: store.clone(), query: query.clone(), control: control.clone(), bulks: bulks.clone(), by };
        Self { name: name.into(), store, query, control, inbox, posts, schedules, repairs, bulks, admin }
    }

    /// Bundles one value that is all four.
    pub fn of<P: Store + Query + Control + Inbox + 'static>(name: &str, provider: Arc<P>) -> Self {
        Self::new(name, provider.clone(), provider.clone(), provider.clone(), provider)
    }

    /// The same store, with this actor on record for what is done to schedules, tokens and bulk actions.
    #[must_use]
    pub fn acting_as(mut self, actor: Actor) -> Self {
        let by = Arc::new(actor);
        (self.schedules.by, self.bulks.by, self.admin.by) = (by.clone(), by.clone(), by);
        self
    }

    /// One instance, with what it is waiting for.
    pub async fn show(&self, id: InstanceId, with_state: bool) -> Result<Explained> {
        let detail = self.query.get(id, with_state).await?;
        Ok(detail.explain(&self.query.daemons().await?))
    }

    /// The farm with its totals.
    pub async fn status(&self) -> Result<FarmStatus> {
        Ok(FarmStatus::new(self.name.to_string(), self.query.farm().await?))
    }

    /// How many instances match.
    pub async fn total(&self, filter: &Filter) -> Result<u64> {
        self.query.total(filter).await
    }

    /// What [`Bulks::start`] would take up now. It changes nothing.
    pub async fn plan(&self, bulk: &NewBulk) -> Result<BulkPlan> {
        let asked = bulk.narrowed()?;
        let matched = self.total(&asked.filter).await?;
        let (total, mut sample) = (asked.total_of(matched), Vec::new());
        if asked.request.action.is_repair() {
            let first = self.query.cursors(&asked.filter, PageRequest::first(total.clamp(1, SAMPLE) as usize)).await?;
            let ids: Vec<_> = first.items.iter().map(|cursor| cursor.instance()).collect();
            let rehearsed = |(instance, result): (_, Result<_>)| {
                let refused =
                    |Error { code, message }| Rehearsed::Refused { instance, code: code.to_string(), message };
                result.map_or_else(refused, Rehearsed::Repaired)
            };
            sample.extend(ids.iter().copied().zip(self.repairs.rehearse(&asked.request, &ids).await?).map(rehearsed));
        }
        Ok(BulkPlan { dry_run: true, total, matched, asked, sample })
    }

    /// [`Control::execute`] for one instance.
    pub async fn operate_on(&self, request: &Request, instance: InstanceId) -> Result<Receipt> {
        let receipt = self.control.operate(request, &[instance]).await?.pop();
        receipt.unwrap_or_else(|| Err(Error::new(Code::Internal, "the store gave no answer for the instance")))
    }

    /// Advances a bulk action, at its rate, until it has taken up all its instances. Safe to drop at any point.
    pub async fn drive_bulk(&self, id: BulkId) -> Result<()> {
        while let Advance::Again(pause) = self.bulks.advance(id).await? {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
        Ok(())
    }
}
