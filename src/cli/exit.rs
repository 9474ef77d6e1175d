//! Turns a command's result into its exit status.

use std::process::ExitCode;

use super::output::complain;
use crate::{
    model::{Code, Error},
    settings::SettingsError,
};

/// Exit status 0 if `all_done`, else 1.
pub(super) fn exit_status(all_done: bool) -> ExitCode {
    ExitCode::from(u8::from(!all_done))
}

pub(super) fn report(error: &anyhow::Error) -> ExitCode {
    const USAGE: u8 = 2;
    if let Some(settings) = error.downcast_ref::<SettingsError>() {
        settings.mistakes().iter().for_each(complain);
        return ExitCode::from(USAGE);
    }
    complain(format_args!("{error:#}"));
    match error.downcast_ref::<Error>() {
        Some(error) if error.code == Code::Invalid => ExitCode::from(USAGE),
        _ => ExitCode::FAILURE,
    }
}
