//! The model's types as the four that columns have.

use std::{borrow::Cow, time::Duration};

use serde::Serialize;
use uuid::Uuid;

use crate::model::{
    Action, BulkId, CommandId, Fence, InstanceId, Json, LockId, OnParentEnd, Outcome, OwnerId, PostId, PostKind,
    PostState, ServiceId, Status, Timestamp, TraceParent,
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

impl Value<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Int(None) | Self::Real(None) | Self::Text(None) | Self::Id(None))
    }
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
const LONGEST: i64 = i64::MAX / 4;

bindable!(Int:
    i64 => |number| number,
    u32 => |number| number.into(),
    u64 => |number| number.try_into().unwrap_or(i64::MAX),
    usize => |number| number.try_into().unwrap_or(i64::MAX),
    bool => |flag| flag.into(),
    Duration => |span| span.as_micros().try_into().unwrap_or(LONGEST).min(LONGEST),
    Timestamp => |time| time.timestamp_micros(),
    CommandId => |id| id.0,
    BulkId => |id| id.0,
    ServiceId => |id| id.0,
    PostId => |id| id.0,
    Fence => |fence| fence.0,
);
bindable!(Real: f64 => |number| number);
bindable!(Text:
    &'a str => |text| text.into(),
    &'a String => |text| text.into(),
    String => |text| text.into(),
    TraceParent => |parent| parent.to_string().into(),
    &'a Json => |json| json.text().into(),
    Status => |word| <&str>::from(word).into(),
    Action => |word| <&str>::from(word).into(),
    Outcome => |word| <&str>::from(word).into(),
    PostKind => |word| <&str>::from(word).into(),
    PostState => |word| <&str>::from(word).into(),
    OnParentEnd => |word| <&str>::from(word).into(),
);
bindable!(Id: Uuid => |id| id, InstanceId => |id| id.0, LockId => |id| id.0, OwnerId => |id| id.0);

/// The text of a column that holds JSON.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model's maps all have strings for keys")
}
