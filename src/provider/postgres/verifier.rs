//! Checks a server's certificate against the authorities that were asked for, and no others.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};

use crate::{
    model::{Error, Result},
    settings::read_text,
};

/// What a certificate must pass.
#[derive(Clone)]
pub(super) struct Check {
    /// `None` stands for the machine's.
    pub authorities: Option<PathBuf>,
    pub revocations: Option<PathBuf>,
    /// Whether it must also bear the host's name.
    pub name: bool,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(check: Option<&Check>, provider: &Arc<CryptoProvider>) -> Result<Self> {
        Ok(Self {
            chain: check.map(|check| chain_verifier(check, provider)).transpose()?,
            checks_name: check.is_some_and(|check| check.name),
            algorithms: provider.signature_verification_algorithms,
        })
    }
}

fn chain_verifier(check: &Check, provider: &Arc<CryptoProvider>) -> Result<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &check.authorities {
        Some(file) => read_pem("sslrootcert", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let revocations = check.revocations.as_deref().map(|file| read_pem("sslcrl", file)).transpose()?;
    WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
        .with_crls(revocations.unwrap_or_default())
        .enforce_revocation_expiration()
        .build()
        .map_err(|error| Error::invalid(format!("sslrootcert or sslcrl cannot be used: {error}")))
}

/// All that the file of a parameter holds of one kind, which must be something.
pub(super) fn read_pem<T: PemObject>(parameter: &str, file: &Path) -> Result<Vec<T>> {
    let refuse =
        |problem: &dyn Display| Error::invalid(format!("the file in {parameter}, {}, {problem}", file.display()));
    let text = read_text(file).map_err(|problem| refuse(&problem))?;
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<T>, _>>() {
        Ok(items) if items.is_empty() => Err(refuse(&"holds nothing of that kind in PEM")),
        Ok(items) => Ok(items),
        Err(error) => Err(refuse(&format_args!("is not valid PEM: {error}"))),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            // The name is checked last, so all else has passed.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
