//! The API's TLS certificate, which can be replaced while it serves.

use std::{path::Path, sync::Arc};

use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    model::{Error, Result},
    settings::{ApiSettings, read_text},
};

/// Holds nothing for plain HTTP.
#[derive(Clone)]
pub(super) struct Certificates(Arc<RwLock<Option<TlsAcceptor>>>);

impl Certificates {
    pub(super) fn load(settings: &ApiSettings) -> Result<Self> {
        Ok(Self(Arc::new(RwLock::new(acceptor(settings)?))))
    }

    pub(super) fn reload(&self, settings: &ApiSettings) -> Result<()> {
        let (new, mut current) = (acceptor(settings)?, self.0.write());
        if new.is_some() != current.is_some() {
            return Err(Error::invalid("turning the API's TLS on or off needs a restart"));
        }
        *current = new;
        Ok(())
    }

    pub(super) fn current(&self) -> Option<TlsAcceptor> {
        self.0.read().clone()
    }
}

fn acceptor(settings: &ApiSettings) -> Result<Option<TlsAcceptor>> {
    let (Some(cert_file), Some(key_file)) = (&settings.cert_file, &settings.key_file) else { return Ok(None) };
    let chain = read_pem("api.cert_file", cert_file, "certificate", |pem| {
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty())
    })?;
    let key =
        read_pem("api.key_file", key_file, "unencrypted private key", |pem| PrivateKeyDer::from_pem_slice(pem).ok())?;
    let builder = crate::tls::configure(ServerConfig::builder_with_provider)?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.map_err(|error| {
        let (key_file, cert_file) = (key_file.display(), cert_file.display());
        Error::invalid(format!("api.key_file: {key_file} cannot be used with the certificate in {cert_file}: {error}"))
    })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}

/// The parser's own errors are left out, since they quote the file.
fn read_pem<T>(setting: &str, path: &Path, what: &str, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
    let parsed = read_text(path).and_then(|text| parse(text.as_bytes()).ok_or(format!("holds no {what} in PEM")));
    parsed.map_err(|problem| Error::invalid(format!("{setting}: {} {problem}", path.display())))
}
