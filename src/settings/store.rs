//! The `[store]` section: the store's URL and where its password comes from.

use std::path::Path;

use secrecy::SecretString;

use super::reader::Reader;
use super::surroundings::Surroundings;
use super::{StoreUrl, file, ownership, values};

const URL: &str = "store.url";
const PASSWORD_FILE: &str = "store.password_file";
const STORE_FILE: &str = "wfms.db";

/// `[store]`: where instances and commands are kept.
#[derive(Clone, Debug)]
pub struct StoreSettings {
    /// The store's URL. The default is a SQLite file in the state folder.
    pub url: StoreUrl,
    /// The password from `password_file`, or else from the systemd credential `store-password`.
    pub password: Option<SecretString>,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self { url: store_in(&Surroundings::of_this_process().state_folder()), password: None }
    }
}

impl StoreSettings {
    pub(super) fn read(reader: &mut Reader, surroundings: &Surroundings, file: Option<&Path>) -> Self {
        let base = reader.base_of(URL).to_owned();
        let url =
            reader.get(URL, |text| parse_url(text, &base)).unwrap_or_else(|| default_url(reader, surroundings, file));
        let password_file = reader.get_path(PASSWORD_FILE);
        // A local store has no password, so `--store sqlite:…` works for a user who may not read the file.
        let password = if matches!(url.scheme(), "sqlite" | "memory") {
            None
        } else if let Some(path) = password_file {
            file::read_secret(&path).map_err(|problem| reader.refuse(PASSWORD_FILE, problem)).ok()
        } else {
            surroundings.credential("store-password").and_then(|path| {
                file::read_secret(&path).map_err(|problem| reader.report("systemd credential".to_owned(), problem)).ok()
            })
        };
        Self { url, password }
    }
}

/// One settings file must not give each of its readers a store of their own.
fn default_url(reader: &mut Reader, surroundings: &Surroundings, file: Option<&Path>) -> StoreUrl {
    let own = store_in(&surroundings.state_folder());
    // A URL that was given and refused is on record already.
    let Some(file) = file.filter(|_| !reader.is_given(URL)) else { return own };
    if !surroundings.is_system_wide(file) {
        let of_service = surroundings.service_state_other_than(surroundings.user_state_folder().as_deref());
        if of_service.is_some() || !ownership::is_own(file) {
            let problem = "is missing, and each user and service that reads this file would get another store";
            reader.refuse(URL, format!("{problem}; set it, to \"{own}\" for this one's"));
        }
        return own;
    }
    let shared = store_in(&surroundings.system_state);
    let of_service = surroundings.service_state_other_than(Some(&surroundings.system_state));
    // Going on would abandon the instances in it.
    if of_service.is_some_and(|folder| folder.join(STORE_FILE).exists()) {
        let advice = format!("set WFMS_STORE__URL to one of the two, or export from {own} and remove it");
        reader.refuse(URL, format!("is missing, so the store is {shared}, but this service has another; {advice}"));
    }
    shared
}

fn store_in(folder: &Path) -> StoreUrl {
    StoreUrl::for_sqlite(folder.join(STORE_FILE))
}

fn parse_url(text: &str, base: &Path) -> Result<StoreUrl, String> {
    let url = StoreUrl::new(text);
    if url.scheme().is_empty() {
        return Err(r#"must be a URL, such as "postgres://wfms@db/wfms", "sqlite:wfms.db" or "memory:""#.to_owned());
    }
    let Some(path) = url.sqlite_path() else { return Ok(url.written_in(base)) };
    // Other programs give these a meaning; here they would silently become part of a file's name.
    match &*path.to_string_lossy() {
        ":memory:" => Err(r#"write "memory:" for a store in memory"#.to_owned()),
        path if path.contains('?') => Err("a SQLite URL is only a path, without ? and parameters".to_owned()),
        path => Ok(StoreUrl::for_sqlite(base.join(values::path(path)?))),
    }
}
