//! The variables and standard folders that decide which file is read and where the default store lies.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use super::{Mistake, check_private};

const FILE_NAME: &str = "wfms.toml";
const SYSTEM_CONFIG: &str = "/etc/wfms";
const SYSTEM_STATE: &str = "/var/lib/wfms";

/// All that loading takes from the process, gathered so that tests can supply their own.
pub(super) struct Surroundings {
    /// The environment. An empty variable counts as unset.
    pub variables: BTreeMap<String, OsString>,
    pub home: Option<PathBuf>,
    pub user_config: Option<PathBuf>,
    pub user_state: Option<PathBuf>,
    pub system_config: PathBuf,
    pub system_state: PathBuf,
}

impl Surroundings {
    pub fn of_this_process() -> Self {
        let set = std::env::vars_os().filter(|(_, value)| !value.is_empty());
        Self {
            variables: set.filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect(),
            home: dirs::home_dir(),
            user_config: dirs::config_dir(),
            user_state: dirs::state_dir().or_else(dirs::data_local_dir),
            system_config: SYSTEM_CONFIG.into(),
            system_state: SYSTEM_STATE.into(),
        }
    }

    /// The settings file to read. One that was asked for by name is returned even if it is missing.
    pub fn find_file(&self, flag: Option<PathBuf>) -> Result<Option<PathBuf>, Mistake> {
        let system = self.system_config.join(FILE_NAME);
        let chosen = match flag.or_else(|| self.path_in("WFMS_CONFIG")) {
            Some(named) => Some(named),
            None => self.user_file()?,
        };
        Ok(match chosen {
            // Reached through a link, it still has its own folder and store.
            Some(file) if is_same(&file, &system) => Some(system),
            Some(file) => Some(path::absolute(&file).unwrap_or(file)),
            // Kept when it cannot be examined: passing over it would silently pick another store.
            None => Some(system).filter(|file| file.try_exists().unwrap_or(true)),
        })
    }

    pub fn is_system_wide(&self, file: &Path) -> bool {
        file.starts_with(&self.system_config)
    }

    /// The state folder of this service or user.
    pub fn state_folder(&self) -> PathBuf {
        self.service_state().or_else(|| self.user_state_folder()).unwrap_or_else(|| self.system_state.clone())
    }

    /// The state folder that systemd has given this process, unless that is `usual`.
    pub fn service_state_other_than(&self, usual: Option<&Path>) -> Option<PathBuf> {
        self.service_state().filter(|folder| usual.is_none_or(|usual| !is_same(folder, usual)))
    }

    /// The file of a systemd credential, if the service was given it.
    pub fn credential(&self, name: &str) -> Option<PathBuf> {
        Some(self.path_in("CREDENTIALS_DIRECTORY")?.join(name)).filter(|file| file.exists())
    }

    fn user_file(&self) -> Result<Option<PathBuf>, Mistake> {
        let Some(folder) = &self.user_config else { return Ok(None) };
        let places = [folder.join("wfms").join(FILE_NAME), folder.join(FILE_NAME)];
        let Some(file) = places.into_iter().find(|file| file.exists()) else { return Ok(None) };
        let top = self.home.as_ref().filter(|home| folder.starts_with(home)).unwrap_or(folder);
        check_private(&file, top).map_err(|problem| Mistake {
            place: file.display().to_string(),
            problem: format!("{problem}, or name the settings to read with --config or WFMS_CONFIG"),
        })?;
        Ok(Some(file))
    }

    fn service_state(&self) -> Option<PathBuf> {
        // systemd joins several state directories with colons.
        std::env::split_paths(self.variables.get("STATE_DIRECTORY")?).next()
    }

    pub fn user_state_folder(&self) -> Option<PathBuf> {
        Some(self.user_state.as_ref()?.join("wfms"))
    }

    fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.variables.get(variable).map(PathBuf::from)
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other || matches!((one.canonicalize(), other.canonicalize()), (Ok(one), Ok(other)) if one == other)
}
