//! The daemons' heartbeats, kept as records.

use std::time::Duration;

use uuid::Uuid;

use super::{
    control::Control,
    query::{Query, Workload},
    record::{Record, RecordWrite, Records, Which},
};
use crate::model::{DaemonInfo, Farm, Json, Result};

const KIND: &str = "daemon";
const DEAD_DAEMON_TTL: Duration = Duration::from_hours(24);

impl dyn Control + '_ {
    /// Says that a daemon is alive, and what it serves.
    pub async fn heartbeat(&self, daemon: &DaemonInfo) -> Result<()> {
        let write = RecordWrite::put(KIND, daemon.id.to_string(), Json::of(daemon)?);
        self.write_record(&RecordWrite { lifetime: Some(DEAD_DAEMON_TTL), durable: false, ..write }).await.map(drop)
    }

    /// Says that a daemon has stopped.
    pub async fn remove_daemon(&self, daemon: Uuid) -> Result<()> {
        let write = RecordWrite { durable: false, ..RecordWrite::delete(KIND, daemon.to_string()) };
        self.write_record(&write).await.map(drop)
    }
}

impl dyn Query + '_ {
    /// The daemons that are alive, oldest first.
    pub async fn daemons(&self) -> Result<Vec<DaemonInfo>> {
        let Records { now, mut items } = self.records(KIND, Which::ALL).await?;
        items.retain(|record| record.updated_at + DaemonInfo::SILENCE > now);
        items.sort_by_key(|record| record.created_at);
        let info = |record: &Record| {
            Ok(DaemonInfo { started_at: record.created_at, seen_at: record.updated_at, ..record.read()? })
        };
        items.iter().map(info).collect()
    }

    /// Daemons, hosts and waiting work. This reads the whole queue.
    pub async fn farm(&self) -> Result<Farm> {
        let Workload { now, hosts, services, inbox, errors, takeovers } = self.workload().await?;
        Ok(Farm { now, daemons: self.daemons().await?, hosts, services, inbox, errors, takeovers })
    }
}
