//! The whole `wfms` program with one more kind of store: `audited:FOLDER`.
//!
//! It keeps instances in a SQLite file in that folder, and appends each administrative change to `audit.jsonl` there.
//!
//! ```sh
//! cargo run --example custom_store -- --store audited:data token create ci --role viewer
//! cargo test --example custom_store
//! ```

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{
    fs::{File, OpenOptions},
    io::AsyncWriteExt,
    sync::Mutex,
};
use wfms::{
    model::{Code, Error, NewInstance, Result, Role, Token},
    provider::{Admin, Factory, Imported, Open, Providers, Query, Registry, Retention, async_trait},
    settings::{StoreSettings, StoreUrl},
};

fn main() -> ExitCode {
    wfms::cli::run(registry())
}

fn registry() -> Registry {
    Registry::default().with("audited", Audited)
}

struct Audited;

#[async_trait]
impl Factory for Audited {
    async fn open(&self, settings: &StoreSettings, open: Open) -> Result<Providers> {
        let folder = match settings.url.expose().split_once(':') {
            Some((_, folder)) if !folder.is_empty() => Path::new(folder),
            _ => return Err(Error::invalid("the store URL must name a folder, as in audited:/var/lib/wfms")),
        };
        let url = StoreUrl::new(format!("sqlite:{}", folder.join("wfms.db").display()));
        let inner = Registry::default().open(&StoreSettings { url, password: None }, open).await?;
        let trail = OpenOptions::new().create(true).append(true).open(folder.join("audit.jsonl")).await;
        let trail = Mutex::new(trail.map_err(|error| trail_error(&error))?);
        let admin = AuditedAdmin { inner: inner.admin.clone(), query: inner.query.clone(), trail };
        Ok(Providers { name: settings.url.to_string().into(), admin: Arc::new(admin), ..inner })
    }
}

fn trail_error(error: &std::io::Error) -> Error {
    Error::new(Code::Internal, format!("cannot write audit.jsonl: {error}"))
}

struct AuditedAdmin {
    inner: Arc<dyn Admin>,
    query: Arc<dyn Query>,
    trail: Mutex<File>,
}

impl AuditedAdmin {
    /// Called before the change, so that a crash cannot leave a change unrecorded.
    async fn record(&self, mut entry: Value) -> Result<()> {
        entry["at"] = json!(self.query.now().await?);
        let mut trail = self.trail.lock().await;
        let writing = async {
            trail.write_all(format!("{entry}\n").as_bytes()).await?;
            trail.flush().await?;
            trail.sync_data().await
        };
        writing.await.map_err(|error| trail_error(&error))
    }
}

#[async_trait]
impl Admin for AuditedAdmin {
    async fn migrate(&self) -> Result<bool> {
        self.inner.migrate().await
    }

    async fn import(&self, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
        self.record(json!({"action": "import", "instances": instances.len()})).await?;
        self.inner.import(instances).await
    }

    async fn purge(&self, retention: Retention) -> Result<u64> {
        if retention != Retention::default() {
            let [finished, history] = [retention.finished, retention.history].map(|age| Some(age?.as_secs()));
            self.record(json!({"action": "purge", "finished_seconds": finished, "history_seconds": history})).await?;
        }
        self.inner.purge(retention).await
    }

    async fn add_token(&self, name: &str, role: Role, hash: &str) -> Result<()> {
        self.record(json!({"action": "add_token", "name": name, "role": role})).await?;
        self.inner.add_token(name, role, hash).await
    }

    async fn tokens(&self) -> Result<Vec<Token>> {
        self.inner.tokens().await
    }

    async fn revoke_token(&self, name: &str) -> Result<()> {
        self.record(json!({"action": "revoke_token", "name": name})).await?;
        self.inner.revoke_token(name).await
    }

    async fn add_session(&self, hash: &str, token_hash: &str, lifetime: Duration) -> Result<()> {
        self.inner.add_session(hash, token_hash, lifetime).await
    }

    async fn session(&self, hash: &str) -> Result<Option<Token>> {
        self.inner.session(hash).await
    }

    async fn end_session(&self, hash: &str) -> Result<()> {
        self.inner.end_session(hash).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;
    use wfms::provider::conformance::Subject;

    use super::*;

    async fn open(folder: &TempDir) -> Providers {
        let url = StoreUrl::new(format!("audited:{}", folder.path().display()));
        registry().open(&StoreSettings { url, password: None }, Open::Create).await.unwrap()
    }

    async fn fresh_store() -> Subject {
        let folder = TempDir::new().unwrap();
        Subject::new(open(&folder).await).with_peer(open(&folder).await).keeping(folder)
    }

    wfms::conformance_tests!(fresh_store);

    #[tokio::test]
    async fn a_new_token_is_recorded_without_its_hash() {
        let folder = TempDir::new().unwrap();
        open(&folder).await.admin.add_token("ci", Role::Viewer, "secret").await.unwrap();
        let entry: Value = serde_json::from_slice(&std::fs::read(folder.path().join("audit.jsonl")).unwrap()).unwrap();
        assert_eq!(entry, json!({"action": "add_token", "name": "ci", "role": "viewer", "at": entry["at"]}));
    }
}
