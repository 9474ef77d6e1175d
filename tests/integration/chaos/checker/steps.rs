//! Promises 3 and 4: each save builds on the one before, and timers and work are done once, in time and in full.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use wfms::model::Status;

use crate::chaos::diary::{Event, Line, Message, Wish};
use crate::chaos::record::{Life, Position, Record};

pub fn forks(record: &Record) -> Vec<String> {
    let (mut findings, mut keys) = (Vec::new(), HashSet::new());
    for Life { key, is_deleted, saves, diary, .. } in &record.instances {
        if !is_deleted && !keys.insert(key) {
            findings.push(format!("{key} names two instances"));
        }
        let mut before = &[][..];
        for (place, save) in saves.iter().enumerate() {
            if !matches!(save.diary.lines.strip_prefix(before), Some([] | [_])) {
                findings.push(format!("save {place} of {key} did not start from the state that the one before left"));
            }
            before = &save.diary.lines;
        }
        if diary.lines != before {
            findings.push(format!("the state of {key} is not what its last save left"));
        }
    }
    findings
}

pub fn timers_and_work(record: &Record) -> Vec<String> {
    let finding = |life: &Life| {
        let position = record.standing.instances.iter().find(|position| position.id == life.id);
        Some(format!("{}: {}", life.key, replay(life, position).err()?))
    };
    record.instances.iter().filter_map(finding).collect()
}

fn replay(life: &Life, end: Option<&Position>) -> Result<(), String> {
    let (mut timers, mut work) = (BTreeMap::new(), 0);
    for Line { at, event } in &life.diary.lines {
        match event {
            Event::Message(Message { name, wish: Wish::Timer(millis) }) => {
                timers.insert(name, *at + Duration::from_millis(*millis));
            }
            Event::Message(Message { wish: Wish::Work(steps), .. }) => work += steps,
            Event::Timer(name) => match timers.remove(name) {
                Some(due) if due <= *at => {}
                Some(due) => return Err(format!("the timer {name} fired {} early", due - at)),
                None => return Err(format!("the timer {name} fired without being set, or twice")),
            },
            Event::Work => work = work.checked_sub(1).ok_or("it did more work than it was asked for")?,
            Event::Message(_) | Event::Cancel => {}
        }
    }
    let Some(end) = end else {
        return if life.is_deleted { Ok(()) } else { Err("it is gone".to_owned()) };
    };
    let lost = timers.keys().find(|name| !end.timers.contains(name));
    match (end.status, lost) {
        (Status::Completed | Status::Canceled | Status::Terminated, _) => Ok(()),
        (_, Some(name)) => Err(format!("the timer {name} is lost")),
        (Status::Idle | Status::Active, _) if work > 0 || !timers.is_empty() => {
            Err(format!("it is stranded with {work} steps of work and {} timers", timers.len()))
        }
        _ => Ok(()),
    }
}
