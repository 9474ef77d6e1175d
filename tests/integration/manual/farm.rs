//! The guides' database roles, backup and restore, on a server that asks for passwords.

use std::fs;

use super::{block, paste};
use crate::support::{Cluster, Database, Ledger, LedgerHost, Posting, Signal, Wfms, eventually};

const DEPLOYING: &str = "docs/deploying.md";
const UPGRADING: &str = "docs/upgrading.md";

/// A server with the guide's roles and an empty schema. Each role's password is its name.
struct Farm {
    cluster: Cluster,
    administrator: Wfms,
}

impl Farm {
    async fn new() -> Self {
        let cluster = Cluster::new().await;
        let access = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(cluster.folder().join("pg_hba.conf"), access).unwrap();
        let farm = Self { administrator: Wfms::new(&cluster.database()), cluster };
        let passwords =
            ["wfms_owner", "wfms", "wfms_reader"].map(|role| format!("ALTER ROLE {role} PASSWORD '{role}';"));
        let roles = block(DEPLOYING, "### 1. Create the database and its roles", "sql") + &passwords.concat();
        farm.run(&format!("psql -v ON_ERROR_STOP=1 <<'END'\n{roles}\nSELECT pg_reload_conf();\nEND")).await;
        farm
    }

    /// Runs commands from a guide, where the server is called `db` and has a certificate.
    async fn run(&self, script: &str) {
        let port = self.cluster.port();
        let script = script.replace("@db/", &format!("@127.0.0.1:{port}/")).replace("?sslmode=verify-full", "");
        paste(&self.administrator, &format!("export PGHOST=127.0.0.1 PGPORT={port} PGUSER=postgres\n{script}")).await;
    }

    async fn migrate(&self) {
        let migrate = block(DEPLOYING, "### 2. Create the schema", "sh");
        self.run(&format!("echo wfms_owner >owner-password\n{migrate}")).await;
    }

    fn url(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/{database}", self.cluster.port())
    }

    fn server(&self, role: &str, database: &str) -> Wfms {
        let server = Wfms::new(&Database::at(self.url(role, database))).set("store.password_file", "store-password");
        fs::write(server.folder().join("store-password"), role).unwrap();
        server
    }
}

/// Has a host, a daemon and an operator do their usual work.
async fn work(server: Wfms, key: &str) {
    let host = LedgerHost::start(&server).await;
    let server = server.site(Ledger::SITE, host.url());
    let daemon = server.serve().await;
    host.send(key, Some("first"), Posting::Timer { name: "soon".into(), millis: 1 }).await.unwrap();
    eventually("the timer fires", || async {
        server.run(&["export", "--key", key]).await.success().json()["state"]["fired"][0] == "soon"
    })
    .await;
    server.run(&["suspend", "--key", key, "--yes", "--wait"]).await.success();
    server.run(&["token", "create", key, "--role", "viewer"]).await.success();
    let finished = r#"{"site": "s", "path": "/", "workflow": "old", "status": "completed", "properties": {"a": 1}}"#;
    server.run_with_input(&["import", "-"], finished).await.success();
    server.run(&["delete", "--workflow", "old", "--yes"]).await.success();
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait_exit().await.success());
    assert!(!daemon.output().contains("permission denied"), "{}", daemon.output());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_roles_suffice_for_a_farm_and_for_its_backup_and_restore() {
    let farm = Farm::new().await;
    farm.migrate().await;
    work(farm.server("wfms", "wfms"), "before").await;

    let reader = farm.server("wfms_reader", "wfms");
    let exported = reader.run(&["export"]).await.success();
    let id = exported.json()["id"].as_str().unwrap().to_owned();
    for command in [&["list"][..], &["count", "--by", "status"], &["show", &id], &["status"]] {
        reader.run(command).await.success();
    }
    assert!(reader.run(&["delete", &id]).await.exits_with(1).stderr.contains("permission denied"));

    farm.run(&format!("export PGPASSWORD=wfms_reader\n{}", block(UPGRADING, "### PostgreSQL", "sh"))).await;
    farm.run(&block(UPGRADING, "### Into PostgreSQL", "sh")).await;
    let restored = farm.server("wfms", "wfms_restored");
    assert_eq!(restored.run(&["export"]).await.success().stdout, exported.stdout);
    work(restored, "after").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_role_that_cannot_migrate_says_who_can() {
    let farm = Farm::new().await;
    let schema = concat!(env!("CARGO_MANIFEST_DIR"), "/src/provider/postgres/schema-1.sql");
    farm.run(&format!("psql -v ON_ERROR_STOP=1 --command 'SET ROLE wfms_owner' --file '{schema}' wfms")).await;

    let server = farm.server("wfms", "wfms");
    let refused = server.run(&["serve"]).await;
    assert!(
        !refused.status.success() && refused.stderr.contains("`wfms migrate` as the schema's owner"),
        "{refused:?}"
    );
    // The URL's own password counts, not the file's, which is for the other role.
    server.run(&["migrate", "--store", &farm.url("wfms_owner:wfms_owner", "wfms")]).await.success();
    server.serve().await;
}
