//! Finds the factory for a store URL's scheme.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    factory::{Factory, Open},
    providers::Providers,
};
use crate::{
    model::{Error, Result},
    settings::StoreSettings,
    suggest::did_you_mean,
};

/// The kinds of store that a program knows. The default has those of the crate's features: `postgres:` with
/// `postgres`, and `sqlite:` and `memory:` with `sqlite`.
#[derive(Clone)]
pub struct Registry {
    factories: BTreeMap<String, Arc<dyn Factory>>,
}

impl Default for Registry {
    fn default() -> Self {
        let registry = Self { factories: BTreeMap::new() };
        #[cfg(feature = "postgres")]
        let registry = registry
            .with("postgres", super::postgres::PostgresFactory)
            .with("postgresql", super::postgres::PostgresFactory);
        #[cfg(feature = "sqlite")]
        let registry =
            registry.with("sqlite", super::sqlite::SqliteFactory).with("memory", super::sqlite::MemoryFactory);
        registry
    }
}

impl Registry {
    /// Adds a kind of store, or replaces the one with this scheme.
    #[must_use]
    pub fn with(mut self, scheme: &str, factory: impl Factory + 'static) -> Self {
        self.factories.insert(scheme.to_lowercase(), Arc::new(factory));
        self
    }

    /// Opens the store that the settings name.
    pub async fn open(&self, settings: &StoreSettings, open: Open) -> Result<Providers> {
        let scheme = settings.url.scheme();
        let Some(factory) = self.factories.get(scheme) else {
            let feature = match scheme {
                "postgres" | "postgresql" => "postgres",
                "sqlite" | "memory" => "sqlite",
                _ => "",
            };
            if !feature.is_empty() {
                return Err(Error::invalid(format!(
                    "the store {} needs wfms's Cargo feature {feature:?}",
                    settings.url
                )));
            }
            let known: Vec<&str> = self.factories.keys().map(String::as_str).collect();
            let hint = did_you_mean(scheme, known.iter().copied());
            return Err(Error::invalid(format!(
                "the store URL {} must begin with one of {}:{hint}",
                settings.url,
                known.join(":, ")
            )));
        };
        factory.open(settings, open).await
    }
}
