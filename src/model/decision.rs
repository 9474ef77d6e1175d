//! What a lock is granted for. The Rust library and the HTTP API both go by this.

use super::{
    Action, Code, Command, Error, Failure, Found, Held, Incoming, Json, PostKind, Progress, Purpose, Save, Status,
    Trigger, limits::quoted,
};

/// What the holder of a lock does next.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Run workflow code, then save.
    Step(Trigger),
    /// Save this suspend, resume or terminate. No workflow code runs.
    Apply(Command),
    /// Make this save, which deals with a posted message without running it, and decide again if the lock is kept.
    Skip(Box<Save>),
    /// Fault the instance without running it.
    Fault(Failure),
    /// Release, and answer with this earlier reply.
    Replay(Json),
    /// Release: nothing is stored or due.
    Nothing,
    /// Release, and answer with this error.
    Refuse(Error),
}

impl Held {
    /// Decides what the lock is for. `version` is the newest state that the holder can read, if it has the workflow.
    pub fn decide(&self, purpose: &Purpose, found: Found, version: Option<u32>) -> Decision {
        let (id, status) = (self.instance.id, self.instance.status);
        let refuse = |code| Decision::Refuse(Error::new(code, format!("instance {id} is {status}")));
        let trigger = match (purpose, found) {
            (Purpose::Message { .. }, Found { reply: Some(reply), .. }) => return Decision::Replay(reply),
            (Purpose::Control, Found { command: None, .. }) => return Decision::Nothing,
            (Purpose::Run, Found { post, reply, .. }) => match (self.next_trigger(post.map(|(post, _)| post)), reply) {
                (None, _) => return Decision::Nothing,
                (Some(Trigger::Posted(post)), Some(reply)) => {
                    return Decision::Skip(Box::new(self.prepare_repeat(post, reply)));
                }
                (Some(Trigger::Posted(post)), _) if self.created && post.kind == PostKind::Message => {
                    return Decision::Skip(Box::new(self.prepare_abandonment()));
                }
                (Some(trigger), _) => trigger,
            },
            _ if status.is_finished() => return refuse(Code::Finished),
            (Purpose::Message { .. }, _) if status.is_stopped() => return refuse(Code::Suspended),
            (Purpose::Message { .. }, _) if self.progress.canceling.is_some() => {
                return Decision::Refuse(Error::new(Code::Suspended, format!("instance {id} is being canceled")));
            }
            (Purpose::Message { id }, _) => Trigger::Message(id.clone()),
            (Purpose::Control, Found { command: Some(command), .. }) => match command.action {
                Action::Cancel => Trigger::Cancel {
                    command: command.id,
                    reason: command.reason,
                    actor: Some(command.actor),
                    bulk: command.bulk,
                    traceparent: command.traceparent,
                    retries: command.attempts.saturating_sub(1),
                    claim: None,
                },
                _ => return Decision::Apply(command),
            },
        };
        if self.has_crashed_too_often() {
            let message = format!(
                "its host died {} times while running it, the last times with nothing else running",
                self.crashes
            );
            return Decision::Fault(Failure::new("crash-loop", &message));
        }
        match self.too_new(version) {
            Some(error) => Decision::Refuse(error),
            None => Decision::Step(trigger),
        }
    }

    /// Whether a request to run would find something to do.
    pub fn has_work(&self) -> bool {
        self.due_trigger().is_some() || self.has_due_post()
    }

    pub(crate) fn has_due_post(&self) -> bool {
        self.posts_due_at().is_some_and(|at| at <= self.clock.earliest())
    }

    /// Whatever fell due first, so that a payment that came in time is not overtaken by its timeout after an outage.
    fn next_trigger(&self, post: Option<Incoming>) -> Option<Trigger> {
        let is_first = |post: &Incoming| self.progress.due_at(&self.instance).is_none_or(|due| post.at <= due);
        match (post.filter(|_| self.has_due_post()), self.due_trigger()) {
            (Some(post), own) if own.is_none() || is_first(&post) => Some(Trigger::Posted(post)),
            (_, own) => own,
        }
    }

    /// The timer that is due, or else the unfinished work that may run now.
    pub fn due_trigger(&self) -> Option<Trigger> {
        let now = self.clock.earliest();
        let Progress { run_at, retrying, canceling, .. } = &self.progress;
        match (self.instance.status, self.instance.next_timer()) {
            _ if canceling.is_some() => None,
            (Status::Active | Status::Idle, Some((name, due))) if due <= now => Some(Trigger::Timer(name.to_owned())),
            (Status::Active, _) if retrying.count(&Trigger::Run) == 0 || run_at.is_none_or(|at| at <= now) => {
                Some(Trigger::Run)
            }
            _ => None,
        }
    }

    /// During a deployment, a host that lacks the workflow is as much behind as one with an older version (I10).
    fn too_new(&self, version: Option<u32>) -> Option<Error> {
        let (id, saved) = (self.instance.id, self.instance.version);
        let lack = match version {
            Some(version) if version >= saved => return None,
            Some(version) => format!("has version {version}"),
            None => "does not have that workflow".to_owned(),
        };
        let workflow = quoted(&self.instance.workflow);
        Some(Error::new(
            Code::TooNew,
            format!("instance {id} was saved by version {saved} of {workflow}; this host {lack}"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::model::{Changes, Clock, CommandId, CommandState, Fence, LockId, NewInstance, Service, Timestamp};

    fn held(status: Status, crashes: u32) -> Held {
        let now = Timestamp::UNIX_EPOCH;
        let new =
            NewInstance { status: Some(status), ..NewInstance::new(&Service::new("shop", "/").unwrap(), "order") };
        Held {
            lock: LockId::generate(),
            fence: Fence(1),
            created: false,
            instance: new.complete(now).unwrap(),
            appended_bytes: None,
            progress: Default::default(),
            crashes,
            waiting_posts: 0,
            message: None,
            trigger: None,
            version: None,
            found: None,
            step: crate::model::StepInfo::since(now),
            clock: Clock::new(now, Instant::now()),
        }
    }

    #[test]
    fn i8_a_cancel_handler_that_keeps_killing_its_host_leaves_a_fault_on_a_suspended_instance_too() {
        let held = held(Status::Suspended, 7);
        let command = Command {
            id: CommandId(1),
            instance: held.instance.id,
            action: Action::Cancel,
            state: CommandState::Locked,
            attempts: 1,
            actor: "operator".into(),
            reason: None,
            bulk: None,
            queued_at: Timestamp::UNIX_EPOCH,
            next_attempt_at: None,
            deferred: None,
            traceparent: None,
        };
        let decision = held.decide(&Purpose::Control, Found { command: Some(command), ..Found::default() }, Some(1));
        let Decision::Fault(failure) = decision else { panic!("{decision:?}") };
        let faulted = held.prepare_fault(&failure).instance;
        assert_eq!((faulted.status, faulted.fault.unwrap().code.as_str()), (Status::Suspended, "crash-loop"));
    }

    #[test]
    fn unfinished_work_is_due_at_once_however_slowly_the_store_answered() {
        let mut held = held(Status::Idle, 0);
        held.clock = Clock::new(Timestamp::UNIX_EPOCH, Instant::now() - std::time::Duration::from_secs(1));
        let save = held.prepare(Changes { status: Some(Status::Active), ..Changes::default() }).unwrap();
        assert!(save.due_at().unwrap() <= held.clock.earliest());
    }

    #[test]
    fn i9_a_fault_without_a_code_is_still_recorded() {
        let save = held(Status::Active, 0).prepare_fault(&Failure { code: String::new(), message: "no code".into() });
        assert_eq!(save.instance.fault.unwrap().code, "error");
    }
}
