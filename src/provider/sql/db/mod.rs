//! Runs SQL on either database: statements, parameters, rows, connections, deadlines, signals and migration.
//!
//! A statement is written once if both databases agree on it, and otherwise as a [`Sql`] with a text for each. Its
//! parameters are `:names`, as in psql and sqlite3. `:now` is always there: the store's time when the transaction began.
//! Every whole number, flag and time is a `bigint`, and times are microseconds since 1970.
//!
//! PostgreSQL keeps a plan that it made while a table was small. Two idioms leave it no plan but the look-up by index:
//! `t.id = ANY (ARRAY[other.id])` is a join that it can neither hash nor merge, and `(a = b) IS TRUE` is a test that it
//! can use for neither a join nor an index.

mod database;
mod dialect;
mod params;
mod pool;
mod row;
mod signals;
mod sql;
mod value;

pub(in crate::provider) use self::{
    database::{Database, Transaction},
    dialect::{Connection, Dialect, Link, Mode, Reading, Subscribers},
    params::{Param, Params, Rows, params},
    row::{Columns, Row, column, decode},
    sql::{Sql, number_parameters},
    value::{Value, json},
};
