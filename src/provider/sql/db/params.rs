//! What is bound to a statement, by name: single values, and the columns of a batch of rows.

use std::borrow::Cow;

use super::value::Value;
use crate::model::{Code, Error, Json, Result};

/// What one name stands for.
#[derive(Debug)]
pub enum Param<'a> {
    One(Value<'a>),
    /// PostgreSQL gets an array. SQLite gets a JSON array, and the same values as fields of the objects in `:rows`.
    List(Vec<Value<'a>>),
    /// A list of texts that may be long. SQLite gets them unescaped in one blob, and the objects in `:rows` say where:
    /// `NAME_at` and `NAME_bytes`.
    Documents(Vec<Option<&'a str>>),
}

/// Everything that is bound to a statement.
#[derive(Debug, Default)]
pub struct Params<'a>(Vec<(Cow<'static, str>, Param<'a>)>);

/// Nothing bound, so far.
pub fn params<'a>() -> Params<'a> {
    Params::default()
}

impl<'a> Params<'a> {
    pub fn set(mut self, name: &'static str, value: impl Into<Value<'a>>) -> Self {
        self.0.push((name.into(), Param::One(value.into())));
        self
    }

    /// Binds a value and returns its placeholder, for SQL that is put together piece by piece.
    pub fn placeholder(&mut self, value: impl Into<Value<'a>>) -> String {
        let name = format!("p{}", self.0.len());
        let placeholder = format!(":{name}");
        self.0.push((name.into(), Param::One(value.into())));
        placeholder
    }

    /// A statement with an empty list is not run, and has no rows.
    pub fn list<V: Into<Value<'a>>>(mut self, name: &'static str, values: impl IntoIterator<Item = V>) -> Self {
        self.0.push((name.into(), Param::List(values.into_iter().map(Into::into).collect())));
        self
    }

    /// Begins a batch with a row for each item.
    pub fn rows<T: Copy>(self, items: impl IntoIterator<Item = T>) -> Rows<'a, T> {
        Rows { params: self, items: items.into_iter().collect() }
    }

    pub fn get(&self, name: &str) -> Result<&Param<'a>> {
        let found = self.iter().find_map(|(own, param)| (own == name).then_some(param));
        found.ok_or_else(|| Error::new(Code::Internal, format!("nothing is bound to :{name}")))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Param<'a>)> {
        self.0.iter().map(|(name, param)| (&**name, param))
    }

    pub(super) fn has_empty_list(&self) -> bool {
        self.iter().any(|(_, param)| matches!(param, Param::List(values) if values.is_empty()))
    }
}

/// A batch whose columns are being named.
pub struct Rows<'a, T> {
    params: Params<'a>,
    items: Vec<T>,
}

impl<'a, T: Copy> Rows<'a, T> {
    pub fn column<V: Into<Value<'a>>>(mut self, name: &'static str, value: impl Fn(T) -> V) -> Self {
        self.params = self.params.list(name, self.items.iter().copied().map(value));
        self
    }

    pub fn document(mut self, name: &'static str, value: impl Fn(T) -> Option<&'a Json>) -> Self {
        let texts = self.items.iter().map(|&item| value(item).map(Json::text));
        self.params.0.push((name.into(), Param::Documents(texts.collect())));
        self
    }

    pub fn done(self) -> Params<'a> {
        self.params
    }
}
