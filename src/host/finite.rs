//! Finds the NaN or infinity in a value, which serde_json would write as null without a word.

use serde::{Serialize, Serializer, ser};
use serde_json::{Error, Result};

pub(super) fn check(value: &(impl Serialize + ?Sized)) -> Result<()> {
    value.serialize(Finite)
}

use crate::model::Json;

/// Serializes a value, unless JSON cannot hold it.
pub(super) fn to_json(value: &impl Serialize) -> crate::model::Result<Json> {
    let json = Json::of(value)?;
    // serde_json writes NaN and infinity as null, so a text without one needs no second look.
    if json.text().contains("null") {
        check(value).map_err(|error| crate::model::Error::invalid(format!("cannot be written as JSON: {error}")))?;
    }
    Ok(json)
}

/// Looks at every number and writes nothing.
struct Finite;

/// Methods that have no number to look at.
macro_rules! pass {
    ($($method:ident($($parameter:ty),*) -> $result:ty = $value:expr;)+) => {$(
        fn $method(self, $(_: $parameter),*) -> Result<$result> {
            Ok($value)
        }
    )+};
    ($($method:ident($($parameter:ty),*)),+) => {
        pass!($($method($($parameter),*) -> () = ();)+);
    };
}

/// Methods whose last parameter is a value to look into.
macro_rules! descend {
    ($receiver:ty: $($method:ident($($parameter:ty),*)),+) => {$(
        fn $method<T: Serialize + ?Sized>(self: $receiver, $(_: $parameter,)* value: &T) -> Result<()> {
            check(value)
        }
    )+};
}

impl Serializer for Finite {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, number: f32) -> Result<()> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<()> {
        if number.is_finite() { Ok(()) } else { Err(ser::Error::custom(format!("it holds the number {number}"))) }
    }

    pass! {
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128),
        serialize_bool(bool), serialize_char(char), serialize_str(&str), serialize_bytes(&[u8]), serialize_none(),
        serialize_unit(), serialize_unit_struct(&'static str), serialize_unit_variant(&'static str, u32, &'static str)
    }

    pass! {
        serialize_seq(Option<usize>) -> Self = Self;
        serialize_tuple(usize) -> Self = Self;
        serialize_tuple_struct(&'static str, usize) -> Self = Self;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self = Self;
        serialize_map(Option<usize>) -> Self = Self;
        serialize_struct(&'static str, usize) -> Self = Self;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self = Self;
    }

    descend! {
        Self: serialize_some(), serialize_newtype_struct(&'static str),
        serialize_newtype_variant(&'static str, u32, &'static str)
    }
}

macro_rules! containers {
    ($($name:ident { $($methods:tt)+ })+) => {$(
        impl ser::$name for Finite {
            type Ok = ();
            type Error = Error;

            descend!(&mut Self: $($methods)+);
            pass!(end());
        }
    )+};
}

containers! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}
