//! Promise 10: an instance's journal is its last commits, and a repair comes between two steps.

use wfms::model::Cause;

use crate::chaos::record::{Entry, Journaled};
use crate::chaos::repairers::{Account, KEEP};

pub fn check(journals: &[Journaled]) -> Vec<String> {
    journals.iter().filter_map(|own| Some(format!("{}: {}", own.name, compare(own).and(replay(own)).err()?))).collect()
}

fn compare(Journaled { is_deleted, commits, entries, repairs, acts, .. }: &Journaled) -> Result<(), String> {
    let journaled: Vec<_> = entries.iter().filter(|entry| entry.is_commit).map(|entry| entry.after.clone()).collect();
    let last = entries.last().map_or(0, |entry| entry.number as usize);
    let problem = match () {
        () if *is_deleted && *repairs > 0 => "retention deleted it after a repair",
        () if acts < repairs => "an acknowledged repair is not on record",
        () if !commits.ends_with(&journaled) => "its journal is not its last commits",
        () if entries.windows(2).any(|pair| pair[0].number + 1 != pair[1].number) => "its journal has a gap",
        () if last < commits.len() || last <= KEEP && journaled.len() != commits.len() => "a commit has no entry",
        // Until its first step, an account does not know the farm's limit.
        () if entries.len() != last.min(KEEP) && entries.iter().any(|it| it.trigger == Cause::Message) => {
            "it keeps too few or too many"
        }
        () => return Ok(()),
    };
    Err(problem.to_owned())
}

/// Each of an account's entries follows from the one before, so nothing was made from a state that was out of date.
fn replay(Journaled { entries, .. }: &Journaled) -> Result<(), String> {
    let account = |entry: &Entry| serde_json::from_str::<Account>(&entry.after.1).ok();
    for (before, entry) in entries.iter().zip(entries.iter().skip(1)) {
        let Some(Account { steps, patches }) = account(before) else { continue };
        let expected = match entry.trigger {
            Cause::Patch => Some(Account { steps, patches: patches + 1 }),
            Cause::Rewind => entries.iter().find(|earlier| Some(earlier.number) == entry.rewound_to).and_then(account),
            _ => Some(Account { steps: steps + u64::from(entry.is_commit), patches }),
        };
        if expected.is_some_and(|expected| Some(expected) != account(entry)) {
            return Err(format!("entry {} does not follow from the one before", entry.number));
        }
    }
    Ok(())
}
