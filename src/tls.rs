//! Chooses the cryptography behind every TLS connection of the process.

use std::sync::Arc;

use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions, crypto::CryptoProvider};

use crate::model::{Code, Error, Result};

/// Makes *ring* the provider for rustls, unless the program has already chosen one. Call it before building a client
/// or server; calling it again does nothing.
pub fn install_provider() {
    #[expect(deprecated, reason = "only for lack of post-quantum algorithms; the alternative is a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Begins the settings of a client or a server, given its `builder_with_provider`.
pub(crate) fn configure<Side: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>> {
    install_provider();
    let provider = CryptoProvider::get_default().expect("one has just been installed").clone();
    builder(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(Code::Internal, error.to_string()))
}
