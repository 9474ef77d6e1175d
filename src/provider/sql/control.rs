//! The control provider.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use uuid::Uuid;

use super::{
    SqlStore, claims,
    db::{Mode, arguments, decode, json},
    enqueue::{self, Order},
    operate, wakes,
};
use crate::{
    model::{
        Claim, ClaimRequest, DaemonInfo, Failure, InstanceId, KnownService, Operation, Receipt, Report, Reported,
        Request, Result, Service, Wake,
    },
    provider::Control,
};

#[async_trait]
impl Control for SqlStore {
    async fn operate(&self, request: &Request, instances: &[InstanceId]) -> Result<Vec<Result<Receipt>>> {
        request.check()?;
        let (results, signals) = if let (Operation::Command(action), &[instance]) = (request.action, instances) {
            match self.enqueues.call(Order { instance, action, request: Arc::new(request.clone()), bulk: None }).await?
            {
                Err(error) if error.is_transient() => return Err(error),
                result => operate::receipts(vec![result]),
            }
        } else {
            let mut transaction = self.db.begin(Mode::Write).await?;
            let locked = enqueue::lock_instances(&mut transaction, instances).await?;
            let done = operate::operate(&mut transaction, request, instances, &locked, None).await?;
            transaction.commit().await?;
            done
        };
        self.db.signal(signals).await;
        Ok(results)
    }

    async fn services(&self) -> Result<Vec<KnownService>> {
        let statement =
            "SELECT id, site, path, (SELECT id FROM commands WHERE service_id = services.id ORDER BY id DESC LIMIT 1)
                         FROM services";
        decode(self.db.fetch(Mode::Read, statement, arguments()).await?, |row| {
            Ok(KnownService {
                id: row.take()?,
                service: Arc::new(Service { site: row.take()?, path: row.take()? }),
                newest_command: row.take()?,
            })
        })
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

    async fn heartbeat(&self, daemon: &DaemonInfo) -> Result<()> {
        let statement = "INSERT INTO daemons (id, info, started_at, seen_at) VALUES ($1, $2, clock(), clock())
                         ON CONFLICT (id) DO UPDATE SET info = excluded.info, seen_at = excluded.seen_at";
        self.db.fetch(Mode::Relaxed, statement, arguments().bind(daemon.id).bind(json(daemon))).await.map(drop)
    }

    async fn remove_daemon(&self, daemon: Uuid) -> Result<()> {
        self.db.fetch(Mode::Relaxed, "DELETE FROM daemons WHERE id = $1", arguments().bind(daemon)).await.map(drop)
    }
}
