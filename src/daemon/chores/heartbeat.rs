//! Tells the store that this daemon is alive, which sites it serves and which services it finds down.

use std::{collections::BTreeSet, sync::Arc};

use tokio::{sync::watch, time::sleep};
use uuid::Uuid;

use crate::{
    daemon::{context::Context, push::Push},
    model::{DaemonInfo, Result, Service, Timestamp},
};

pub(in crate::daemon) struct Heartbeat {
    context: Arc<Context>,
    id: Uuid,
    routes: watch::Receiver<Push>,
    down: watch::Receiver<BTreeSet<Service>>,
}

impl Heartbeat {
    /// Beats once, so that `status` knows of a daemon as soon as it says that it has started.
    ///
    /// This is the daemon's first write, so it fails on a store that can only be read. An outage is no failure.
    pub async fn start(
        context: Arc<Context>,
        routes: watch::Receiver<Push>,
        down: watch::Receiver<BTreeSet<Service>>,
    ) -> Result<Self> {
        let mut heartbeat = Self { context, id: Uuid::now_v7(), routes, down };
        match heartbeat.beat().await {
            Err(refusal) if !refusal.is_transient() => return Err(refusal),
            beaten => heartbeat.note(beaten),
        }
        Ok(heartbeat)
    }

    /// Beats regularly and on every change. When the dispatcher has ended, it removes the daemon's record.
    pub async fn run(mut self) {
        loop {
            tokio::select! {
                () = sleep(DaemonInfo::HEARTBEAT) => {}
                Ok(()) = self.routes.changed() => {}
                changed = self.down.changed() => if changed.is_err() { break },
            }
            let beaten = self.beat().await;
            self.note(beaten);
        }
        let removed = self.context.providers.control.remove_daemon(self.id).await;
        let _ = self.context.noted("remove the daemon's record", removed);
    }

    async fn beat(&mut self) -> Result<()> {
        let sites = self.routes.borrow_and_update().sites.names();
        let down = self.down.borrow_and_update().iter().cloned().collect();
        let daemon = DaemonInfo {
            id: self.id,
            machine: self.context.settings.machine.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            sites,
            down,
            started_at: Timestamp::default(),
            seen_at: Timestamp::default(),
        };
        self.context.providers.control.heartbeat(&daemon).await
    }

    fn note(&self, beaten: Result<()>) {
        let _ = self.context.noted("record a heartbeat", beaten);
    }
}
