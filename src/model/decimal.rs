//! Numbers of any length, in a spelling that makes equal numbers equal texts.

use super::limits::PROPERTY_BYTES;

/// The number without an exponent, a plus sign or needless zeros, as Rust prints a float: `+01.50e1` is `15`.
///
/// `None` for what is not a number, is beyond the range of a float, or would be longer than a property.
pub(super) fn plain(text: &str) -> Option<String> {
    text.parse().ok().filter(|number: &f64| number.is_finite())?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.trim_start_matches(['-', '+']);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let padded = format!("{whole}{fraction}");
    let significant = padded.trim_start_matches('0');
    let digits = significant.trim_end_matches('0');
    if digits.is_empty() {
        return Some("0".to_owned());
    }
    let point = significant.len() as i64 - fraction.len() as i64 + i64::from(exponent.parse::<i32>().ok()?);
    let places = usize::try_from(point.abs()).ok().filter(|places| *places <= PROPERTY_BYTES)?;
    let plain = if point <= 0 {
        format!("{sign}0.{}{digits}", "0".repeat(places))
    } else if places >= digits.len() {
        format!("{sign}{digits}{}", "0".repeat(places - digits.len()))
    } else {
        format!("{sign}{}.{}", &digits[..places], &digits[places..])
    };
    (plain.len() <= PROPERTY_BYTES).then_some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_one_spelling() {
        for (typed, meant) in [
            ("+01.50e1", "15"),
            ("100.0", "100"),
            ("-0.0", "0"),
            ("-.05", "-0.05"),
            ("5.", "5"),
            ("1200E-3", "1.2"),
            ("0.100000000000000000000001", "0.100000000000000000000001"),
        ] {
            assert_eq!(plain(typed).unwrap(), meant);
        }
        for float in [1e21, 5e-324, f64::MAX, -0.1] {
            assert_eq!(plain(&format!("{float:e}")).unwrap(), float.to_string());
        }
        for typed in ["", "inf", "NaN", "1e400", "1e-99999", "1,5"] {
            assert_eq!(plain(typed), None, "{typed}");
        }
    }
}
