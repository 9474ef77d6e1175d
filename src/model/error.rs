//! The one error type, with the codes that the library, the API and the CLI share.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::text::{NAME_BYTES, REASON_BYTES, quoted, storable};
use crate::suggest::did_you_mean;

/// The result of anything in wfms that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    /// No such instance, owner, command or token.
    NotFound,
    /// Another lock holds the instance.
    Locked,
    /// The lock is no longer held; nothing was written.
    LockLost,
    /// A save may or may not have been made earlier, and the store can no longer tell.
    Unknown,
    /// The instance's command is being delivered and cannot be replaced.
    Busy,
    /// The instance is suspended, faulted or being canceled.
    Suspended,
    /// The instance has finished.
    Finished,
    /// The key names another instance.
    KeyTaken,
    /// The state was saved by a newer version of the workflow.
    TooNew,
    /// An undo has faulted the procedure that was being canceled.
    UndoFailed,
    /// The request makes no sense.
    Invalid,
    /// The request is past a limit.
    TooLarge,
    /// The credentials are missing or wrong.
    Unauthorized,
    /// The credentials do not allow this.
    Forbidden,
    /// The store or host cannot answer now. A write may or may not have happened; trying again may work.
    Unavailable,
    /// Anything else. Trying again is unlikely to help.
    Internal,
}

impl Code {
    /// The HTTP status that carries this code.
    pub fn http_status(self) -> u16 {
        match self {
            Self::Invalid => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Locked
            | Self::LockLost
            | Self::Unknown
            | Self::Busy
            | Self::Suspended
            | Self::Finished
            | Self::KeyTaken
            | Self::TooNew
            | Self::UndoFailed => 409,
            Self::TooLarge => 413,
            Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }
}

/// A code for programs and a message for people.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind of thing went wrong.
    pub code: Code,
    /// What failed, on what, and what to do.
    pub message: String,
}

impl Error {
    /// An error with any code.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// An [`Code::Invalid`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::Invalid, message)
    }

    /// An [`Code::Unavailable`] error.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    /// Whether the same call may work later without anybody's help.
    pub fn is_transient(&self) -> bool {
        self.code == Code::Unavailable
    }

    /// Whether a write failed for what was in it, and so would fail again.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.code, Code::TooLarge | Code::KeyTaken | Code::Invalid)
    }

    /// Puts the place of the mistake before the message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{place}: {}", self.message))
    }
}

/// A failure in somebody else's words: a host's reply or a workflow's error.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Failure {
    /// One of wfms's codes or the workflow's own.
    pub code: String,
    /// What happened.
    #[serde(default)]
    pub message: String,
}

impl Failure {
    /// Makes both parts fit any store (F10). An empty code becomes `error`.
    pub fn new(code: &str, message: &str) -> Self {
        let code = if code.is_empty() { "error" } else { code };
        Self { code: storable(code, NAME_BYTES), message: storable(message, REASON_BYTES) }
    }

    /// A daemon would take a workflow's own `locked` for "not yet", and run its cancel handler again for ever.
    pub(crate) fn as_workflows(&self) -> Self {
        let steers =
            [Code::Locked, Code::TooNew, Code::Finished, Code::UndoFailed].into_iter().any(|code| self.is(code));
        Self::new(&format!("{}{}", if steers { "workflow-" } else { "" }, self.code), &self.message)
    }

    /// Whether the failure carries this code.
    pub fn is(&self, code: Code) -> bool {
        self.code == <&str>::from(code)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.code.into(), &error.message)
    }
}

/// Reads one of a fixed set of words, suggesting the nearest on a miss.
pub(super) fn parse_word<T: FromStr + VariantNames>(what: &str, text: &str) -> Result<T> {
    text.trim().to_lowercase().parse().map_err(|_| unknown_word(what, text, T::VARIANTS))
}

pub(super) fn unknown_word(what: &str, text: &str, known: &[&str]) -> Error {
    let hint = did_you_mean(text.trim(), known.iter().copied());
    let hint = if hint.is_empty() { format!("; use one of {}", known.join(", ")) } else { hint };
    Error::invalid(format!("unknown {what} {}{hint}", quoted(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflows_code_is_never_one_that_steers_the_daemon() {
        let codes = ["locked", "too-new", "finished", "shipped"].map(|code| Failure::new(code, "").as_workflows().code);
        assert_eq!(codes, ["workflow-locked", "workflow-too-new", "workflow-finished", "shipped"]);
    }
}
