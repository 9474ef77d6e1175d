//! The moments that a cron expression means in a time zone.

use std::time::Duration;

use chrono::{SubsecRound, TimeZone};
use chrono_tz::{GapInfo, TZ_VARIANTS, Tz};
use croner::Cron;

use super::{
    Error, Result, Timestamp,
    blank::trimmed,
    limits::{check_name, quoted},
};
use crate::suggest::did_you_mean;

/// A cron expression with its time zone.
#[derive(Debug, Clone)]
pub struct Ticks {
    cron: Cron,
    zone: Tz,
}

impl Ticks {
    /// Reads five fields, six with seconds first, or a name such as `@daily`; and a zone such as `Europe/Berlin`.
    pub fn parse(cron: &str, zone: &str) -> Result<Self> {
        check_name("the cron expression", cron)?;
        let fields = trimmed(cron).trim_matches(['"', '\'']).split_whitespace().collect::<Vec<_>>().join(" ");
        let wrong = |error| Error::invalid(format!("{} is not a cron expression: {error}", quoted(cron)));
        let zone = Tz::from_str_insensitive(trimmed(zone)).map_err(|_| {
            let hint = did_you_mean(zone, TZ_VARIANTS.iter().map(|known| known.name()));
            let hint = if hint.is_empty() { "; use a name such as Europe/Berlin".to_owned() } else { hint };
            Error::invalid(format!("unknown time zone {}{hint}", quoted(zone)))
        })?;
        Ok(Self { cron: fields.parse().map_err(wrong)?, zone })
    }

    /// The ticks after `time`, in order.
    ///
    /// A local time that does not exist fires at the end of the gap, and one that occurs twice fires the first time.
    pub fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let mut last = time;
        let local = self.cron.iter_after(time.trunc_subsecs(0).with_timezone(&self.zone).naive_local());
        let moments = local.map_while(|local| {
            self.zone.from_local_datetime(&local).earliest().or_else(|| GapInfo::new(&local, &self.zone)?.end)
        });
        moments.map(|moment| moment.to_utc()).filter(move |&moment| {
            moment > last && {
                last = moment;
                true
            }
        })
    }

    /// The last tick up to `now`, given that `first` is one. It looks back from `now`, so long downtime costs nothing.
    pub(super) fn latest(&self, first: Timestamp, now: Timestamp) -> Timestamp {
        let starts =
            (0..40).map_while(|power| Some(now - Duration::from_secs(1 << power)).filter(|start| *start > first));
        let last_after = |start| self.after(start).take_while(|tick| *tick <= now).last();
        starts.chain([first]).find_map(last_after).unwrap_or(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    fn in_berlin(cron: &str, after: &str, count: usize) -> Vec<String> {
        let ticks = Ticks::parse(cron, "europe/berlin").unwrap();
        ticks.after(at(after)).take(count).map(|tick| tick.format("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_local_time_that_does_not_exist_fires_once_at_the_end_of_the_gap() {
        assert_eq!(in_berlin("30 2 * * *", "2027-03-27T00:00:00Z", 3), ["27 01:30", "28 01:00", "29 00:30"]);
        assert_eq!(in_berlin("*/20 * * * *", "2027-03-28T00:30:00Z", 3), ["28 00:40", "28 01:00", "28 01:20"]);
    }

    #[test]
    fn a_local_time_that_occurs_twice_fires_the_first_time() {
        assert_eq!(in_berlin("30 2 * * *", "2027-10-30T12:00:00Z", 2), ["31 00:30", "01 01:30"]);
        assert_eq!(in_berlin("30 2 * * *", "2027-10-31T01:10:00Z", 1), ["01 01:30"]);
    }

    #[test]
    fn the_latest_tick_is_found_after_any_downtime() {
        let (first, now) = (at("2020-01-01T00:00:00Z"), at("2027-06-15T10:00:00.5Z"));
        for (cron, latest) in [("* * * * * *", "2027-06-15T10:00:00Z"), ("0 0 1 1 *", "2027-01-01T00:00:00Z")] {
            assert_eq!(Ticks::parse(cron, "UTC").unwrap().latest(first, now), at(latest));
        }
    }
}
