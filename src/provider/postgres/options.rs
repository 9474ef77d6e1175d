//! Reads a store's URL as PostgreSQL's own clients would, where sqlx would pass over a part of it.

use secrecy::ExposeSecret;
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use crate::{
    model::{Error, Result},
    settings::StoreSettings,
    suggest::did_you_mean,
};

const ADVICE: &str =
    "write it as postgres://USER@HOST:PORT/DATABASE, with any of @ / ? # % & in a password percent-encoded";

/// The parameters that sqlx acts on.
const USED: &str = "application_name dbname host hostaddr options password port sslcert sslkey sslmode sslrootcert user \
                    ssl-ca ssl-cert ssl-key ssl-mode ssl-root-cert statement-cache-capacity";
/// The rest of libpq's, which a URL that is shared with other programs may have.
const UNUSED: &str = "channel_binding client_encoding connect_timeout fallback_application_name gssdelegation gssencmode \
                      gsslib keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname load_balance_hosts \
                      passfile require_auth requirepeer service ssl_max_protocol_version ssl_min_protocol_version \
                      sslcertmode sslcompression sslcrl sslcrldir sslnegotiation sslpassword sslsni target_session_attrs \
                      tcp_user_timeout";
const AUTHORITY: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
const CLIENT_FILES: [&str; 4] = ["sslcert", "ssl-cert", "sslkey", "ssl-key"];

pub(super) fn options(settings: &StoreSettings) -> Result<PgConnectOptions> {
    let mut url = Url::parse(settings.url.expose())
        .map_err(|error| Error::invalid(format!("the URL is malformed ({error}); {ADVICE}")))?;
    // Part of such a password would be taken for the host or database, and could turn up in an error.
    if url.cannot_be_a_base() || url.fragment().is_some() || url.path().contains('@') {
        return Err(Error::invalid(format!("the URL is malformed; {ADVICE}")));
    }
    // A plus sign is a space only in forms.
    url.set_query(url.query().map(|query| query.replace('+', "%2B")).as_deref());
    let mut parameters = used_parameters(&url)?;
    let names_authority = |(name, _): &(String, String)| AUTHORITY.contains(&name.as_str());
    let trusts_system = parameters.extract_if(.., |pair| names_authority(pair) && pair.1 == "system").count() > 0;
    parameters.iter().try_for_each(|(name, value)| check_value(name, value))?;
    url.query_pairs_mut().clear().extend_pairs(&parameters);

    let mut options = PgConnectOptions::from_url(&url).map_err(|error| Error::invalid(error.to_string()))?;
    if options.get_host().contains(',') {
        return Err(Error::invalid("the URL has a list of hosts; give one name, which always leads to the primary"));
    }
    if trusts_system {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    } else if matches!(options.get_ssl_mode(), PgSslMode::Require) && parameters.iter().any(names_authority) {
        options = options.ssl_mode(PgSslMode::VerifyCa);
    }
    // A URL with a password of its own, as in `--store`, may be for another role than the settings' password file.
    let has_password = url.password().is_some() || parameters.iter().any(|(name, _)| name == "password");
    if let Some(password) = settings.password.as_ref().filter(|_| !has_password) {
        options = options.password(password.expose_secret());
    }
    if options.get_application_name().is_none() {
        options = options.application_name("wfms");
    }
    // PgBouncer refuses a client that sends extra_float_digits.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}

/// sqlx would log any other with its value, and connect all the same: with a mistyped `sslmode`, unchecked.
fn used_parameters(url: &Url) -> Result<Vec<(String, String)>> {
    let mut used = Vec::new();
    for (index, (name, value)) in url.query_pairs().into_owned().enumerate() {
        let is_among = |names: &str| names.split(' ').any(|known| known == name);
        if is_among(USED) || name.starts_with("options[") && name.ends_with(']') {
            used.push((name, value));
        } else if is_among(UNUSED) {
            tracing::warn!("the parameter {name} of the store's URL has no effect");
        } else {
            // Not by name, which may be the end of a password.
            let hint = did_you_mean(&name, USED.split(' ').chain(UNUSED.split(' ')));
            let hint = if hint.is_empty() { format!("; {ADVICE}") } else { hint };
            return Err(Error::invalid(format!("parameter {} of the URL is unknown{hint}", index + 1)));
        }
    }
    Ok(used)
}

fn check_value(name: &str, value: &str) -> Result<()> {
    // sqlx reports such a file as it does a broken connection, without its name, and the daemon would wait for ever.
    if AUTHORITY.contains(&name) || CLIENT_FILES.contains(&name) {
        std::fs::read(value).map_err(|error| Error::invalid(format!("the file in {name} cannot be read: {error}")))?;
    }
    // An unnamed statement is prepared and run in two exchanges, between which a pooler may put another client's.
    if name == "statement-cache-capacity" && value.parse() == Ok(0_usize) {
        return Err(Error::invalid("statement-cache-capacity cannot be 0: wfms needs named prepared statements"));
    }
    Ok(())
}
