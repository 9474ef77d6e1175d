//! Sorts PostgreSQL's errors into those that waiting may cure and those that it will not.

use sqlx::postgres::{PgDatabaseError, PgSeverity};

use crate::model::{Code, Error};

/// A deadlock, or a conflict in a database whose default isolation is above read committed.
pub(super) fn lost_to_a_rival(error: &sqlx::Error) -> bool {
    matches!(state(error).as_deref(), Some("40P01" | "40001"))
}

fn state(error: &sqlx::Error) -> Option<String> {
    error.as_database_error()?.code().map(Into::into)
}

/// Some errors mean something else while a connection is being opened than they do later.
pub(super) fn classify_at_connect(error: sqlx::Error) -> Error {
    match (state(&error).as_deref(), error) {
        // rustls reports a certificate that it refuses as invalid data, as it later does a damaged packet.
        (_, sqlx::Error::Io(io)) if io.kind() == std::io::ErrorKind::InvalidData => refused_handshake(&io),
        // The database has been closed to connections, as for maintenance.
        (Some("55000"), sqlx::Error::Database(reported)) => Error::unavailable(reported.message()),
        (Some("XX000"), sqlx::Error::Database(reported)) if refuses_credentials(reported.message()) => {
            Error::new(Code::Unauthorized, reported.message())
        }
        (_, error) => classify_by_state(error),
    }
}

fn refused_handshake(failure: &std::io::Error) -> Error {
    let advice = match failure.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "; name the file of the authority that signed the server's certificate with sslrootcert"
        }
        _ => "",
    };
    Error::invalid(format!("{failure}{advice}"))
}

/// The poolers of Supabase and Neon give every refusal the same state.
fn refuses_credentials(message: &str) -> bool {
    let message = message.to_lowercase();
    ["password authentication failed", "wrong password", "user not found"].iter().any(|words| message.contains(words))
}

pub(super) fn classify(error: sqlx::Error) -> Error {
    match error.as_database_error().and_then(|reported| reported.try_downcast_ref::<PgDatabaseError>()) {
        // The session has ended, perhaps after its commit. Any other code would say that nothing was written.
        Some(reported) if matches!(reported.severity(), PgSeverity::Fatal | PgSeverity::Panic) => {
            Error::unavailable(reported.message())
        }
        _ => classify_by_state(error),
    }
}

fn classify_by_state(error: sqlx::Error) -> Error {
    let (Some(state), Some(reported)) = (state(&error), error.as_database_error()) else {
        return match error {
            sqlx::Error::Io(io) => Error::unavailable(io.to_string()),
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => Error::invalid(error.to_string()),
            sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => {
                Error::unavailable(error.to_string())
            }
            _ => Error::new(Code::Internal, error.to_string()),
        };
    };
    let message = reported.message();
    // A prepared statement that exists twice, or not at all.
    if matches!(state.as_str(), "42P05" | "26000") {
        let advice = "through PgBouncer, use session mode, or version 1.21 or later with max_prepared_statements";
        return Error::invalid(format!("{message}; {advice}"));
    }
    let code = match (&state[..state.len().min(2)], state.as_str()) {
        // PgBouncer gives every refusal the same state.
        (_, "08P01") if message.contains("authentication failed") => Code::Unauthorized,
        (_, "08P01") if message.contains("no such database") => Code::Invalid,
        // Rolled back for a rival, or out of time for a lock or for the statement.
        ("40", _) | (_, "55P03" | "57014") => Code::Busy,
        // Connection, resources, operator and system; then read-only (F3), and idle or open too long.
        ("08" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "25P04") => Code::Unavailable,
        // What a pooler says when it is full or has lost the server, which may have committed.
        (_, "XX000") => Code::Unavailable,
        ("28", _) => Code::Unauthorized,
        (_, "42501") => Code::Forbidden,
        (_, "23505") if reported.constraint() == Some("keys_pkey") => Code::KeyTaken,
        ("22" | "23" | "3D", _) => Code::Invalid,
        ("54", _) => Code::TooLarge,
        _ => Code::Internal,
    };
    Error::new(code, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tls_failure_is_final_in_the_handshake_and_later_only_breaks_the_connection() {
        let failure = || sqlx::Error::Io(std::io::ErrorKind::InvalidData.into());
        assert_eq!((classify_at_connect(failure()).code, classify(failure()).code), (Code::Invalid, Code::Unavailable));
    }
}
