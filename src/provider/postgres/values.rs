//! Binds parameters to a statement, with each list as an array, and reads the columns of its rows.

use sqlx::{
    AssertSqlSafe, Postgres, Row, TypeInfo, ValueRef,
    postgres::{PgArguments, PgRow},
    query::Query,
};
use uuid::Uuid;

use crate::{
    model::Result,
    provider::sql::db::{Columns, Param, Params, Value, number_parameters},
};

type Bound = Query<'static, Postgres, PgArguments>;

pub(super) fn bind(statement: &str, params: &Params<'_>) -> Result<Bound> {
    let (text, names) = number_parameters(statement);
    names.into_iter().try_fold(sqlx::query(AssertSqlSafe(text)), |query, name| {
        Ok(match params.get(name)? {
            Param::One(Value::Int(number)) => query.bind(number),
            Param::One(Value::Real(number)) => query.bind(number),
            Param::One(Value::Text(text)) => query.bind(text.as_deref()),
            Param::One(Value::Id(id)) => query.bind(id),
            Param::List(values) => bind_array(query, values),
            Param::Documents(texts) => query.bind(texts),
        })
    })
}

/// The values of a list all have one type.
///
/// Most columns of a batch are all null. One null stands for them, since subscripts and `unnest` read on past the end.
fn bind_array(query: Bound, values: &[Value<'_>]) -> Bound {
    let values = if values.iter().all(Value::is_null) { &values[..values.len().min(1)] } else { values };
    macro_rules! array {
        ($variant:ident($value:ident) => $element:expr) => {{
            let elements = values.iter().map(|value| if let Value::$variant($value) = value { $element } else { None });
            query.bind(elements.collect::<Vec<_>>())
        }};
    }
    match values.first() {
        Some(Value::Int(_)) => array!(Int(number) => *number),
        Some(Value::Real(_)) => array!(Real(number) => *number),
        Some(Value::Id(_)) => array!(Id(id) => *id),
        Some(Value::Text(_)) | None => array!(Text(text) => text.as_deref()),
    }
}

impl Columns for PgRow {
    fn int(&self, name: &str) -> sqlx::Result<Option<i64>> {
        match self.try_get_raw(name)?.type_info().name() {
            "BOOL" => Ok(self.try_get::<Option<bool>, _>(name)?.map(i64::from)),
            _ => self.try_get(name),
        }
    }

    fn text(&self, name: &str) -> sqlx::Result<Option<&str>> {
        self.try_get(name)
    }

    fn id(&self, name: &str) -> sqlx::Result<Option<Uuid>> {
        self.try_get(name)
    }
}
