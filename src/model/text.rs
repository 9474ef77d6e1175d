//! Other people's text, cut to a size that can be stored or shown.

use serde::{Deserializer, de};

/// The longest name or key.
pub const NAME_BYTES: usize = 512;
/// The longest reason. Messages of errors are cut to the same length.
pub const REASON_BYTES: usize = 4096;

/// For text that must be kept whatever it holds.
pub(crate) fn storable(text: &str, limit: usize) -> String {
    let cut = |text: &str| text[..text.floor_char_boundary(limit)].to_owned();
    cut(&cut(text).replace('\0', "\u{fffd}"))
}

/// Somebody's input, short and escaped, for a message about it.
pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(80)];
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

/// Reads a string that may be ill-formed, as when a host cuts an error's text in the middle of a surrogate pair. Null is empty.
pub(crate) fn any_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    struct AnyText;

    impl<'de> de::Visitor<'de> for AnyText {
        type Value = String;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_none<E>(self) -> Result<String, E> {
            Ok(String::new())
        }

        fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
            deserializer.deserialize_bytes(self)
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    deserializer.deserialize_option(AnyText)
}
