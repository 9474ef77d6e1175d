//! The state of the farm: its daemons, its hosts and the work that waits for them.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{OwnerId, Service, Timestamp, site_key};

/// What a daemon says of itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct DaemonInfo {
    /// Made up at its start.
    pub id: Uuid,
    /// The machine it runs on.
    pub machine: String,
    /// Its release.
    pub version: String,
    /// The sites that it serves.
    pub sites: Vec<String>,
    /// The services that it finds down.
    pub down: Vec<Service>,
    /// When it first reported. Set by the store.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub started_at: Timestamp,
    /// When it last reported. Set by the store.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub seen_at: Timestamp,
}

impl DaemonInfo {
    /// How often a daemon reports.
    pub const HEARTBEAT: Duration = Duration::from_secs(5);
    /// How long after its last report a daemon is taken for dead.
    pub const SILENCE: Duration = Duration::from_secs(15);

    /// Whether it serves the site (Q9).
    pub fn serves(&self, site: &str) -> bool {
        self.sites.iter().any(|own| site_key(own) == site_key(site))
    }
}

/// A registered host process.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct HostInfo {
    /// Its owner id.
    pub id: OwnerId,
    /// The machine it runs on.
    pub machine: String,
    /// When it registered.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub started_at: Timestamp,
    /// When its lease ends, unless renewed.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub expires_at: Timestamp,
    /// Whether its lease still runs.
    pub live: bool,
    /// How many locks it holds.
    pub locks: u64,
    /// The service whose work it pulls.
    pub pulls: Option<Service>,
}

/// The work that waits for one service.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct ServiceLoad {
    /// The service.
    #[serde(flatten)]
    pub service: Service,
    /// Commands that were never handed out.
    pub queued: u64,
    /// Commands being delivered.
    pub locked: u64,
    /// Commands that wait for another attempt.
    pub pending: u64,
    /// When the oldest of them joined the queue.
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub oldest_queued_at: Option<Timestamp>,
    /// Instances whose timer or unfinished work is overdue.
    pub overdue: u64,
    /// When the longest overdue of them fell due.
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub oldest_due_at: Option<Timestamp>,
    /// Its faulted instances.
    pub faulted: u64,
    /// Its running instances that have something to try again.
    pub retrying: u64,
}

impl ServiceLoad {
    /// All its commands.
    pub fn depth(&self) -> u64 {
        self.queued + self.locked + self.pending
    }
}

/// The posted messages that have not been handled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct InboxLoad {
    /// Those whose time has come.
    pub waiting: u64,
    /// Those whose time has not.
    pub delayed: u64,
    /// The dead letters.
    pub dead: u64,
    /// When the oldest that waits for a host fell due. One that waits for its instance to exist or be resumed is left out.
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub oldest_at: Option<Timestamp>,
}

/// What the store knows of the farm.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Farm {
    /// The store's time.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub now: Timestamp,
    /// The daemons that are alive.
    pub daemons: Vec<DaemonInfo>,
    /// The hosts that are alive, or dead with locks left.
    pub hosts: Vec<HostInfo>,
    /// Every service that has a command or an unfinished instance.
    pub services: Vec<ServiceLoad>,
    /// The posted messages.
    pub inbox: InboxLoad,
    /// The entries in the error log.
    pub errors: u64,
    /// The locks ever taken over from hosts whose lease had run out.
    pub takeovers: u64,
}

/// The farm with its totals, as `status` shows it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct FarmStatus {
    /// The store in use, without its password.
    pub store: String,
    /// The details.
    #[serde(flatten)]
    pub farm: Farm,
    /// The commands in the queue.
    pub queue_depth: u64,
    /// The age of the oldest, in seconds.
    pub queue_age_seconds: Option<f64>,
    /// The instances whose timer or unfinished work is overdue.
    pub overdue_timers: u64,
    /// The sites with a service that no daemon serves (Q9) and no host pulls.
    pub unserved_sites: Vec<String>,
    /// The services that some daemon finds down.
    pub down_services: Vec<Service>,
}

impl FarmStatus {
    /// Works out the totals.
    pub fn new(store: String, farm: Farm) -> Self {
        let oldest = farm.services.iter().filter_map(|load| load.oldest_queued_at).min();
        let pulled: Vec<_> = farm.hosts.iter().filter(|host| host.live).flat_map(|host| &host.pulls).collect();
        let pushed = farm.services.iter().filter(|load| !pulled.iter().any(|service| service.is_same(&load.service)));
        let sites = pushed.map(|load| &load.service.site);
        let unserved: BTreeSet<_> =
            sites.filter(|site| !farm.daemons.iter().any(|daemon| daemon.serves(site))).cloned().collect();
        let down: BTreeSet<_> = farm.daemons.iter().flat_map(|daemon| daemon.down.clone()).collect();
        Self {
            store,
            queue_depth: farm.services.iter().map(ServiceLoad::depth).sum(),
            queue_age_seconds: oldest.map(|oldest| (farm.now - oldest).as_seconds_f64().max(0.0)),
            overdue_timers: farm.services.iter().map(|load| load.overdue).sum(),
            unserved_sites: unserved.into_iter().collect(),
            down_services: down.into_iter().collect(),
            farm,
        }
    }
}

/// The commands that ended in one stretch of time.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Activity {
    /// When the stretch began.
    pub from: Timestamp,
    /// Those that were applied.
    pub applied: u64,
    /// Those that failed.
    pub failed: u64,
}
