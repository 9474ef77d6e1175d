//! How large things may be, and the checks that refuse the rest.

pub(crate) use super::text::quoted;
#[cfg(feature = "cli")]
pub(crate) use super::text::storable;
pub use super::text::{NAME_BYTES, REASON_BYTES};
use super::{Code, Error, Json, Result};

/// The largest state, and the largest remembered reply.
pub const STATE_BYTES: usize = 16 << 20;
/// Levels of arrays and objects in a state, a reply or a property's value. With an answer of the API around it, that is
/// still below the 128 levels that serde_json reads.
pub const NESTING: usize = 100;
/// The most keys, properties, timers or `waiting_for` entries of one instance.
pub const ENTRIES: usize = 100;
/// The longest property value, as JSON. Name and value must fit one index entry together.
pub const PROPERTY_BYTES: usize = 2048;
/// The largest posted message, and the largest result.
pub const MESSAGE_BYTES: usize = 1 << 20;
/// The longest jq program.
pub const PROGRAM_BYTES: usize = 16 << 10;
/// The most posts in one commit, a step's children included. Their messages have [`STATE_BYTES`] together.
pub const POSTS: usize = 20_000;
/// With this many messages in line at an instance, further posts to it are refused. Those of steps are not.
pub const WAITING_POSTS: u64 = 1_000_000;
/// How many message ids an instance remembers, with their replies, however old they are.
pub const REPLIES: usize = 32;
/// An imported instance without its state and replies. One at every limit takes 2.5 MiB if each character is escaped.
pub const IMPORT_FIELD_BYTES: usize = 3 << 20;
/// A whole imported instance.
pub const IMPORT_BYTES: usize = (1 + REPLIES) * STATE_BYTES + IMPORT_FIELD_BYTES;

pub(crate) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::new(Code::TooLarge, format!("{what} has {bytes} bytes; the limit is {limit}")));
    }
    Ok(())
}

/// For a state or a reply.
pub(crate) fn check_json(what: &str, json: &Json) -> Result<()> {
    check_size(what, json.text().len(), STATE_BYTES)?;
    check_nesting(what, json.text().as_bytes(), NESTING)
}

/// For a posted message or a result. The news of a child's end holds its result, and so has one level more.
pub(crate) fn check_message(what: &str, json: &Json) -> Result<()> {
    check_size(what, json.text().len(), MESSAGE_BYTES)?;
    check_nesting(what, json.text().as_bytes(), NESTING - 1)
}

/// Reads a list, and stops at the first item past [`POSTS`].
pub(crate) fn few_enough<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    struct Items<T>(Vec<T>);

    impl<'de, T: serde::Deserialize<'de>> serde::de::Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<Vec<T>, E> {
            Ok(self.0)
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                if self.0.len() == POSTS {
                    return Err(serde::de::Error::custom(format_args!("the list is over the limit of {POSTS} items")));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }

    deserializer.deserialize_any(Items(Vec::new()))
}

/// serde_json limits the depth of what it parses, but not of what it writes or keeps as text.
pub(crate) fn check_nesting(what: &str, json: &[u8], limit: usize) -> Result<()> {
    // Most values have too few brackets to be too deep, and counting is much faster than following strings.
    if json.len() <= limit || json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() <= limit {
        return Ok(());
    }
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string && depth == limit => {
                return Err(Error::new(Code::TooLarge, format!("{what} is nested over {limit} levels deep")));
            }
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn check_count(what: &str, count: usize) -> Result<()> {
    if count > ENTRIES {
        return Err(Error::new(Code::TooLarge, format!("there are {count} {what}; the limit is {ENTRIES}")));
    }
    Ok(())
}

/// PostgreSQL cannot hold a NUL in text, so no store takes one.
pub(crate) fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    check_size(what, text.len(), limit)?;
    if text.contains('\0') {
        return Err(Error::invalid(format!("{what} contains a NUL character")));
    }
    Ok(())
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid(format!("{what} is empty")));
    }
    check_text(what, name, NAME_BYTES)
}

pub(crate) fn check_reason(reason: Option<&str>) -> Result<()> {
    reason.map_or(Ok(()), |reason| check_text("the reason", reason, REASON_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_too_deep(json: &[u8]) -> bool {
        check_nesting("it", json, NESTING).is_err()
    }

    #[test]
    fn only_brackets_outside_strings_count_as_nesting() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(!is_too_deep(nested(NESTING).repeat(3).as_bytes()));
        assert!(is_too_deep(nested(NESTING + 1).as_bytes()));
        assert!(!is_too_deep(format!(r#"["\"{}"]"#, nested(500)).as_bytes()));
        assert!(is_too_deep(format!(r#"["\\", {}]"#, nested(500)).as_bytes()));
    }
}
