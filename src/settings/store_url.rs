//! A store's URL, which can be printed without giving its password away.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use url::Url;

const SQLITE: &str = "sqlite";
/// How the names of parameters end whose values are never shown.
const SECRETS: [&str; 5] = ["password", "pwd", "secret", "client_key", "server_key"];

/// A store's URL, of any scheme and not necessarily well formed. `Display` and `Debug` hide its password.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl {
    text: String,
    scheme: String,
    /// Kept beside the text, which cannot hold a path that is not UTF-8.
    sqlite_path: Option<PathBuf>,
    folder: PathBuf,
}

impl StoreUrl {
    /// Wraps `text`. The provider of its scheme judges the rest.
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let sqlite_path = (scheme == SQLITE).then(|| rest.strip_prefix("//").unwrap_or(rest).into());
        Self { text, scheme, sqlite_path, folder: PathBuf::new() }
    }

    pub(super) fn written_in(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    /// Where a relative path in a parameter starts: the settings file's folder, or else the working directory.
    #[cfg(feature = "postgres")]
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn for_sqlite(path: PathBuf) -> Self {
        // Rebuilt from its components, so that a path starting with `//` reads back the same.
        let path: PathBuf = path.components().collect();
        let url = Self::new(format!("{SQLITE}:{}", path.display()));
        Self { sqlite_path: Some(path), ..url }
    }

    /// The scheme in lower case, or nothing if the text has none.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The full text, password included. It is for connecting, never for messages.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The file named by `sqlite:PATH` or `sqlite://PATH`, taken literally. `None` for other schemes.
    pub fn sqlite_path(&self) -> Option<PathBuf> {
        self.sqlite_path.clone()
    }

    /// Where the password of `user:password@` may lie. It ends at the last `@`, since people leave `@/#?` unescaped.
    fn password_after_user(&self) -> Option<Range<usize>> {
        let text = &self.text;
        let is_sqlite = self.scheme == SQLITE;
        // Without `://`, what looks like a scheme may be the user of `user:password@host`.
        let has_scheme = is_sqlite || text[self.scheme.len()..].starts_with("://");
        let user = if has_scheme { self.scheme.len() + 1 } else { 0 };
        let start = user + text[user..].find(':')? + 1;
        match text.rfind('@') {
            Some(at) => (start <= at).then_some(start..at),
            // The host was left out, as in `postgres://user:password/db`.
            None => (!is_sqlite && Url::parse(text).is_err()).then_some(start..text.len()),
        }
    }

    /// Where the value of a parameter such as `password=` starts. All that follows is hidden, since it may hold `&`.
    fn password_parameter(&self) -> Option<usize> {
        let text = self.text.to_ascii_lowercase();
        let mut values = text.match_indices('=').map(|(at, _)| (text[..at].trim_end(), at + 1));
        values.find(|(before, _)| SECRETS.iter().any(|name| before.ends_with(name))).map(|(_, start)| start)
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameter = self.password_parameter();
        let mut shown = &self.text[..parameter.unwrap_or(self.text.len())];
        if let Some(password) = self.password_after_user().filter(|password| password.start < shown.len()) {
            write!(f, "{}***", &shown[..password.start])?;
            shown = shown.get(password.end..).unwrap_or_default();
        }
        write!(f, "{shown}{}", if parameter.is_some() && !shown.is_empty() { "***" } else { "" })
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreUrl").field(&self.to_string()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_hidden_however_they_are_written() {
        for (text, shown) in [
            ("postgres://wfms:secret@db:5432/wfms", "postgres://wfms:***@db:5432/wfms"),
            ("postgres://wfms:s@e/c#r?e:t@db/wfms", "postgres://wfms:***@db/wfms"),
            ("postgres://wfms@db/wfms?Password=sec&ret", "postgres://wfms@db/wfms?Password=***"),
            ("postgres://db:5432/wfms?password=sec@ret", "postgres://db:***"),
            ("postgres://db/wfms?password=s:ec@ret", "postgres://db/wfms?password=***"),
            ("postgres://wfms:secret@db?sslpassword=secret", "postgres://wfms:***@db?sslpassword=***"),
            ("postgres://db/wfms?oauth_client_secret=abc", "postgres://db/wfms?oauth_client_secret=***"),
            ("postgres://db/wfms?scram_client_key=abc", "postgres://db/wfms?scram_client_key=***"),
            ("postgres://wfms:secret/wfms", "postgres://wfms:***"),
            ("postgres//wfms:secret@db", "postgres//wfms:***@db"),
            ("wfms:secret@db/wfms", "wfms:***@db/wfms"),
            ("host=db password = secret", "host=db password =***"),
        ] {
            assert_eq!(StoreUrl::new(text).to_string(), shown);
            assert_eq!(format!("{:?}", StoreUrl::new(text)), format!("StoreUrl({shown:?})"));
        }
    }

    #[test]
    fn urls_without_a_password_are_shown_whole() {
        for text in ["postgres://wfms@db:5432/wfms", "postgres://[::1]:5432/x", "sqlite:/home/a@b/é.db", "memory:", ""]
        {
            assert_eq!(StoreUrl::new(text).to_string(), text);
        }
    }

    #[test]
    fn sqlite_paths_are_found_in_every_spelling() {
        for (text, path) in
            [("sqlite:a.db", "a.db"), ("SQLite://a.db", "a.db"), ("sqlite:///var/a b.db", "/var/a b.db")]
        {
            assert_eq!(StoreUrl::new(text).scheme(), "sqlite");
            assert_eq!(StoreUrl::new(text).sqlite_path(), Some(path.into()));
        }
        assert_eq!(StoreUrl::new("postgres://db/wfms").sqlite_path(), None);
    }
}
