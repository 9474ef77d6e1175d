//! Binds parameters to a statement, with lists and batches as JSON, and reads the columns of its rows.

use std::io::Write;

use sqlx::{
    AssertSqlSafe, Row, Sqlite,
    query::Query,
    sqlite::{SqliteArguments, SqliteRow},
};
use uuid::Uuid;

use crate::{
    model::Result,
    provider::sql::db::{Columns, Param, Params, Value, json, number_parameters},
};

pub(super) fn bind(statement: &str, params: &Params<'_>) -> Result<Query<'static, Sqlite, SqliteArguments>> {
    let (text, names) = number_parameters(statement);
    names.into_iter().try_fold(sqlx::query(AssertSqlSafe(text)), |query, name| {
        if name == "rows" {
            return Ok(query.bind(rows(params)));
        }
        Ok(match params.get(name)? {
            Param::One(Value::Int(number)) => query.bind(number),
            Param::One(Value::Real(number)) => query.bind(number),
            Param::One(Value::Text(text)) => query.bind(text.as_deref()),
            Param::One(Value::Id(id)) => query.bind(id.map(|id| id.to_string())),
            Param::List(values) => query.bind(json(values)),
            Param::Documents(texts) => query.bind(texts.iter().flatten().copied().collect::<String>().into_bytes()),
        })
    })
}

/// The batch as an array of objects. Nulls are left out, since SQLite looks through the fields for each that it reads.
fn rows(params: &Params<'_>) -> String {
    let mut objects: Vec<Vec<u8>> = Vec::new();
    for (name, param) in params.iter() {
        match param {
            Param::One(_) => {}
            Param::List(values) => {
                objects.resize(values.len(), Vec::new());
                for (object, value) in objects.iter_mut().zip(values).filter(|(_, value)| !value.is_null()) {
                    let _infallible = write!(object, ",\"{name}\":");
                    let _infallible = serde_json::to_writer(object, value);
                }
            }
            Param::Documents(texts) => {
                let mut at = 1;
                for (object, text) in objects.iter_mut().zip(texts) {
                    let Some(bytes) = text.map(str::len) else { continue };
                    let _infallible = write!(object, ",\"{name}_at\":{at},\"{name}_bytes\":{bytes}");
                    at += bytes;
                }
            }
        }
    }
    let fields: Vec<_> = objects.iter().map(|object| object.get(1..).unwrap_or_default()).collect();
    format!("[{{{}}}]", String::from_utf8_lossy(&fields.join(&b"},{"[..])))
}

impl Columns for SqliteRow {
    fn int(&self, name: &str) -> sqlx::Result<Option<i64>> {
        self.try_get(name)
    }

    fn text(&self, name: &str) -> sqlx::Result<Option<&str>> {
        self.try_get(name)
    }

    fn id(&self, name: &str) -> sqlx::Result<Option<Uuid>> {
        self.text(name)?.map(Uuid::try_parse).transpose().map_err(|error| sqlx::Error::Decode(error.into()))
    }
}
