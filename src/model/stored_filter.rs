//! The filters of bulk actions that release 0.1 recorded. It knew no quotes, and took blank values literally.

use super::{Condition, Error, Filter, Result, Timestamp, VirtualPath, blank::visible_name, limits::quoted};

/// Up to this many digits, numbers are in the same order as their floats.
const FLOAT_DIGITS: usize = 15;

impl Filter {
    /// Reads the pairs of release 0.1, and says whether they still select what they selected then.
    pub(crate) fn read_literal(pairs: &[(String, String)]) -> Result<(Self, bool)> {
        let (mut filter, mut unchanged) = (Self::default(), true);
        for (name, value) in pairs {
            match name.as_str() {
                "where" => filter.conditions.push(literal_condition(value)?),
                "site" => {
                    filter.site = Some(value.clone());
                    unchanged &= visible_name(value) == *value;
                }
                _ => filter.set(name, value, Timestamp::UNIX_EPOCH)?,
            }
            if name == "path" {
                unchanged &= filter.path.as_ref().map(VirtualPath::as_str) == Some(value);
            }
        }
        unchanged &= !filter.conditions.iter().any(was_rounded);
        Ok((filter, unchanged))
    }
}

fn literal_condition(text: &str) -> Result<Condition> {
    let malformed = || Error::invalid(format!("{} is not a condition", quoted(text)));
    let mut start = text.find(['=', '<', '>']).ok_or_else(malformed)?;
    if text[..=start].ends_with("!=") {
        start -= 1;
    }
    let (name, rest) = text.split_at(start);
    let (sign, value) = rest.split_at(if rest[1..].starts_with('=') { 2 } else { 1 });
    let spaced = name.ends_with(' ') && value.starts_with(' ');
    let (name, value) = if spaced { (name.trim_end(), value.trim_start()) } else { (name, value) };
    Ok(Condition { name: name.to_owned(), comparison: sign.parse().map_err(|_| malformed())?, value: value.to_owned() })
}

/// Only whole numbers of 64 bits were exact, and only in `=` and `!=`.
fn was_rounded(condition: &Condition) -> bool {
    let is_whole = condition.value.parse::<i64>().is_ok() || condition.value.parse::<u64>().is_ok();
    let is_long = |text: &str| text.trim_start_matches(['-', '0', '.']).replace('.', "").len() > FLOAT_DIGITS;
    let was_exact = is_whole && !condition.comparison.is_order();
    !was_exact && condition.number().is_some_and(|number| is_long(&number.text))
}
