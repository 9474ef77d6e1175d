//! An instance as every interface shows it, and as `import` reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Cursor, Error, ExportedPost, InstanceId, Json, OnParentEnd, Property, PropertyValue, Result, Service, Status,
    Timestamp, VirtualPath,
    blank::{trimmed, visible_name},
    limits::{self, check_count, check_json, check_name, check_text},
    time::in_range,
};

/// Named values that operators can search and group by.
pub type Properties = BTreeMap<String, Property>;

/// Why an instance is `faulted`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Fault {
    /// A short name for the kind of fault, to filter and group by.
    pub code: String,
    /// What happened.
    pub message: String,
    /// When it happened.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub at: Timestamp,
}

/// The answer that a message with an id got, kept so that a repeat gets the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Reply {
    /// The id that the sender gave the message.
    pub message_id: String,
    /// The answer.
    pub reply: Json,
}

/// One run of a workflow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Instance {
    /// Its id.
    pub id: InstanceId,
    /// The site of its host.
    pub site: String,
    /// The virtual path of its host.
    pub path: VirtualPath,
    /// The name of its workflow.
    pub workflow: String,
    /// The version of the workflow that saved its state.
    pub version: u32,
    /// Where it is in its life.
    pub status: Status,
    /// What the operator said when suspending, canceling or terminating it.
    pub reason: Option<String>,
    /// Why it faulted.
    pub fault: Option<Fault>,
    /// Names by which messages find it.
    pub keys: Vec<String>,
    /// Values that operators can search and group by.
    #[cfg_attr(feature = "cli", schema(value_type = BTreeMap<String, Value>))]
    pub properties: Properties,
    /// What the workflow says it waits for.
    pub waiting_for: Vec<String>,
    /// When each of its timers is due.
    #[cfg_attr(feature = "cli", schema(value_type = BTreeMap<String, chrono::DateTime<chrono::Utc>>))]
    pub timers: BTreeMap<String, Timestamp>,
    /// The machine that last locked it.
    pub machine: Option<String>,
    /// When it was created.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub created_at: Timestamp,
    /// When it was last saved.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub updated_at: Timestamp,
    /// The status that a suspended or faulted instance goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes_as: Option<Status>,
    /// The instance that started it as a child.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<InstanceId>,
    /// What happens to it when its parent ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_parent_end: Option<OnParentEnd>,
    /// What it finished with. Absent from lists, and for those who may not see state.
    #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub result: Option<Json>,
    /// Its waiting messages in order, and its dead letters. Only an export has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inbox: Vec<ExportedPost>,
    /// Its remembered replies, oldest first. Only an export has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<Reply>,
    /// The workflow's own data, verbatim. Absent unless it was asked for.
    #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub state: Option<Json>,
}

impl Instance {
    /// Where its host is mounted.
    pub fn service(&self) -> Service {
        Service { site: self.site.clone(), path: self.path.clone() }
    }

    /// The refusal of a key that another instance has.
    pub fn key_taken(&self, key: &str) -> Error {
        let message = format!("instance {} cannot have the key {}: it names another", self.id, limits::quoted(key));
        Error::new(super::Code::KeyTaken, message)
    }

    /// Its place in a list of instances.
    pub fn cursor(&self) -> Cursor {
        Cursor::of(self.created_at, self.id)
    }

    /// Its properties in the form in which filters compare them. A null one is as good as absent.
    pub fn searchable(&self) -> impl Iterator<Item = (&str, PropertyValue)> {
        let present = self.properties.iter().filter(|(_, value)| !value.is_null());
        present.map(|(name, value)| (name.as_str(), PropertyValue::of(value)))
    }

    /// Its earliest timer.
    pub fn next_timer(&self) -> Option<(&str, Timestamp)> {
        self.timers.iter().map(|(name, due)| (name.as_str(), *due)).min_by_key(|&(_, due)| due)
    }

    /// When it next has something to do, given the time from which its unfinished work may run (I6, I7).
    pub fn due_at(&self, run_at: Option<Timestamp>) -> Option<Timestamp> {
        let timer = self.next_timer().map(|(_, due)| due);
        match self.status {
            Status::Active => timer.into_iter().chain([run_at.unwrap_or(self.updated_at)]).min(),
            Status::Idle => timer,
            _ => None,
        }
    }

    /// Refuses what is past a limit or could not be stored.
    pub(super) fn check(&self) -> Result<()> {
        check_name("the site name", &self.site)?;
        self.path.check()?;
        check_name("the workflow name", &self.workflow)?;
        limits::check_reason(self.reason.as_deref())?;
        self.machine.iter().try_for_each(|machine| check_name("the machine name", machine))?;
        if let Some(fault) = &self.fault {
            check_name("the fault's code", &fault.code)?;
            check_text("the fault's message", &fault.message, limits::REASON_BYTES)?;
        }
        check_names("keys", "a key", self.keys.iter())?;
        check_names("entries in waiting_for", "an entry in waiting_for", self.waiting_for.iter())?;
        check_names("timers", "a timer's name", self.timers.keys())?;
        check_names("properties", "a property's name", self.properties.keys())?;
        for (name, value) in &self.properties {
            value.check().map_err(|error| error.at(format_args!("property {}", limits::quoted(name))))?;
        }
        self.replies.iter().try_for_each(Reply::check)?;
        for post in &self.inbox {
            post.id.iter().try_for_each(|id| check_name("the message id", id))?;
            post.at.iter().try_for_each(|at| in_range(Some(*at)).map(drop))?;
            check_json("a message in the inbox", &post.message)?;
        }
        if self.result.iter().any(|result| result.text() != "null") && !self.status.is_finished() {
            return Err(Error::invalid("only an instance that has finished has a result"));
        }
        self.result.iter().try_for_each(|result| limits::check_message("the result", result))?;
        self.state.iter().try_for_each(|state| check_json("the state", state))
    }
}

impl Reply {
    pub(super) fn check(&self) -> Result<()> {
        check_name("the message id", &self.message_id)?;
        check_json("the reply", &self.reply)
    }
}

fn check_names<'a>(many: &str, one: &str, mut names: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    check_count(many, names.len())?;
    names.try_for_each(|name| check_name(one, name))
}

/// Drops repeats and keeps the order.
pub(super) fn distinct(names: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

/// An instance to import. The fields are those of [`Instance`]; all but `site`, `path` and `workflow` may be left out.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "each field is documented on `Instance`")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct NewInstance {
    pub id: Option<InstanceId>,
    pub site: String,
    pub path: VirtualPath,
    #[serde(deserialize_with = "workflow_name")]
    pub workflow: String,
    pub version: Option<u32>,
    pub status: Option<Status>,
    pub reason: Option<String>,
    pub fault: Option<Fault>,
    pub keys: Option<Vec<String>>,
    #[cfg_attr(feature = "cli", schema(value_type = Option<BTreeMap<String, Value>>))]
    pub properties: Option<Properties>,
    pub waiting_for: Option<Vec<String>>,
    #[cfg_attr(feature = "cli", schema(value_type = Option<BTreeMap<String, chrono::DateTime<chrono::Utc>>>))]
    pub timers: Option<BTreeMap<String, Timestamp>>,
    pub machine: Option<String>,
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub created_at: Option<Timestamp>,
    #[cfg_attr(feature = "cli", schema(value_type = Option<chrono::DateTime<chrono::Utc>>))]
    pub updated_at: Option<Timestamp>,
    pub resumes_as: Option<Status>,
    pub parent: Option<InstanceId>,
    pub on_parent_end: Option<OnParentEnd>,
    #[serde(default, deserialize_with = "Json::present")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub result: Option<Json>,
    pub inbox: Option<Vec<ExportedPost>>,
    pub replies: Option<Vec<Reply>>,
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub state: Option<Json>,
}

/// No host would run `"order "`.
fn workflow_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(|name| trimmed(&name).to_owned())
}

impl NewInstance {
    /// An idle instance with a null state.
    pub fn new(service: &Service, workflow: &str) -> Self {
        Self {
            id: None,
            site: service.site.clone(),
            path: service.path.clone(),
            workflow: workflow.to_owned(),
            version: None,
            status: None,
            reason: None,
            fault: None,
            keys: None,
            properties: None,
            waiting_for: None,
            timers: None,
            machine: None,
            created_at: None,
            updated_at: None,
            resumes_as: None,
            parent: None,
            on_parent_end: None,
            result: None,
            inbox: None,
            replies: None,
            state: None,
        }
    }

    /// Whether neither an id nor a key tells it from an equal instance.
    pub fn is_anonymous(&self) -> bool {
        self.id.is_none() && self.keys.as_ref().is_none_or(Vec::is_empty)
    }

    /// Fills in what was left out, and checks the whole.
    pub fn complete(self, now: Timestamp) -> Result<Instance> {
        let status = self.status.unwrap_or(Status::Idle);
        if self.resumes_as.is_some_and(|before| !before.is_running() || !status.is_stopped()) {
            return Err(Error::invalid("resumes_as must be active or idle, on a suspended or faulted instance"));
        }
        let created_at = in_range(self.created_at.or(self.updated_at).or(Some(now)))?;
        let timers = self.timers.unwrap_or_default().into_iter().map(|(name, due)| Ok((name, in_range(Some(due))?)));
        let (mut replies, mut ids) = (self.replies.unwrap_or_default(), std::collections::HashSet::new());
        replies.retain(|reply| ids.insert(reply.message_id.clone()));
        let instance = Instance {
            id: self.id.unwrap_or_else(InstanceId::generate),
            site: visible_name(&self.site),
            path: self.path,
            workflow: self.workflow,
            version: self.version.unwrap_or(1),
            status,
            reason: self.reason,
            fault: self.fault,
            keys: distinct(self.keys.unwrap_or_default()),
            properties: self.properties.unwrap_or_default(),
            waiting_for: distinct(self.waiting_for.unwrap_or_default()),
            timers: timers.collect::<Result<_>>()?,
            machine: self.machine,
            created_at,
            updated_at: in_range(self.updated_at.or(Some(created_at)))?,
            resumes_as: self.resumes_as,
            parent: self.parent,
            on_parent_end: self.parent.map(|_| self.on_parent_end.unwrap_or_default()),
            result: self.result,
            inbox: self.inbox.unwrap_or_default(),
            replies,
            state: Some(self.state.unwrap_or_else(Json::null)),
        };
        instance.check()?;
        Ok(instance)
    }
}
