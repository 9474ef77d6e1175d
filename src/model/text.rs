//! Other people's text, cut to a size that can be stored or shown.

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
