//! Where a PostgreSQL server listens.

use std::path::PathBuf;

pub(super) enum Address {
    /// `name` is what the certificate must bear.
    Tcp {
        host: String,
        port: u16,
        name: String,
    },
    Socket(PathBuf),
}
