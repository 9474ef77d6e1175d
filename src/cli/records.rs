//! `queue`, `errors` and `history`: the records that commands leave.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    output::{
        Cell,
        Column::{self, Number, Sentence, Text, Whole},
    },
    paging::{Amount, Listing},
    session::Session,
};
use crate::model::{Command, ErrorEntry, HistoryEntry, InstanceId};

pub(super) async fn queue(amount: Amount, session: &Session) -> Result<ExitCode> {
    let columns = &[
        Number("ID"),
        Whole("INSTANCE"),
        Whole("ACTION"),
        Whole("STATE"),
        Number("ATTEMPTS"),
        Whole("QUEUED"),
        Text("ACTOR"),
        Text("REASON"),
    ];
    let row = |command: &Command| {
        vec![
            command.id.into(),
            command.instance.into(),
            command.action.into(),
            Cell::command_state(command.state),
            command.attempts.into(),
            session.time(command.queued_at),
            command.actor.as_str().into(),
            Cell::optional(command.reason.as_ref()),
        ]
    };
    let out = &session.out;
    let listing = Listing { out, limit: amount.for_reader(out), columns, if_empty: "The queue is empty." };
    listing.print(async |page| session.providers.query.queue(page).await, row).await?;
    Ok(ExitCode::SUCCESS)
}

pub(super) const ERROR_COLUMNS: &[Column] =
    &[Whole("INSTANCE"), Whole("ACTION"), Sentence("ERROR"), Whole("ATTEMPTS"), Whole("LAST"), Text("MACHINE")];

pub(super) fn error_row(error: &ErrorEntry, session: &Session) -> Vec<Cell> {
    vec![
        error.instance.into(),
        error.action.into(),
        format!("{}: {}", error.code, error.message).into(),
        if error.gave_up { Cell::bad(format!("{}, gave up", error.attempts)) } else { error.attempts.into() },
        session.time(error.last_attempt_at),
        error.machine.as_str().into(),
    ]
}

pub(super) async fn errors(amount: Amount, session: &Session) -> Result<ExitCode> {
    let (columns, row) = (ERROR_COLUMNS, |error: &ErrorEntry| error_row(error, session));
    let out = &session.out;
    let listing = Listing { out, limit: amount.for_reader(out), columns, if_empty: "The error log is empty." };
    listing.print(async |page| session.providers.query.errors(page).await, row).await?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn history(instance: Option<InstanceId>, amount: Amount, session: &Session) -> Result<ExitCode> {
    let columns = &[
        Number("ID"),
        Whole("INSTANCE"),
        Whole("ACTION"),
        Whole("OUTCOME"),
        Whole("ENDED"),
        Text("ACTOR"),
        Text("REASON"),
    ];
    let row = |entry: &HistoryEntry| {
        vec![
            entry.id.into(),
            entry.instance.into(),
            entry.action.into(),
            Cell::outcome(entry.outcome),
            session.time(entry.ended_at),
            entry.actor.as_str().into(),
            Cell::optional(entry.reason.as_ref()),
        ]
    };
    let out = &session.out;
    let listing = Listing { out, limit: amount.for_reader(out), columns, if_empty: "No command has ended." };
    listing.print(async |page| session.providers.query.history(instance, page).await, row).await?;
    Ok(ExitCode::SUCCESS)
}
