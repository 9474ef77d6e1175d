//! Delivers jobs by calling hosts' control endpoints.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use super::{endpoint::Endpoint, sites::Sites};
use crate::{
    dispatch::{Delivered, Delivery, Event, Health, Job, Routes},
    metrics::{Metrics, ServiceMetrics},
    model::Service,
};

/// The routes of a daemon: every service of its sites.
#[derive(Clone)]
pub(super) struct Push {
    pub sites: Sites,
    pub metrics: Metrics,
}

impl Routes for Push {
    const PUSHES: bool = true;

    fn delivery(&self, service: &Arc<Service>) -> Option<Arc<dyn Delivery>> {
        let endpoint = Endpoint::new(self.sites.get(&service.site)?.clone(), service.clone());
        Some(Arc::new(PushTo {
            endpoint,
            service: service.clone(),
            metrics: self.metrics.clone(),
            own: OnceLock::new(),
        }))
    }
}

struct PushTo {
    endpoint: Endpoint,
    service: Arc<Service>,
    metrics: Metrics,
    /// Made at the first call, since only so many services get labels of their own.
    own: OnceLock<ServiceMetrics>,
}

#[async_trait]
impl Delivery for PushTo {
    async fn deliver(&self, job: &Job) -> Delivered {
        let answer = match job {
            Job::Command(claim) => self.endpoint.deliver(claim).await,
            Job::Wake(wake) => self.endpoint.run(wake.instance, wake.attempt).await,
        };
        Delivered { claims_success: answer.is_success(), failure: answer.failure, health: answer.health }
    }

    async fn probe(&self) -> Health {
        self.endpoint.probe().await.health
    }

    fn observe(&self, event: Event) {
        let own = || self.own.get_or_init(|| self.metrics.of(&self.service));
        match event {
            Event::Attempt(outcome) => own().attempt(outcome),
            Event::Took(took) => own().took(took),
            Event::NotApplied => own().not_applied(),
            Event::Lag(lag) => self.metrics.timer_lag(lag),
        }
    }
}
