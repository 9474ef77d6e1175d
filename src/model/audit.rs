//! The record of who did what and why.

use serde::{Deserialize, Serialize};

use super::{
    Action, BulkId, CommandId, Cursor, Error, HistoryEntry, InstanceId, Json, Operation, Request, Result, Timestamp,
    error::unknown_word, limits, parse_past,
};

/// Who acts, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    /// The command line's user, or the token's name.
    pub name: String,
    /// Why.
    pub reason: Option<String>,
}

impl Default for Actor {
    fn default() -> Self {
        Self { name: "application".to_owned(), reason: None }
    }
}

impl Actor {
    /// Refuses what could not be stored.
    pub fn new(name: &str, reason: Option<String>) -> Result<Self> {
        limits::check_name("the actor", name)?;
        limits::check_reason(reason.as_deref())?;
        Ok(Self { name: name.to_owned(), reason })
    }

    /// Its act on something that is not an instance, such as `token alice`.
    pub fn act(&self, action: &'static str, subject: String) -> Act {
        Act {
            action,
            by: self.clone(),
            instance: None,
            subject: Some(subject),
            bulk: None,
            detail: None,
            refusal: None,
        }
    }
}

/// An act for the store to record, in the commit that has its effect. Commands have the history instead.
#[derive(Debug, Clone, PartialEq)]
pub struct Act {
    /// One of [`AuditEntry::actions`].
    pub action: &'static str,
    /// Who, and why.
    pub by: Actor,
    /// The instance that it concerns.
    pub instance: Option<InstanceId>,
    /// What else it concerns.
    pub subject: Option<String>,
    /// The action on a filter that it was part of.
    pub bulk: Option<BulkId>,
    /// What was asked for, where the action does not say it all.
    pub detail: Option<Json>,
    /// Why it was not done.
    pub refusal: Option<Error>,
}

impl Act {
    /// `done` or `refused`.
    pub fn outcome(&self) -> &'static str {
        if self.refusal.is_some() { "refused" } else { "done" }
    }
}

impl Request {
    /// Its act on one instance.
    pub fn act(&self, instance: InstanceId, bulk: Option<BulkId>) -> Act {
        // A bulk action has its repair once, and its number is enough.
        let detail = self.repair.as_ref().filter(|_| bulk.is_none()).and_then(|repair| Json::of(repair).ok());
        let by = Actor { name: self.actor.clone(), reason: self.reason.clone() };
        Act { action: self.action.into(), by, instance: Some(instance), subject: None, bulk, detail, refusal: None }
    }
}

/// One thing that an operator did: a command that has ended, or any other act.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct AuditEntry {
    /// When it was done. For a command, when that ended.
    #[cfg_attr(feature = "cli", schema(value_type = chrono::DateTime<chrono::Utc>))]
    pub at: Timestamp,
    /// What was done.
    pub action: String,
    /// `done` or `refused`, or how a command ended.
    pub outcome: String,
    /// Who asked.
    pub actor: String,
    /// Why.
    pub reason: Option<String>,
    /// The instance.
    pub instance: Option<InstanceId>,
    /// One of its keys, also after it has been deleted.
    pub key: Option<String>,
    /// The token, schedule, message or bulk action.
    pub subject: Option<String>,
    /// The command's id.
    pub command: Option<CommandId>,
    /// The action on a filter that it was part of.
    pub bulk: Option<BulkId>,
    /// What was asked for. Absent for those who may not see state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "cli", schema(value_type = Json, required = false))]
    pub detail: Option<Json>,
    /// Why it was refused. Absent likewise, since it may quote the state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// Tells acts of the same moment apart. Later ones have higher numbers.
    #[serde(skip)]
    pub serial: u64,
}

impl AuditEntry {
    /// The actions that concern something other than an instance.
    const OTHER_ACTIONS: [&str; 11] = [
        "stop",
        "retry-message",
        "discard-message",
        "create-schedule",
        "replace-schedule",
        "pause-schedule",
        "resume-schedule",
        "run-schedule",
        "delete-schedule",
        "create-token",
        "revoke-token",
    ];
    const OUTCOMES: [&str; 7] = ["done", "refused", "applied", "failed", "replaced", "withdrawn", "deleted"];

    /// Every action.
    pub fn actions() -> Vec<&'static str> {
        Operation::ALL.into_iter().map(<&str>::from).chain(Self::OTHER_ACTIONS).collect()
    }

    /// An act as it is recorded.
    pub fn of(act: &Act, at: Timestamp, serial: u64) -> Self {
        let Act { action, by, instance, subject, bulk, detail, refusal } = act.clone();
        let (action, outcome, refusal) =
            (action.to_owned(), act.outcome().to_owned(), refusal.map(|error| error.message));
        let (Actor { name: actor, reason }, key, command) = (by, None, None);
        Self { at, action, outcome, actor, reason, instance, key, subject, command, bulk, detail, refusal, serial }
    }

    /// Its place in the record.
    pub fn cursor(&self) -> Cursor {
        let minor = self.command.map_or(2 * u128::from(self.serial) + 1, |id| 2 * u128::from(id.0.unsigned_abs()));
        Cursor { major: self.at.timestamp_micros(), minor }
    }

    /// As those see it who may not see state.
    #[must_use]
    pub fn without_data(self) -> Self {
        Self { detail: None, refusal: None, ..self }
    }
}

impl From<HistoryEntry> for AuditEntry {
    fn from(HistoryEntry { id, instance, action, outcome, actor, reason, bulk, ended_at, .. }: HistoryEntry) -> Self {
        Self {
            at: ended_at,
            action: action.to_string(),
            outcome: outcome.to_string(),
            actor,
            reason,
            instance: Some(instance),
            key: None,
            subject: None,
            command: Some(id),
            bulk,
            detail: None,
            refusal: None,
            serial: 0,
        }
    }
}

/// Which entries of the record are meant. The default is all.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct AuditFilter {
    /// Those of this instance.
    pub instance: Option<InstanceId>,
    /// Those of the instances that have this key, or had it when they were deleted.
    pub key: Option<String>,
    /// Those of this actor.
    pub actor: Option<String>,
    /// Those of this action.
    pub action: Option<String>,
    /// Those with this outcome.
    pub outcome: Option<String>,
    /// Those of this action on a filter.
    pub bulk: Option<BulkId>,
    /// Those at or after this time.
    pub since: Option<Timestamp>,
    /// Those before this time.
    pub until: Option<Timestamp>,
}

impl AuditFilter {
    /// The names of its tests.
    pub const NAMES: [&str; 8] = ["instance", "key", "actor", "action", "outcome", "bulk", "since", "until"];

    /// Sets the test with one of [`AuditFilter::NAMES`]. Ages are counted back from `now`.
    pub fn set(&mut self, name: &str, value: &str, now: Timestamp) -> Result<()> {
        let text = || limits::check_name("it", value.trim()).map(|()| Some(value.to_owned()));
        let word = |known: &[&str]| {
            let found = known.iter().find(|word| word.eq_ignore_ascii_case(value.trim()));
            found.map(|word| Some((*word).to_owned())).ok_or_else(|| unknown_word(name, value, known))
        };
        match name {
            "instance" => self.instance = Some(value.parse()?),
            "key" => self.key = text()?,
            "actor" => self.actor = text()?,
            "action" => self.action = word(&AuditEntry::actions())?,
            "outcome" => self.outcome = word(&AuditEntry::OUTCOMES)?,
            "bulk" => self.bulk = Some(value.parse()?),
            "since" => self.since = Some(parse_past(value, now)?),
            "until" => self.until = Some(parse_past(value, now)?),
            _ => return Err(unknown_word("test", name, &Self::NAMES)),
        }
        Ok(())
    }

    /// Whether a command may pass, and whether any other act may.
    pub fn admits_kinds(&self) -> (bool, bool) {
        let is_command = self.action.as_ref().map(|action| action.parse::<Action>().is_ok());
        let ends_command = self.outcome.as_ref().map(|outcome| outcome.parse::<super::Outcome>().is_ok());
        let admits = |command| [is_command, ends_command].into_iter().flatten().all(|it| it == command);
        (admits(true), admits(false))
    }
}
