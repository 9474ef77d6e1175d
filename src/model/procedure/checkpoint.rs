//! Turns a procedure's report into one save.

use std::time::Duration;

use chrono::SubsecRound;

use super::{
    Appended, Checkpoint, Checkpointed, ProcedureState, Standing, Thrown, recording::Recording, waits::Listed,
};
use crate::model::{
    Action, Cause, Changes, Command, Ended, Event, Failure, Fate, Found, Held, Json, NewEntry, NewPost, Reply, Result,
    Save, Status, When,
    entry::shortened,
    limits::{self, NESTING, STATE_BYTES, quoted},
};

/// A wait that ends sooner is spent under the lock, which costs less than running the procedure again from the top.
const SHORT_WAIT: Duration = Duration::from_millis(100);

/// What the engine has read or worked out for a report.
pub(crate) struct Circumstances {
    pub(crate) state: ProcedureState,
    /// Whether the state has all its results, which then replace the stored ones.
    pub(crate) is_whole: bool,
    /// The first message in the inbox, and the command.
    pub(crate) found: Found,
    /// The report's posts, addressed.
    pub(crate) posts: Vec<NewPost>,
}

impl Checkpoint {
    /// Whether its save needs results that were recorded before.
    pub(crate) fn needs_results(&self, state: &ProcedureState) -> bool {
        matches!(self.status, Standing::Faulted | Standing::Rejected)
            || (self.status == Standing::Done && !state.unread.is_empty())
    }
}

impl Held {
    /// `changes` has the properties, the keys and the version. The answer says nothing yet of what only the store's answer shows.
    pub(crate) fn checkpoint(
        &self,
        mut report: Checkpoint,
        changes: Changes,
        Circumstances { mut state, is_whole, found, mut posts }: Circumstances,
    ) -> Result<(Save, Checkpointed)> {
        self.check_running()?;
        let input = found.post.as_ref().filter(|_| is_whole && !state.has_input());
        let (earlier, waited) = (std::mem::take(&mut state.results), state.waiting.len());
        let bytes = if is_whole {
            earlier.values().map(|json| json.text().len() as u64).sum()
        } else {
            self.appended_bytes.unwrap_or(0)
        };
        state.trace = state.trace.or(input.and_then(|(post, _)| post.traceparent));
        state.failed.clear();
        let now = self.clock.latest().trunc_subsecs(6);
        let mut it = Recording { state, now, bytes, new: Default::default(), is_prompted: false, event: None };

        input.iter().try_for_each(|(_, input)| it.input(input))?;
        let failed = report.steps.iter().filter(|step| step.error.is_some()).map(|step| step.name.clone()).collect();
        it.steps(std::mem::take(&mut report.steps))?;
        let has_finished_a_step = it.is_prompted;
        report.posts.iter().zip(&mut posts).try_for_each(|(named, post)| it.post(&named.name, post))?;
        report.rejects.iter().try_for_each(|rejection| it.reject(rejection))?;
        let listed = it.begin_waits(std::mem::take(&mut report.waits), &report.dropped, failed)?;
        let has_begun_waits = it.state.waiting.len() > waited;
        let fate = match (input, report.status) {
            (Some(_), _) => Some(Fate::Answered(Json::null())),
            (None, Standing::Running | Standing::Idle) => self.go_on(&mut it, &listed, &found)?,
            _ => None,
        };
        if input.is_some() {
            it.tell(Cause::Message, Some("input"));
        } else if has_begun_waits {
            it.tell(Cause::Run, None);
        }

        let handled = found.post.zip(fate);
        let more_posts = self.waiting_posts > handled.is_some().into();
        let again = it.next_due(&listed).map(|due| (due - self.clock.earliest()).to_std().unwrap_or_default());
        let again = if more_posts { Some(Duration::ZERO) } else { again };
        let parks = report.status == Standing::Idle && !it.is_prompted && again.is_none_or(|wait| wait > SHORT_WAIT);
        let status = match report.status {
            Standing::Done if it.state.canceling.is_some() => Status::Canceled,
            Standing::Done => Status::Completed,
            _ if parks => Status::Idle,
            _ => Status::Active,
        };
        let result = report.result.filter(|_| status == Status::Completed);
        let mut save = self.waiting_save(&it, &listed, Changes { status: Some(status), result, ..changes })?;
        save.keep_lock = matches!(report.status, Standing::Running | Standing::Idle) && !parks;
        // A step that kills its host may begin beside a wait, whose report must not clear the instance of suspicion.
        save.crashes = if save.keep_lock && !has_finished_a_step { self.crashes } else { 0 };

        let Recording { mut state, new, mut event, .. } = it;
        let waiting = state.waiting.clone();
        state.results = if is_whole { earlier.into_iter().chain(new.clone()).collect() } else { new.clone() };
        let dead = |message, failure| NewPost::dead_letter(&self.instance, message, failure);
        let mut letters: Vec<_> = report.rejects.into_iter().map(|it| dead(it.message, it.error.failure())).collect();
        if status.is_finished() {
            letters.extend(state.unread_letters(&self.instance)?);
            Self::finish(&mut save, &mut state, &mut event, found.command);
        } else if report.status == Standing::Faulted {
            self.fault(&mut save, &mut state, &mut event, &report.error.unwrap_or_default())?;
        }
        self.append(&mut save, state, is_whole)?;

        save.entry = event.map(|event| self.procedure_entry(event));
        save.entry.iter_mut().for_each(|entry| entry.list_posts(&posts));
        save.posts.splice(..0, posts.into_iter().chain(letters));
        if let Some(((post, message), fate)) = handled {
            let is_new = found.reply.is_none() && fate.reply().is_some();
            let id = post.message_id.clone();
            save.reply = id.clone().filter(|_| is_new).map(|message_id| Reply { message_id, reply: Json::null() });
            if let Some(entry) = save.entry.as_mut().filter(|_| found.reply.is_none()) {
                (entry.event.message_id, entry.input) = (id, Some(message));
            }
            save.settle(post, fate);
        }
        save.instance.check()?;
        let (again_ms, released) = (again.map(|wait| wait.as_micros().div_ceil(1000) as u64), !save.keep_lock);
        Ok((save, Checkpointed { results: new, waiting, again_ms, stop: false, released }))
    }

    /// Takes in the first message and ends a wait, each only in its turn. Says what becomes of the message.
    fn go_on(&self, it: &mut Recording, listed: &Listed, found: &Found) -> Result<Option<Fate>> {
        let (now, deadline) = (self.clock.earliest(), it.first_deadline(listed));
        let fate = match (&found.post, &found.reply) {
            (Some((post, _)), _) if deadline.is_some_and(|(until, _)| until < post.at) => None,
            (Some(_), Some(reply)) => Some(Fate::Answered(reply.clone())),
            (Some((post, message)), None) => Some(it.take_in(post, message, &it.awaited_messages(listed))?),
            (None, _) => None,
        };
        // What has been recorded may change what the procedure waits for.
        if !it.is_prompted {
            it.end_one_wait(listed, fate.is_none().then_some(now))?;
        }
        it.release_retries(listed, now);
        Ok(fate)
    }

    /// A save in which the waits show as timers, awaited messages and retries, as those of any workflow do.
    fn waiting_save(&self, it: &Recording, listed: &Listed, mut changes: Changes) -> Result<Save> {
        let timers = it.timers(listed);
        changes.timers = self.instance.timers.keys().map(|name| (name.clone(), None)).collect();
        changes.timers.extend(timers.iter().map(|(name, until)| (name.clone(), Some(When::At(*until)))));
        (changes.waiting_for, changes.version) = (Some(it.awaited_messages(listed)), changes.version.or(self.version));
        let mut save = self.unchanged();
        self.succeed(&mut save, changes, it.now)?;
        save.progress.traces = Default::default();
        for name in save.instance.timers.keys() {
            let pending = &it.state.waiting[name];
            pending.error.iter().for_each(|error| save.progress.retrying.set_timer(name, pending.attempts, error));
        }
        Ok(save)
    }

    fn finish(save: &mut Save, state: &mut ProcedureState, event: &mut Option<Event>, command: Option<Command>) {
        (state.waiting, state.unread) = Default::default();
        let Some(canceling) = state.canceling.take() else {
            event.get_or_insert(Event::new(Cause::Run));
            return;
        };
        save.applies = command.filter(|command| command.action == Action::Cancel).map(|command| command.id);
        save.instance.reason = canceling.reason;
        event.get_or_insert(Event::new(Cause::Cancel));
    }

    fn fault(
        &self,
        save: &mut Save,
        state: &mut ProcedureState,
        event: &mut Option<Event>,
        error: &Thrown,
    ) -> Result<()> {
        state.forget_errors(error.step.as_deref())?;
        let step = error.step.as_deref().map(|name| name.strip_prefix("step:").unwrap_or(name));
        let place = step.map(|name| format!("step {}: ", quoted(name))).unwrap_or_default();
        let failure = Failure::new(&error.code, &format!("{place}{}", error.message));
        save.instance.fault_with(&failure, self.clock.latest());
        let event = event.get_or_insert(Event::new(Cause::Run));
        (event.outcome, event.failure, event.stack) = (Ended::Fault, Some(failure), error.stack());
        Ok(())
    }

    /// Puts a state in the save, with its results apart.
    pub(super) fn append(&self, save: &mut Save, mut state: ProcedureState, anew: bool) -> Result<()> {
        let (results, head) = (Json::of(&std::mem::take(&mut state.results))?, Json::of(&state)?);
        let kept = self.appended_bytes.filter(|_| !anew).unwrap_or(0);
        let bytes = kept + if results.text() == "{}" { 0 } else { results.text().len() as u64 - 1 };
        limits::check_nesting("a result", results.text().as_bytes(), NESTING - 1)?;
        limits::check_size("the state, with all its results,", bytes as usize + head.text().len(), STATE_BYTES)?;
        (save.instance.state, save.appends) = (Some(head), Some(Appended { results, anew, bytes }));
        Ok(())
    }

    fn procedure_entry(&self, event: Event) -> NewEntry {
        let (stack, trace_id) = (event.stack.as_deref().map(shortened), self.trace().map(|it| it.trace()));
        NewEntry { event: Event { stack, trace_id, ..event }, input: None, ..self.entry() }
    }
}
