//! Rows that are bound to a statement as one JSON array, and read by it as a table.

use std::{fmt::Write, iter, ops::RangeFrom};

use crate::provider::sql::db::{Arguments, Value, columns, json};

/// A longer text is bound by itself. SQLite copies a row of the array once for each of its columns.
const LONG_BYTES: usize = 256 << 10;
static NULL: Value = Value::Text(None);

pub(super) struct Table<'a> {
    name: &'static str,
    columns: Vec<&'static str>,
    /// With null in place of each long text.
    rows: String,
    /// The long texts, each with its place among all the values.
    long: Vec<(usize, &'a str)>,
}

impl<'a> Table<'a> {
    /// `values` has row after row.
    pub(super) fn new(name: &'static str, columns: Vec<&'static str>, values: &'a [Value]) -> Self {
        let mut long = Vec::new();
        let short = values.iter().enumerate().map(|(place, value)| match value {
            Value::Text(Some(text)) if text.len() > LONG_BYTES => {
                long.push((place, &**text));
                &NULL
            }
            _ => value,
        });
        let rows = json(&short.collect::<Vec<_>>().chunks(columns.len()).collect::<Vec<_>>());
        Self { name, columns, rows, long }
    }

    pub(super) fn of_batch(arguments: &'a Arguments) -> Option<Self> {
        let batch = arguments.batch.as_ref()?;
        Some(Self::new("batch", columns(batch.declaration).map(|(name, _)| name).collect(), &batch.values))
    }

    /// What to bind, in the order in which [`Table::definition`] takes the placeholders.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        iter::once(self.rows.as_str()).chain(self.long.iter().map(|&(_, text)| text))
    }

    /// Its part of a `WITH` clause.
    pub(super) fn definition(&self, placeholders: &mut RangeFrom<usize>) -> String {
        let (width, rows) = (self.columns.len(), placeholders.next().unwrap_or_default());
        let mut exceptions = vec![String::new(); width];
        for ((place, _), placeholder) in self.long.iter().zip(placeholders) {
            let _infallible = write!(exceptions[place % width], " WHEN {} THEN ?{placeholder}", place / width);
        }
        let values = exceptions.iter().enumerate().map(|(column, exceptions)| match exceptions.as_str() {
            "" => format!("value ->> {column}"),
            _ => format!("CASE key{exceptions} ELSE value ->> {column} END"),
        });
        let (columns, values) = (self.columns.join(", "), values.collect::<Vec<_>>().join(", "));
        format!("{} ({columns}) AS MATERIALIZED (SELECT {values} FROM jsonb_each(?{rows}))", self.name)
    }
}
