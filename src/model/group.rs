//! What instances can be counted by.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{Error, Property, Result, error::unknown_word, limits};

const SERVICE: &str = "service";

/// Something to group instances by.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Field {
    /// The site. Spellings that differ only in letter case make one group.
    Site,
    /// The virtual path, normalized.
    Path,
    /// The workflow.
    Workflow,
    /// The version that saved the instance.
    WorkflowVersion,
    /// The status.
    Status,
    /// The machine that last locked it.
    Machine,
    /// Each of its keys: an instance with several counts in several groups.
    Key,
    /// Each thing it waits for, likewise.
    WaitingFor,
    /// The code of its fault.
    Fault,
    /// Its reason.
    Reason,
    /// The value of one property.
    Property(String),
}

impl Field {
    /// Every field but the properties, with its name.
    pub const NAMED: [(&str, Self); 10] = [
        ("site", Self::Site),
        ("path", Self::Path),
        ("workflow", Self::Workflow),
        ("workflow_version", Self::WorkflowVersion),
        ("status", Self::Status),
        ("machine", Self::Machine),
        ("key", Self::Key),
        ("waiting_for", Self::WaitingFor),
        ("fault", Self::Fault),
        ("reason", Self::Reason),
    ];

    /// The most fields in one count.
    pub const MOST: usize = 16;

    /// Reads names separated by commas. `service` stands for `site,path`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        Self::parse_lists((!text.is_empty()).then_some(text))
    }

    /// The same for a flag or parameter that may be repeated. None of them may be empty.
    pub(crate) fn parse_lists(lists: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Self>> {
        let (lists, mut fields) = (Vec::from_iter(lists), Vec::new());
        for name in lists.iter().flat_map(|list| list.as_ref().split(',')).map(str::trim) {
            if name.is_empty() {
                return Err(Error::invalid("a field to count by is empty"));
            }
            let named = if name.eq_ignore_ascii_case(SERVICE) {
                vec![Self::Site, Self::Path]
            } else {
                vec![Self::read(name, &[SERVICE])?]
            };
            for field in named {
                if !fields.contains(&field) {
                    fields.push(field);
                }
            }
            if fields.len() > Self::MOST {
                return Err(Error::new(super::Code::TooLarge, format!("a count takes at most {} fields", Self::MOST)));
            }
        }
        Ok(fields)
    }

    /// `also` has the other words that the caller takes, to suggest.
    fn read(text: &str, also: &[&str]) -> Result<Self> {
        if let Some(name) = text.strip_prefix("property.").or(text.strip_prefix("properties.")) {
            limits::check_name("the property's name", name)?;
            return Ok(Self::Property(name.to_owned()));
        }
        let name = text.to_lowercase().replace('-', "_");
        let name = if name == "version" { "workflow_version" } else { &name };
        Self::NAMED.into_iter().find(|(known, _)| *known == name).map(|(_, field)| field).ok_or_else(|| {
            unknown_word("field", text, &[&Self::NAMED.map(|(known, _)| known)[..], also, &["property.NAME"]].concat())
        })
    }
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text, &[])
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Property(name) => write!(f, "property.{name}"),
            _ => Self::NAMED.iter().filter(|(_, field)| field == self).try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

/// How many instances share some values. As JSON it is `{FIELD: value, …, "count": n}`.
#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    /// The fields asked for, each with its value, or null where the instances have none.
    pub values: Vec<(Field, Property)>,
    /// The number of instances.
    pub count: u64,
}

impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (field, value) in &self.values {
            map.serialize_entry(&field.to_string(), value)?;
        }
        map.serialize_entry("count", &self.count)?;
        map.end()
    }
}
