//! The instances that an action names, in its arguments or on standard input.

use std::{collections::HashSet, io, thread};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::{
    cli::{input::Lines, paging::PAGE},
    model::{Error, InstanceId, Result, limits::quoted},
};

pub(super) enum Ids {
    Given(std::vec::IntoIter<InstanceId>),
    Piped(mpsc::Receiver<Result<InstanceId>>),
}

impl Ids {
    /// A malformed argument stops the action before it has touched anything.
    pub fn from_args(args: &[String]) -> Result<Self> {
        if args == ["-"] {
            let (sender, receiver) = mpsc::channel(2 * PAGE);
            // It ends with its input, or at its next id once nobody takes them.
            thread::spawn(move || read(&sender));
            return Ok(Self::Piped(receiver));
        }
        if args.iter().any(|arg| arg == "-") {
            return Err(Error::invalid("give either ids or -, not both"));
        }
        let ids: Vec<_> = args.iter().map(|arg| ids_in(arg)).collect::<Result<_>>()?;
        Ok(Self::Given(ids.concat().into_iter()))
    }

    /// As many as one transaction takes, or as have arrived, and what was not an id. `None` at the end.
    pub async fn next_chunk(&mut self) -> Option<(Vec<InstanceId>, Vec<Error>)> {
        let mut entries = Vec::new();
        match self {
            Self::Given(ids) => entries.extend(ids.take(PAGE).map(Ok)),
            Self::Piped(receiver) => drop(receiver.recv_many(&mut entries, PAGE).await),
        }
        // An id given twice would replace its own command.
        let mut seen = HashSet::new();
        let ids = entries.iter().flatten().copied().filter(|id| seen.insert(*id)).collect();
        (!entries.is_empty()).then(|| (ids, entries.into_iter().filter_map(Result::err).collect()))
    }
}

fn read(sender: &mpsc::Sender<Result<InstanceId>>) -> Option<()> {
    let send = |entry| sender.blocking_send(entry).ok();
    let mut lines = Lines::new(io::stdin());
    loop {
        let line = match lines.read() {
            Ok(line) => line?,
            Err(error) => return send(Err(Error::invalid(format!("cannot read standard input: {error}")))),
        };
        match line.text().and_then(ids_in) {
            Ok(ids) => ids.into_iter().try_for_each(|id| send(Ok(id)))?,
            Err(error) => send(Err(error.at(format_args!("line {}", line.number))))?,
        }
    }
}

/// The ids in a line or an argument: all of it must be ids, or one JSON object that names an instance.
fn ids_in(text: &str) -> Result<Vec<InstanceId>> {
    // An id in braces, as Windows writes them, has no colon.
    if text.starts_with('{') && text.contains(':') {
        return id_in_object(text).map(|id| vec![id]);
    }
    let words = text.split(|c: char| c.is_whitespace() || ",;[]".contains(c)).filter(|word| !word.is_empty());
    let ids = words.map(str::parse).collect::<Result<Vec<_>>>();
    match ids {
        Ok(ids) if !ids.is_empty() => Ok(ids),
        // The error then quotes the whole text.
        _ => text.parse().map(|id| vec![id]),
    }
}

fn id_in_object(text: &str) -> Result<InstanceId> {
    /// In the lines of `queue` and `history`, `id` is the command's.
    #[derive(Deserialize)]
    struct Named<'a> {
        #[serde(borrow)]
        instance: Option<&'a RawValue>,
        #[serde(borrow)]
        id: Option<&'a RawValue>,
    }
    let named: Named = serde_json::from_str(text)
        .map_err(|error| Error::invalid(format!("{} is not valid JSON at column {}", quoted(text), error.column())))?;
    match named.instance.or(named.id).map(|raw| serde_json::from_str::<String>(raw.get())) {
        Some(Ok(id)) => id.parse(),
        _ => Err(Error::invalid(format!("{} has no instance id in \"instance\" or \"id\"", quoted(text)))),
    }
}
