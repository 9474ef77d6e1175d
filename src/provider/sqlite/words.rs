//! Shared SQL in SQLite's words.

use super::table::Table;

/// Each of PostgreSQL's words, and what SQLite has for it. With one writer at a time, row locks are not needed.
const SWAPS: &[(&str, &str)] = &[
    (" SKIP LOCKED", ""),
    ("FOR KEY SHARE OF instances", ""),
    ("FOR NO KEY UPDATE", ""),
    ("FOR UPDATE", ""),
    ("FOR SHARE", ""),
    (" COLLATE \"C\"", ""),
    ("= ANY (ARRAY(", "IN (("),
    ("ctid", "rowid"),
    ("greatest(", "max("),
    ("strpos(", "instr("),
    ("elements(", "json_each("),
    ("store_started()", "0"),
    ("fresh_clock()", "clock()"),
    ("$", "?"),
];

/// Translates a statement with `parameters` placeholders. The clock is bound after those, then each table's texts.
pub(super) fn statement(shared: &str, parameters: usize, tables: &[&Table]) -> String {
    let swapped = SWAPS.iter().fold(shared.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
    let mut placeholders = parameters + 2..;
    let tables = tables.iter().map(|table| table.definition(&mut placeholders));
    let tables = tables.collect::<Vec<_>>().join(", ");
    let with = if tables.is_empty() { "" } else { "WITH " };
    format!("{with}{tables} {}", swapped.replace("clock()", &format!("?{}", parameters + 1)))
}
