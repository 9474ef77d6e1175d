//! Runs the application's code so that nothing it does takes the host down.

use std::{any::Any, panic::AssertUnwindSafe};

use futures_util::FutureExt;

use super::{
    errors::{Step, StepError},
    places,
};

/// Runs a step, turns a panic into a fault, and says where it failed.
pub(super) fn run<T>(step: impl Future<Output = Step<T>>) -> impl Future<Output = (Step<T>, Option<String>)> {
    places::watch(AssertUnwindSafe(step).catch_unwind().map(|end| match end {
        Ok(Ok(value)) => (Ok(value), None),
        Ok(Err(error)) => (Err(error.clone()), places::of(Some(error.failure()))),
        Err(panic) => (Err(panicked(&*panic)), places::of(None)),
    }))
}

fn panicked(panic: &(dyn Any + Send)) -> StepError {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    StepError::fault("panic", text.unwrap_or("the step panicked"))
}
