//! Promise 1: every accepted command is in the history once, and the applied ones match the saves one for one.

use wfms::model::{Action, Outcome, Status};

use crate::chaos::diary::Event;
use crate::chaos::record::{Ended, Life, Order, Record, Save, is_in_doubt};

pub fn check(record: &Record) -> Vec<String> {
    let history = || record.instances.iter().flat_map(|life| life.ended.iter().map(move |ended| (life, ended)));
    let mut findings = Vec::new();
    for order in &record.orders {
        let ids: Vec<_> = history().filter(|&(life, ended)| asked(order, life, ended)).map(|(_, it)| it.id).collect();
        let is_right = match order.answer {
            Ok(id) => ids == [id],
            Err(code) => ids.len() <= usize::from(is_in_doubt(code)),
        };
        if !is_right {
            findings.push(format!("{order:?} is in the history as {ids:?}"));
        }
    }
    let unasked = history().filter(|&(life, ended)| !record.orders.iter().any(|order| asked(order, life, ended)));
    findings.extend(unasked.map(|(life, ended)| format!("nobody asked for {ended:?} of {}", life.key)));
    findings.extend(record.instances.iter().filter_map(|life| Some(format!("{}: {}", life.key, replay(life).err()?))));
    findings.extend(record.instances.iter().filter_map(|life| Some(format!("{}: {}", life.key, end(record, life)?))));
    findings
}

/// An instance is gone only if somebody deleted it, and then only its last command can have ended as `deleted`.
fn end(record: &Record, life: &Life) -> Option<String> {
    let answers = || record.deletions.iter().filter(|deletion| deletion.instance == life.id).map(|it| it.answer);
    let confirmed = answers().filter(Result::is_ok).count();
    let earlier = &life.ended[..life.ended.len().saturating_sub(life.is_deleted.into())];
    // An instance whose first message was never saved goes with its lock.
    let was_seen = !life.saves.is_empty();
    if confirmed > life.is_deleted.into() {
        Some(format!("{confirmed} deletes were confirmed, and is_deleted is {}", life.is_deleted))
    } else if life.is_deleted && was_seen && confirmed == 0 && !answers().any(|answer| answer.is_err_and(is_in_doubt)) {
        Some("nobody deleted it".to_owned())
    } else {
        earlier.iter().find(|ended| ended.outcome == Outcome::Deleted).map(|ended| format!("it outlived {ended:?}"))
    }
}

fn asked(order: &Order, life: &Life, ended: &Ended) -> bool {
    order.instance == life.id && order.action == ended.action && ended.reason.as_ref() == Some(&order.reason)
}

/// A save without a step, or with the cancel handler's, is a command's. Any other must find the instance running.
fn replay(life: &Life) -> Result<(), String> {
    let mut applied = life.ended.iter().filter(|ended| ended.outcome == Outcome::Applied);
    let (mut status, mut lines) = (Status::Idle, &[][..]);
    for (place, save) in life.saves.iter().enumerate() {
        let step = save.diary.events().last().filter(|_| save.diary.lines != lines);
        match step {
            // The fault is reported as a lack of progress.
            None if save.status == Status::Faulted => return Ok(()),
            None | Some(Event::Cancel) => match applied.next() {
                Some(command) if is_effect(command, status, save, step.is_some()) => {}
                command => {
                    let (after, reason) = (save.status, &save.reason);
                    return Err(format!("save {place} went from {status} to {after} ({reason:?}), for {command:?}"));
                }
            },
            Some(_) if matches!(status, Status::Active | Status::Idle) => {}
            Some(event) => return Err(format!("save {place} ran {event:?} while it was {status}")),
        }
        (status, lines) = (save.status, &save.diary.lines);
    }
    applied.next().map_or(Ok(()), |command| Err(format!("{command:?} had no effect")))
}

fn is_effect(command: &Ended, before: Status, save: &Save, handler_ran: bool) -> bool {
    let has = |status| save.status == status && save.reason == command.reason;
    let shows = match (command.action, before) {
        (_, Status::Completed | Status::Canceled | Status::Terminated) => false,
        (Action::Suspend, _) => has(Status::Suspended),
        (Action::Cancel, _) => has(Status::Canceled),
        (Action::Terminate, _) => has(Status::Terminated),
        (Action::Resume, Status::Suspended) => matches!(save.status, Status::Active | Status::Idle),
        (Action::Resume, _) => save.status == before,
    };
    shows && handler_ran == (command.action == Action::Cancel)
}
