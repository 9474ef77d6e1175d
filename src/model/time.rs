//! Times as people type them, and as timers name them.

use std::{str::FromStr, time::Duration};

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, SubsecRound, TimeDelta, Utc};
use serde::Deserialize;

use super::{Error, Result, limits::quoted};

/// A moment, in UTC. Stores keep it to the microsecond.
pub type Timestamp = DateTime<Utc>;

/// Reads a time, a date, or an age such as `7d` counted back from `now`. Without an offset, a time is in UTC.
pub fn parse_past(text: &str, now: Timestamp) -> Result<Timestamp> {
    let text = text.trim().trim_matches(['"', '\'']);
    let age = match text.to_lowercase().as_str() {
        "now" => Some(Duration::ZERO),
        "today" => return Ok(now.date_naive().and_time(NaiveTime::MIN).and_utc()),
        _ => parse_duration(text.trim_end_matches("ago").trim_start_matches('-')),
    };
    match age {
        Some(age) => in_range(TimeDelta::from_std(age).ok().and_then(|age| now.checked_sub_signed(age))),
        None => parse_moment(text),
    }
}

/// Reads `90s` or `1h 30m`. The terms are added here, since humantime panics if its own sum is exactly too large.
pub(crate) fn parse_duration(mut text: &str) -> Option<Duration> {
    check_units(text).ok()?;
    let mut sum = Duration::ZERO;
    loop {
        let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
        let end = text[unit..].find(|c: char| c.is_ascii_digit()).map_or(text.len(), |length| unit + length);
        sum = sum.checked_add(humantime::parse_duration(&text[..end]).ok()?)?;
        text = &text[end..];
        match text.trim_end() {
            "" => return Some(sum),
            // Alone, it is the one number that needs no unit.
            "0" => return None,
            _ => {}
        }
    }
}

/// Refuses what humantime would guess at: it takes `30M` for months, and `1 30m` for 130 minutes.
pub(crate) fn check_units(text: &str) -> Result<()> {
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    let words: Vec<_> = text.split_whitespace().collect();
    let splits_a_number = words.windows(2).any(|pair| pair[0].ends_with(is_numeral) && pair[1].starts_with(is_numeral));
    let advice = if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        "write m for minutes, or months in full"
    } else if splits_a_number && !text.contains([':', '-']) {
        "give each number a unit, as in 1h 30m"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{} is ambiguous: {advice}", quoted(text))))
}

fn parse_moment(text: &str) -> Result<Timestamp> {
    check_units(text)?;
    let mut plain = text.to_uppercase().replace('/', "-");
    for zone in ["UTC", "GMT", "Z"] {
        plain = plain.trim_end_matches(zone).trim_end().to_owned();
    }
    let plain = plain.replacen('T', " ", 1);
    // `%Y` would take the 01 of 01/02/24 for a year.
    let year_first = plain.find('-') == Some(4);
    let times = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"].into_iter().find_map(|format| {
        let with_offset = DateTime::parse_from_str(&plain, &format!("{format} %#z")).map(|time| time.to_utc());
        with_offset.or_else(|_| NaiveDateTime::parse_from_str(&plain, format).map(|time| time.and_utc())).ok()
    });
    let date =
        || NaiveDate::parse_from_str(&plain, "%Y-%m-%d").ok().map(|date| date.and_time(NaiveTime::MIN).and_utc());
    match times.or_else(date) {
        Some(time) if year_first => in_range(Some(time)),
        _ if !year_first && plain.matches(['-', '.']).count() >= 2 => Err(Error::invalid(format!(
            "{} is ambiguous: write a date with the year first, as in 2027-03-01",
            quoted(text)
        ))),
        _ => Err(Error::invalid(format!(
            "{} is not a time (2027-03-01T09:00:00Z), a date (2027-03-01) or a duration (90s, 15m, 7d)",
            quoted(text)
        ))),
    }
}

/// Keeps to what RFC 3339 can write and a store can hold.
pub(super) fn in_range(time: Option<Timestamp>) -> Result<Timestamp> {
    // The year is checked last, since a leap second may carry into the next.
    time.and_then(|time| DateTime::from_timestamp_micros(time.trunc_subsecs(6).timestamp_micros()))
        .filter(|time| (1..=9999).contains(&time.year()))
        .ok_or_else(|| Error::invalid("the time is outside the years 1 to 9999"))
}

/// When a timer is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum When {
    /// At this moment.
    At(Timestamp),
    /// This long from now, by the store's clock.
    After(Duration),
}

impl When {
    /// The moment meant, given the store's time.
    pub fn resolve(self, now: Timestamp) -> Result<Timestamp> {
        in_range(match self {
            Self::At(time) => Some(time),
            Self::After(delay) => TimeDelta::from_std(delay).ok().and_then(|delay| now.checked_add_signed(delay)),
        })
    }
}

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<Timestamp> for When {
    fn from(time: Timestamp) -> Self {
        Self::At(time)
    }
}

impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_duration(text).map_or_else(|| parse_moment(text.trim()).map(Self::At), |delay| Ok(Self::After(delay)))
    }
}

impl TryFrom<String> for When {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// A duration that is written as `30s` or `2h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const LONGEST: Duration = Duration::from_hours(100 * 366 * 24);
        check_units(text)?;
        let span = parse_duration(text).filter(|span| *span <= LONGEST).map(Self);
        span.ok_or_else(|| Error::invalid(format!("{} is not a duration such as \"30s\"", quoted(text))))
    }
}

impl TryFrom<String> for Span {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn times_are_accepted_as_people_type_and_paste_them() {
        let now = at("2027-03-08T12:00:00Z");
        for (typed, meant) in [
            ("2027-03-01T09:00:00Z", "2027-03-01T09:00:00Z"),
            ("2027-03-01t09:00:00.25z", "2027-03-01T09:00:00.25Z"),
            ("2027-03-01 10:00:00+01", "2027-03-01T09:00:00Z"),
            ("2027-03-01 04:00:00 -0500", "2027-03-01T09:00:00Z"),
            ("2027-03-01T14:30+05:30", "2027-03-01T09:00:00Z"),
            ("\"2027-03-01 09:00 UTC\"", "2027-03-01T09:00:00Z"),
            ("2027/3/1", "2027-03-01T00:00:00Z"),
            ("7d", "2027-03-01T12:00:00Z"),
            ("2 hours ago", "2027-03-08T10:00:00Z"),
            ("today", "2027-03-08T00:00:00Z"),
        ] {
            assert_eq!(parse_past(typed, now), Ok(at(meant)), "{typed}");
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_terms_unless_that_is_too_large() {
        for (typed, millis) in [("0", 0), ("1h30m", 5_400_000), (" 1.5 s 20ms ", 1520), ("2 days 1s", 172_801_000)] {
            assert_eq!(parse_duration(typed), Some(Duration::from_millis(millis)), "{typed}");
        }
        for typed in ["", "5", "1h 30", "1s 0", "1s-2s", "18446744073709551615s 1000ms"] {
            assert_eq!(parse_duration(typed), None, "{typed}");
        }
    }

    #[test]
    fn a_duration_that_could_mean_two_lengths_is_refused() {
        for typed in ["30M", "1h 30 M", "1 30m"] {
            assert!(typed.parse::<When>().unwrap_err().message.contains("ambiguous"), "{typed}");
            assert!(parse_past(typed, Utc::now()).unwrap_err().message.contains("ambiguous"), "{typed}");
        }
        assert!(parse_duration("6 months") > parse_duration("180d"));
    }

    #[test]
    fn a_date_that_could_mean_two_days_is_refused() {
        for typed in ["01/02/2027", "1.2.2027", "01-02-27"] {
            assert!(parse_past(typed, Utc::now()).unwrap_err().message.contains("ambiguous"), "{typed}");
        }
    }
}
