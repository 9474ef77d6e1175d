//! Judges a [`Record`] against the promises. It does no I/O, and uses none of the product's rules.

mod commands;
mod journals;
mod messages;
mod posts;
mod procedures;
mod steps;
mod tests;

use wfms::model::{Code, Status};

use super::record::{Position, Record, Standing};

/// The promises of `docs/guarantees.md`, in their order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Promise {
    Commands,
    Messages,
    OneWriter,
    TimersAndWork,
    Progress,
    Posts,
    StepsPosts,
    Children,
    Ticks,
    Journals,
    Procedures,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub finding: String,
}

pub fn check(record: &Record) -> Vec<Violation> {
    let findings = [
        (Promise::Commands, commands::check(record)),
        (Promise::Messages, messages::check(record)),
        (Promise::OneWriter, steps::forks(record)),
        (Promise::TimersAndWork, steps::timers_and_work(record)),
        (Promise::Progress, [leftovers(&record.standing), unanswered(record)].concat()),
        (Promise::Posts, posts::handled(&record.mail)),
        (Promise::StepsPosts, posts::relayed(&record.mail)),
        (Promise::Children, posts::heard(&record.mail)),
        (Promise::Ticks, posts::ticks(&record.mail)),
        (Promise::Journals, journals::check(&record.journals)),
        (Promise::Procedures, procedures::check(&record.journeys)),
    ];
    let violations = |(promise, findings): (Promise, Vec<String>)| {
        findings.into_iter().map(move |finding| Violation { promise, finding })
    };
    findings.into_iter().flat_map(violations).collect()
}

/// What a farm that has drained would not have.
pub fn leftovers(standing: &Standing) -> Vec<String> {
    let leftover = |position: &Position| {
        let what = match position {
            Position { command: Some(command), .. } => format!("still has command {command}"),
            Position { status: status @ (Status::Active | Status::Faulted), .. } => format!("is {status}"),
            Position { status: Status::Idle, timers, .. } if !timers.is_empty() => format!("has the timers {timers:?}"),
            Position { is_locked: true, .. } => "is still locked by a live host".to_owned(),
            _ => return None,
        };
        Some(format!("{} {what}", position.key))
    };
    standing.instances.iter().filter_map(leftover).collect()
}

/// Senders that never got a final answer, and errors that no fault explains.
fn unanswered(record: &Record) -> Vec<String> {
    let messages = record.sendings.iter().filter_map(|sending| match sending.answers.last()? {
        Ok(_) | Err(Code::Suspended | Code::Finished) => None,
        Err(code) => Some(format!("message {} to {} got no further than {code}", sending.name, sending.key)),
    });
    let orders = record.orders.iter().filter_map(|order| match order.answer {
        Ok(_) | Err(Code::Busy | Code::Finished | Code::Unavailable) => None,
        Err(Code::NotFound) if record.is_deleted(order.instance) => None,
        Err(code) => Some(format!("{} for {} was answered with {code}", order.reason, order.instance)),
    });
    let deletions = record.deletions.iter().filter_map(|deletion| match deletion.answer {
        Ok(()) | Err(Code::Unavailable) => None,
        Err(Code::NotFound) if record.is_deleted(deletion.instance) => None,
        Err(code) => Some(format!("the delete of {} was answered with {code}", deletion.instance)),
    });
    messages.chain(orders).chain(deletions).collect()
}
