//! Turns the lines of an import into batches of instances, and says what is wrong with the others.

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{
    api::limits::BODY_NESTING,
    cli::input::Lines,
    model::{Code, Error, InstanceId, NewInstance, Result, Verbatim, limits},
    suggest::unknown_field,
};

/// A batch is one transaction, so it must be short enough not to hold up the hosts.
const BATCH_LINES: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;
/// A line without its state and replies. An instance at every limit takes 2.5 MiB if each character is escaped.
const FIELD_BYTES: usize = 3 << 20;
/// A longer line is hashed as it is written, since its tree would take many times its size.
const CANONICAL_BYTES: usize = 1 << 20;
/// The parser's messages quote the value that they refuse, however long.
const MESSAGE_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct Batch {
    pub instances: Vec<NewInstance>,
    /// The line of each instance.
    pub lines: Vec<u64>,
    pub refusals: Vec<(u64, Error)>,
    pub last_line: u64,
}

pub(super) struct Batches {
    lines: Lines,
    /// How many lines that are not blank have been read.
    ordinal: u64,
    ended: bool,
}

impl Batches {
    pub fn new(lines: Lines) -> Self {
        Self { lines, ordinal: 0, ended: false }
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
            match line.text().and_then(|text| parse(text, self.ordinal)) {
                Ok(instance) => {
                    batch.instances.push(instance);
                    batch.lines.push(line.number);
                }
                Err(error) => batch.refusals.push((line.number, error)),
            }
        }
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

fn parse(text: &str, ordinal: u64) -> Result<NewInstance> {
    if !text.starts_with('{') {
        return Err(Error::invalid(format!("{} is not a JSON object", limits::quoted(text))));
    }
    limits::check_nesting("it", text.as_bytes(), BODY_NESTING)?;
    if text.len() > FIELD_BYTES && text.len() - read::<Verbatim>(text)?.len() > FIELD_BYTES {
        return Err(Error::new(
            Code::TooLarge,
            format!("apart from state and replies, it is over {FIELD_BYTES} bytes"),
        ));
    }
    let mut instance: NewInstance = read(text)?;
    instance.id.get_or_insert_with(|| derive_id(text, ordinal));
    Ok(instance)
}

fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| explain(text, &error))
}

/// The same content in the same place gets the same id, so that importing a file again adds nothing.
///
/// The content is the JSON value, not its spelling: the tool that corrects one line may reformat them all.
fn derive_id(text: &str, ordinal: u64) -> InstanceId {
    let value = (text.len() <= CANONICAL_BYTES).then(|| serde_json::from_str::<Value>(text).ok()).flatten();
    let canonical = value.and_then(|mut value| {
        value.sort_all_objects();
        serde_json::to_vec(&value).ok()
    });
    let hash = xxh3_128_with_seed(canonical.as_deref().unwrap_or(text.as_bytes()), ordinal);
    InstanceId(Uuid::new_v8(hash.to_be_bytes()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_id_depends_on_the_content_and_its_place_only() {
        let id = |text, ordinal| parse(text, ordinal).unwrap().id.unwrap();
        let order = r#"{"site":"shop","path":"/","workflow":"order"}"#;
        assert_eq!(id(order, 1), id(r#"{ "workflow": "order", "site": "sh\u006fp", "path": "\/" }"#, 1));
        assert_ne!(id(order, 1), id(order, 2));
        assert_ne!(id(order, 1), id(r#"{"site":"shop","path":"/","workflow":"refund"}"#, 1));
    }
}
