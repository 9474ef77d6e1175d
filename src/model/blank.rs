//! White space and the invisible characters that come along when a name is pasted.

/// The soft hyphen, spaces of no width, marks of direction and the byte order mark.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || is_invisible(c)
}

pub(super) fn trimmed(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// The name as it looks: without space around it or invisible characters in it, and with ordinary spaces.
pub(crate) fn visible_name(name: &str) -> String {
    trimmed(name).chars().filter(|&c| !is_invisible(c)).map(|c| if c == '\u{a0}' { ' ' } else { c }).collect()
}
