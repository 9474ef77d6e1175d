//! The control provider.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;

use super::{
    claims, enqueue::Order, inserts, migration, operate, provider::SqlStore, records, retention, rewrites, services,
    wakes,
};
use crate::{
    model::{
        Claim, ClaimRequest, Failure, InstanceId, KnownService, NewInstance, Operation, Receipt, Report, Reported,
        Request, Result, Rewrite, Service, Wake,
    },
    provider::{BulkStep, Control, Imported, Open, Purge, RecordWrite, Rewritten, Scope},
};

#[async_trait]
impl Control for SqlStore {
    async fn execute(
        &self,
        request: &Request,
        instances: &[InstanceId],
        scope: Scope<'_>,
    ) -> Result<Vec<Result<Receipt>>> {
        request.check()?;
        let (results, signals) = match (request.action, instances, scope) {
            (Operation::Command(action), &[instance], Scope::Named) => {
                let order = Order { instance, action, request: Arc::new(request.clone()), bulk: None };
                match self.enqueues.call(order).await? {
                    Err(error) if error.is_transient() => return Err(error),
                    result => operate::receipts(vec![result]),
                }
            }
            _ => operate::operate(&self.db, request, instances, scope).await?,
        };
        self.db.signals.send(signals).await;
        Ok(results)
    }

    async fn rewrite(
        &self,
        request: &Request,
        repairs: &[(InstanceId, Result<Rewrite>)],
        step: Option<BulkStep<'_, [(InstanceId, Rewritten)]>>,
    ) -> Result<Vec<(InstanceId, Rewritten)>> {
        rewrites::rewrite(&self.db, request, repairs, step).await
    }

    async fn services(&self) -> Result<Vec<KnownService>> {
        services::list(&self.db).await
    }

    async fn claim(&self, request: &ClaimRequest) -> Result<Vec<Claim>> {
        claims::claim(&self.db, request).await
    }

    async fn report(&self, machine: &str, reports: &[Report]) -> Result<Vec<Reported>> {
        claims::report(&self.db, machine, reports).await
    }

    async fn due(&self, horizon: Duration) -> Result<Vec<(Service, Duration)>> {
        wakes::due(&self.db, horizon).await
    }

    async fn claim_wakes(&self, service: &Service, limit: usize) -> Result<Vec<Wake>> {
        wakes::claim(&self.db, service, limit).await
    }

    async fn report_wakes(&self, failures: &[(Wake, Failure)]) -> Result<HashSet<InstanceId>> {
        wakes::report(&self.db, failures).await
    }

    async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
        inserts::import(&self.db, instances).await
    }

    async fn purge(&self, purge: Purge) -> Result<u64> {
        retention::purge(&self.db, purge).await
    }

    async fn write_record(&self, write: &RecordWrite) -> Result<bool> {
        records::write(&self.db, write).await
    }

    async fn migrate(&self) -> Result<bool> {
        Ok(migration::migrate(&self.db, Open::Create).await? | self.migrated.swap(false, Ordering::Relaxed))
    }
}
