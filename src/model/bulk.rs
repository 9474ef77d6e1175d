//! An action on every instance that matches a filter. It is recorded in the store, so anybody can carry it on.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    BulkId, Error, Filter, InstanceId, Repaired, Request, Result, Timestamp, check_units, limits::quoted,
    parse_duration,
};

/// How many instances a second an action takes up, across the farm.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Rate(f64);

impl Rate {
    /// Instances per second.
    pub fn per_second(self) -> f64 {
        self.0
    }

    /// How many instances to take up at a time, and how long to pause after them.
    pub fn pace(self) -> (usize, Duration) {
        let chunk = (self.0 / 10.0).ceil().min(1000.0);
        (chunk as usize, Duration::from_secs_f64(chunk / self.0))
    }
}

impl TryFrom<f64> for Rate {
    type Error = Error;

    fn try_from(per_second: f64) -> Result<Self> {
        if (1.0 / 86_400.0..=1e9).contains(&per_second) {
            return Ok(Self(per_second));
        }
        Err(Error::invalid("a rate must be between one a day and a billion a second"))
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        check_units(text)?;
        let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
        match (count.trim().parse::<f64>(), parse_duration(&format!("1{}", unit.trim()))) {
            (Ok(count), Some(unit)) if unit_is_named(text) => (count / unit.as_secs_f64()).try_into(),
            _ => Err(Error::invalid(format!("{} is not a rate such as 20/s or 100/m", quoted(text)))),
        }
    }
}

/// `20/5s` would otherwise be read as twenty in fifteen seconds.
fn unit_is_named(text: &str) -> bool {
    text.split_once('/').is_none_or(|(_, unit)| unit.trim().chars().all(char::is_alphabetic))
}

/// In the unit that is shortest to write and reads back as the same rate.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)]
            .map(|(unit, seconds)| format!("{}/{unit}", (self.0 * seconds * 1e6).round() / 1e6));
        match rounded.iter().filter(|text| text.parse() == Ok(*self)).min_by_key(|text| text.len()) {
            Some(text) => f.write_str(text),
            None => write!(f, "{}/s", self.0),
        }
    }
}

/// What to do, to which instances, and how fast.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct NewBulk {
    /// The operation, who asked and why.
    #[serde(flatten)]
    pub request: Request,
    /// The instances. They are taken newest first; those created later are left alone.
    pub filter: Filter,
    /// The most instances to take up.
    pub limit: Option<u64>,
    /// How fast to take them up.
    pub rate: Option<Rate>,
}

impl NewBulk {
    /// Refuses an action without a target: that never means "all".
    pub fn check(&self) -> Result<()> {
        if self.filter.is_empty() {
            return Err(Error::invalid(
                "an action needs instance ids or a filter; for every unfinished instance, filter by status",
            ));
        }
        // A filter that was built in code has not been through the checks on its values.
        Filter::parse(self.filter.to_pairs(), Timestamp::UNIX_EPOCH)?;
        self.request.check()
    }

    /// Checks it, and leaves out of its filter what the operation cannot apply to.
    pub fn narrowed(&self) -> Result<Self> {
        self.check()?;
        Ok(Self { filter: self.request.action.narrow(self.filter.clone()), ..self.clone() })
    }

    /// How many instances to take up at a time, `most` at most, and how long to pause after them.
    pub(crate) fn pace(&self, most: usize) -> (usize, Duration) {
        let Some(rate) = self.rate else { return (most, Duration::ZERO) };
        let chunk = rate.pace().0.min(most);
        (chunk, Duration::from_secs_f64(chunk as f64 / rate.0))
    }

    /// How many instances it takes up, of `matched` that match.
    pub fn total_of(&self, matched: u64) -> u64 {
        self.limit.map_or(matched, |limit| limit.min(matched))
    }
}

/// What an action on a filter would do if it started now.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct BulkPlan {
    /// Always true, to tell a plan from an action that has started.
    pub dry_run: bool,
    /// What was asked for, with the filter narrowed.
    #[serde(flatten)]
    pub asked: NewBulk,
    /// The instances that match.
    pub matched: u64,
    /// Those that it would take up: as many, up to the limit.
    pub total: u64,
    /// For a repair: what it would do to the first ten.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<Rehearsed>,
}

/// What a repair would do to one instance.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum Rehearsed {
    /// It would be made.
    Repaired(Repaired),
    /// It would be refused.
    Refused {
        /// The instance.
        instance: InstanceId,
        /// The error's code.
        code: String,
        /// Why.
        message: String,
    },
}

/// Whether a bulk action goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum BulkState {
    /// It has instances to take up, or commands in the queue.
    Running,
    /// Everything that it asked for has ended.
    Done,
    /// An operator stopped it.
    Stopped,
}

/// A bulk action and its progress. The counts add up to `total`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Bulk {
    /// Its number.
    pub id: BulkId,
    /// What was asked for.
    #[serde(flatten)]
    pub asked: NewBulk,
    /// Whether it goes on.
    pub state: BulkState,
    /// When it began.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub created_at: Timestamp,
    /// The instances that matched at the start; once all have been taken up, how many that was.
    pub total: u64,
    /// Those on which it had its effect.
    pub applied: u64,
    /// Those on which the daemon gave up.
    pub failed: u64,
    /// Those that could not take it: finished, busy with another command, or unfit for the repair.
    pub refused: u64,
    /// Those whose command was withdrawn, replaced or deleted, or that a stop kept it from reaching.
    pub withdrawn: u64,
    /// Those still to take up, or with the command still in the queue.
    pub left: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_shown_in_the_unit_that_suits_it() {
        for text in ["20/s", "2.5/s", "100/m", "1.234/m", "500/h", "1/d", "0.123456789/s"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
        }
        assert!("100/M".parse::<Rate>().unwrap_err().message.contains("ambiguous"));
        assert_eq!("120/m".parse::<Rate>().unwrap().to_string(), "2/s");
    }
}
