//! Exact comparison of numbers in SQL, on the row `p` of `properties`.

use super::db::Params;
use crate::model::{Comparison, PropertyValue};

/// How far a stored float may be from its number. SQLite reads it from text, and not always to the last bit.
const RELATIVE_SLACK: f64 = 1e-9;
const ABSOLUTE_SLACK: f64 = 1e-300;

/// Whether the property is a number on the given side of `bound`.
///
/// The float only narrows the search. Two numbers of one sign have no exponent or needless zeros, so the length of
/// their whole parts, and then their texts, put them in order.
pub(super) fn number_order(sign: Comparison, bound: PropertyValue, params: &mut Params<'_>) -> String {
    let wants_greater = matches!(sign, Comparison::Greater | Comparison::AtLeast);
    let float = bound.number.unwrap_or_default();
    let slack = float.abs() * RELATIVE_SLACK + ABSOLUTE_SLACK;
    let roughly = match wants_greater {
        true => format!("p.number >= {}", params.placeholder((float - slack).max(f64::MIN))),
        false => format!("p.number <= {}", params.placeholder((float + slack).min(f64::MAX))),
    };
    let is_negative = bound.text.starts_with('-');
    let point = bound.text.find('.').unwrap_or(bound.text.len());
    let own = "(length(p.value) - length(ltrim(p.value, '-0123456789')), p.value)";
    let asked = format!("({}, {})", params.placeholder(point), params.placeholder(bound.text));
    // A minus sorts before every digit.
    let (same_sign, in_order) = match is_negative {
        true => ("p.value < '0'", format!("{asked} {sign} {own}")),
        false => ("p.value >= '0'", format!("{own} {sign} {asked}")),
    };
    let other_sign_passes = wants_greater == is_negative;
    format!("{roughly} AND CASE WHEN {same_sign} THEN {in_order} ELSE {other_sign_passes} END")
}
