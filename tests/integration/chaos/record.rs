//! All that the checker gets: what the clients were told, every save that committed, and the store at the end.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use wfms::model::{Action, Cause, Code, CommandId, InstanceId, Outcome, Status, Timestamp};

use super::diary::{Diary, Event};
use crate::support::Family;

#[derive(Debug, Default)]
pub struct Record {
    pub sendings: Vec<Sending>,
    pub orders: Vec<Order>,
    pub deletions: Vec<Deletion>,
    pub instances: Vec<Life>,
    pub standing: Standing,
    pub mail: Mail,
    pub journals: Vec<Journaled>,
    pub journeys: Vec<Journey>,
}

/// How a saga has ended.
#[derive(Debug)]
pub struct Journey {
    pub key: String,
    pub may_be_canceled: bool,
    pub status: Option<Status>,
    pub results: Map<String, Value>,
    pub result: Value,
    /// What its tally has been posted.
    pub tally: Vec<Value>,
}

impl Journey {
    pub fn count(&self, kind: &str) -> usize {
        self.results.keys().filter(|name| name.starts_with(kind)).count()
    }
}

/// What the database has seen committed for one instance, beside what its journal says.
#[derive(Debug, Default)]
pub struct Journaled {
    pub name: String,
    pub is_deleted: bool,
    /// The status and the state after each, in order.
    pub commits: Vec<(Status, String)>,
    pub entries: Vec<Entry>,
    /// How many of its repairs were acknowledged, and how many acts are on record.
    pub repairs: usize,
    pub acts: usize,
}

#[derive(Debug)]
pub struct Entry {
    pub number: u64,
    pub trigger: Cause,
    /// False for what saved nothing.
    pub is_commit: bool,
    pub rewound_to: Option<u64>,
    pub after: (Status, String),
}

/// What was posted, and what the store has of it at the end.
#[derive(Debug, Default)]
pub struct Mail {
    /// Each poster's in order.
    pub postings: Vec<Posting>,
    /// By key, without the children.
    pub families: BTreeMap<String, Family>,
    /// Each child's key, and whether it has completed.
    pub children: Vec<(String, bool)>,
    /// The message ids of the dead letters.
    pub dead: Vec<String>,
    pub waiting: usize,
}

/// One posted message, with its last answer.
#[derive(Debug)]
pub struct Posting {
    pub poster: usize,
    pub key: String,
    /// Unique in a run: its id, its text and the key of its child.
    pub name: String,
    /// Whether the workflow rejects it.
    pub is_bad: bool,
    pub answer: Result<(), Code>,
}

/// One message, and the answer to each time that it was sent.
#[derive(Debug)]
pub struct Sending {
    pub key: String,
    pub name: String,
    pub has_id: bool,
    /// The reply is the place of the message's line.
    pub answers: Vec<Result<usize, Code>>,
}

/// One request for a command.
#[derive(Debug)]
pub struct Order {
    pub instance: InstanceId,
    pub action: Action,
    /// Unique in a run.
    pub reason: String,
    pub answer: Result<CommandId, Code>,
}

/// One request to delete an instance.
#[derive(Debug)]
pub struct Deletion {
    pub instance: InstanceId,
    pub answer: Result<(), Code>,
}

/// Whether the caller cannot tell from this error if its request took effect.
pub fn is_in_doubt(code: Code) -> bool {
    code == Code::Unavailable
}

/// What the store has committed for one instance.
#[derive(Debug)]
pub struct Life {
    pub id: InstanceId,
    /// After a delete, the next message gives the key to a new instance.
    pub key: String,
    pub is_deleted: bool,
    /// In the order of their commits.
    pub saves: Vec<Save>,
    /// Its history, in the order of the commands' ids.
    pub ended: Vec<Ended>,
    /// Its state at the end, or when it was deleted.
    pub diary: Diary,
}

impl Life {
    pub fn new(id: InstanceId, key: String) -> Self {
        Self { id, key, is_deleted: false, saves: Vec::new(), ended: Vec::new(), diary: Diary::default() }
    }
}

#[derive(Debug, Clone)]
pub struct Save {
    pub status: Status,
    pub reason: Option<String>,
    pub diary: Diary,
}

#[derive(Debug, Clone)]
pub struct Ended {
    pub id: CommandId,
    pub action: Action,
    pub reason: Option<String>,
    pub outcome: Outcome,
}

/// What is still open in the store.
#[derive(Debug, Default, PartialEq)]
pub struct Standing {
    pub instances: Vec<Position>,
}

/// Where one instance stands.
#[derive(Debug, PartialEq)]
pub struct Position {
    pub id: InstanceId,
    pub key: String,
    pub status: Status,
    pub timers: Vec<String>,
    pub is_locked: bool,
    pub command: Option<CommandId>,
    pub saved_at: Timestamp,
}

impl Record {
    pub fn is_deleted(&self, instance: InstanceId) -> bool {
        self.instances.iter().any(|life| life.id == instance && life.is_deleted)
    }

    /// How much the run has exercised.
    pub fn summary(&self) -> String {
        let answers = || self.sendings.iter().flat_map(|sending| &sending.answers);
        let events = || self.instances.iter().flat_map(|life| life.diary.events());
        let ended = || self.instances.iter().flat_map(|life| &life.ended);
        format!(
            "{} saves, {} messages acknowledged, {} sends in doubt, {} timers, {} work steps, {} of {} commands applied, \
             {} deletes, which ended {} commands, {} posts, {} children, {} dead letters, {} ticks, {} repairs",
            self.instances.iter().map(|life| life.saves.len()).sum::<usize>(),
            self.sendings.iter().filter(|sending| sending.answers.iter().any(Result::is_ok)).count(),
            answers().filter(|answer| answer.is_err_and(is_in_doubt)).count(),
            events().filter(|event| matches!(event, Event::Timer(_))).count(),
            events().filter(|event| **event == Event::Work).count(),
            ended().filter(|ended| ended.outcome == Outcome::Applied).count(),
            ended().count(),
            self.deletions.iter().filter(|deletion| deletion.answer.is_ok()).count(),
            ended().filter(|ended| ended.outcome == Outcome::Deleted).count(),
            self.mail.postings.len(),
            self.mail.children.len(),
            self.mail.dead.len(),
            self.mail.families.get("clock").map_or(0, |clock| clock.notes.len()),
            self.journals.iter().map(|own| own.repairs).sum::<usize>(),
        )
    }
}
