//! Schedules on any store. Each is a record, and a tick's post shares a commit with the record's next version.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    control::Control,
    inbox::Inbox,
    posts::Posts,
    query::Query,
    record::{Record, RecordWrite, Records, Which},
};
use crate::{
    model::{
        Act, Actor, Code, Error, Filter, Json, PageRequest, PostFilter, PostId, Result, Schedule, ScheduleInfo, Status,
        Timestamp, When,
        limits::{check_name, quoted},
    },
    suggest::did_you_mean,
};

const KIND: &str = "schedule";
const AT_ONCE: usize = 100;

#[derive(Serialize, Deserialize)]
struct Stored {
    schedule: Schedule,
    paused: bool,
    last_at: Option<Timestamp>,
}

impl Stored {
    /// `version` is that of the record which it replaces.
    fn write(&self, version: u64, due_at: Option<Timestamp>) -> Result<RecordWrite> {
        let write = RecordWrite::put(KIND, &self.schedule.name, Json::of(self)?);
        Ok(RecordWrite { if_version: Some(version), due_at, ..write })
    }

    fn info(self, next_at: Option<Timestamp>) -> ScheduleInfo {
        ScheduleInfo { schedule: self.schedule, paused: self.paused, next_at, last_at: self.last_at }
    }

    fn next_after(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        Ok(self.schedule.ticks()?.after(now).next().filter(|_| !self.paused))
    }
}

/// The schedules of a store.
#[derive(Clone)]
pub struct Schedules {
    pub(super) query: Arc<dyn Query>,
    pub(super) control: Arc<dyn Control>,
    pub(super) inbox: Arc<dyn Inbox>,
    pub(super) posts: Posts,
    pub(super) by: Arc<Actor>,
}

impl Schedules {
    /// Adds a schedule. Fails with `key-taken` if a different one has its name.
    pub async fn create(&self, schedule: Schedule) -> Result<ScheduleInfo> {
        self.put(schedule, false).await
    }

    /// Adds a schedule, or changes the one of that name. It stays paused if it is.
    pub async fn replace(&self, schedule: Schedule) -> Result<ScheduleInfo> {
        self.put(schedule, true).await
    }

    /// Every schedule, by name.
    pub async fn list(&self) -> Result<Vec<ScheduleInfo>> {
        let records = self.query.records(KIND, Which::ALL).await?.items;
        records.iter().rev().map(|record| Ok(record.read::<Stored>()?.info(record.due_at))).collect()
    }

    /// One schedule, or `not-found`.
    pub async fn get(&self, name: &str) -> Result<ScheduleInfo> {
        let (record, _) = self.record(name).await?;
        Ok(record.read::<Stored>()?.info(record.due_at))
    }

    /// A schedule's first `count` ticks after a time, or after now, whether or not it is paused.
    pub async fn ticks(&self, name: &str, after: Option<When>, count: usize) -> Result<Vec<Timestamp>> {
        let (record, now) = self.record(name).await?;
        let after = after.map_or(Ok(now), |after| after.resolve(now))?;
        Ok(record.read::<Stored>()?.schedule.ticks()?.after(after).take(count).collect())
    }

    /// Pauses or resumes. The ticks of a pause do not count as missed.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<ScheduleInfo> {
        loop {
            let (record, now) = self.record(name).await?;
            let before: Stored = record.read()?;
            if before.paused == paused {
                return Ok(before.info(record.due_at));
            }
            let stored = Stored { paused, ..before };
            let next = stored.next_after(now)?;
            let act = self.act(if paused { "pause-schedule" } else { "resume-schedule" }, name);
            if self.control.write_record(&stored.write(record.version, next)?.recording(act)).await? {
                return Ok(stored.info(next));
            }
        }
    }

    /// Posts a tick now, whether or not the schedule is paused or its last instance runs.
    pub async fn run(&self, name: &str) -> Result<PostId> {
        loop {
            let (record, now) = self.record(name).await?;
            match self.post(&record, record.read()?, &[now], record.due_at, Some(self.act("run-schedule", name))).await
            {
                Err(error) if error.code == Code::Busy => {}
                posted => return Ok(posted?[0]),
            }
        }
    }

    /// Deletes a schedule. What it has posted stays.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.record(name).await?;
        let act = self.act("delete-schedule", name);
        self.control.write_record(&RecordWrite::delete(KIND, name).recording(act)).await.map(drop)
    }

    /// Posts ticks that have come, and says when to call it again. Any number of processes may call it at once.
    pub async fn fire(&self) -> Result<Option<Duration>> {
        let (Records { now, items }, mut waits) =
            (self.query.records(KIND, Which::Scheduled(AT_ONCE)).await?, Vec::new());
        for (record, due) in items.iter().filter_map(|record| Some((record, record.due_at?))) {
            match if due <= now { self.fire_one(record, due, now).await } else { Ok(()) } {
                Ok(()) => waits.push((due - now).to_std().unwrap_or_default()),
                Err(error) if error.is_transient() => return Err(error),
                // Another process has fired it.
                Err(error) if error.code == Code::Busy => waits.push(Duration::ZERO),
                Err(error) => tracing::warn!(schedule = ?record.name, %error, "a tick cannot be posted yet"),
            }
        }
        Ok(waits.into_iter().min())
    }

    async fn fire_one(&self, record: &Record, due: Timestamp, now: Timestamp) -> Result<()> {
        let stored: Stored = record.read()?;
        let (mut ticks, next) = stored.schedule.fire(due, now)?;
        if stored.schedule.skip_while_running {
            ticks.truncate(usize::from(!self.is_running(&stored).await?));
        }
        self.post(record, stored, &ticks, next, None).await.map(drop)
    }

    async fn post(
        &self,
        record: &Record,
        stored: Stored,
        ticks: &[Timestamp],
        next: Option<Timestamp>,
        act: Option<Act>,
    ) -> Result<Vec<PostId>> {
        let posts: Vec<_> = ticks.iter().map(|tick| stored.schedule.post(*tick)).collect();
        let write =
            Stored { last_at: ticks.last().copied().or(stored.last_at), ..stored }.write(record.version, next)?;
        self.inbox.post(self.posts.address(&posts, None).await?, Some(&RecordWrite { act, ..write })).await
    }

    /// An instance that gets every tick need never finish, so it counts as running only while it has work to do.
    async fn is_running(&self, Stored { schedule, last_at, .. }: &Stored) -> Result<bool> {
        let Some(last) = last_at.map(|tick| schedule.post(tick)) else { return Ok(false) };
        let (site, workflow, key) = (last.site, last.workflow, last.key);
        let waiting = PostFilter { workflow: workflow.clone(), key: key.clone(), ..PostFilter::default() };
        let waiting = self.inbox.list(&waiting, PageRequest::first(100), false).await?.items;
        let instances =
            self.query.list(&Filter { site, workflow, key, ..Filter::default() }, PageRequest::first(1)).await?;
        let runs =
            |status: Status| if schedule.key.is_some() { status == Status::Active } else { !status.is_finished() };
        Ok(waiting.iter().any(|posted| posted.message_id == last.id)
            || instances.items.iter().any(|it| runs(it.status)))
    }

    async fn put(&self, mut schedule: Schedule, replaces: bool) -> Result<ScheduleInfo> {
        let ticks = schedule.ticks()?;
        // Settled now, so that a site which gets the workflow later does not leave the ticks without an address.
        let to = self.posts.address(&[schedule.post(Timestamp::UNIX_EPOCH)], None).await?.remove(0).to;
        (schedule.site, schedule.path) = (to.site, to.path);
        loop {
            let Records { now, mut items } = self.query.records(KIND, Which::Named(&schedule.name)).await?;
            if ticks.after(now).next().is_none() {
                return Err(Error::invalid(format!("the cron expression {} never fires", quoted(&schedule.cron))));
            }
            let (mut stored, mut version) = (Stored { schedule: schedule.clone(), paused: false, last_at: None }, 0);
            let mut next = stored.next_after(now)?;
            if let Some(record) = items.pop() {
                let old: Stored = record.read()?;
                if old.schedule == schedule {
                    return Ok(old.info(record.due_at));
                } else if !replaces {
                    let message = format!("another schedule is named {}; delete or replace it", quoted(&schedule.name));
                    return Err(Error::new(Code::KeyTaken, message));
                }
                (stored.paused, stored.last_at, version) = (old.paused, old.last_at, record.version);
                let same_ticks = (&old.schedule.cron, &old.schedule.tz) == (&schedule.cron, &schedule.tz);
                next = if same_ticks { record.due_at } else { stored.next_after(now)? };
            }
            let act = self.act(if version == 0 { "create-schedule" } else { "replace-schedule" }, &schedule.name);
            let act = Act { detail: Some(Json::of(&schedule)?), ..act };
            if self.control.write_record(&stored.write(version, next)?.recording(act)).await? {
                return Ok(stored.info(next));
            }
        }
    }

    fn act(&self, action: &'static str, name: &str) -> Act {
        self.by.act(action, format!("schedule {name}"))
    }

    /// With the store's time.
    async fn record(&self, name: &str) -> Result<(Record, Timestamp)> {
        check_name("the schedule's name", name)?;
        let Records { now, mut items } = self.query.records(KIND, Which::Named(name)).await?;
        if let Some(record) = items.pop() {
            return Ok((record, now));
        }
        let known = self.query.records(KIND, Which::ALL).await?.items;
        let hint = did_you_mean(name, known.iter().map(|record| record.name.as_str()));
        Err(Error::new(Code::NotFound, format!("no schedule is named {}{hint}", quoted(name))))
    }
}
