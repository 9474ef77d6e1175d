//! What comes back from the database, and how it becomes the model's types.

use std::time::Duration;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::model::{
    Action, BulkId, Code, CommandId, Error, Fence, InstanceId, Json, LockId, OnParentEnd, Outcome, OwnerId, PostId,
    PostKind, PostState, Result, ServiceId, Status, Timestamp, TraceParent, VirtualPath,
};

/// A driver's row, which sqlx decodes by column name.
pub trait Columns: Send + Sync {
    /// Also reads a boolean, as 0 or 1.
    fn int(&self, name: &str) -> sqlx::Result<Option<i64>>;
    fn text(&self, name: &str) -> sqlx::Result<Option<&str>>;
    fn id(&self, name: &str) -> sqlx::Result<Option<Uuid>>;
}

/// A row of either database.
pub struct Row(Box<dyn Columns>);

impl Row {
    pub fn new(row: impl Columns + 'static) -> Self {
        Self(Box::new(row))
    }

    pub fn get<T: FromColumn>(&self, name: &str) -> Result<T> {
        self.maybe(name)?.ok_or_else(|| unreadable(name, "it is null"))
    }

    /// For a column that may be null.
    pub fn maybe<T: FromColumn>(&self, name: &str) -> Result<Option<T>> {
        T::read(&*self.0, name).map_err(|error| unreadable(name, error))
    }

    /// For a column of JSON text. A NULL reads as JSON's null.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let text = self.0.text(name).map_err(|error| unreadable(name, error))?;
        serde_json::from_str(text.unwrap_or("null")).map_err(|_| unreadable(name, "it is not the JSON expected"))
    }
}

/// Reads each row with `read`.
pub fn decode<T, C: FromIterator<T>>(rows: Vec<Row>, mut read: impl FnMut(&Row) -> Result<T>) -> Result<C> {
    rows.into_iter().map(|row| read(&row)).collect()
}

/// Reads one column of each row.
pub fn column<T: FromColumn, C: FromIterator<T>>(rows: Vec<Row>, name: &str) -> Result<C> {
    decode(rows, |row| row.get(name))
}

fn unreadable(name: &str, problem: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, format!("the store's column {name} cannot be read: {problem}"))
}

/// A type that a column can be read as.
pub trait FromColumn: Sized {
    fn read(row: &dyn Columns, name: &str) -> sqlx::Result<Option<Self>>;
}

macro_rules! readable {
    ($getter:ident: $($type:ty => |$value:ident| $convert:expr),+ $(,)?) => {$(
        impl FromColumn for $type {
            fn read(row: &dyn Columns, name: &str) -> sqlx::Result<Option<Self>> {
                let Some($value) = row.$getter(name)? else { return Ok(None) };
                $convert.map(Some).ok_or_else(|| sqlx::Error::Decode(concat!("not a ", stringify!($type)).into()))
            }
        }
    )+};
}

readable!(int:
    i64 => |number| Some(number),
    u32 => |number| number.try_into().ok(),
    u64 => |number| number.try_into().ok(),
    usize => |number| number.try_into().ok(),
    bool => |number| Some(number != 0),
    Duration => |micros| Some(Duration::from_micros(micros.try_into().unwrap_or(0))),
    Timestamp => |micros| Timestamp::from_timestamp_micros(micros),
    CommandId => |id| Some(Self(id)),
    BulkId => |id| Some(Self(id)),
    ServiceId => |id| Some(Self(id)),
    PostId => |id| Some(Self(id)),
    Fence => |fence| Some(Self(fence)),
);
readable!(text:
    String => |text| Some(text.to_owned()),
    Status => |word| word.parse().ok(),
    Action => |word| word.parse().ok(),
    Outcome => |word| word.parse().ok(),
    PostKind => |word| word.parse().ok(),
    PostState => |word| word.parse().ok(),
    OnParentEnd => |word| word.parse().ok(),
    TraceParent => |text| text.parse().ok(),
    VirtualPath => |text| text.parse().ok(),
    Json => |text| Json::from_text(text).ok(),
);
readable!(id:
    Uuid => |id| Some(id),
    InstanceId => |id| Some(Self(id)),
    LockId => |id| Some(Self(id)),
    OwnerId => |id| Some(Self(id)),
);
