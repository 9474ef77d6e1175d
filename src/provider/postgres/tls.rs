//! Decides from libpq's parameters whether a connection has TLS, and how the server is checked.

use std::{env, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    version::{TLS12, TLS13},
};
use sqlx::postgres::PgSslMode;

use super::{
    address::Address,
    parameters::Parameters,
    verifier::{Check, Verifier, read_pem},
};
use crate::{
    model::{Error, Result},
    settings::check_private,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Prefer),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];
const VERSIONS: [(&str, u8); 4] = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
const SWITCH: [(&str, bool); 4] = [("0", false), ("1", true), ("false", false), ("true", true)];

/// How to set up TLS with the server.
#[derive(Clone)]
pub(super) struct Tls {
    /// Whether a server without TLS is refused.
    pub required: bool,
    /// Whether the handshake begins without asking the server first.
    pub direct: bool,
    check: Option<Check>,
    /// The files of the client's certificate and of its key.
    identity: Option<(PathBuf, PathBuf)>,
    versions: Vec<&'static rustls::SupportedProtocolVersion>,
    sends_name: bool,
}

impl Tls {
    /// `None` for a connection that never has TLS. As in libpq, that includes any through a Unix socket.
    pub fn read(parameters: &Parameters, address: &Address) -> Result<Option<Self>> {
        let direct = parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        let mode = mode(parameters, address, direct)?;
        if mode == Mode::Disable {
            return Ok(None);
        }
        let tls = Self {
            required: mode >= Mode::Require,
            direct,
            check: check(parameters, mode)?,
            identity: identity(parameters)?,
            versions: versions(parameters)?,
            sends_name: parameters.choice("sslsni", &SWITCH)?.unwrap_or(true),
        };
        // A file that cannot be used ends the start, even while the server is away.
        if tls.driver_mode().is_none() {
            tls.config()?;
        }
        Ok(Some(tls))
    }

    /// The mode in which sqlx does all this by itself, if there is one.
    pub fn driver_mode(&self) -> Option<PgSslMode> {
        // sqlx cannot be told to forget these variables.
        let may_identify = self.identity.is_some() || ["PGSSLCERT", "PGSSLKEY"].map(env::var_os) != [None, None];
        if may_identify || self.direct || !self.sends_name || self.versions.len() < 2 {
            return None;
        }
        match &self.check {
            None => Some(if self.required { PgSslMode::Require } else { PgSslMode::Prefer }),
            Some(Check { authorities: None, revocations: None, name: true }) => Some(PgSslMode::VerifyFull),
            // It trusts the machine's authorities besides any that it is given.
            Some(_) => None,
        }
    }

    /// Reads the files again, so that renewed certificates and revocation lists need no restart.
    pub fn config(&self) -> Result<ClientConfig> {
        #[expect(deprecated, reason = "only for lack of post-quantum algorithms; sqlx uses it too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Arc::new(Verifier::new(self.check.as_ref(), &provider)?);
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&self.versions);
        let builder = builder.map_err(|error| Error::invalid(error.to_string()))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| {
                    Error::invalid(format!("the file in sslkey cannot be read as an unencrypted key: {error}"))
                })?;
                let identified = builder.with_client_auth_cert(read_pem("sslcert", certificate)?, key);
                identified.map_err(|error| Error::invalid(format!("sslcert and sslkey cannot be used: {error}")))?
            }
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = if self.direct { vec![b"postgresql".to_vec()] } else { Vec::new() };
        Ok(config)
    }
}

/// `sslmode`, raised to what the other parameters need.
fn mode(parameters: &Parameters, address: &Address, direct: bool) -> Result<Mode> {
    let binding = parameters.choice("channel_binding", &[("disable", false), ("prefer", false), ("require", true)])?;
    let asked = parameters.choice("sslmode", &MODES)?;
    let authority = parameters.get("sslrootcert").map(|given| given.value.as_str());
    let disabled = asked == Some(Mode::Disable) || matches!(address, Address::Socket(_));
    if disabled && binding == Some(true) {
        return Err(Error::invalid("channel_binding=require needs TLS, which sslmode=disable and sockets do not have"));
    }
    if asked == Some(Mode::Disable) && authority == Some("system") {
        return Err(Error::invalid("sslrootcert=system does not go with sslmode=disable; remove one of them"));
    }
    if disabled {
        return Ok(Mode::Disable);
    }
    let needs = [
        // sqlx cannot bind the channel. A checked certificate and name keep the password from an impostor instead.
        (binding == Some(true) || authority == Some("system"), Mode::VerifyFull),
        (authority.is_some(), Mode::VerifyCa),
        (direct || parameters.choice("requiressl", &SWITCH)? == Some(true), Mode::Require),
    ];
    let needed = needs.into_iter().filter_map(|(applies, mode)| applies.then_some(mode));
    Ok(needed.fold(asked.unwrap_or(Mode::Prefer), Mode::max))
}

fn check(parameters: &Parameters, mode: Mode) -> Result<Option<Check>> {
    let system = parameters.get("sslrootcert").is_some_and(|given| given.value == "system");
    let authorities = if system || mode < Mode::Require { None } else { file(parameters, "sslrootcert", "root.crt")? };
    if authorities.is_some() || mode == Mode::VerifyFull {
        let revocations = file(parameters, "sslcrl", "root.crl")?;
        return Ok(Some(Check { authorities, revocations, name: mode == Mode::VerifyFull }));
    }
    let advice = "needs sslrootcert or sslmode=verify-full";
    match parameters.get("sslcrl") {
        _ if mode == Mode::VerifyCa => {
            Err(Error::invalid(format!("anybody can get a certificate for some name, so sslmode=verify-ca {advice}")))
        }
        Some(revocations) => Err(revocations.refuse(advice)),
        None => Ok(None),
    }
}

fn identity(parameters: &Parameters) -> Result<Option<(PathBuf, PathBuf)>> {
    if parameters.get("sslcertmode").is_some_and(|given| given.value == "disable") {
        return Ok(None);
    }
    match (file(parameters, "sslcert", "postgresql.crt")?, file(parameters, "sslkey", "postgresql.key")?) {
        (Some(certificate), Some(key)) => Ok(Some((certificate, key))),
        (None, _) if !parameters.has("sslkey") => Ok(None),
        _ => Err(Error::invalid("a client certificate needs both sslcert and sslkey")),
    }
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static rustls::SupportedProtocolVersion>> {
    let least = parameters.choice("ssl_min_protocol_version", &VERSIONS)?.unwrap_or(u8::MIN);
    let most = parameters.choice("ssl_max_protocol_version", &VERSIONS)?.unwrap_or(u8::MAX);
    let allowed = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor, _)| (least..=most).contains(minor));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    if versions.is_empty() {
        return Err(Error::invalid(
            "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3",
        ));
    }
    Ok(versions)
}

/// The file that the parameter names, or else the one of the `usual` name in `~/.postgresql`, if it is there.
fn file(parameters: &Parameters, name: &str, usual: &str) -> Result<Option<PathBuf>> {
    if let Some(given) = parameters.get(name) {
        let path = given.path();
        return match path.metadata() {
            Ok(_) => Ok(Some(path)),
            Err(error) => {
                Err(Error::invalid(format!("the file in {name} cannot be read: {}: {error}", path.display())))
            }
        };
    }
    let Some(home) = dirs::home_dir() else { return Ok(None) };
    let path = home.join(".postgresql").join(usual);
    if !path.exists() {
        return Ok(None);
    }
    check_private(&path, &home)
        .map_err(|problem| Error::invalid(format!("{} {problem}, or name a file with {name}", path.display())))?;
    Ok(Some(path))
}
