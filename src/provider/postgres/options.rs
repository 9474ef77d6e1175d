//! Turns a store's settings into options for sqlx, which lead through a relay where sqlx cannot do what they ask.

use std::{net::IpAddr, path::PathBuf};

use secrecy::ExposeSecret;
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};

use super::{
    address::Address,
    authentication::Methods,
    parameters::{ONE_HOST, Parameters},
    relay::{Relay, Server},
    tls::Tls,
};
use crate::{
    model::{Error, Result},
    settings::StoreSettings,
};

/// The options serve for as long as the relay is kept.
pub(super) fn options(settings: &StoreSettings) -> Result<(PgConnectOptions, Option<Relay>)> {
    let parameters = Parameters::read(&settings.url)?;
    check_destination(&parameters)?;
    let options = session_options(&parameters, settings)?;
    let (options, address) = locate(options, &parameters)?;
    let (tls, methods) = (Tls::read(&parameters, &address)?, Methods::read(&parameters)?);
    let driver_mode = tls.as_ref().map_or(Some(PgSslMode::Disable), Tls::driver_mode);
    if let (Some(mode), None) = (driver_mode, &methods) {
        // In place of PGSSLROOTCERT, which sqlx would take for a file even where it says "system".
        return Ok((options.ssl_mode(mode).ssl_root_cert_from_pem(Vec::new()), None));
    }
    let relay = Relay::start(Server { address, tls, methods }, options.get_port())?;
    Ok((options.socket(relay.folder()).ssl_mode(PgSslMode::Disable), Some(relay)))
}

/// sqlx passes over a variable that it cannot read, and connects to the default.
fn check_destination(parameters: &Parameters) -> Result<()> {
    for given in ["host", "hostaddr", "port"].into_iter().filter_map(|name| parameters.get(name)) {
        if given.value.contains(',') {
            return Err(given.refuse(format_args!("has a list of hosts; {ONE_HOST}")));
        }
    }
    if let Some(port) = parameters.get("port").filter(|port| port.value.parse::<u16>().is_err()) {
        return Err(port.refuse("must be a number up to 65535"));
    }
    if !parameters.has("dbname") && !parameters.has("user") {
        return Err(Error::invalid("the URL names no database, so each user would get another; end it with /DATABASE"));
    }
    Ok(())
}

/// All that concerns neither TLS nor the server's address.
fn session_options(parameters: &Parameters, settings: &StoreSettings) -> Result<PgConnectOptions> {
    const FOR_SQLX: [&str; 7] =
        ["host", "port", "dbname", "user", "password", "application_name", "statement-cache-capacity"];
    // An unnamed statement is prepared and run in two exchanges, between which a pooler may put another client's.
    if parameters.get("statement-cache-capacity").is_some_and(|given| given.value.parse() == Ok(0_usize)) {
        return Err(Error::invalid("statement-cache-capacity cannot be 0: wfms needs named prepared statements"));
    }
    let mut url = parameters.url.clone();
    // sqlx would keep a socket's folder in the URL, whatever host the parameter names.
    if url.host_str().is_some_and(|host| host.starts_with('%')) && parameters.get("host").is_some() {
        url.set_host(Some("localhost")).map_err(|error| Error::invalid(error.to_string()))?;
    }
    let passed = parameters.iter().filter(|(name, _)| FOR_SQLX.contains(name) || name.starts_with("options"));
    url.query_pairs_mut().extend_pairs(passed.map(|(name, given)| (name, &given.value)));
    // A URL with a password of its own, as in `--store`, may be for another role than the settings' password file.
    if let Some(password) = settings.password.as_ref().filter(|_| !parameters.has("password")) {
        url.query_pairs_mut().append_pair("password", password.expose_secret());
    }
    let mut options = PgConnectOptions::from_url(&url).map_err(|error| Error::invalid(error.to_string()))?;
    if options.get_application_name().is_none() {
        options = options.application_name("wfms");
    }
    // PgBouncer refuses a client that sends extra_float_digits.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}

/// As in libpq, `hostaddr` comes before any host, which then only names the server in its certificate.
fn locate(options: PgConnectOptions, parameters: &Parameters) -> Result<(PgConnectOptions, Address)> {
    let (host, port) = (options.get_host().trim_matches(['[', ']']).to_owned(), options.get_port());
    let folder = options.get_socket().cloned().or_else(|| host.starts_with('/').then(|| PathBuf::from(&host)));
    let Some(given) = parameters.get("hostaddr") else {
        let address = match folder {
            Some(folder) => Address::Socket(folder.join(format!(".s.PGSQL.{port}"))),
            None => Address::Tcp { name: host.clone(), host, port },
        };
        return Ok((options, address));
    };
    let ip: IpAddr = given.value.parse().map_err(|_| given.refuse("must be an IP address"))?;
    if parameters.has("host") && folder.is_some() {
        return Err(given.refuse("does not go with a host that is a socket's folder; remove one of them"));
    }
    let name = if parameters.has("host") { host } else { ip.to_string() };
    Ok((options.host(&name).hostaddr(ip), Address::Tcp { host: ip.to_string(), port, name }))
}
