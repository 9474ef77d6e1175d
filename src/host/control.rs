//! The endpoint through which daemons prompt a host to apply a command or to run an instance.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};

use super::{SendError, problem::Problem, runtime::Runtime};
use crate::model::{Action, Failure, InstanceId, Result};

pub(super) fn router(runtime: Arc<Runtime>) -> Router {
    let base = format!("{}/_control", runtime.service.path.encoded());
    Router::new()
        .route(&base, get(probe))
        .route(&format!("{base}/{{instance}}/{{action}}"), post(prompt))
        .with_state(runtime)
}

async fn probe(State(runtime): State<Arc<Runtime>>) -> Result<StatusCode> {
    runtime.check_open().map(|()| StatusCode::NO_CONTENT)
}

/// The body says nothing that the store does not (I4). It is read so that the connection can be used again.
async fn prompt(
    State(runtime): State<Arc<Runtime>>,
    Path((instance, action)): Path<(String, String)>,
    _body: Bytes,
) -> Result<Response> {
    let instance: InstanceId = instance.parse()?;
    let answer = if action == "run" {
        runtime.wake(instance).await
    } else {
        Action::try_from(action)?;
        runtime.control(instance).await
    };
    Ok(match answer {
        Ok(_) => StatusCode::NO_CONTENT.into_response(),
        // The detail goes into the error log, where an operator needs the cause.
        Err(SendError::Faulted(failure)) => {
            let Failure { code, message } = failure.as_workflows();
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, code, message).into_response()
        }
        Err(SendError::Rejected(failure)) => SendError::Rejected(failure.as_workflows()).into_response(),
        Err(SendError::Retry(failure)) => SendError::Retry(failure.as_workflows()).into_response(),
        Err(error) => error.into_response(),
    })
}
