//! A statement's text, and its named parameters.

use std::fmt::Write;

/// A statement for each database. SQLite's may be a script, whose rows are those of all its statements.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(all(feature = "postgres", feature = "sqlite")), expect(dead_code))]
pub struct Sql<'a> {
    pub postgres: &'a str,
    pub sqlite: &'a str,
}

impl<'a> From<&'a str> for Sql<'a> {
    fn from(both: &'a str) -> Self {
        Self { postgres: both, sqlite: both }
    }
}

impl<'a> From<&'a String> for Sql<'a> {
    fn from(both: &'a String) -> Self {
        both.as_str().into()
    }
}

/// Turns each `:name` into the `$1`, `$2`, … that sqlx binds, and lists the names in that order.
pub fn number_parameters(statement: &str) -> (String, Vec<&str>) {
    let (mut text, mut names, mut rest) = (String::with_capacity(statement.len()), Vec::new(), statement);
    while let Some(start) = rest.find([':', '\'', '-']) {
        text.push_str(&rest[..start]);
        rest = &rest[start..];
        let through = |end: char| rest[1..].find(end).map_or(rest.len(), |at| at + 2);
        let literal = match rest.as_bytes() {
            [b'\'', ..] => through('\''),
            [b'-', b'-', ..] => through('\n'),
            [b':', b':', ..] => 2,
            [b':', b'a'..=b'z', ..] => 0,
            _ => 1,
        };
        if literal > 0 {
            text.push_str(&rest[..literal]);
            rest = &rest[literal..];
            continue;
        }
        let length = rest[1..].find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len() - 1);
        let name = &rest[1..=length];
        let place = names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        });
        let _infallible = write!(text, "${}", place + 1);
        rest = &rest[1 + length..];
    }
    (text + rest, names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_parameters_are_numbered() {
        let (text, names) = number_parameters("SELECT :a_1::text, ':b' -- it's :c\n, :d - :a_1 -:d");
        assert_eq!((&*text, names), ("SELECT $1::text, ':b' -- it's :c\n, $2 - $1 -$2", vec!["a_1", "d"]));
    }
}
