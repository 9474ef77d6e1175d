//! What one seed after another runs in: a store, the settings of three servers, and the network between them.

use std::path::Path;

use super::audit::Sql;
use super::balancer::Balancer;
use super::diary::SITE;
use super::plan::{LEASE, SERVERS};
use crate::support::{Cluster, Database, Proxy, Wfms, free_port};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Store {
    Postgres,
    Sqlite,
}

pub struct Lab {
    pub store: Store,
    pub servers: Vec<Server>,
    pub to_hosts: Balancer,
    pub to_daemons: Balancer,
    /// The store as the test sees it, past the proxies.
    pub db: Database,
    pub cluster: Option<Cluster>,
}

/// Runs one daemon and one host.
pub struct Server {
    pub wfms: Wfms,
    pub host_port: u16,
    pub proxy: Option<Proxy>,
}

impl Lab {
    pub async fn new(store: Store) -> Self {
        let cluster = match store {
            Store::Postgres => Some(quick_to_recover(Cluster::new().await).await),
            Store::Sqlite => None,
        };
        let db = cluster.as_ref().map_or_else(Database::sqlite, Cluster::database);
        let host_ports: Vec<u16> = (0..SERVERS).map(|_| free_port()).collect();
        let to_hosts = Balancer::over(host_ports.clone()).await;
        let mut servers = Vec::new();
        for (number, host_port) in host_ports.into_iter().enumerate() {
            let proxy = if db.is_postgres() { Some(Proxy::to(&db).await) } else { None };
            let wfms = Wfms::new(proxy.as_ref().map(Proxy::database).as_ref().unwrap_or(&db))
                .set("machine", format!("server-{number}"))
                .set("host.lease", format!("{}ms", LEASE.as_millis()))
                .set("host.lock_wait", "1200ms")
                .set("dispatch.request_timeout", "1100ms")
                .set("dispatch.lock_timeout", "1200ms")
                .set("dispatch.retry_delay", "20ms")
                .set("dispatch.poll_interval", "300ms")
                .set("shutdown.timeout", "1s")
                .set("journal.keep", super::repairers::KEEP)
                .set("retention.finished", "1d")
                .site(SITE, &to_hosts.url);
            servers.push(Server { wfms, host_port, proxy });
        }
        let to_daemons = Balancer::over(servers.iter().map(|server| server.wfms.api_port()).collect()).await;
        Self { store, servers, to_hosts, to_daemons, db, cluster }
    }

    /// Leaves no trace of the seed before.
    pub async fn empty_the_store(&self) {
        self.servers.iter().filter_map(|server| server.proxy.as_ref()).for_each(Proxy::cut);
        match self.db.url().strip_prefix("sqlite:") {
            Some(file) => {
                for entry in Path::new(file).parent().unwrap().read_dir().unwrap() {
                    std::fs::remove_file(entry.unwrap().path()).unwrap();
                }
            }
            None => Sql::connect(&self.db).await.execute("DROP SCHEMA IF EXISTS wfms CASCADE").await,
        }
    }

    /// Takes back the losses that have not struck yet.
    pub fn mend_the_network(&self) {
        self.to_hosts.lose_replies(0);
        self.to_daemons.lose_replies(0);
        for proxy in self.servers.iter().filter_map(|server| server.proxy.as_ref()) {
            proxy.has_lost_reply();
        }
    }
}

/// Recovery would first flush every file of the cluster. A crash of the processes loses the same commits without fsync.
async fn quick_to_recover(cluster: Cluster) -> Cluster {
    for statement in ["ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()"] {
        Sql::connect(&cluster.database()).await.execute(statement).await;
    }
    cluster
}
