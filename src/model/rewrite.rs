//! Turns a patch, a rewind or a move into a save.

use serde::Serialize;

use super::{
    BulkId, Cause, Code, Difference, Ended, Error, Event, Held, InstanceId, JournalEntry, Json, NewEntry, Operation,
    Progress, Repair, Request, Result, Save, SentPost, Status, StoredEntry, Timestamp, procedure::ProcedureState, raw,
};

impl Repair {
    /// The entry that a rewind goes to.
    pub(crate) fn target<'a>(&self, id: InstanceId, journal: &'a [JournalEntry]) -> Result<&'a JournalEntry> {
        let (found, wanted) = match *self {
            Self { to: Some(number), .. } => (journal.iter().find(|it| it.number == number), format!("{number}")),
            Self { before: Some(time), .. } => {
                (journal.iter().rfind(|it| it.at < time), format!("from before {}", time.to_rfc3339()))
            }
            _ => {
                let pair = journal.windows(2).find(|pair| pair[1].event.bulk == self.before_bulk);
                (
                    pair.map(|pair| &pair[0]),
                    format!("before one of bulk action {}", self.before_bulk.unwrap_or_default()),
                )
            }
        };
        found.ok_or_else(|| {
            let kept = match (journal.first(), journal.last()) {
                (Some(first), Some(last)) => format!("it has {} to {}", first.number, last.number),
                _ => "it is empty".to_owned(),
            };
            Error::new(Code::NotFound, format!("the journal of instance {id} has no entry {wanted}; {kept}"))
        })
    }
}

/// An instance as a repair finds it.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// With its state and its result. The lock is its holder's, or else any new one.
    pub held: Held,
    /// Whether somebody holds its lock.
    pub is_locked: bool,
    /// The number of its last entry, and whether that has the state.
    pub last_entry: Option<(u64, bool)>,
}

/// A repair of one instance, ready to be written.
#[derive(Debug, Clone, PartialEq)]
pub struct Rewrite {
    /// It may change the path and the workflow, and replaces the result even with none.
    pub save: Save,
    /// The `updated_at` that the instance must still have. A cancel that is given up changes it without a lock.
    pub seen_at: Timestamp,
    /// To append first, with the instance as it was, so that there is an entry to go back to.
    pub baseline: Option<NewEntry>,
}

/// What a repair did to an instance, or would do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Repaired {
    /// The instance.
    pub instance: InstanceId,
    /// Its first key.
    pub key: Option<String>,
    /// What changed.
    pub changes: Vec<Difference>,
    /// The entry to which a rewind takes it back. Null after a move, and if the journal does not keep its state.
    pub undo: Option<u64>,
    /// For a rewind: the messages that were handled after the entry, and do not come again.
    pub handled_since: Vec<HandledSince>,
    /// For a rewind: what was posted after the entry, and stays posted. At most 20 are listed for each step.
    pub posted_since: Vec<SentPost>,
}

/// A message, or the end of a child, whose effect a rewind drops.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HandledSince {
    /// The number of its entry.
    pub number: u64,
    /// Its name.
    pub name: Option<String>,
    /// The id that its sender gave it.
    pub message_id: Option<String>,
}

/// What a repair has worked out for one instance.
pub(crate) enum Edit<'a> {
    State(Json),
    /// With the entries after that one.
    Back(Box<StoredEntry>, &'a [JournalEntry]),
    Address,
}

impl Snapshot {
    pub(crate) fn merged(&self, patch: &Json) -> Result<Json> {
        raw::merge(self.held.instance.state.as_ref().map(Json::raw), patch.raw())
    }

    /// Refuses a repair that could do harm, and otherwise makes its save.
    pub(crate) fn repair(
        &self,
        request: &Request,
        bulk: Option<BulkId>,
        edit: Edit<'_>,
    ) -> Result<(Rewrite, Repaired)> {
        let (held, old) = (&self.held, &self.held.instance);
        let repair = request.repair.clone().unwrap_or_default();
        if held.progress.canceling.is_some() {
            let message = format!("instance {} is being canceled; wait for that to end, or withdraw it", old.id);
            return Err(Error::new(Code::Busy, message));
        }
        let (mut save, mut since) = (held.unchanged(), &[][..]);
        save.instance.state = old.state.clone();
        match edit {
            Edit::State(state) => {
                // Such as `.total`, where `.total = 0` was meant.
                if old.state.iter().any(|old| old.text().starts_with('{')) && !state.text().starts_with('{') {
                    return Err(Error::invalid("the state is an object, and the patch would make it something else"));
                }
                save.instance.state = Some(state);
                if repair.resume {
                    save.resume();
                }
            }
            Edit::Back(entry, later) => (save, since) = (self.rewound(save, *entry)?, later),
            Edit::Address => {
                save.instance.path = repair.to_path.clone().unwrap_or(save.instance.path);
                save.instance.workflow = repair.to_workflow.as_deref().map_or(&*old.workflow, str::trim).to_owned();
            }
        }
        save.instance.check()?;
        save.keys_changed = (&save.instance.keys, &save.instance.workflow) != (&old.keys, &old.workflow);
        save.properties_changed = save.instance.properties != old.properties;
        let event = Event {
            actor: Some(request.actor.clone()),
            reason: request.reason.clone(),
            trace_id: request.traceparent.map(|parent| parent.trace()),
            bulk,
            ..Event::new(Cause::of_repair(request.action))
        };
        let entry = |event| NewEntry { limits: Default::default(), ..NewEntry::aside(event) };
        save.entry = Some(NewEntry { input: Some(Json::of(&repair)?), ..entry(event) });
        let baseline = NewEntry { at: Some(old.updated_at), ..entry(Event::new(Cause::Baseline)) };
        let fits = old.state.iter().chain(&old.result).map(|json| json.text().len()).sum::<usize>()
            <= baseline.limits.max_state;
        let (last, has_state) = self.last_entry.unwrap_or((1, fits));
        let handled = |JournalEntry { number, event, .. }: &JournalEntry| {
            (matches!(event.trigger, Cause::Message | Cause::Child) && event.outcome == Ended::Ok).then(|| {
                HandledSince { number: *number, name: event.name.clone(), message_id: event.message_id.clone() }
            })
        };
        let repaired = Repaired {
            instance: old.id,
            key: old.keys.first().cloned(),
            changes: save.instance.differences_from(old),
            undo: (has_state && request.action != Operation::Move).then_some(last),
            handled_since: since.iter().filter_map(handled).collect(),
            posted_since: since.iter().flat_map(|entry| entry.event.posts.clone()).collect(),
        };
        let baseline = self.last_entry.is_none().then_some(baseline);
        Ok((Rewrite { save, seen_at: old.updated_at, baseline }, repaired))
    }

    fn rewound(&self, mut save: Save, StoredEntry { number, instance: then, .. }: StoredEntry) -> Result<Save> {
        let (now, id) = (&mut save.instance, then.id);
        if then.state.is_none() {
            let message = format!(
                "entry {number} of instance {id} has no state: it was over journal.max_state, or its workflow keeps none"
            );
            return Err(Error::new(Code::NotFound, message));
        }
        if now.parent.is_some() && now.status.is_finished() && then.status != now.status {
            return Err(Error::new(
                Code::Finished,
                format!("instance {id} is {}, and its parent has been told", now.status),
            ));
        }
        let carried = ProcedureState::rewound(then.state.as_ref(), now.state.as_ref());
        (now.state, now.result, now.version) = (then.state, then.result, then.version);
        (now.status, now.resumes_as, now.reason, now.fault) = (then.status, then.resumes_as, then.reason, then.fault);
        (now.keys, now.properties, now.waiting_for, now.timers) =
            (then.keys, then.properties, then.waiting_for, then.timers);
        if let Some(state) = carried {
            // It may be waiting for one of them.
            let woken = |status| if status == Status::Idle { Status::Active } else { status };
            let has_started = ProcedureState::read(Some(&state))?.has_input();
            if has_started {
                (now.status, now.resumes_as) = (woken(now.status), now.resumes_as.map(woken));
            }
            now.state = Some(state);
        }
        save.progress =
            Progress { run_at: (now.status == Status::Active).then_some(save.prepared_at), ..Progress::default() };
        Ok(save)
    }
}
