//! Layers the file, the environment and the flags, hands out their values key by key, and gathers the mistakes.
//!
//! Deserializing into structs would stop at the first mistake and forget where a value came from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use config::{Map, Value, ValueKind};

use super::{Mistake, SettingsError, values};
use crate::suggest::{did_you_mean, nearest};

const PREFIX: &str = "WFMS_";
/// How many unknown keys get a suggestion. Each is compared with every known key, and each site adds some of those.
const EXPLAINED: usize = 20;

/// The settings as given, under full keys such as `dispatch.batch_size` and `site[2].url`.
#[derive(Default)]
pub(super) struct Reader {
    given: BTreeMap<String, Given>,
    file: PathBuf,
    site_count: usize,
    /// Variables with our prefix that name no section, such as `WFMS_CONFIG`.
    other_variables: Vec<String>,
    /// The keys asked for so far. Any other is unknown.
    known: BTreeSet<String>,
    refused: BTreeSet<String>,
    mistakes: Vec<Mistake>,
}

struct Given {
    value: Value,
    /// The variable or flag that gave it, if the file did not.
    overridden_by: Option<String>,
}

impl Reader {
    pub fn add_file(&mut self, path: &Path, table: Map<String, Value>) {
        self.file = path.to_owned();
        for (key, value) in table {
            match (key.as_str(), value.kind) {
                ("site", ValueKind::Array(sites)) => {
                    self.site_count = sites.len();
                    (1..).zip(sites).for_each(|(number, site)| self.add_value(format!("site[{number}]"), site));
                }
                ("site", _) => self.refuse("site", "write each site under [[site]], with two pairs of brackets"),
                (_, kind) => self.add_value(key, Value::new(None, kind)),
            }
        }
    }

    fn add_value(&mut self, key: String, value: Value) {
        match value.kind {
            ValueKind::Table(table) => {
                table.into_iter().for_each(|(name, value)| self.add_value(format!("{key}.{name}"), value));
            }
            _ => drop(self.given.insert(key, Given { value, overridden_by: None })),
        }
    }

    pub fn add_variables(&mut self, variables: &BTreeMap<String, OsString>) {
        for (name, value) in variables {
            let Some(key) = name.strip_prefix(PREFIX).map(|rest| rest.to_lowercase().replace("__", ".")) else {
                continue;
            };
            if key.starts_with("site.") || key.starts_with("site[") {
                self.report(name.clone(), "sites can be set only in the settings file");
            } else if !key.contains('.') && key != "machine" {
                self.other_variables.push(name.clone());
            } else if let Some(text) = value.to_str() {
                self.add_flag(name, &key, text.to_owned());
            } else {
                self.report(name.clone(), "is not UTF-8 text");
            }
        }
    }

    /// Sets `key` on behalf of the flag or variable `name`.
    pub fn add_flag(&mut self, name: &str, key: &str, text: String) {
        self.given.insert(key.to_owned(), Given { value: text.into(), overridden_by: Some(name.to_owned()) });
    }

    pub fn site_count(&self) -> usize {
        self.site_count
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    /// The value of `key`, or `None` if it is absent or `parse` refuses it, which is then on record.
    pub fn get<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.known.insert(key.to_owned());
        let text = self.given.get(key)?.value.clone().into_string();
        let parsed = text.map_err(|_| "must be one value, not a list".to_owned()).and_then(|text| parse(text.trim()));
        parsed.map_err(|problem| self.refuse(key, problem)).ok()
    }

    pub fn get_path(&mut self, key: &str) -> Option<PathBuf> {
        let path = self.get(key, values::path)?;
        Some(self.base_of(key).join(path))
    }

    /// What a relative path under `key` starts from: the file's folder, or else the working directory.
    pub fn base_of(&self, key: &str) -> &Path {
        self.file.parent().filter(|_| self.overrider_of(key).is_none()).unwrap_or(Path::new(""))
    }

    /// Records a mistake in the value of `key`.
    pub fn refuse(&mut self, key: &str, problem: impl Into<String>) {
        let in_file = || format!("{}: {}", self.file.display(), key.escape_debug());
        self.report(self.overrider_of(key).map_or_else(in_file, str::to_owned), problem);
        self.refused.insert(key.to_owned());
    }

    /// Records that the values of `keys` do not go together, unless one of them was refused and so is not known.
    pub fn refuse_together(&mut self, keys: &[&str], problem: impl Into<String>) {
        let overridden = keys.iter().find(|key| self.overrider_of(key).is_some());
        if !keys.iter().any(|key| self.refused.contains(*key))
            && let Some(key) = overridden.or_else(|| keys.iter().find(|key| self.is_given(key)))
        {
            self.refuse(key, problem);
        }
    }

    pub fn report(&mut self, place: String, problem: impl Into<String>) {
        self.mistakes.push(Mistake { place, problem: problem.into() });
    }

    /// Adds the keys that nobody asked for to the mistakes, and returns them all.
    pub fn finish(mut self) -> Result<(), SettingsError> {
        let unknown: Vec<String> = self.given.keys().filter(|key| !self.known.contains(*key)).cloned().collect();
        for (place, key) in unknown.iter().enumerate() {
            self.refuse(key, if place < EXPLAINED { self.explain_unknown(key) } else { "unknown key".to_owned() });
        }
        // Other programs may use our prefix, but WFMS_STORE_URL is surely a slip, and would pick the wrong store.
        for name in std::mem::take(&mut self.other_variables) {
            if let Some(meant) = self.known.iter().map(|key| variable_for(key)).find(|v| v.replace("__", "_") == name) {
                self.report(name, format!("two underscores must follow the section; did you mean {meant:?}?"));
            }
        }
        if self.mistakes.is_empty() { Ok(()) } else { Err(SettingsError { mistakes: self.mistakes }) }
    }

    fn overrider_of(&self, key: &str) -> Option<&str> {
        self.given.get(key)?.overridden_by.as_deref()
    }

    fn explain_unknown(&self, key: &str) -> String {
        let (section, name) = split(key);
        let known = || self.known.iter().map(String::as_str);
        if known().any(|known| split(known).0 == key) {
            return format!("is a section; write [{}] on a line of its own, and its keys below", key.escape_debug());
        }
        let siblings = known().map(split).filter(|known| known.0 == section).map(|known| known.1);
        let meant = nearest(name, siblings)
            .and_then(|name| known().find(|known| split(known) == (section, name)))
            .or_else(|| nearest(key, known().filter(|known| split(known).0 != section)))
            .or_else(|| known().find(|known| split(known).1 == name));
        let suggestion = match meant {
            Some(meant) if self.overrider_of(key).is_some() => format!("; did you mean {:?}?", variable_for(meant)),
            Some(meant) => format!("; did you mean {meant:?}?"),
            // No key of a site is known while there is no site, so a mistyped [[site]] needs its own suggestion.
            None => did_you_mean(key, ["site"]),
        };
        format!("unknown key{suggestion}")
    }
}

/// A key's section, which is empty at the top level, and its name.
fn split(key: &str) -> (&str, &str) {
    key.rsplit_once('.').unwrap_or(("", key))
}

fn variable_for(key: &str) -> String {
    format!("{PREFIX}{}", key.to_uppercase().replace('.', "__"))
}
