//! Turns the lines of an import into batches of instances, and says what is wrong with the others.

use anyhow::{Context, bail};
use serde::Deserialize;

use super::ids::{DerivedIds, former_id};
use crate::{
    api::limits::BODY_NESTING,
    cli::input::Lines,
    model::{
        Code, Error, InstanceId, NewInstance, Result, Verbatim,
        limits::{self, IMPORT_FIELD_BYTES},
    },
    suggest::unknown_field,
};

/// A batch is one transaction, so it must be short enough not to hold up the hosts.
const BATCH_LINES: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;
/// The parser's messages quote the value that they refuse, however long.
const MESSAGE_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct Batch {
    pub instances: Vec<NewInstance>,
    /// The line of each instance.
    pub lines: Vec<Origin>,
    pub refusals: Vec<(u64, Error)>,
    pub last_line: u64,
}

pub(super) struct Origin {
    pub number: u64,
    /// Whether it has neither an id nor a key.
    pub is_anonymous: bool,
    /// For a line without an id, the one that an earlier release would have stored it under.
    pub former_id: Option<InstanceId>,
}

pub(super) struct Batches {
    lines: Lines,
    /// How many lines that are not blank have been read.
    ordinal: u64,
    ids: DerivedIds,
    ended: bool,
}

impl Batches {
    pub fn new(lines: Lines) -> Self {
        Self { lines, ordinal: 0, ids: DerivedIds::default(), ended: false }
    }

    fn read(&mut self) -> anyhow::Result<Option<Batch>> {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while !self.ended && batch.lines.len() + batch.refusals.len() < BATCH_LINES && bytes < BATCH_BYTES {
            let Some(line) = self.lines.read().context("cannot read the input")? else {
                self.ended = true;
                break;
            };
            self.ordinal += 1;
            if self.ordinal == 1 {
                check_layout(line.bytes)?;
            }
            bytes += line.bytes.len();
            batch.last_line = line.number;
            match line.text().and_then(|text| Ok((parse(text)?, text))) {
                Ok((mut instance, text)) => {
                    let former_id = instance.id.is_none().then(|| former_id(text, self.ordinal));
                    batch.lines.push(Origin { number: line.number, is_anonymous: instance.is_anonymous(), former_id });
                    instance.id.get_or_insert_with(|| self.ids.next(text));
                    batch.instances.push(instance);
                }
                Err(error) => batch.refusals.push((line.number, error)),
            }
        }
        self.lines.release();
        Ok((batch.last_line > 0).then_some(batch))
    }
}

impl Iterator for Batches {
    type Item = anyhow::Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().inspect_err(|_| self.ended = true).transpose()
    }
}

/// JSON that is not JSON Lines gets one message rather than one for every line.
fn check_layout(first_line: &[u8]) -> anyhow::Result<()> {
    match first_line {
        [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'{', ..]) => {
            bail!("the input is a JSON array, not one object per line; convert it with: jq -c '.[]' FILE")
        }
        b"{" => bail!("the input is pretty-printed JSON, not one object per line; convert it with: jq -c . FILE"),
        _ => Ok(()),
    }
}

fn parse(text: &str) -> Result<NewInstance> {
    if !text.starts_with('{') {
        return Err(Error::invalid(format!("{} is not a JSON object", limits::quoted(text))));
    }
    limits::check_nesting("it", text.as_bytes(), BODY_NESTING)?;
    if text.len() > IMPORT_FIELD_BYTES && text.len() - read::<Verbatim>(text)?.len() > IMPORT_FIELD_BYTES {
        return Err(Error::new(
            Code::TooLarge,
            format!("apart from state and replies, it is over {IMPORT_FIELD_BYTES} bytes"),
        ));
    }
    read(text)
}

fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| explain(text, &error))
}

fn explain(text: &str, error: &serde_json::Error) -> Error {
    let located = error.to_string();
    let problem = located.rsplit_once(" at line ").map_or(&*located, |(problem, _)| problem);
    if !error.is_data() {
        return Error::invalid(format!("not valid JSON at column {}: {problem}", error.column()));
    }
    if let Some((name, hint)) = unknown_field(problem) {
        let hint = if hint.is_empty() { "; your own data belongs in \"properties\" or \"state\"" } else { &hint };
        return Error::invalid(format!("unknown field {}{hint}", limits::quoted(name)));
    }
    // Tracking the path slows the parser down, so only a bad line is read that way.
    let tracked = serde_path_to_error::deserialize::<_, NewInstance>(&mut serde_json::Deserializer::from_str(text));
    let message = match tracked.err().map(|error| error.path().to_string()).filter(|path| path != ".") {
        Some(path) => format!("{path}: {problem}"),
        None => problem.to_owned(),
    };
    Error::invalid(limits::storable(&message, MESSAGE_BYTES))
}
