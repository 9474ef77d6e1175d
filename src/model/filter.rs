//! Which instances are meant. The CLI, the API and the dashboard all read filters here.

use chrono::SecondsFormat;
use serde::{Serialize, Serializer};

use super::{
    Condition, Error, InstanceId, Result, Status, Timestamp, VirtualPath,
    blank::{trimmed, visible_name},
    error::unknown_word,
    limits, parse_past,
};

/// Tests that an instance must all pass. The default matches every instance.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter {
    /// Its site, in any letter case.
    pub site: Option<String>,
    /// Its virtual path, however the slashes are written.
    pub path: Option<VirtualPath>,
    /// Its workflow.
    pub workflow: Option<String>,
    /// The version that saved it.
    pub workflow_version: Option<u32>,
    /// Any of these statuses.
    pub status: Vec<Status>,
    /// The machine that last locked it.
    pub machine: Option<String>,
    /// One of its keys.
    pub key: Option<String>,
    /// Something that it waits for.
    pub waiting_for: Option<String>,
    /// The code of its fault.
    pub fault: Option<String>,
    /// A literal part of its reason.
    pub reason_contains: Option<String>,
    /// Tests on its properties.
    pub conditions: Vec<Condition>,
    /// Created before this.
    pub created_before: Option<Timestamp>,
    /// Created at or after this.
    pub created_after: Option<Timestamp>,
    /// Last saved before this.
    pub updated_before: Option<Timestamp>,
    /// Last saved at or after this.
    pub updated_after: Option<Timestamp>,
    /// The daemon gave up on its last command.
    pub failed: bool,
    /// It has a command in the queue.
    pub queued: bool,
    /// It has been runnable for more than [`Filter::OVERDUE_AFTER`] without being run.
    pub overdue: bool,
    /// A timer, its unfinished work or a posted message has asked to be tried again, and has not succeeded since.
    pub retrying: bool,
    /// It is a child of this instance.
    pub parent: Option<InstanceId>,
}

impl Filter {
    /// The names whose only value is `true`.
    pub const SWITCHES: [&str; 4] = ["failed", "queued", "overdue", "retrying"];

    /// The names that [`Filter::parse`] knows. On the command line they have `-` for `_`.
    pub const NAMES: &[&str] = &[
        "site",
        "path",
        "workflow",
        "workflow_version",
        "status",
        "machine",
        "key",
        "waiting_for",
        "fault",
        "reason_contains",
        "where",
        "created_before",
        "created_after",
        "updated_before",
        "updated_after",
        "failed",
        "queued",
        "overdue",
        "retrying",
        "parent",
    ];

    /// How late a timer or unfinished work may be before it counts as overdue.
    pub const OVERDUE_AFTER: std::time::Duration = std::time::Duration::from_secs(5);

    /// Reads flags or query parameters. `now` is the store's time, from which ages are counted.
    ///
    /// An empty or blank value is refused, so that an unset shell variable cannot widen an action.
    pub fn parse<N: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (N, V)>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut filter = Self::default();
        for (name, value) in pairs {
            let name = name.as_ref().replace('-', "_");
            if !Self::NAMES.contains(&name.as_str()) {
                return Err(unknown_word("filter", &name, Self::NAMES));
            }
            if trimmed(value.as_ref()).is_empty() {
                return Err(Error::invalid("the value is empty").at(&name));
            }
            filter.set(&name, value.as_ref(), now).map_err(|error| error.at(&name))?;
        }
        filter.status.sort();
        filter.status.dedup();
        Ok(filter)
    }

    /// The names and values that [`Filter::parse`] reads back as this filter.
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let time = |time: Option<Timestamp>| time.map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
        let flag = |set: bool| set.then(|| "true".to_owned());
        let statuses: Vec<&str> = self.status.iter().map(<&str>::from).collect();
        let single = [
            ("site", self.site.clone()),
            ("path", self.path.as_ref().map(VirtualPath::normalized)),
            ("workflow", self.workflow.clone()),
            ("workflow_version", self.workflow_version.map(|version| version.to_string())),
            ("status", (!statuses.is_empty()).then(|| statuses.join(","))),
            ("machine", self.machine.clone()),
            ("key", self.key.clone()),
            ("waiting_for", self.waiting_for.clone()),
            ("fault", self.fault.clone()),
            ("reason_contains", self.reason_contains.clone()),
            ("created_before", time(self.created_before)),
            ("created_after", time(self.created_after)),
            ("updated_before", time(self.updated_before)),
            ("updated_after", time(self.updated_after)),
            ("failed", flag(self.failed)),
            ("queued", flag(self.queued)),
            ("overdue", flag(self.overdue)),
            ("retrying", flag(self.retrying)),
            ("parent", self.parent.map(|parent| parent.to_string())),
        ];
        let conditions = self.conditions.iter().map(|condition| ("where", condition.to_string()));
        single.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(conditions).collect()
    }

    /// Whether it matches every instance.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn set(&mut self, name: &str, value: &str, now: Timestamp) -> Result<()> {
        limits::check_text("the value", value, limits::REASON_BYTES)?;
        let text = value.to_owned();
        match name {
            "site" => once(&mut self.site, visible_name(value)),
            "path" => once(&mut self.path, value.parse()?),
            "workflow" => once(&mut self.workflow, text),
            "workflow_version" => once(&mut self.workflow_version, parse_version(value)?),
            "machine" => once(&mut self.machine, text),
            "key" => once(&mut self.key, text),
            "waiting_for" => once(&mut self.waiting_for, text),
            "fault" => once(&mut self.fault, text),
            "reason_contains" => once(&mut self.reason_contains, text),
            "created_before" => once(&mut self.created_before, parse_past(value, now)?),
            "created_after" => once(&mut self.created_after, parse_past(value, now)?),
            "updated_before" => once(&mut self.updated_before, parse_past(value, now)?),
            "updated_after" => once(&mut self.updated_after, parse_past(value, now)?),
            "failed" => switch_on(&mut self.failed, value),
            "queued" => switch_on(&mut self.queued, value),
            "overdue" => switch_on(&mut self.overdue, value),
            "retrying" => switch_on(&mut self.retrying, value),
            "parent" => once(&mut self.parent, value.parse()?),
            "status" => value.split(',').try_for_each(|word| parse_statuses(word).map(|more| self.status.extend(more))),
            _ => {
                self.conditions.push(value.parse()?);
                limits::check_count("conditions", self.conditions.len())
            }
        }
    }
}

/// As an object of the names in [`Filter::NAMES`]; `where` is a list.
impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (conditions, single): (Vec<_>, Vec<_>) =
            self.to_pairs().into_iter().partition(|(name, _)| *name == "where");
        let conditions: Vec<_> = conditions.into_iter().map(|(_, condition)| condition).collect();
        let conditions = (!conditions.is_empty()).then(|| ("where", serde_json::Value::from(conditions)));
        serializer.collect_map(single.into_iter().map(|(name, value)| (name, value.into())).chain(conditions))
    }
}

fn once<T>(slot: &mut Option<T>, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid("it is given more than once")),
    }
}

fn switch_on(slot: &mut bool, value: &str) -> Result<()> {
    *slot = value == "true";
    if *slot { Ok(()) } else { Err(Error::invalid("the only value is true")) }
}

fn parse_version(text: &str) -> Result<u32> {
    let number = text.trim().trim_start_matches('v').parse();
    number.map_err(|_| Error::invalid(format!("{} is not a whole number", limits::quoted(text))))
}

fn parse_statuses(word: &str) -> Result<Vec<Status>> {
    match word.trim().to_lowercase().as_str() {
        "running" => Ok(Status::RUNNING.to_vec()),
        "finished" => Ok(Status::FINISHED.to_vec()),
        _ => Status::try_from(word.to_owned()).map(|status| vec![status]).map_err(|_| {
            unknown_word(
                "status",
                word,
                &[<Status as strum::VariantNames>::VARIANTS, &["running", "finished"]].concat(),
            )
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Filter> {
        Filter::parse(pairs.iter().copied(), "2027-03-08T12:00:00Z".parse().unwrap())
    }

    #[test]
    fn a_filter_reads_back_from_its_pairs() {
        let filter =
            parse(&[("status", "Running, faulted"), ("created-after", "7d"), ("where", "a<1"), ("where", "b=2")])
                .unwrap();
        assert_eq!(filter.status, [Status::Active, Status::Idle, Status::Faulted]);
        assert_eq!(Filter::parse(filter.to_pairs(), chrono::Utc::now()), Ok(filter));
    }

    #[test]
    fn mistakes_get_a_suggestion() {
        assert!(parse(&[("status", "fualted")]).unwrap_err().message.ends_with("did you mean \"faulted\"?"));
        assert!(parse(&[("stauts", "idle")]).unwrap_err().message.ends_with("did you mean \"status\"?"));
    }

    #[test]
    fn an_empty_value_never_means_all() {
        for name in Filter::NAMES {
            for blank in ["", " ", "\r\n", "\u{feff}"] {
                assert!(parse(&[(name, blank)]).is_err(), "{name}");
            }
        }
    }
}
