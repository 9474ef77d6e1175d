//! Promise 2: an acknowledged message is in the state, one with an id is there once, and a refused one is not there.

use wfms::model::Code;

use crate::chaos::diary::Event;
use crate::chaos::record::{Life, Record, Sending, is_in_doubt};

pub fn check(record: &Record) -> Vec<String> {
    record.sendings.iter().filter_map(|sending| finding(record, sending)).collect()
}

/// A message's id goes with a deleted instance, so its repeat may be in the key's next instance as well.
fn finding(record: &Record, sending: &Sending) -> Option<String> {
    let lives = || record.instances.iter().filter(|life| life.key == sending.key);
    let found: Vec<usize> = lives().flat_map(|life| places(life, sending)).collect();
    let count = |test: fn(Code) -> bool| sending.answers.iter().filter(|answer| answer.is_err_and(test)).count();
    let replies: Vec<_> = sending.answers.iter().flatten().collect();
    let chances = replies.len() + count(is_in_doubt);
    let is_doubled = sending.has_id && lives().any(|life| places(life, sending).len() > 1);
    let is_right = found.len() <= chances && !is_doubled && replies.iter().all(|reply| found.contains(reply));
    (!is_right).then(|| format!("{sending:?} is in the state at {found:?}"))
}

/// Where the message is in an instance's final state.
fn places(life: &Life, sending: &Sending) -> Vec<usize> {
    let is_it = |event: &Event| matches!(event, Event::Message(message) if message.name == sending.name);
    life.diary.events().enumerate().filter(|(_, event)| is_it(event)).map(|(place, _)| place).collect()
}
