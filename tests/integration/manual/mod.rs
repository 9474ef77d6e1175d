//! The README and the guides, taken at their word. Their Rust code runs as documentation tests.

mod encodings;
mod farm;
mod links;
mod readme;

use std::{env, fs, path::Path};

use crate::support::{Output, Process, Wfms};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The first code block in `language` after the line `heading` of a page.
fn block(page: &str, heading: &str, language: &str) -> String {
    let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let fence = format!("```{language}");
    let mut lines = text.lines().skip_while(|line| *line != heading).skip_while(|line| line.trim() != fence);
    assert!(lines.next().is_some(), "{page} has no {fence} after {heading:?}");
    lines.take_while(|line| line.trim() != "```").map(|line| format!("{line}\n")).collect()
}

/// Starts a shell script that stops at its first failure and finds `wfms` on its path.
fn shell(user: &Wfms, script: &str) -> Process {
    let programs = Path::new(env!("CARGO_BIN_EXE_wfms")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
    Process::spawn(user.command_of("sh").env("PATH", path).args(["-ec", script]))
}

async fn paste(user: &Wfms, script: &str) -> Output {
    Output::of(shell(user, script)).await.success()
}
