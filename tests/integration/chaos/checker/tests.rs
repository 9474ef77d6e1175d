//! The checker on small made-up records: a sound one, and that one spoiled in each way that it must notice.

use std::time::Duration;

use wfms::model::{Action, Code, CommandId, InstanceId, Outcome, Status, Timestamp};

use super::{Promise, check};
use crate::chaos::diary::{Diary, Event, Line, Message, Wish};
use crate::chaos::record::{Deletion, Ended, Life, Order, Position, Record, Save, Sending, Standing};

const KEY: &str = "diary";
const ID: InstanceId = InstanceId(uuid::Uuid::nil());

/// Messages for a timer (with an id, sent twice) and for work, a suspend and a resume, then the work and the timer.
fn sound() -> Record {
    let position = Position {
        id: ID,
        key: KEY.into(),
        status: Status::Idle,
        timers: Vec::new(),
        is_locked: false,
        command: None,
        saved_at: Timestamp::UNIX_EPOCH,
    };
    let mut record = Record {
        instances: vec![Life::new(ID, KEY.into())],
        standing: Standing { instances: vec![position] },
        ..Record::default()
    };
    record.send("timer", Wish::Timer(100), true, &[Err(Code::Unavailable), Ok(0)]);
    record.send("work", Wish::Work(1), false, &[Err(Code::Locked), Ok(1)]);
    record.apply(Action::Suspend, Status::Suspended);
    record.apply(Action::Resume, Status::Active);
    record.step(50, Event::Work);
    record.step(100, Event::Timer("timer".into()));
    record
}

fn message(name: &str, wish: Wish) -> Event {
    Event::Message(Message { name: name.into(), wish })
}

impl Record {
    fn life(&mut self) -> &mut Life {
        &mut self.instances[0]
    }

    fn end(&mut self) -> &mut Position {
        &mut self.standing.instances[0]
    }

    fn save(&mut self, status: Status, reason: Option<String>) {
        let diary = self.life().diary.clone();
        self.life().saves.push(Save { status, reason, diary });
        self.end().status = status;
    }

    fn step(&mut self, millis: u64, event: Event) {
        self.life().diary.lines.push(Line { at: Timestamp::UNIX_EPOCH + Duration::from_millis(millis), event });
        self.save(Status::Idle, None);
    }

    fn send(&mut self, name: &str, wish: Wish, has_id: bool, answers: &[Result<usize, Code>]) {
        self.sendings.push(Sending { key: KEY.into(), name: name.into(), has_id, answers: answers.into() });
        self.step(0, message(name, wish));
    }

    fn apply(&mut self, action: Action, status: Status) {
        let (id, reason) = (CommandId(self.orders.len().try_into().unwrap()), format!("order {}", self.orders.len()));
        self.orders.push(Order { instance: ID, action, reason: reason.clone(), answer: Ok(id) });
        self.life().ended.push(Ended { id, action, reason: Some(reason.clone()), outcome: Outcome::Applied });
        self.save(status, Some(reason).filter(|_| action != Action::Resume));
    }

    /// Deletes the instance while a suspend is in the queue.
    fn delete(&mut self, answer: Result<(), Code>) {
        self.apply(Action::Suspend, Status::Suspended);
        self.life().saves.pop();
        self.life().ended.last_mut().unwrap().outcome = Outcome::Deleted;
        self.life().is_deleted = true;
        self.standing.instances.clear();
        self.deletions.push(Deletion { instance: ID, answer });
    }
}

#[track_caller]
fn accepts(change: impl FnOnce(&mut Record)) {
    let mut record = sound();
    change(&mut record);
    let violations = check(&record);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[track_caller]
fn finds(promise: Promise, words: &str, spoil: impl FnOnce(&mut Record)) {
    let mut record = sound();
    spoil(&mut record);
    let violations = check(&record);
    let found = violations.iter().any(|violation| violation.promise == promise && violation.finding.contains(words));
    assert!(found, "{violations:#?}");
}

#[test]
fn what_the_promises_allow_is_accepted() {
    accepts(|_| {});
    accepts(|record| record.orders[0].answer = Err(Code::Unavailable));
    accepts(|record| {
        record.send("plain", Wish::Nothing, false, &[Err(Code::Unavailable), Ok(5)]);
        record.step(0, message("plain", Wish::Nothing));
    });
    accepts(|record| {
        record.send("held", Wish::Timer(1), true, &[Ok(4)]);
        record.end().timers.push("held".into());
        record.apply(Action::Suspend, Status::Suspended);
    });
    accepts(|record| {
        record.send("dropped", Wish::Timer(1), true, &[Ok(4)]);
        record.apply(Action::Terminate, Status::Terminated);
    });
}

#[test]
fn a_delete_ends_the_command_timers_and_work_and_frees_the_key() {
    for answer in [Ok(()), Err(Code::Unavailable)] {
        accepts(|record| {
            record.send("dropped", Wish::Timer(1), true, &[Ok(4)]);
            record.delete(answer);
            record.deletions.push(Deletion { instance: ID, answer: Err(Code::NotFound) });
            let (mut next, id) = (sound(), InstanceId::generate());
            (next.life().id, next.end().id) = (id, id);
            next.life().saves.truncate(1);
            next.life().ended.clear();
            next.life().diary.lines.truncate(1);
            next.step(100, Event::Timer("timer".into()));
            record.instances.append(&mut next.instances);
            record.standing = next.standing;
        });
    }
}

#[test]
fn a_delete_that_is_unasked_undone_or_loses_a_command_is_found() {
    let finds_in_commands = |words, spoil: fn(&mut Record)| finds(Promise::Commands, words, spoil);
    finds_in_commands("nobody deleted", |record| record.delete(Err(Code::NotFound)));
    finds_in_commands("were confirmed", |record| record.deletions.push(Deletion { instance: ID, answer: Ok(()) }));
    finds_in_commands("outlived", |record| record.life().ended[1].outcome = Outcome::Deleted);
    finds_in_commands("in the history as []", |record| {
        record.delete(Ok(()));
        record.life().ended.pop();
    });
    finds(Promise::TimersAndWork, "is gone", |record| record.standing.instances.clear());
    finds(Promise::Progress, "not-found", |record| record.orders[0].answer = Err(Code::NotFound));
}

#[test]
fn a_command_that_is_lost_doubled_or_misreported_is_found() {
    let finds = |words, spoil: fn(&mut Record)| finds(Promise::Commands, words, spoil);
    finds("in the history as []", |record| drop(record.life().ended.pop()));
    finds("in the history as [CommandId(0), CommandId(0)]", |record| record.life().ended.extend_from_within(..1));
    finds("Err(Busy)", |record| record.orders[0].answer = Err(Code::Busy));
    finds("nobody asked", |record| drop(record.orders.pop()));
    finds("for None", |record| record.life().ended[1].outcome = Outcome::Failed);
    finds("for None", |record| record.save(Status::Suspended, Some("order 0".into())));
    finds("to canceled", |record| record.apply(Action::Cancel, Status::Canceled));
    finds("had no effect", |record| {
        record.apply(Action::Resume, Status::Idle);
        record.life().saves.pop();
    });
    finds("while it was suspended", |record| {
        record.apply(Action::Suspend, Status::Suspended);
        record.send("late", Wish::Nothing, false, &[Ok(4)]);
    });
}

#[test]
fn a_message_that_is_lost_doubled_or_kept_though_refused_is_found() {
    let finds = |words, spoil: fn(&mut Record)| finds(Promise::Messages, words, spoil);
    finds("at []", |record| record.sendings[0].name = "other".into());
    finds("at [0, 4]", |record| record.step(0, message("timer", Wish::Nothing)));
    finds("at [1, 4]", |record| record.step(0, message("work", Wish::Nothing)));
    finds("at [4]", |record| record.send("refused", Wish::Nothing, true, &[Err(Code::Suspended)]));
    finds("Ok(3)", |record| record.sendings[0].answers.push(Ok(3)));
}

#[test]
fn two_commits_from_one_state_are_found() {
    let finds = |words, spoil: fn(&mut Record)| finds(Promise::OneWriter, words, spoil);
    finds("save 6", |record| {
        record.life().diary.lines.pop();
        record.step(101, Event::Timer("timer".into()));
    });
    finds("last save", |record| record.life().diary = Diary::default());
    finds("two instances", |record| record.instances.push(Life::new(InstanceId::generate(), KEY.into())));
}

#[test]
fn a_timer_or_work_that_is_early_lost_doubled_or_stranded_is_found() {
    let finds = |words, spoil: fn(&mut Record)| finds(Promise::TimersAndWork, words, spoil);
    finds("early", |record| record.life().diary.lines[3].at -= Duration::from_micros(1));
    finds("twice", |record| record.step(200, Event::Timer("timer".into())));
    finds("is lost", |record| record.send("more", Wish::Timer(1), true, &[Ok(4)]));
    finds("more work", |record| record.step(200, Event::Work));
    finds("stranded with 2 steps", |record| record.send("more", Wish::Work(2), true, &[Ok(4)]));
}

#[test]
fn a_farm_that_has_not_drained_is_found() {
    let finds = |words, spoil: fn(&mut Record)| finds(Promise::Progress, words, spoil);
    finds("command 9", |record| record.end().command = Some(CommandId(9)));
    finds("is active", |record| record.end().status = Status::Active);
    finds("is faulted", |record| record.end().status = Status::Faulted);
    finds("timers", |record| record.end().timers.push("due".into()));
    finds("locked", |record| record.end().is_locked = true);
    finds("no further than locked", |record| record.sendings[1].answers.truncate(1));
    finds("internal", |record| record.orders[0].answer = Err(Code::Internal));
}
