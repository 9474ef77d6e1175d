//! A private PostgreSQL server that a test may crash, stop and start again.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{Database, free_port};

const LIBRARY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lib.sh");

/// A running cluster. It is removed when dropped, or when the test process ends in any way.
pub struct Cluster {
    folder: PathBuf,
    port: u16,
    /// A shell that removes the cluster once its standard input closes.
    janitor: Child,
}

impl Cluster {
    /// Creates a cluster and starts it.
    pub async fn new() -> Self {
        Self::made_by(r#"postgres_create "$1""#).await
    }

    /// Starts a read-only copy that follows this cluster.
    pub async fn standby(&self) -> Self {
        Self::made_by(&format!(r#"postgres_copy "$1" {}"#, self.port)).await
    }

    /// Makes a standby take writes.
    pub async fn promote(&self) {
        self.run(r#"postgres_run pg_ctl promote --pgdata "$1" --timeout 120 --silent"#).await;
    }

    async fn made_by(script: &str) -> Self {
        // Not under TMPDIR, which may be closed to the user that PostgreSQL runs as.
        let folder = tempfile::Builder::new().prefix("wfms-postgres.").tempdir_in("/tmp").unwrap().keep();
        let mut janitor = shell(r#"read -r; postgres_remove "$1""#, &folder);
        // In a group of its own, so that Ctrl-C does not end it together with the tests.
        janitor.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let cluster = Self { janitor: janitor.spawn().unwrap(), folder, port: free_port() };
        cluster.run(script).await;
        cluster.start().await;
        cluster
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The data folder, with `pg_hba.conf` and `postgresql.conf`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The URL of its `postgres` database, as the superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Its `postgres` database, which goes away with the cluster.
    pub fn database(&self) -> Database {
        Database::at(self.url())
    }

    /// Starts it again on the same port, and waits until it accepts connections.
    pub async fn start(&self) {
        self.run(&format!(r#"postgres_start "$1" {}"#, self.port)).await;
    }

    /// Restarts it with more lines in `postgresql.conf`, and with these files in its folder.
    pub async fn reconfigure(&self, settings: &str, files: &[(&str, &str)]) {
        self.stop().await;
        let settings = fs::read_to_string(self.folder.join("postgresql.conf")).unwrap() + settings + "\n";
        for (name, contents) in files.iter().chain(&[("postgresql.conf", settings.as_str())]) {
            let file = self.folder.join(name);
            fs::write(&file, contents).unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
            chown(&file, Some(fs::metadata(&self.folder).unwrap().uid()), None).unwrap();
        }
        self.start().await;
    }

    /// Disconnects the clients and shuts down cleanly.
    pub async fn stop(&self) {
        self.run(r#"postgres_stop "$1" fast"#).await;
    }

    /// Ends it without a checkpoint, so that the next start must recover.
    pub async fn crash(&self) {
        self.run(r#"postgres_stop "$1" immediate"#).await;
    }

    async fn run(&self, script: &str) {
        let output = tokio::process::Command::from(shell(script, &self.folder)).output().await.unwrap();
        assert!(output.status.success(), "{script} failed: {}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.janitor.wait();
    }
}

/// Runs `script` with the functions of `scripts/lib.sh`, and `folder` as `$1`.
fn shell(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("bash");
    command.arg("-c").arg(format!(r#"source "$0" && {script}"#)).arg(LIBRARY).arg(folder);
    command
}
