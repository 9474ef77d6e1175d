//! An action on a filter as a record, and its progress.

use std::ops::Range;

use chrono::serde::ts_microseconds_option;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Bulk, BulkId, BulkState, Filter, Json, NewBulk, Operation, Rate, Repair, Request, Result, Timestamp,
        TraceParent,
    },
    provider::{
        query::Outcomes,
        record::{Record, RecordWrite},
        repairs::Open,
    },
};

pub(super) const KIND: &str = "bulk";

/// Padded, so that names are in the order of the numbers.
pub(super) fn name(id: BulkId) -> String {
    format!("{:019}", id.0)
}

/// A [`NewBulk`] as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Asked {
    action: Operation,
    actor: String,
    reason: Option<String>,
    force: bool,
    repair: Option<Repair>,
    traceparent: Option<TraceParent>,
    filter: Vec<(String, String)>,
    /// Whether quotes in the filter are quotes. Release 0.1 took them literally.
    #[serde(default)]
    quotes: bool,
    limit: Option<u64>,
    rate: Option<Rate>,
}

impl Asked {
    fn of(bulk: &NewBulk) -> Self {
        let Request { action, actor, reason, force, repair, traceparent } = bulk.request.clone();
        let filter = bulk.filter.to_pairs().into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self {
            action,
            actor,
            reason,
            force,
            repair,
            traceparent,
            filter,
            quotes: true,
            limit: bulk.limit,
            rate: bulk.rate,
        }
    }

    /// With whether its filter still means what it meant when it was stored.
    pub(super) fn read(&self) -> Result<(NewBulk, bool)> {
        let Self { action, actor, reason, force, repair, traceparent, filter, quotes, limit, rate } = self.clone();
        // Ages were turned into times before the filter was stored.
        let (filter, unchanged) =
            if quotes { (Filter::parse(filter, Timestamp::UNIX_EPOCH)?, true) } else { Filter::read_literal(&filter)? };
        Ok((
            NewBulk { request: Request { action, actor, reason, force, repair, traceparent }, filter, limit, rate },
            unchanged,
        ))
    }
}

/// The record's value.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Value {
    pub(super) asked: Asked,
    /// The cursor after which the next instances are.
    pub(super) position: String,
    #[serde(flatten)]
    pub(super) progress: Progress,
    /// How often the next step has been begun.
    #[serde(default)]
    pub(super) tries: u32,
    /// For a repair: the instances before the position that it has yet to deal with, and whether none come after.
    #[serde(default)]
    pub(super) open: Vec<Open>,
    #[serde(default)]
    pub(super) searched: bool,
}

impl Value {
    pub(super) fn new(bulk: &NewBulk) -> Self {
        let (position, progress) = Default::default();
        Self { asked: Asked::of(bulk), position, progress, tries: 0, open: Vec::new(), searched: false }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) total: u64,
    pub(super) taken: u64,
    pub(super) refused: u64,
    /// These three leave out the commands that ended from `counted_until` on, which are counted in the history.
    pub(super) applied: u64,
    pub(super) failed: u64,
    pub(super) withdrawn: u64,
    #[serde(default, with = "ts_microseconds_option")]
    pub(super) counted_until: Option<Timestamp>,
    pub(super) stopped: bool,
    /// When it took up its last instance, or was stopped.
    #[serde(with = "ts_microseconds_option")]
    pub(super) ended_at: Option<Timestamp>,
}

impl Progress {
    /// The stretch of the history, up to `end`, that its counts leave out.
    pub(super) fn uncounted(&self, end: Timestamp) -> Range<Timestamp> {
        self.counted_until.unwrap_or(Timestamp::MIN_UTC)..end
    }

    pub(super) fn add(&mut self, outcomes: Outcomes) {
        self.applied += outcomes.applied;
        self.failed += outcomes.failed;
        self.withdrawn += outcomes.withdrawn;
    }

    pub(super) fn ended(&self) -> u64 {
        self.refused + self.applied + self.failed + self.withdrawn
    }
}

/// An action as it was read.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) id: BulkId,
    pub(super) version: u64,
    pub(super) created_at: Timestamp,
    /// From when its next instances may be taken up.
    pub(super) next_at: Option<Timestamp>,
    pub(super) value: Value,
}

impl Stored {
    pub(super) fn read(record: &Record) -> Result<Self> {
        let Record { version, created_at, due_at, .. } = *record;
        Ok(Self { id: record.name.parse()?, version, created_at, next_at: due_at, value: record.read()? })
    }

    /// Writes it back, unless somebody else has written it since.
    pub(super) fn write(&self) -> Result<RecordWrite> {
        Ok(RecordWrite {
            if_version: Some(self.version),
            due_at: self.next_at.filter(|_| self.value.progress.ended_at.is_none()),
            ..RecordWrite::put(KIND, name(self.id), Json::of(&self.value)?)
        })
    }

    pub(super) fn stop(&mut self, now: Timestamp) {
        self.value.progress.stopped = true;
        self.value.progress.ended_at.get_or_insert(now);
    }

    /// As operators see it, given the outcomes that its own counts leave out.
    pub(super) fn show(mut self, outcomes: Outcomes) -> Result<Bulk> {
        let progress = &mut self.value.progress;
        progress.add(outcomes);
        if progress.stopped {
            progress.withdrawn += progress.total.saturating_sub(progress.taken);
        }
        // The history was read after the record, and may have got ahead of it.
        let total = progress.total.max(progress.ended());
        let left = total - progress.ended();
        let Progress { applied, failed, refused, withdrawn, stopped, ended_at, .. } = *progress;
        let state = match (stopped, ended_at.is_some() && left == 0) {
            (true, _) => BulkState::Stopped,
            (false, true) => BulkState::Done,
            (false, false) => BulkState::Running,
        };
        let (id, asked, created_at) = (self.id, self.value.asked.read()?.0, self.created_at);
        Ok(Bulk { id, asked, state, created_at, total, applied, failed, refused, withdrawn, left })
    }
}
