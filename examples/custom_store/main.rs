//! The whole `wfms` program with one more kind of store: `json:FILE` keeps everything in one JSON file.
//!
//! Every operation reads the file under a lock, and every change writes it anew. That suits a few thousand instances at
//! most, but any number of processes can share it, and it passes the conformance suite.
//!
//! ```sh
//! cargo run --example custom_store -- --store json:store.json token create ci --role viewer
//! cargo test --example custom_store
//! ```

mod control;
mod data;
mod file;
mod filter;
mod inbox;
mod journal;
mod query;
mod repairs;
mod store;

use std::{process::ExitCode, sync::Arc};

use wfms::{
    model::{Error, Result},
    provider::{Factory, Open, Providers, Registry, async_trait},
    settings::StoreSettings,
};

fn main() -> ExitCode {
    wfms::cli::run(Registry::default().with("json", JsonFactory))
}

struct JsonFactory;

#[async_trait]
impl Factory for JsonFactory {
    async fn open(&self, settings: &StoreSettings, open: Open) -> Result<Providers> {
        let path = settings.url.expose().split_once(':').map(|(_, path)| path).filter(|path| !path.is_empty());
        let path = path.ok_or_else(|| Error::invalid("the store URL must name a file, as in json:store.json"))?;
        Ok(Providers::of(&settings.url.to_string(), Arc::new(file::JsonStore::open(path.into(), open).await?)))
    }
}

#[cfg(test)]
mod tests {
    use wfms::{Settings, provider::conformance::Subject};

    use super::*;

    async fn fresh_store() -> Subject {
        let folder = tempfile::TempDir::new().unwrap();
        let settings = Settings::for_store(&format!("json:{}/store.json", folder.path().display()));
        let open = async || JsonFactory.open(&settings.store, Open::Create).await.unwrap();
        Subject::new(open().await).with_peer(open().await).without_signals().keeping(folder)
    }

    wfms::conformance_tests!(fresh_store);
}
