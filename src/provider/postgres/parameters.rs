//! Gathers libpq's connection parameters from a URL and the `PG*` variables, and refuses those that cannot be met.

use std::{
    collections::BTreeMap,
    env,
    path::{self, PathBuf},
};

use url::Url;

use self::Treatment::{Honoured, Only, PassedOver};
use crate::{
    model::{Error, Result},
    settings::StoreUrl,
    suggest::did_you_mean,
};

const ADVICE: &str =
    "write it as postgres://USER@HOST:PORT/DATABASE, with any of @ / ? # % & in a password percent-encoded";
pub(super) const ONE_HOST: &str = "give one host, which always leads to the primary";

enum Treatment {
    Honoured,
    /// It changes neither the destination nor what protects the connection.
    PassedOver,
    /// These values ask for what wfms does anyway. Any other is refused, with this advice.
    Only(&'static [&'static str], &'static str),
}

const BY_PASSWORD: Treatment = Only(&[], "wfms signs in with a password or a client certificate");

/// Each parameter, with its variable if it has one.
const KNOWN: &[(&str, &str, Treatment)] = &[
    ("host", "PGHOST", Honoured),
    ("hostaddr", "PGHOSTADDR", Honoured),
    ("port", "PGPORT", Honoured),
    ("dbname", "PGDATABASE", Honoured),
    ("user", "PGUSER", Honoured),
    // sqlx reads PGPASSWORD, PGPASSFILE, PGOPTIONS and PGAPPNAME by itself.
    ("password", "", Honoured),
    ("options", "", Honoured),
    ("application_name", "", Honoured),
    ("statement-cache-capacity", "", Honoured),
    ("sslmode", "PGSSLMODE", Honoured),
    ("requiressl", "PGREQUIRESSL", Honoured),
    ("sslrootcert", "PGSSLROOTCERT", Honoured),
    ("sslcrl", "PGSSLCRL", Honoured),
    ("sslcert", "PGSSLCERT", Honoured),
    ("sslkey", "PGSSLKEY", Honoured),
    ("sslsni", "PGSSLSNI", Honoured),
    ("sslnegotiation", "PGSSLNEGOTIATION", Honoured),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Honoured),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Honoured),
    ("channel_binding", "PGCHANNELBINDING", Honoured),
    ("require_auth", "PGREQUIREAUTH", Honoured),
    ("service", "PGSERVICE", Only(&[], "write the service's host, database and sslmode in the URL")),
    ("passfile", "", Only(&[], "set store.password_file or PGPASSFILE")),
    ("sslcrldir", "PGSSLCRLDIR", Only(&[], "join the lists in one file and name it with sslcrl")),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["allow", "disable"], "check the server with sslmode=verify-full")),
    ("requirepeer", "PGREQUIREPEER", Only(&[], "keep the socket in a folder that only the server's user can write")),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"], "encrypt with sslmode=verify-full")),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"], "wfms speaks version 3.0")),
    ("replication", "", Only(&["0", "false", "no", "off"], "wfms needs an ordinary session")),
    (
        "target_session_attrs",
        "PGTARGETSESSIONATTRS",
        Only(&["any", "read-write", "primary", "prefer-standby"], "wfms needs the primary"),
    ),
    ("oauth_issuer", "", BY_PASSWORD),
    ("oauth_client_id", "", BY_PASSWORD),
    ("oauth_client_secret", "", BY_PASSWORD),
    ("oauth_scope", "", BY_PASSWORD),
    ("oauth_ca_file", "", BY_PASSWORD),
    ("scram_client_key", "", BY_PASSWORD),
    ("scram_server_key", "", BY_PASSWORD),
];
/// The rest of libpq's, and then those that Supabase adds for other clients.
const PASSED_OVER: &str = "client_encoding connect_timeout fallback_application_name gssdelegation gsslib keepalives \
    keepalives_count keepalives_idle keepalives_interval krbsrvname load_balance_hosts max_protocol_version servicefile \
    sslcompression sslkeylogfile sslpassword tcp_user_timeout connection_limit pgbouncer supa workaround";

/// The value of a parameter.
pub(super) struct Given {
    pub value: String,
    /// The parameter or variable, for messages.
    pub origin: String,
    /// Where a relative path starts.
    folder: PathBuf,
}

impl Given {
    pub fn path(&self) -> PathBuf {
        let path = self.folder.join(&self.value);
        path::absolute(&path).unwrap_or(path)
    }

    /// Never with the value, which may be part of a password.
    pub fn refuse(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{} {problem}", self.origin))
    }
}

/// A store's URL, and the parameters that it or the environment gives.
pub(super) struct Parameters {
    /// Without its query.
    pub url: Url,
    given: BTreeMap<String, Given>,
}

impl Parameters {
    pub fn read(store: &StoreUrl) -> Result<Self> {
        let mut url = parse(store.expose())?;
        let mut given = BTreeMap::new();
        for (name, variable, _) in KNOWN.iter().filter(|(name, variable, _)| !variable.is_empty() && !has(&url, name)) {
            let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) else { continue };
            let origin = format!("the variable {variable}");
            let value = value.into_string().map_err(|_| Error::invalid(format!("{origin} is not UTF-8 text")))?;
            given.insert((*name).to_owned(), Given { value, origin, folder: PathBuf::new() });
        }
        for (index, (written, value)) in url.query_pairs().into_owned().enumerate() {
            let name = libpq_name(&written);
            if matches!(treatment(name).ok_or_else(|| unknown(index, name))?, PassedOver) {
                tracing::warn!("the parameter {name} of the store's URL has no effect");
            } else {
                let origin = format!("the parameter {written}");
                given.insert(name.to_owned(), Given { value, origin, folder: store.folder().to_owned() });
            }
        }
        for (name, given) in &given {
            if let Some(Only(values, advice)) = treatment(name)
                && !values.contains(&given.value.as_str())
            {
                let except =
                    if values.is_empty() { String::new() } else { format!(" except as {}", values.join(", ")) };
                return Err(given.refuse(format_args!("is not supported{except}; remove it: {advice}")));
            }
        }
        url.set_query(None);
        Ok(Self { url, given })
    }

    pub fn get(&self, name: &str) -> Option<&Given> {
        self.given.get(name)
    }

    /// Whether the URL or a variable gives it.
    pub fn has(&self, name: &str) -> bool {
        self.given.contains_key(name) || has(&self.url, name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Given)> {
        self.given.iter().map(|(name, given)| (name.as_str(), given))
    }

    /// What the parameter's word stands for, if it is given.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.get(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given.value));
        chosen.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            given.refuse(format_args!("must be one of {}", words.join(", ")))
        })
    }
}

fn parse(text: &str) -> Result<Url> {
    let after_user = text.rsplit_once('@').or_else(|| text.split_once("://")).map_or("", |(_, rest)| rest);
    if after_user.split(['/', '?']).next().is_some_and(|hosts| hosts.contains(',')) {
        return Err(Error::invalid(format!("the URL has a list of hosts; {ONE_HOST}")));
    }
    let mut url =
        Url::parse(text).map_err(|error| Error::invalid(format!("the URL is malformed ({error}); {ADVICE}")))?;
    // Part of such a password would be taken for the host or database, and could turn up in an error.
    if url.cannot_be_a_base() || url.fragment().is_some() || url.path().contains('@') {
        return Err(Error::invalid(format!("the URL is malformed; {ADVICE}")));
    }
    // A plus sign is a space only in forms.
    url.set_query(url.query().map(|query| query.replace('+', "%2B")).as_deref());
    Ok(url)
}

/// Whether the URL has the parameter before its query.
fn has(url: &Url, name: &str) -> bool {
    match name {
        "host" => url.has_host(),
        "port" => url.port().is_some(),
        "dbname" => !url.path().trim_start_matches('/').is_empty(),
        "user" => !url.username().is_empty(),
        "password" => url.password().is_some(),
        _ => false,
    }
}

fn libpq_name(written: &str) -> &str {
    match written {
        "ssl-mode" => "sslmode",
        "ssl-root-cert" | "ssl-ca" => "sslrootcert",
        "ssl-cert" => "sslcert",
        "ssl-key" => "sslkey",
        "ssl" => "requiressl",
        name => name,
    }
}

fn treatment(name: &str) -> Option<&'static Treatment> {
    if name.starts_with("options[") && name.ends_with(']') {
        Some(&Honoured)
    } else if PASSED_OVER.split(' ').any(|known| known == name) {
        Some(&PassedOver)
    } else {
        KNOWN.iter().find(|known| known.0 == name).map(|known| &known.2)
    }
}

/// Not by name, which may be the end of a password.
fn unknown(index: usize, name: &str) -> Error {
    let hint = did_you_mean(name, KNOWN.iter().map(|known| known.0).chain(PASSED_OVER.split(' ')));
    let hint = if hint.is_empty() { format!("; {ADVICE}") } else { hint };
    Error::invalid(format!("parameter {} of the URL is unknown{hint}", index + 1))
}
