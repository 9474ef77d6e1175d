//! A host that takes its work from the store: a dispatcher whose deliveries are calls within the process.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::{sync::watch, time::timeout};

use super::{errors::SendError, runtime::Runtime};
use crate::{
    dispatch::{Delivered, Delivery, Dispatcher, Health, Job, NOT_APPLIED, Routes, Setup},
    model::{Failure, Service},
    outage::StoreWatch,
    settings::DispatchSettings,
};

#[derive(Clone)]
struct Pull {
    runtime: Arc<Runtime>,
    settings: Arc<DispatchSettings>,
}

/// Pulls until the host closes.
pub(super) fn start(runtime: &Arc<Runtime>, settings: DispatchSettings, machine: &str) {
    // Wakes fill three quarters of the slots, and the rest is kept for commands.
    let concurrency = (runtime.settings.max_steps * 4).div_ceil(3).max(settings.concurrency);
    let (_, routes) = watch::channel(Pull { runtime: runtime.clone(), settings: Arc::new(settings.clone()) });
    let setup = Setup {
        providers: runtime.providers.clone(),
        settings: DispatchSettings { concurrency, ..settings },
        machine: machine.into(),
        watch: Arc::new(StoreWatch::new(|| {})),
        stop: runtime.closing.clone(),
        abandon: runtime.stopped.clone(),
    };
    runtime.spawn(Dispatcher::new(setup, routes).run());
}

impl Routes for Pull {
    const PUSHES: bool = false;

    fn delivery(&self, service: &Arc<Service>) -> Option<Arc<dyn Delivery>> {
        service.is_same(&self.runtime.service).then(|| Arc::new(self.clone()) as _)
    }
}

#[async_trait]
impl Delivery for Pull {
    async fn deliver(&self, job: &Job) -> Delivered {
        let answer = match job {
            Job::Wake(wake) => Ok(self.runtime.wake(wake.instance).await),
            // The handler goes on, but its claim must be reported before it runs out.
            Job::Command(claim) => timeout(self.settings.request_timeout, self.runtime.control(claim.instance)).await,
        };
        let claims_success = matches!(answer, Ok(Ok(_)));
        let failure = match answer {
            Ok(Ok(_)) => Failure::new(NOT_APPLIED, "the host found nothing to do"),
            Ok(Err(SendError::Rejected(failure) | SendError::Retry(failure) | SendError::Faulted(failure))) => {
                failure.as_workflows()
            }
            Ok(Err(SendError::Failed(error))) => error.into(),
            Err(_) => Failure::new("timeout", "the handler has not ended within dispatch.request_timeout"),
        };
        Delivered { claims_success, failure, health: Health::Up }
    }

    async fn probe(&self) -> Health {
        Health::Up
    }

    fn room(&self) -> usize {
        self.runtime.room.for_wakes()
    }
}
