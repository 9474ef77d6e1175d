//! The store as the daemon's tests fill and watch it.

use std::time::Duration;

use wfms::model::{
    Action, Command, CommandId, ErrorEntry, HistoryEntry, InstanceId, NewInstance, Outcome, PageRequest, Receipt,
    Request, Service,
};
use wfms::provider::{Imported, Providers};

use crate::support::{Database, MockHost, Wfms, eventually};

const CHUNK: usize = 1000;

/// A store, a host, and the settings of a daemon that serves that host as the site `shop`.
pub async fn shop(db: &Database) -> (Store, MockHost, Wfms) {
    let host = MockHost::of(db).await;
    let wfms = Wfms::new(db).site("shop", host.url()).set("dispatch.poll_interval", "100ms");
    (Store::open(db).await, host, wfms)
}

/// An idle instance at `/orders` on the site `shop`.
pub fn order() -> NewInstance {
    instance_at("shop", "/orders")
}

pub fn instance_at(site: &str, path: &str) -> NewInstance {
    NewInstance::new(&Service::new(site, path).unwrap(), "order")
}

pub struct Store(pub Providers);

impl Store {
    pub async fn open(db: &Database) -> Self {
        Self(db.open().await)
    }

    /// Imports `count` copies of an instance.
    pub async fn seed(&self, instance: &NewInstance, count: usize) -> Vec<InstanceId> {
        let mut ids = Vec::new();
        while ids.len() < count {
            let imported = self.0.admin.import(vec![instance.clone(); CHUNK.min(count - ids.len())]).await.unwrap();
            ids.extend(imported.into_iter().map(|imported| match imported.unwrap() {
                Imported::Created(id) => id,
                Imported::Exists(id) => panic!("{id} was there before"),
            }));
        }
        ids
    }

    pub async fn enqueue(&self, request: &Request, instances: &[InstanceId]) -> Vec<CommandId> {
        let mut commands = Vec::new();
        for chunk in instances.chunks(CHUNK) {
            let receipts = self.0.control.operate(request, chunk).await.unwrap();
            commands.extend(receipts.into_iter().map(|receipt| match receipt.unwrap() {
                Receipt::Queued { command, .. } => command.id,
                other => panic!("not queued: {other:?}"),
            }));
        }
        commands
    }

    /// Imports `count` copies of an instance and queues a suspend for each.
    pub async fn suspend_new(&self, instance: &NewInstance, count: usize) -> Vec<InstanceId> {
        let ids = self.seed(instance, count).await;
        self.enqueue(&Request::new(Action::Suspend, "test"), &ids).await;
        ids
    }

    /// The same instance with a timer that is due after `delay`.
    pub async fn with_timer(&self, instance: NewInstance, delay: Duration) -> NewInstance {
        let due = self.0.query.now().await.unwrap() + delay;
        NewInstance { timers: Some([("remind".to_owned(), due)].into()), ..instance }
    }

    pub async fn queue(&self) -> Vec<Command> {
        self.0.query.queue(PageRequest::first(CHUNK)).await.unwrap().items
    }

    pub async fn errors(&self) -> Vec<ErrorEntry> {
        self.0.query.errors(PageRequest::first(CHUNK)).await.unwrap().items
    }

    pub async fn history(&self) -> Vec<HistoryEntry> {
        let (mut entries, mut page) = (Vec::new(), PageRequest::first(CHUNK));
        loop {
            let found = self.0.query.history(None, page).await.unwrap();
            entries.extend(found.items);
            page.after = found.next;
            if page.after.is_none() {
                return entries;
            }
        }
    }

    pub async fn wait_until_empty(&self) {
        let is_empty = || async { self.0.query.queue(PageRequest::first(1)).await.unwrap().items.is_empty() };
        eventually("the queue is empty", is_empty).await;
    }

    /// Waits until the history holds exactly `count` commands, and asserts that all were applied.
    pub async fn wait_for_applied(&self, count: usize) {
        eventually(&format!("{count} commands end"), || async { self.history().await.len() >= count }).await;
        let outcomes: Vec<_> = self.history().await.iter().map(|entry| entry.outcome).collect();
        assert_eq!(outcomes, vec![Outcome::Applied; count], "{:?}", self.errors().await);
    }

    /// Waits for the only command to be given up, and returns its entry in the error log.
    pub async fn wait_for_failure(&self) -> ErrorEntry {
        self.wait_until_empty().await;
        let [entry] = self.errors().await.try_into().expect("not exactly one error");
        assert!(entry.gave_up, "{entry:?}");
        entry
    }
}
