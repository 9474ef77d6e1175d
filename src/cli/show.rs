//! `show`: one instance, and what it is waiting for.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::{
    output::{Cell, text::counted},
    session::Session,
};
use crate::model::{Command, Detail, ErrorEntry, Explained, InstanceId, LockInfo};

#[derive(Args)]
pub(super) struct ShowArgs {
    /// The instance
    id: InstanceId,
    /// Also print the workflow's own data
    #[arg(long)]
    state: bool,
}

pub(super) async fn run(args: ShowArgs, session: &Session) -> Result<ExitCode> {
    let shown = session.providers.show(args.id, args.state).await?;
    session.out.result(&shown, || session.out.fields(fields(&shown, session)))?;
    Ok(ExitCode::SUCCESS)
}

fn fields(shown: &Explained, session: &Session) -> Vec<(&'static str, Cell)> {
    let Detail { instance, lock, command, error, .. } = &shown.detail;
    let fault = instance.fault.as_ref();
    let fault =
        fault.map(|fault| Cell::bad(format!("{}: {}, at {}", fault.code, fault.message, session.full_time(fault.at))));
    let mut fields = vec![
        ("Id", instance.id.into()),
        ("Status", Cell::status(instance.status)),
        ("Why", shown.why.as_str().into()),
        ("Reason", Cell::optional(instance.reason.as_ref())),
        ("Fault", fault.unwrap_or_default()),
        ("Workflow", format!("{}, version {}", instance.workflow, instance.version).into()),
        ("Service", instance.service().into()),
        ("Parent", Cell::optional(instance.parent)),
        ("Keys", instance.keys.join(", ").into()),
        ("Waiting for", instance.waiting_for.join(", ").into()),
    ];
    fields.extend(titled(
        "Timers",
        instance.timers.iter().map(|(name, due)| format!("{name} at {}", session.full_time(*due))),
    ));
    fields.extend(titled("Properties", instance.properties.iter().map(|(name, value)| format!("{name} = {value}"))));
    fields.extend([
        ("Machine", Cell::optional(instance.machine.as_ref())),
        ("Created", session.full_time(instance.created_at).into()),
        ("Updated", session.full_time(instance.updated_at).into()),
        ("Lock", Cell::optional(lock.as_ref().map(|lock| describe_lock(lock, session)))),
        ("Command", Cell::optional(command.as_ref().map(|command| describe_command(command, session)))),
        ("Error", Cell::optional(error.as_ref().map(|error| describe_error(error, session)))),
    ]);
    fields.extend(titled("Result", instance.result.iter().flat_map(|result| result.text().lines()).map(str::to_owned)));
    fields.extend(titled(
        "State",
        instance.state.iter().flat_map(|state| state.text().lines()).map(|line| line.replace('\t', "  ")),
    ));
    fields
}

/// Several lines under one name.
fn titled(title: &'static str, lines: impl Iterator<Item = String>) -> impl Iterator<Item = (&'static str, Cell)> {
    lines.enumerate().map(move |(index, line)| (if index == 0 { title } else { "" }, line.into()))
}

fn describe_lock(lock: &LockInfo, session: &Session) -> String {
    let lapsed = if lock.live { "" } else { "; its lease has run out" };
    format!("held on {} since {}{lapsed}", lock.machine, session.full_time(lock.since))
}

fn describe_command(command: &Command, session: &Session) -> String {
    let Command { id, action, state, actor, .. } = command;
    let reason = command.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{action} (command {id}, {state}), asked by {actor} at {}{reason}", session.full_time(command.queued_at))
}

fn describe_error(error: &ErrorEntry, session: &Session) -> Cell {
    let ErrorEntry { action, code, message, machine, .. } = error;
    let (attempts, last) = (counted(error.attempts.into(), "attempt"), session.full_time(error.last_attempt_at));
    Cell::bad(format!("{code}: {message} ({action}; {attempts}, the last from {machine} at {last})"))
}
