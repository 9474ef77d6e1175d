//! An action on instances named one by one, with a line of output for each.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{Manner, ids::Ids, wait};
use crate::{
    cli::{
        exit::exit_status,
        output::{Output, complain, note, text::tally},
        session::Session,
    },
    model::{self, Accepted, Code, Command, Error, InstanceId, Operation, Receipt, Request, Status},
};

pub(super) async fn run(request: &Request, mut ids: Ids, manner: Manner, session: &Session) -> Result<ExitCode> {
    let out = &session.out;
    let (mut accepted, mut refused) = (0, 0);
    let mut awaited = Vec::new();
    while let Some((chunk, malformed)) = ids.next_chunk().await {
        refused += malformed.len() as u64;
        malformed.iter().try_for_each(|error| print_refusal(None, error, out))?;
        let mut refusals = Vec::new();
        if manner.dry_run {
            for &id in &chunk {
                match rehearse(request, id, session).await? {
                    Ok(status) => print_rehearsal(request, id, status, out)?,
                    Err(error) => refusals.push((id, error)),
                }
            }
        } else {
            for (&id, result) in chunk.iter().zip(session.providers.control.operate(request, &chunk).await?) {
                match result {
                    Ok(Receipt::Queued { command, .. }) if manner.wait => awaited.push((id, command.id)),
                    Ok(receipt) => print_receipt(id, receipt, out)?,
                    Err(error) => refusals.push((id, error)),
                }
            }
        }
        accepted += (chunk.len() - refusals.len()) as u64;
        refused += refusals.len() as u64;
        out.flush()?;
        refusals.iter().try_for_each(|(id, error)| print_refusal(Some(*id), error, out))?;
        out.flush()?;
    }

    let unapplied = wait::for_commands(awaited, session).await?;
    let done = match request.action {
        _ if manner.dry_run => "would be accepted",
        Operation::Delete => "deleted",
        Operation::Withdraw => "withdrawn",
        _ if manner.wait => "applied",
        _ => "queued",
    };
    match accepted + refused {
        0 => note("There were no ids on standard input, so nothing was done."),
        1 => {}
        _ => note(tally(&[(accepted - unapplied, done), (unapplied, "not applied"), (refused, "refused")])),
    }
    if accepted > 0 && done == "queued" {
        wait::note_if_no_daemon(session).await;
    }
    Ok(exit_status(refused + unapplied == 0))
}

/// The instance's status if the store would accept the request now, or else its refusal.
async fn rehearse(request: &Request, id: InstanceId, session: &Session) -> Result<model::Result<Status>> {
    let detail = match session.providers.query.get(id, false).await {
        Err(error) if error.code == Code::NotFound => return Ok(Err(error)),
        found => found?,
    };
    Ok(request.rehearse(&detail).map(|()| detail.instance.status))
}

fn print_rehearsal(request: &Request, id: InstanceId, status: Status, out: &Output) -> Result<()> {
    if out.json {
        return out.object(&json!({"dry_run": true, "instance": id, "action": request.action, "status": status}));
    }
    out.line(format_args!("{id}  would {} (it is {status})", request.action))
}

fn print_receipt(id: InstanceId, receipt: Receipt, out: &Output) -> Result<()> {
    match (receipt, out.json) {
        (Receipt::Queued { command, replaced }, true) => out.object(&Accepted { command, replaced }),
        (Receipt::Withdrawn(command), true) => out.object(&command),
        (Receipt::Deleted, true) => out.object(&json!({"instance": id, "deleted": true})),
        (Receipt::Queued { command, replaced }, false) => {
            let replaced = replaced.as_ref().map(|old| format!(", replacing {} (command {})", old.action, old.id));
            let Command { action, id: number, .. } = command;
            out.line(format_args!("{id}  {action} queued (command {number}){}", replaced.unwrap_or_default()))
        }
        (Receipt::Withdrawn(command), false) => {
            out.line(format_args!("{id}  {} withdrawn (command {})", command.action, command.id))
        }
        (Receipt::Deleted, false) => out.line(format_args!("{id}  deleted")),
    }
}

pub(super) fn print_refusal(id: Option<InstanceId>, error: &Error, out: &Output) -> Result<()> {
    let Error { code, message } = error;
    complain(format_args!("{message} ({code})"));
    if out.json {
        out.object(&json!({"instance": id, "code": code, "message": message}))?;
    }
    Ok(())
}
