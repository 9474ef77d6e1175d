//! JSON that is kept exactly as it was written.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Error, Result};

/// A JSON value held as its original text. Cloning is cheap.
#[derive(Clone, Serialize, Deserialize)]
pub struct Json(Arc<Box<RawValue>>);

impl Json {
    /// JSON's `null`.
    pub fn null() -> Self {
        Self(Arc::default())
    }

    /// Takes JSON text as it is.
    pub fn from_text(text: impl Into<String>) -> Result<Self> {
        RawValue::from_string(text.into()).map(Self::wrap).map_err(|error| Error::invalid(format!("not JSON: {error}")))
    }

    /// Serializes a value.
    pub fn of(value: &impl Serialize) -> Result<Self> {
        serde_json::value::to_raw_value(value)
            .map(Self::wrap)
            .map_err(|error| Error::invalid(format!("cannot be written as JSON: {error}")))
    }

    /// The original text.
    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub(crate) fn raw(&self) -> &RawValue {
        &self.0
    }

    fn wrap(raw: Box<RawValue>) -> Self {
        Self(Arc::new(raw))
    }

    /// For fields in which `null` is a value and differs from leaving the field out.
    pub(crate) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(deserializer).map(Some)
    }
}

impl From<&RawValue> for Json {
    fn from(raw: &RawValue) -> Self {
        Self::wrap(raw.to_owned())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

/// The fields of a request or an import that are kept as text. Anything else takes many times its size once it is parsed.
#[cfg(feature = "cli")]
#[derive(Deserialize)]
pub(crate) struct Verbatim<'a> {
    #[serde(borrow)]
    state: Option<&'a RawValue>,
    #[serde(borrow, alias = "replies")]
    reply: Option<&'a RawValue>,
    #[serde(borrow, alias = "inbox", alias = "message")]
    posts: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow, alias = "with", alias = "procedure")]
    input: Option<&'a RawValue>,
    /// Its text is cut to size, not refused.
    #[serde(borrow)]
    fault: Option<&'a RawValue>,
    #[serde(borrow)]
    retry: Option<&'a RawValue>,
    #[serde(borrow)]
    reject: Option<&'a RawValue>,
}

#[cfg(feature = "cli")]
impl Verbatim<'_> {
    pub(crate) fn len(&self) -> usize {
        let Self { state, reply, posts, result, input, fault, retry, reject } = *self;
        [state, reply, posts, result, input, fault, retry, reject].iter().flatten().map(|raw| raw.get().len()).sum()
    }
}
