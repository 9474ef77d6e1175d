//! Paging that stays stable while rows come and go.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

use super::{Error, InstanceId, Result, Timestamp, limits::quoted};

/// The sort key of the last item of a page. Callers treat its text as opaque.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// The first part of the key: a time in microseconds, or an id.
    pub major: i64,
    /// The part that breaks ties.
    pub minor: u128,
}

impl Cursor {
    /// The place of something that belongs to an instance, in a list by time.
    pub fn of(time: Timestamp, instance: InstanceId) -> Self {
        Self { major: time.timestamp_micros(), minor: instance.0.as_u128() }
    }

    /// The instance in a place that [`Cursor::of`] gave.
    pub fn instance(self) -> InstanceId {
        InstanceId(uuid::Uuid::from_u128(self.minor))
    }

    /// The least place that is above this one.
    pub(crate) fn successor(self) -> Self {
        self.minor.checked_add(1).map_or(Self { major: self.major + 1, minor: 0 }, |minor| Self { minor, ..self })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}", self.major, self.minor)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(major, minor)| {
            Some(Self {
                major: u64::from_str_radix(major, 16).ok()?.cast_signed(),
                minor: u128::from_str_radix(minor, 16).ok()?,
            })
        };
        let cursor = text.split_once('-').and_then(parse);
        cursor.ok_or_else(|| {
            Error::invalid(format!("{} is not a cursor; pass on the `next` of an earlier page", quoted(text)))
        })
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Which page is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageRequest {
    /// The most items. A store may return fewer, with a `next`.
    pub limit: usize,
    /// The `next` of the page before.
    pub after: Option<Cursor>,
}

impl PageRequest {
    /// The first page.
    pub fn first(limit: usize) -> Self {
        Self { limit, after: None }
    }
}

/// Some items, and where the rest begin.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Where the next page begins; `None` on the last.
    pub next: Option<Cursor>,
}

impl<T> Page<T> {
    /// Makes a page from up to `limit + 1` items: the extra one only shows that there are more.
    pub fn cut(mut items: Vec<T>, limit: usize, cursor: impl Fn(&T) -> Cursor) -> Self {
        let more = items.len() > limit;
        items.truncate(limit);
        Self { next: items.last().filter(|_| more).map(cursor), items }
    }
}
