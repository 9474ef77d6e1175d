//! Records what a report brings: the ends of steps, posts, and a message from the inbox.

use indexmap::IndexMap;
use serde::Deserialize;

use super::{FinishedStep, Pending, ProcedureState, Recorded, Rejection};
use crate::model::{
    Cause, Ended, Event, Failure, Fate, Incoming, InstanceId, Json, NewPost, PostKind, Result, Timestamp, When,
    doubling_backoff,
    entry::{message_name, named},
    limits::{NESTING, STATE_BYTES, check_name, check_nesting},
};

/// The rest of the state is kept for steps, undos and the messages that the procedure waits for.
const ROOM_FOR_EARLY: u64 = STATE_BYTES as u64 / 4 * 3;

/// A state while one report is worked into it.
pub(super) struct Recording {
    pub(super) state: ProcedureState,
    pub(super) now: Timestamp,
    /// The size of the earlier results.
    pub(super) bytes: u64,
    pub(super) new: IndexMap<String, Json>,
    /// Whether the procedure has something to go on with.
    pub(super) is_prompted: bool,
    /// For the journal: the first of the things that happened, if any did, with its stack.
    pub(super) event: Option<Event>,
}

impl Recording {
    pub(super) fn record(&mut self, name: &str, recorded: Recorded) -> Result<()> {
        check_name("the name of a step, wait or post", name)?;
        let pending = self.state.waiting.remove(name).map(|it| (it.since, it.attempts));
        let (since, retries) = (pending.map(|(since, _)| since), pending.map_or(0, |(_, attempts)| attempts));
        self.new.insert(name.to_owned(), Json::of(&Recorded { at: Some(self.now), since, retries, ..recorded })?);
        self.is_prompted |= !name.starts_with("message:") && name != "input";
        Ok(())
    }

    pub(super) fn tell(&mut self, cause: Cause, name: Option<&str>) -> &mut Event {
        self.event.get_or_insert_with(|| Event { name: name.map(named), ..Event::new(cause) })
    }

    pub(super) fn steps(&mut self, steps: Vec<FinishedStep>) -> Result<()> {
        let names: Vec<_> = steps.iter().take(20).map(|it| it.name.strip_prefix("step:").unwrap_or(&it.name)).collect();
        let names = names.join(", ");
        for FinishedStep { name, value, error, retry, undo, ms } in steps {
            let attempts = self.state.waiting.get(&name).map_or(0, |pending| pending.attempts).saturating_add(1);
            let retry = retry.filter(|it| error.is_some() && it.max_attempts.is_none_or(|most| attempts < most));
            let event = self.tell(Cause::Step, Some(&names));
            event.duration_ms = event.duration_ms.into_iter().chain(ms).reduce(f64::max);
            if let Some(error) = error.as_ref().filter(|_| event.failure.is_none()) {
                (event.failure, event.stack) = (Some(error.failure()), error.stack());
                event.outcome = if retry.is_some() { Ended::Retry } else { Ended::Error };
            }
            let error = error.map(|error| error.failure());
            if let Some(retry) = retry {
                check_name("the name of a step", &name)?;
                let delay = retry.after.map_or_else(|| doubling_backoff(attempts - 1), |span| span.0);
                let (until, since) = (Some(When::After(delay).resolve(self.now)?), self.now);
                let pending = self.state.waiting.entry(name).or_insert(Pending { since, ..Pending::default() });
                (pending.until, pending.attempts, pending.error) = (until, attempts, error);
            } else {
                let (value, undo) = (value.filter(|_| error.is_none()), undo && error.is_none());
                self.record(&name, Recorded { value, error, undo, ms, ..Recorded::default() })?;
            }
        }
        Ok(())
    }

    /// A child gets its id here, since the news of its end is recorded under that.
    pub(super) fn post(&mut self, name: &str, post: &mut NewPost) -> Result<()> {
        let child = (post.kind == PostKind::Spawn).then(|| *post.to.instance.get_or_insert_with(InstanceId::generate));
        self.tell(Cause::Run, None);
        self.record(name, Recorded { value: child.map(|id| Json::of(&id)).transpose()?, ..Recorded::default() })
    }

    pub(super) fn reject(&mut self, Rejection { name, message, error }: &Rejection) -> Result<()> {
        self.refuse(message_name(message).as_deref(), error.failure());
        self.record(name, Recorded::default())
    }

    pub(super) fn input(&mut self, input: &Json) -> Result<()> {
        self.record("input", Recorded { value: Some(input.clone()), ..Recorded::default() })
    }

    /// Moves a message out of the inbox, so that it does not hold up one that the procedure waits for.
    pub(super) fn take_in(&mut self, post: &Incoming, message: &Json, awaited: &[String]) -> Result<Fate> {
        #[derive(Deserialize)]
        struct Child {
            id: Option<InstanceId>,
            key: Option<String>,
        }

        let recorded = Recorded { value: Some(message.clone()), ..Recorded::default() };
        if post.kind == PostKind::ChildEnd {
            if let Ok(Child { id: Some(id), key }) = serde_json::from_str(message.text()) {
                self.tell(Cause::Child, key.as_deref());
                self.record(&format!("ended:{id}"), recorded)?;
            }
            return Ok(Fate::Answered(Json::null()));
        }
        let name = message_name(message);
        // One that is only a string is its own name, which the journal's readers may not be allowed to see.
        let shown = name.clone().filter(|_| message.text().starts_with('{'));
        let failure = match (name, check_nesting("the message", message.text().as_bytes(), NESTING - 3)) {
            _ if self.state.canceling.is_some() => Failure::new("finished", "the instance is being canceled"),
            (_, Err(too_deep)) => too_deep.into(),
            (None, _) => Failure::new("bad-message", "a procedure receives by name, and the message has no \"type\""),
            (Some(name), _)
                if self.bytes + message.text().len() as u64 > ROOM_FOR_EARLY && !awaited.contains(&name) =>
            {
                Failure::new("too-large", "the procedure is not waiting for it, and has no room to keep it")
            }
            (Some(name), _) => {
                self.tell(Cause::Message, shown.as_deref());
                let result = self.state.next_message(name);
                return self.record(&result, recorded).map(|()| Fate::Answered(Json::null()));
            }
        };
        self.refuse(shown.as_deref(), failure.clone());
        Ok(Fate::Dead(failure))
    }

    fn refuse(&mut self, name: Option<&str>, failure: Failure) {
        let event = self.tell(Cause::Message, name);
        if event.trigger == Cause::Message && event.failure.is_none() {
            (event.outcome, event.failure) = (Ended::Reject, Some(failure));
        }
    }
}
