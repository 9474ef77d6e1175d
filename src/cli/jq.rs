//! The process that runs a patch's jq program. `provider/repairs/jq.rs` is the other end.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use jaq_core::{
    Compiler, Ctx, Vars,
    data::JustLut,
    load::{self, Arena, File, Loader},
};
use jaq_json::Val;
use rlimit::Resource;

use crate::{
    model::{Json, limits, raw},
    provider::jq::Answer,
};

const MEMORY_BYTES: u64 = 1 << 30;
/// Ends a program whose parent has died. That kills it much sooner.
const PROCESSOR_SECONDS: u64 = 60;
const MESSAGE_BYTES: usize = 500;

type Filter = jaq_core::Filter<JustLut<Val>>;

pub(super) fn run() -> Result<ExitCode> {
    for (resource, limit) in [(Resource::CORE, 0), (Resource::DATA, MEMORY_BYTES), (Resource::CPU, PROCESSOR_SECONDS)] {
        let limit = limit.min(resource.get_hard()?);
        resource.set(limit, limit)?;
    }
    let mut filter = None;
    for line in io::stdin().lines() {
        let text: String = serde_json::from_str(&line?)?;
        let answer: Answer = match &filter {
            Some(filter) => apply(filter, text),
            None => compile(&text).map(|compiled| filter = Some(compiled)).map(|()| String::new()),
        };
        let answer = answer.map_err(|problem| limits::storable(&problem, MESSAGE_BYTES));
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The loader is given no way to read files, and the process has no environment.
fn compile(code: &str) -> Result<Filter, String> {
    let loader = Loader::new(jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
    let arena = Arena::default();
    let modules = loader.load(&arena, File { code, path: () }).map_err(|errors| {
        let expected = |what: &str, found: &str| match found {
            "" => format!("expected {what} at the end of the program"),
            _ => format!("expected {what} at {}", limits::quoted(found)),
        };
        match errors.first() {
            Some((_, load::Error::Lex(all))) => all.first().map(|(what, found)| expected(what.as_str(), found)),
            Some((_, load::Error::Parse(all))) => all.first().map(|(what, found)| expected(what.as_str(), found)),
            _ => None,
        }
        .unwrap_or_else(|| "a patch cannot import modules".to_owned())
    })?;
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
        let undefined =
            errors.iter().flat_map(|(_, all)| all).map(|(name, kind)| format!("undefined {} {name}", kind.as_str()));
        undefined.collect::<Vec<_>>().join(", ")
    })
}

fn apply(filter: &Filter, state: String) -> Answer {
    let input =
        jaq_json::read::parse_single(state.as_bytes()).map_err(|error| format!("cannot read the state: {error}"))?;
    let unedited = input.to_string();
    let mut outputs = filter.id.run((Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new([])), input));
    let edited = match (outputs.next(), outputs.next()) {
        (Some(Ok(value)), None) => value.to_string(),
        (Some(Err(stop)), _) | (_, Some(Err(stop))) => {
            return Err(stop.get_err().map_or_else(|_| "the program halted".to_owned(), |error| error.to_string()));
        }
        (None, _) => {
            return Err("the program gave no value; use `if … then … else . end` to leave a state alone".to_owned());
        }
        _ => return Err("the program gave several values".to_owned()),
    };
    let restored = || {
        let edited = Json::from_text(edited).map_err(|error| error.at("the result"))?;
        limits::check_json("the new state", &edited)?;
        raw::restore(Json::from_text(state)?.raw(), Json::from_text(unedited)?.raw(), edited.raw())
    };
    restored().map(|json| json.text().to_owned()).map_err(|error| error.message)
}
