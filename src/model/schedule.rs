//! A message that is posted at the ticks of a cron expression.

use std::time::Duration;

use chrono::SecondsFormat;
use serde::{Deserialize, Serialize};

use super::{Error, Json, Post, Result, Ticks, Timestamp, VirtualPath, error::parse_word, limits::check_text};

/// A tick that is later than this was missed.
const GRACE: Duration = Duration::from_secs(10);
/// The most missed ticks that share a commit.
const TICKS_AT_ONCE: usize = 10;
/// It leaves room for a time in a key and a message id.
const NAME_BYTES: usize = 400;

/// Which of the ticks that fell into downtime fire afterwards.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum Missed {
    /// The latest.
    #[default]
    Latest,
    /// Each, in order.
    All,
    /// None.
    None,
}

impl TryFrom<String> for Missed {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        parse_word("choice for missed ticks", &text)
    }
}

/// What to post, and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Schedule {
    /// Its name, which is unique in the store.
    pub name: String,
    /// Five fields, six with seconds first, or a name such as `@daily`.
    pub cron: String,
    /// A time zone such as `Europe/Berlin`. The default is `UTC`.
    #[serde(default = "utc")]
    pub tz: String,
    /// The workflow that gets the message.
    pub workflow: String,
    /// The instance that gets every tick. Without it, each tick starts one with the key `NAME:TIME`.
    pub key: Option<String>,
    /// The message. The default is null.
    #[serde(default = "Json::null")]
    pub message: Json,
    /// The site, if several have the workflow.
    pub site: Option<String>,
    /// The path, if the site has the workflow at several.
    pub path: Option<VirtualPath>,
    /// Which missed ticks fire after downtime.
    #[serde(default)]
    pub missed: Missed,
    /// Skips a tick while the instance of the last one still runs.
    #[serde(default)]
    pub skip_while_running: bool,
}

fn utc() -> String {
    "UTC".to_owned()
}

impl Schedule {
    /// A schedule in UTC, each of whose ticks starts an instance of `workflow` with `message`.
    pub fn new(name: &str, cron: &str, workflow: &str, message: Json) -> Self {
        Self {
            name: name.to_owned(),
            cron: cron.to_owned(),
            tz: utc(),
            workflow: workflow.to_owned(),
            key: None,
            message,
            site: None,
            path: None,
            missed: Missed::default(),
            skip_while_running: false,
        }
    }

    /// Reads the expression in this time zone.
    #[must_use]
    pub fn tz(self, zone: &str) -> Self {
        Self { tz: zone.to_owned(), ..self }
    }

    /// Posts every tick to the instance with this key.
    #[must_use]
    pub fn key(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    /// Says which missed ticks fire after downtime.
    #[must_use]
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// Skips a tick while the instance of the last one still runs.
    #[must_use]
    pub fn skip_while_running(self) -> Self {
        Self { skip_while_running: true, ..self }
    }

    /// Its ticks, or why it has none.
    pub fn ticks(&self) -> Result<Ticks> {
        check_text("the schedule's name", &self.name, NAME_BYTES)?;
        if self.name.trim().is_empty() {
            return Err(Error::invalid("the schedule's name is empty"));
        }
        Ticks::parse(&self.cron, &self.tz)
    }

    /// The post of one tick. Its message id is `NAME:TIME`.
    pub(crate) fn post(&self, tick: Timestamp) -> Post {
        let name = format!("{}:{}", self.name, tick.to_rfc3339_opts(SecondsFormat::AutoSi, true));
        let post = Post::to_key(&self.workflow, self.key.as_ref().unwrap_or(&name), self.message.clone());
        Post { site: self.site.clone(), path: self.path.clone(), start: true, id: Some(name), ..post }
    }

    /// The ticks to fire at `now`, when the one at `due` has come, and the tick after those.
    pub(crate) fn fire(&self, due: Timestamp, now: Timestamp) -> Result<(Vec<Timestamp>, Option<Timestamp>)> {
        let ticks = self.ticks()?;
        let first = if due + GRACE >= now || self.missed == Missed::All { due } else { ticks.latest(due, now) };
        let passed = std::iter::once(first).chain(ticks.after(first)).take_while(|tick| *tick <= now);
        let mut firing: Vec<_> = match self.missed {
            Missed::All => passed.take(TICKS_AT_ONCE).collect(),
            Missed::Latest | Missed::None => passed.last().into_iter().collect(),
        };
        let next = ticks.after(firing.last().copied().unwrap_or(now)).next();
        firing.retain(|tick| self.missed != Missed::None || *tick + GRACE >= now);
        Ok((firing, next))
    }
}

/// A schedule in the store.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// What it posts, and when.
    #[serde(flatten)]
    pub schedule: Schedule,
    /// Whether an operator has paused it.
    pub paused: bool,
    /// Its next tick.
    pub next_at: Option<Timestamp>,
    /// The last tick that it posted.
    pub last_at: Option<Timestamp>,
}
