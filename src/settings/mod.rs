//! The settings of the daemon, the command line and hosts: read from a TOML file and the environment, and validated.

mod error;
mod file;
mod ownership;
mod reader;
mod sections;
mod site;
mod store;
mod store_url;
mod surroundings;
#[cfg(test)]
mod tests;
mod values;

use std::path::PathBuf;

pub use error::{Mistake, SettingsError, UnknownChoice};
#[cfg(feature = "postgres")]
pub(crate) use file::read_text;
pub(crate) use ownership::check_private;
use reader::Reader;
pub use sections::{
    ApiSettings, DispatchSettings, HostSettings, LogFormat, LogSettings, OnLocked, RetentionSettings, ShutdownSettings,
};
pub use site::Site;
pub use store::StoreSettings;
pub use store_url::StoreUrl;
use surroundings::Surroundings;

pub use crate::model::JournalLimits;

/// Every setting, with fields named as the keys of `wfms.toml`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// This server's name in locks and in the error log. The default is its host name.
    pub machine: String,
    /// Where instances and commands are kept.
    pub store: StoreSettings,
    /// The sites that a daemon delivers commands to: the `[[site]]` tables.
    pub sites: Vec<Site>,
    /// How a daemon claims and delivers commands.
    pub dispatch: DispatchSettings,
    /// How a process stops.
    pub shutdown: ShutdownSettings,
    /// Where a daemon serves its HTTP API.
    pub api: ApiSettings,
    /// How hosts hold and wait for locks.
    pub host: HostSettings,
    /// What each instance's journal keeps.
    pub journal: JournalLimits,
    /// What is deleted once it is old.
    pub retention: RetentionSettings,
    /// What is logged, and how.
    pub log: LogSettings,
    /// The absolute path of the file that was read, if there was one.
    pub file: Option<PathBuf>,
}

/// Command-line flags, which win over the environment and the file.
#[derive(Clone, Default)]
pub struct Overrides {
    /// `--config`: the file to read instead of searching for one.
    pub config: Option<PathBuf>,
    /// `--store`: the store's URL.
    pub store: Option<String>,
}

impl Settings {
    /// Reads `$WFMS_CONFIG`, or else `wfms.toml` in the user's configuration folder or in `/etc/wfms`, and applies
    /// the `WFMS_*` variables. No file is needed. The error lists every mistake found.
    pub fn load() -> Result<Self, SettingsError> {
        Self::load_with(Overrides::default())
    }

    /// Like [`Settings::load`], with command-line flags on top.
    pub fn load_with(overrides: Overrides) -> Result<Self, SettingsError> {
        Self::load_in(&Surroundings::of_this_process(), overrides)
    }

    /// The defaults with the given store. No file or variable is read.
    pub fn for_store(url: &str) -> Self {
        Self::with_store(StoreSettings { url: StoreUrl::new(url), password: None })
    }

    fn with_store(store: StoreSettings) -> Self {
        Self {
            machine: host_name(),
            store,
            sites: Vec::new(),
            dispatch: DispatchSettings::default(),
            shutdown: ShutdownSettings::default(),
            api: ApiSettings::default(),
            host: HostSettings::default(),
            journal: JournalLimits::default(),
            retention: RetentionSettings::default(),
            log: LogSettings::default(),
            file: None,
        }
    }

    fn load_in(surroundings: &Surroundings, overrides: Overrides) -> Result<Self, SettingsError> {
        let file = surroundings.find_file(overrides.config)?;
        let mut reader = Reader::default();
        if let Some(path) = &file {
            reader.add_file(path, file::read_toml(path)?);
        }
        reader.add_variables(&surroundings.variables);
        if let Some(url) = overrides.store {
            reader.add_flag("--store", "store.url", url);
        }
        let settings = Self {
            machine: reader.get("machine", values::name).unwrap_or_else(host_name),
            store: StoreSettings::read(&mut reader, surroundings, file.as_deref()),
            sites: Site::read_all(&mut reader),
            dispatch: DispatchSettings::read(&mut reader),
            shutdown: ShutdownSettings::read(&mut reader),
            api: ApiSettings::read(&mut reader),
            host: HostSettings::read(&mut reader),
            journal: sections::read_journal(&mut reader),
            retention: RetentionSettings::read(&mut reader),
            log: LogSettings::read(&mut reader),
            file,
        };
        reader.finish().map(|()| settings)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::with_store(StoreSettings::default())
    }
}

fn host_name() -> String {
    whoami::hostname().unwrap_or_else(|_| "localhost".to_owned())
}
