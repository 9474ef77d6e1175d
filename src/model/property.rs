//! The value of a property, whose numbers keep every digit.

use std::{collections::BTreeMap, fmt, ops::Deref};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, value::RawValue};

use super::{Code, Error, Json, Result, decimal, limits};

/// Any JSON value. It dereferences to a [`Value`], in which long numbers are rounded; printed or serialized, it is exact.
#[derive(Clone, Default, PartialEq)]
pub struct Property {
    value: Value,
    /// Its JSON, where `value` would be written with other digits.
    exact: Option<Json>,
}

impl Property {
    /// Serializes a value.
    pub fn of(value: &impl Serialize) -> Result<Self> {
        Self::from_json(Json::of(value)?.text())
    }

    /// Reads JSON text.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::read(text.trim()).map_err(|error| {
            let located = error.to_string();
            Error::invalid(located.rsplit_once(" at line ").map_or(&*located, |(problem, _)| problem))
        })
    }

    fn read(text: &str) -> serde_json::Result<Self> {
        let value: Value = serde_json::from_str(text)?;
        if value.is_string() {
            return Ok(value.into());
        }
        let rounded = value.to_string();
        let exact = match value {
            // What is too long is refused with its instance, and not worth a second reading.
            Value::Array(_) | Value::Object(_) if rounded.len() > limits::PROPERTY_BYTES => return Ok(value.into()),
            Value::Array(_) | Value::Object(_) => compact(text)?,
            _ => text.to_owned(),
        };
        let exact = (exact != rounded).then(|| Json::from_text(exact)).transpose().map_err(de::Error::custom)?;
        Ok(Self { value, exact })
    }

    /// Refuses what is past a limit or could not be stored.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(text) = self.as_str() {
            return limits::check_text("the value", text, limits::PROPERTY_BYTES);
        }
        let text = self.to_string();
        limits::check_text("the value", &text, limits::PROPERTY_BYTES)?;
        if self.is_number() && decimal::plain(&text).is_none() {
            return Err(Error::new(
                Code::TooLarge,
                format!("written out, it is over {} bytes", limits::PROPERTY_BYTES),
            ));
        }
        limits::check_nesting("the value", text.as_bytes(), limits::NESTING)
    }
}

/// The JSON as serde_json would write it, but for the numbers that it would round.
fn compact(text: &str) -> serde_json::Result<String> {
    let inner = |raw: &RawValue| RawValue::from_string(compact(raw.get())?);
    if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        serde_json::to_string(&items.into_iter().map(inner).collect::<serde_json::Result<Vec<_>>>()?)
    } else if text.starts_with('{') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        let fields = fields.into_iter().map(|(name, raw)| Ok((name, inner(raw)?)));
        serde_json::to_string(&fields.collect::<serde_json::Result<BTreeMap<_, _>>>()?)
    } else {
        let rounded = serde_json::from_str::<Value>(text)?.to_string();
        Ok(if decimal::plain(&rounded) == decimal::plain(text) { rounded } else { text.to_owned() })
    }
}

impl Deref for Property {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl From<Value> for Property {
    fn from(value: Value) -> Self {
        Self { value, exact: None }
    }
}

impl<T> PartialEq<T> for Property
where
    Value: PartialEq<T>,
{
    fn eq(&self, other: &T) -> bool {
        self.value == *other
    }
}

/// As JSON.
impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.exact {
            Some(json) => f.write_str(json.text()),
            None => write!(f, "{}", self.value),
        }
    }
}

impl fmt::Debug for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl Serialize for Property {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.exact {
            Some(json) => json.serialize(serializer),
            None => self.value.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Property {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(de::Error::custom)
    }
}

/// A property's value in the form in which it is compared and grouped.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PropertyValue {
    /// A string itself, a number with all its digits and without an exponent or needless zeros, or anything else as JSON.
    pub text: String,
    /// Set for a number, to the nearest float. Numbers that share one are told apart by `text`.
    pub number: Option<f64>,
    /// Whether it is a string.
    pub is_string: bool,
}

impl PropertyValue {
    /// The comparable form of a value.
    pub fn of(value: &Property) -> Self {
        match value.as_str() {
            Some(text) => Self { text: text.to_owned(), number: None, is_string: true },
            None => {
                let text = value.to_string();
                Self::of_number(&text).unwrap_or(Self { text, number: None, is_string: false })
            }
        }
    }

    pub(super) fn of_number(text: &str) -> Option<Self> {
        Some(Self { text: decimal::plain(text)?, number: text.parse().ok(), is_string: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_at_any_depth() {
        for (given, kept) in [
            ("19.90", "19.90"),
            ("179000000000000000001", "179000000000000000001"),
            (
                r#"{"b": [1.50, 0.10000000000000000001], "a": "\u00e9"}"#,
                r#"{"a":"é","b":[1.5,0.10000000000000000001]}"#,
            ),
        ] {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Property>(given).unwrap()).unwrap(), kept);
        }
        assert_eq!(Property::of(&u128::MAX).unwrap().to_string(), u128::MAX.to_string());
    }

    #[test]
    fn a_property_compares_with_what_a_json_value_does() {
        assert_eq!(Property::of(&"acme").unwrap(), "acme");
        assert_eq!(Property::of(&5).unwrap(), 5);
        assert_eq!(Property::of(&[true]).unwrap(), serde_json::json!([true]));
    }
}
