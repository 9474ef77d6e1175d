//! Comparisons on properties: `--where total>100`.

use std::{borrow::Cow, fmt, str::FromStr};

use super::{
    Error, PropertyValue, Result,
    blank::{is_blank, trimmed},
    decimal,
    limits::{self, quoted},
};

/// Each opening quotation mark with its closing one.
const QUOTES: [(char, char); 5] = [('\'', '\''), ('"', '"'), ('`', '`'), ('‘', '’'), ('“', '”')];
/// What signs are made of.
const SIGNS: [char; 6] = ['=', '<', '>', '≠', '≤', '≥'];
/// What other languages put before `=`, as in `~=`.
const MODIFIERS: [char; 4] = ['!', '~', '^', '*'];

/// How a property is compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Comparison {
    /// `=`
    #[strum(to_string = "=", serialize = "==")]
    Equal,
    /// `!=`: the property is there, with another value.
    #[strum(to_string = "!=", serialize = "<>", serialize = "≠")]
    NotEqual,
    /// `<`
    #[strum(to_string = "<")]
    Less,
    /// `<=`
    #[strum(to_string = "<=", serialize = "≤")]
    AtMost,
    /// `>`
    #[strum(to_string = ">")]
    Greater,
    /// `>=`
    #[strum(to_string = ">=", serialize = "≥")]
    AtLeast,
}

impl Comparison {
    /// Whether it is one of `<`, `<=`, `>` and `>=`.
    pub fn is_order(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}

/// A test on one property.
///
/// A value is equal to a number with the same value, and to any other property with the same text. In an order, a
/// number is compared with numbers only, and text with the text of the other properties, byte by byte.
#[derive(Debug, Clone, PartialEq)]
pub struct Condition {
    /// The property's name, taken literally.
    pub name: String,
    /// The test.
    pub comparison: Comparison,
    /// The value, without the quotes that it was typed in.
    pub value: String,
}

impl Condition {
    /// The value, if it reads as a number.
    pub fn number(&self) -> Option<PropertyValue> {
        PropertyValue::of_number(&self.value)
    }

    /// Whether the text is meant as a test, even if it has a mistake.
    pub fn has_sign(text: &str) -> bool {
        text.contains(SIGNS)
    }

    /// An error is the rest of a sentence about the text.
    fn read(text: &str) -> Result<Self, &'static str> {
        let (name, rest) = match unquote(text)? {
            Some(split) => split,
            None => {
                let before_sign = text.split(SIGNS).next().unwrap_or_default();
                let name = before_sign.trim_end_matches(|c| is_blank(c) || MODIFIERS.contains(&c));
                (name.to_owned(), &text[name.len()..])
            }
        };
        let rest = trimmed(rest);
        let value = rest.trim_start_matches(|c| SIGNS.contains(&c) || MODIFIERS.contains(&c));
        let sign = &rest[..rest.len() - value.len()];
        let comparison = sign.parse().map_err(|_| "is not NAME=VALUE (or !=, <, <=, >, >=)")?;
        let value = trimmed(value);
        let value = match unquote(value)? {
            Some((value, "")) => value,
            Some(_) => return Err("goes on after its quotes; give each test by itself"),
            None => doubt_about(comparison, value).map_or_else(|| Ok(value.to_owned()), Err)?,
        };
        // An unset variable may stand between the quotes too, and nearly everything differs from nothing.
        if value.is_empty() && comparison != Comparison::Equal {
            return Err("has an empty value, which can only be tested with =");
        }
        Ok(Self { name, comparison, value })
    }
}

/// If the text begins with a quotation mark: what is quoted, and what follows. A doubled mark stands for itself.
fn unquote(text: &str) -> Result<Option<(String, &str)>, &'static str> {
    let Some((mut rest, close)) = QUOTES.iter().find_map(|&(open, close)| Some((text.strip_prefix(open)?, close)))
    else {
        return Ok(None);
    };
    let mut content = String::new();
    loop {
        let (part, after) = rest.split_once(close).ok_or("has a quote that is not closed")?;
        content.push_str(part);
        let Some(more) = after.strip_prefix(close) else { return Ok(Some((content, after))) };
        content.push(close);
        rest = more;
    }
}

/// Why a value without quotes may not be meant literally.
fn doubt_about(comparison: Comparison, value: &str) -> Option<&'static str> {
    let lower = value.to_lowercase();
    let second_test = value.rsplit_once('=').is_some_and(|(before, _)| before.contains([' ', ',', ';', '&', '|']));
    let is_pattern = value.contains([',', '|', '*']) || lower.contains(" or ") || lower.contains(" and ");
    let bare: String = value.replace('−', "-").chars().filter(|&c| !is_blank(c) && !",_'$€£¥%".contains(c)).collect();
    let is_formatted_number = decimal::plain(value).is_none() && decimal::plain(&bare).is_some();
    if value.is_empty() {
        Some("has an empty value; write NAME='' for the empty string")
    } else if value.starts_with('=') || value.contains(&SIGNS[1..]) || second_test {
        Some("has a second sign; give each test by itself, or put the value in quotes")
    } else if is_formatted_number && (comparison != Comparison::Equal || value.contains(',')) {
        Some("is ambiguous: write a number as in 1234.5, or put text in quotes")
    } else if is_pattern && comparison == Comparison::NotEqual {
        Some("is ambiguous: there are no lists or patterns, so give a test for each value, or put the value in quotes")
    } else if matches!(&*lower, "true" | "false") && lower != value {
        Some("is ambiguous: write true or false in lower case, or put text in quotes")
    } else if lower == "null" && comparison == Comparison::Equal {
        Some("cannot find instances without the property; for the text, put it in quotes")
    } else {
        None
    }
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let condition =
            Self::read(trimmed(text)).map_err(|problem| Error::invalid(format!("{} {problem}", quoted(text))))?;
        limits::check_name("the property's name", &condition.name)?;
        limits::check_text("the value", &condition.value, limits::PROPERTY_BYTES)?;
        Ok(condition)
    }
}

/// With quotes wherever it would not read back without them.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, comparison, value } = self;
        let name_is_plain = Self::read(trimmed(&format!("{name}=x"))).is_ok_and(|read| read.name == *name);
        let value_is_plain = Self::read(&format!("x{comparison}{value}"))
            .is_ok_and(|read| read.comparison == *comparison && read.value == *value);
        write!(f, "{}{comparison}{}", quoted_unless(name_is_plain, name), quoted_unless(value_is_plain, value))
    }
}

fn quoted_unless(is_plain: bool, text: &str) -> Cow<'_, str> {
    let mark = if text.matches('\'').count() > text.matches('"').count() { "\"" } else { "'" };
    if is_plain { text.into() } else { format!("{mark}{}{mark}", text.replace(mark, &mark.repeat(2))).into() }
}

#[cfg(test)]
mod tests {
    use super::{Comparison::*, *};

    #[test]
    fn a_test_is_read_as_people_type_it() {
        for (typed, name, comparison, value) in [
            ("a.b=c=d", "a.b", Equal, "c=d"),
            ("total >= 10", "total", AtLeast, "10"),
            (" total> 100\r", "total", Greater, "100"),
            ("total ==100", "total", Equal, "100"),
            ("total<>50", "total", NotEqual, "50"),
            ("total ≤ 5", "total", AtMost, "5"),
            ("region != 'north'", "region", NotEqual, "north"),
            ("\"a<b\" = “x, y”", "a<b", Equal, "x, y"),
            ("who='O''Brien '", "who", Equal, "O'Brien "),
            ("who=O'Brien, Pat", "who", Equal, "O'Brien, Pat"),
            ("né<é", "né", Less, "é"),
            ("day>2027-03-01 09:00", "day", Greater, "2027-03-01 09:00"),
            ("empty=''", "empty", Equal, ""),
        ] {
            let meant = Condition { name: name.into(), comparison, value: value.into() };
            assert_eq!((typed.parse(), meant.to_string().parse()), (Ok(meant.clone()), Ok(meant)), "{typed}");
        }
    }

    #[test]
    fn a_test_that_may_mean_something_else_is_refused() {
        for (cause, mistakes) in [
            ("empty value", &["a!=", "a=", "a> ", "a!=''", "a>=\"\"", "a!=\u{200b}"][..]),
            ("is not NAME=VALUE", &["a", "a=>1", "a=<1", "a!==1", "a=!1", "a=~x", "a~=x", "a! =1", "'a=1'"]),
            ("second sign", &["a> =1", "1<a<5", "a=1 and b=2", "a!=1,b!=2", "a=1&b=2"]),
            ("quote", &["a!='x", "a!='x' and b='y'", "a!=True", "a=null"]),
            ("ambiguous", &["a>1,000", "a=1,5", "a<$5", "a>1 000", "a!=x,y", "a!=x*", "a!=x or y"]),
        ] {
            for typed in mistakes {
                assert!(typed.parse::<Condition>().unwrap_err().message.contains(cause), "{typed}");
            }
        }
    }
}
