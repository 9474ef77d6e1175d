//! Parses the text of one setting. An error is the rest of a sentence about its key.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;
use strum::VariantArray;

use super::file::BACKSLASH_ADVICE;
use crate::model::{check_units, parse_duration, visible_name};
use crate::suggest::did_you_mean;

const MAX_NAME_BYTES: usize = 512;
const LOG_LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

pub(super) fn name(text: &str) -> Result<String, String> {
    let text = visible_name(text);
    if text.is_empty() || text.len() > MAX_NAME_BYTES || text.contains(char::is_control) {
        return Err(format!("must be 1 to {MAX_NAME_BYTES} bytes of text without control characters"));
    }
    Ok(text)
}

pub(super) fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() {
        Err("the path is empty".to_owned())
    } else if text.contains(char::is_control) {
        // "C:\temp\new" is valid TOML, for a text with a tab and a line break.
        Err(format!("the path has a control character; {BACKSLASH_ADVICE}"))
    } else if text.starts_with("~/") {
        Err("~ is not expanded; write the folder in full".to_owned())
    } else {
        Ok(text.into())
    }
}

pub(super) fn number<T>(range: RangeInclusive<T>) -> impl FnOnce(&str) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("must be a whole number from {} to {}, not {text:?}", range.start(), range.end()))
    }
}

pub(super) fn duration(range: RangeInclusive<Duration>) -> impl FnOnce(&str) -> Result<Duration, String> {
    move |text| match parse_duration(text) {
        Some(duration) if range.contains(&duration) => Ok(duration),
        Some(_) => {
            let (least, most) = (format_duration(*range.start()), format_duration(*range.end()));
            Err(format!("must be from {least} to {most}, not {text:?}"))
        }
        None => {
            check_units(text).map_err(|error| error.message)?;
            Err(format!(r#"must be a duration with a unit, such as "250ms", "30s" or "7d", not {text:?}"#))
        }
    }
}

pub(super) fn size(most: usize) -> impl FnOnce(&str) -> Result<usize, String> {
    move |text| {
        let bytes = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
        let most_text = ByteSize::b(most as u64).display().iec();
        bytes
            .filter(|bytes| *bytes <= most)
            .ok_or_else(|| format!(r#"must be a size such as "64KiB", up to {most_text}, not {text:?}"#))
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("must be true or false, not {text:?}")),
    }
}

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| r#"must be an IP address and a port, such as "127.0.0.1:7420" or "[::1]:7420""#.to_owned())
}

/// The variant that `text` names, in kebab-case, snake_case or PascalCase.
pub(super) fn choice<T: VariantArray + Display + Copy>(text: &str) -> Result<T, String> {
    let letters = |word: &str| word.replace(['-', '_'], "").to_lowercase();
    let names: Vec<String> = T::VARIANTS.iter().map(T::to_string).collect();
    let position = names.iter().position(|name| letters(name) == letters(text));
    position.map(|at| T::VARIANTS[at]).ok_or_else(|| not_one_of(text, names.iter().map(String::as_str).collect()))
}

/// A level, or a list such as `info,wfms=debug`. The logger would take a mistyped level for a module and log nothing.
pub(super) fn log_level(text: &str) -> Result<String, String> {
    let directives: Vec<&str> = text.split(',').map(str::trim).collect();
    for directive in &directives {
        let level = directive.rsplit_once('=').map_or(*directive, |(_, level)| level);
        if !LOG_LEVELS.contains(&level.to_lowercase().as_str()) {
            return Err(not_one_of(level, LOG_LEVELS.to_vec()));
        }
    }
    Ok(directives.join(","))
}

fn not_one_of(text: &str, choices: Vec<&str>) -> String {
    let list = choices.join(", ");
    format!("{text:?} is not one of {list}{}", did_you_mean(text, choices))
}
