//! Finds where in the application's code a step failed, for the journal.
//!
//! The place is kept beside the error, so that errors stay plain values which compare equal wherever they were made.

use std::{
    cell::RefCell,
    panic::{self, Location},
    sync::Once,
};

use crate::model::Failure;

tokio::task_local! {
    /// The step's last error, or `None` for a panic, with its place.
    static LAST: RefCell<Option<(Option<Failure>, String)>>;
}

/// Notes that the caller has made this failure.
#[track_caller]
pub(super) fn note(failure: Failure) -> Failure {
    let place = Location::caller();
    if !place.file().starts_with(file!().trim_end_matches("places.rs")) {
        remember(Some(&failure), place);
    }
    failure
}

fn remember(failure: Option<&Failure>, place: &Location<'_>) {
    let _outside_a_step = LAST.try_with(|last| last.replace(Some((failure.cloned(), place.to_string()))));
}

/// The place of a failure, or with `None` of the panic, in the step that is running.
pub(super) fn of(failure: Option<&Failure>) -> Option<String> {
    LAST.with(RefCell::take).filter(|(last, _)| last.as_ref() == failure).map(|(_, place)| place)
}

/// Runs a step with [`note`] and [`of`] at work.
pub(super) fn watch<F: Future>(step: F) -> impl Future<Output = F::Output> {
    // Only a hook is told where a panic was. The application's own still runs.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let own = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            panic.location().into_iter().for_each(|place| remember(None, place));
            own(panic);
        }));
    });
    LAST.scope(RefCell::default(), step)
}
