//! The ways in which a step can fail (I9), and what the sender of a message learns of them.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::{places, problem::Problem};
use crate::model::{Code, Error, Failure, RetryPolicy, StepOutcome};

/// How a step ends. Unless it is `Ok`, every change to the state and the [`Context`](super::Context) is dropped.
pub type Step<T = ()> = Result<T, StepError>;

/// Why a step did not succeed.
///
/// `?` turns a [`SendError`] that waiting can cure into a retry, and any other [`std::error::Error`] into a fault with
/// the code `error`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepError {
    /// See [`StepError::reject`].
    Reject(Failure),
    /// See [`StepError::retry`].
    Retry(Failure),
    /// A retry with [`StepError::after`] or [`StepError::max_attempts`].
    RetryWith(Failure, RetryPolicy),
    /// See [`StepError::fault`].
    Fault(Failure),
}

impl StepError {
    /// Refuses a message or a cancel: whoever asked gets the error, and the instance carries on unchanged. A posted
    /// message becomes a dead letter.
    ///
    /// A timer or unfinished work has nobody to tell, so there it is a fault.
    #[track_caller]
    pub fn reject(code: &str, message: impl Display) -> Self {
        Self::Reject(places::note(Failure::new(code, &message.to_string())))
    }

    /// Says that the step may work later. A timer, unfinished work or a posted message is tried again after 1 s,
    /// doubling up to 60 s. A sent message is not kept: its sender gets [`SendError::Retry`]. A cancel gets its command's further attempts, with no
    /// other step in between, and faults the instance when they are used up.
    #[track_caller]
    pub fn retry(code: &str, message: impl Display) -> Self {
        Self::Retry(places::note(Failure::new(code, &message.to_string())))
    }

    /// Stops the instance, with its last saved state, until an operator resumes, cancels or terminates it.
    #[track_caller]
    pub fn fault(code: &str, message: impl Display) -> Self {
        Self::Fault(places::note(Failure::new(code, &message.to_string())))
    }

    /// Has a retry wait this long, in place of the doubling backoff. A cancel keeps to its command's schedule.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        self.with_policy(|policy| policy.after = Some(delay))
    }

    /// Has a retry fault the instance if this was attempt number `attempts`.
    #[must_use]
    pub fn max_attempts(self, attempts: u32) -> Self {
        self.with_policy(|policy| policy.max_attempts = Some(attempts))
    }

    /// The code and the message.
    pub fn failure(&self) -> &Failure {
        let (Self::Reject(failure) | Self::Retry(failure) | Self::RetryWith(failure, _) | Self::Fault(failure)) = self;
        failure
    }

    fn with_policy(self, change: impl FnOnce(&mut RetryPolicy)) -> Self {
        let (failure, mut policy) = match self {
            Self::Retry(failure) => (failure, RetryPolicy::default()),
            Self::RetryWith(failure, policy) => (failure, policy),
            other => return other,
        };
        change(&mut policy);
        Self::RetryWith(failure, policy)
    }
}

impl From<StepError> for StepOutcome {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Reject(failure) => Self::Reject(failure),
            StepError::Retry(failure) => Self::Retry(failure, RetryPolicy::default()),
            StepError::RetryWith(failure, policy) => Self::Retry(failure, policy),
            StepError::Fault(failure) => Self::Fault(failure),
        }
    }
}

impl<E: std::error::Error> From<E> for StepError {
    #[track_caller]
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            if cause.is::<MayWorkLater>() {
                return Self::retry("send-failed", message);
            }
            message = format!("{message}: {cause}");
        }
        Self::fault("error", message)
    }
}

/// The source of an error that waiting can cure. As a source it is found through an application's own error types too,
/// and without asking that they be `'static`.
#[derive(Debug, thiserror::Error)]
#[error("sending it again later may work")]
struct MayWorkLater;

/// Why a message got no reply. As an axum response it is an RFC 9457 problem with a `code`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// The workflow rejected the message. Nothing changed. HTTP 422.
    Rejected(Failure),
    /// The workflow asks for the message to be sent again later. Nothing changed. HTTP 503.
    Retry(Failure),
    /// The step failed, and the instance is now faulted. HTTP 500.
    Faulted(Failure),
    /// The message could not be delivered, or its effect not saved: `locked`, `suspended`, `not-found` and so on.
    ///
    /// Only after `unavailable` may it have had its effect.
    Failed(Error),
}

impl From<Error> for SendError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(failure) | Self::Retry(failure) => f.write_str(&failure.message),
            Self::Faulted(failure) => write!(f, "the instance has faulted: {}", failure.message),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for SendError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let waits_for_operator = matches!(self, Self::Faulted(_) | Self::Failed(Error { code: Code::Suspended, .. }));
        (self.is_transient() || waits_for_operator).then_some(&MayWorkLater as _)
    }
}

impl SendError {
    /// The workflow's own code, or one of wfms's.
    pub fn code(&self) -> &str {
        match self {
            Self::Rejected(failure) | Self::Retry(failure) | Self::Faulted(failure) => &failure.code,
            Self::Failed(error) => error.code.into(),
        }
    }

    /// Whether sending the message again may work without anybody's help.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Retry(_) => true,
            Self::Rejected(_) | Self::Faulted(_) => false,
            Self::Failed(error) => {
                matches!(error.code, Code::Locked | Code::LockLost | Code::Unavailable | Code::TooNew)
            }
        }
    }
}

impl IntoResponse for SendError {
    fn into_response(self) -> Response {
        let (status, code, detail) = match self {
            Self::Failed(error) => return error.into_response(),
            Self::Rejected(Failure { code, message }) => (StatusCode::UNPROCESSABLE_ENTITY, code, message),
            Self::Retry(Failure { code, message }) => (StatusCode::SERVICE_UNAVAILABLE, code, message),
            // An unhandled error's text is for operators, who find it on the instance, not for an application's users.
            Self::Faulted(Failure { code, .. }) => {
                (StatusCode::INTERNAL_SERVER_ERROR, code, "the instance has faulted".to_owned())
            }
        };
        Problem::new(status, code, detail).into_response()
    }
}
