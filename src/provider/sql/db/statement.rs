//! What goes to the database: values, batches of rows, and routines.

use std::{borrow::Cow, time::Duration};

use serde::Serialize;
use uuid::Uuid;

use crate::model::{
    Action, BulkId, CommandId, Fence, InstanceId, LockId, Outcome, OwnerId, ServiceId, Status, Timestamp,
};

/// A bound value. A null has a type too, because PostgreSQL wants one.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Int(Option<i64>),
    Real(Option<f64>),
    Text(Option<Cow<'a, str>>),
    Id(Option<Uuid>),
}

macro_rules! bindable {
    ($variant:ident: $($type:ty => |$value:ident| $convert:expr),+ $(,)?) => {$(
        impl<'a> From<Option<$type>> for Value<'a> {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map(|$value| $convert))
            }
        }

        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }
    )+};
}

/// Far enough from overflow that times can be added to it.
const LARGEST: i64 = i64::MAX / 4;

bindable!(Int:
    i64 => |number| number,
    u32 => |number| number.into(),
    u64 => |number| number.try_into().unwrap_or(i64::MAX),
    usize => |number| number.try_into().unwrap_or(i64::MAX),
    bool => |flag| flag.into(),
    Duration => |span| span.as_micros().try_into().unwrap_or(LARGEST).min(LARGEST),
    Timestamp => |time| time.timestamp_micros(),
    CommandId => |id| id.0,
    BulkId => |id| id.0,
    ServiceId => |id| id.0,
    Fence => |fence| fence.0,
);
bindable!(Real: f64 => |number| number);
bindable!(Text:
    &'a str => |text| text.into(),
    &'a String => |text| text.into(),
    String => |text| text.into(),
    Status => |word| <&str>::from(word).into(),
    Action => |word| <&str>::from(word).into(),
    Outcome => |word| <&str>::from(word).into(),
);
bindable!(Id: Uuid => |id| id, InstanceId => |id| id.0, LockId => |id| id.0, OwnerId => |id| id.0);

/// The text of a column that holds JSON.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model's maps all have strings for keys")
}

/// Splits a declaration such as `id uuid, fence bigint` into names and types.
pub fn columns(declaration: &str) -> impl Iterator<Item = (&str, &str)> {
    declaration.split(',').filter_map(|column| column.trim().split_once(' '))
}

/// Rows bound to a statement, which reads them as the table `batch`.
#[derive(Debug, Default)]
pub struct Batch<'a> {
    pub declaration: &'static str,
    pub width: usize,
    /// Row after row.
    pub values: Vec<Value<'a>>,
}

/// Everything that is bound to a statement.
#[derive(Debug, Default)]
pub struct Arguments<'a> {
    pub values: Vec<Value<'a>>,
    pub batch: Option<Batch<'a>>,
}

/// Nothing bound, so far.
pub fn arguments<'a>() -> Arguments<'a> {
    Arguments::default()
}

impl<'a> Arguments<'a> {
    /// Binds the next of `$1`, `$2`, ….
    pub fn bind(mut self, value: impl Into<Value<'a>>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Binds a value and returns its placeholder, for SQL that is put together piece by piece.
    pub fn placeholder(&mut self, value: impl Into<Value<'a>>) -> String {
        self.values.push(value.into());
        format!("${}", self.values.len())
    }

    pub fn batch<const N: usize>(
        mut self,
        declaration: &'static str,
        rows: impl IntoIterator<Item = [Value<'a>; N]>,
    ) -> Self {
        debug_assert_eq!(columns(declaration).count(), N, "{declaration}");
        self.batch = Some(Batch { declaration, width: N, values: rows.into_iter().flatten().collect() });
        self
    }

    /// A batch with the one column `id`.
    pub fn ids<T: Into<Value<'a>>>(self, ids: impl IntoIterator<Item = T>) -> Self {
        self.batch("id uuid", ids.into_iter().map(|id| [id.into()]))
    }
}

/// A statement on a hot path, and those that follow from it. PostgreSQL runs them all in one round trip.
#[derive(Debug)]
pub struct Routine {
    pub name: &'static str,
    /// The names and types of `$1`, `$2`, ….
    pub parameters: &'static str,
    /// The columns of `batch`, if it has one.
    pub batch: &'static str,
    pub statement: &'static str,
    /// The statement's first columns, which the caller gets.
    pub returns: &'static str,
    /// Its further columns, which only the followers need.
    pub passes: &'static str,
    /// They read the statement's rows as `changed c`, and must not depend on one another.
    pub followers: &'static [&'static str],
    /// For each row of `changed`, the JSON of signals for daemons. Only a dialect that [`announces`] sends them.
    ///
    /// [`announces`]: super::Dialect::announces
    pub announcement: &'static str,
}

impl Routine {
    /// What a routine has unless it says otherwise.
    pub const PLAIN: Self = Self {
        name: "",
        parameters: "",
        batch: "",
        statement: "",
        returns: "",
        passes: "",
        followers: &[],
        announcement: "",
    };

    /// The names and types of all the statement's columns.
    pub fn changed(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        columns(self.returns).chain(columns(self.passes))
    }
}
