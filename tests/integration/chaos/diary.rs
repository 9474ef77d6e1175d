//! The workflow of the fault run. Every step appends one line, so that its state tells what took effect, and in which
//! order. Both kinds of host run these same steps.

use std::time::Duration;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use wfms::model::{Status, Timestamp};

pub const WORKFLOW: &str = "diary";
pub const SITE: &str = "chaos";
pub const PATH: &str = "/diaries";

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Diary {
    pub lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// When the step began, which also tells two runs of one step apart. The store is on this machine's clock too.
    pub at: Timestamp,
    pub event: Event,
}

/// What a step is for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Message(Message),
    Timer(String),
    Work,
    Cancel,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Unique in a run.
    pub name: String,
    pub wish: Wish,
}

/// What a message asks for besides its line.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    Nothing,
    /// A timer with the message's name, after this many milliseconds.
    Timer(u64),
    /// This many durable steps.
    Work(usize),
    Complete,
}

/// What the host saves along with the diary.
pub struct Effects {
    pub status: Status,
    pub timer: Option<(String, Duration)>,
    /// The place of the step's line.
    pub reply: usize,
}

impl Diary {
    pub async fn step(&mut self, event: Event) -> Effects {
        let (wish, name) = match &event {
            Event::Message(Message { name, wish }) => (*wish, name.clone()),
            _ => (Wish::Nothing, String::new()),
        };
        self.lines.push(Line { at: Utc::now(), event });
        // Long enough that faults often strike between a load and its save.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..60))).await;
        let asked = self.events().map(|event| match event {
            Event::Message(Message { wish: Wish::Work(steps), .. }) => *steps,
            _ => 0,
        });
        let has_work = asked.sum::<usize>() > self.events().filter(|event| **event == Event::Work).count();
        Effects {
            status: match wish {
                Wish::Complete => Status::Completed,
                _ if has_work => Status::Active,
                _ => Status::Idle,
            },
            timer: if let Wish::Timer(millis) = wish { Some((name, Duration::from_millis(millis))) } else { None },
            reply: self.lines.len() - 1,
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.lines.iter().map(|line| &line.event)
    }

    /// Reads a stored state, which is null until the first step.
    pub fn parse(state: &str) -> Self {
        serde_json::from_str::<Option<Self>>(state).unwrap().unwrap_or_default()
    }
}
