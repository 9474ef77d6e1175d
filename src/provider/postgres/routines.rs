//! Shared SQL in PostgreSQL's words, and routines as PL/pgSQL functions.
//!
//! A function carries its own planner settings, so it needs no connection state (F5) and keeps to its indexes when the
//! statistics are stale (F8). Its name ends in a hash of its text, so that two releases can share a database.

use std::fmt::Write;

use super::listener::channel;
use crate::{
    model::Topic,
    provider::sql::db::{Routine, columns},
};

/// With these, the only plan left for the shared SQL is the one that it was written for.
pub(super) const INDEXED_PLANS: &[&str] = &[
    "search_path = wfms",
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_mergejoin = off",
    "enable_sort = off",
    "jit = off",
    "lock_timeout = '8s'",
];

/// Ends a transaction whose client has stopped reading in the middle of a reply, and would keep its rows locked for
/// ever: no other timeout covers that (F1, F13). Other systems lack the option, and would log each attempt to set it.
pub(super) const UNREAD_REPLY: &str =
    "CASE WHEN version() LIKE '%linux%' THEN set_config('tcp_user_timeout', '5s', true) END";

/// A server, database or role may have asynchronous commits as its default. Any stricter one stays.
pub(super) const DURABLE: &str =
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// A statement, preceded by its batch, whose columns are bound as arrays after `parameters` others.
pub(super) fn statement(shared: &str, parameters: usize, batch: Option<&str>) -> String {
    match batch {
        Some(batch) => format!("WITH {} {}", batch_table(parameters, batch), lookups(shared)),
        None => lookups(shared),
    }
}

fn batch_table(parameters: usize, declaration: &str) -> String {
    let arrays = list(columns(declaration).enumerate().map(|(index, _)| format!("${}", parameters + index + 1)));
    format!("batch ({}) AS (SELECT * FROM unnest({arrays}))", list(columns(declaration).map(|(name, _)| name)))
}

/// The planner can neither hash nor merge on `= ANY`, and so has no reason to read a whole index.
fn lookups(shared: &str) -> String {
    let mut pieces = shared.split(" == ");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == '.')).unwrap_or(piece.len());
        let _infallible = write!(text, " = ANY (ARRAY[{}]){}", &piece[..end], &piece[end..]);
    }
    text
}

fn list<T: AsRef<str>>(items: impl Iterator<Item = T>) -> String {
    items.fold(
        String::new(),
        |list, item| if list.is_empty() { item.as_ref().to_owned() } else { list + ", " + item.as_ref() },
    )
}

/// The function's name, and the script that creates it. Its last argument says whether the commit must be
/// synchronous, or is NULL to leave that as it is.
pub(super) fn definition(routine: &Routine) -> (String, String) {
    let parameters = columns(routine.parameters).count();
    let scalars = columns(routine.parameters).map(|(_, kind)| kind.to_owned());
    let arrays = columns(routine.batch).map(|(_, kind)| format!("{kind}[]"));
    let signature = list(scalars.chain(arrays).chain(["durable boolean".to_owned()]));
    let outputs = list(columns(routine.returns).map(|(name, kind)| format!("out_{name} {kind}")));
    let settings: String = INDEXED_PLANS.iter().map(|setting| format!("SET {setting}\n")).collect();

    let batch = (!routine.batch.is_empty()).then(|| batch_table(parameters, routine.batch));
    let changed =
        format!("changed ({}) AS ({})", list(routine.changed().map(|(name, _)| name)), lookups(routine.statement));
    let followers = routine
        .followers
        .iter()
        .enumerate()
        .map(|(index, follower)| format!("follower_{index} AS ({})", lookups(follower)));
    let tables = list(batch.into_iter().chain([changed]).chain(followers));
    let results = list(columns(routine.returns).map(|(name, kind)| format!("changed.{name}::{kind}")));

    let announcing = match routine.announcement {
        "" => String::new(),
        signals => format!(" WHERE pg_notify('{}', {signals}) IS NOT NULL", channel(Topic::Queue)),
    };

    // Assignments, because PERFORM would start an executor for each.
    let text = format!(
        "({signature}) RETURNS TABLE ({outputs}) LANGUAGE plpgsql\n{settings}AS $body$\nDECLARE ignored text;\nBEGIN\n\
         IF durable THEN ignored := {DURABLE};\n\
         ELSIF NOT durable THEN ignored := set_config('synchronous_commit', 'off', true); END IF;\n\
         ignored := {UNREAD_REPLY};\n\
         RETURN QUERY WITH {tables}\nSELECT {results} FROM changed{announcing};\nEND $body$"
    );
    let name = format!("wfms_{}_{:016x}", routine.name, xxhash_rust::xxh3::xxh3_64(text.as_bytes()));
    (name.clone(), format!("CREATE FUNCTION wfms.{name}{text}"))
}

/// The statement that calls the function.
pub(super) fn invocation(routine: &Routine) -> String {
    let count = columns(routine.parameters).count() + columns(routine.batch).count() + 1;
    format!("SELECT * FROM wfms.{}({})", definition(routine).0, list((1..=count).map(|number| format!("${number}"))))
}
