//! Decides where a posted message goes once it is due.

use std::time::Duration;

use super::{
    Child, Destination, Ending, Failure, Fate, InstanceId, Json, NewInstance, NewPost, PostKind, PostState, Posted,
    Service, Status, Timestamp, limits::quoted, site_key,
};

/// The instance that a message's address names.
#[derive(Debug, Clone, PartialEq)]
pub struct Recipient {
    /// Its id.
    pub id: InstanceId,
    /// Its site.
    pub site: String,
    /// Its workflow.
    pub workflow: String,
    /// Its status.
    pub status: Status,
}

/// What a store does with a message that is due.
#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    /// Put it in line at its recipient.
    Deliver,
    /// Create this instance, unstarted, and put the message first in its line as a [`PostKind::Start`].
    Create(Box<NewInstance>),
    /// Look again at this time, or as soon as an instance gets its key.
    Wait(Timestamp),
    /// End it without a step, and make this post in the same commit.
    End(Fate, Option<Box<NewPost>>),
}

impl Posted {
    /// `reply` is what the recipient remembers for the message's id.
    pub fn route(&self, recipient: Option<&Recipient>, reply: Option<Json>, now: Timestamp) -> Route {
        let Destination { site, workflow, key, .. } = &self.to;
        let dead = |code: &str, message: String| Route::End(Fate::Dead(Failure::new(code, &message)), None);
        let is_other = |it: &Recipient| {
            site.iter().any(|site| site_key(site) != site_key(&it.site))
                || workflow.iter().any(|name| *name != it.workflow)
        };
        match (recipient, reply) {
            // The time for which its answer was kept has passed, or there is no parent left to tell.
            _ if self.state == PostState::Answered => Route::End(Fate::Answered(Json::null()), None),
            _ if self.kind == PostKind::ChildEnd && recipient.is_none_or(|it| it.status.is_finished()) => {
                Route::End(Fate::Answered(Json::null()), None)
            }
            (Some(it), _) if is_other(it) => {
                dead("not-found", format!("instance {} is of another workflow or site", it.id))
            }
            (Some(it), _) if self.kind == PostKind::Spawn => self.refuse_child(it.id),
            (Some(_), Some(reply)) => Route::End(Fate::Answered(reply), None),
            (Some(Recipient { id, status, .. }), _) if status.is_finished() => {
                dead("finished", format!("instance {id} is {status}"))
            }
            (Some(_), _) => Route::Deliver,
            (None, _) => match (self.new_instance(), key, self.to.instance) {
                (_, _, Some(id)) if self.state.is_in_line() => dead("deleted", format!("instance {id} was deleted")),
                (Some(new), ..) => Route::Create(Box::new(new)),
                // A key that is given while this is decided may go unseen, so the first looks come soon.
                (None, Some(_), _) if now < self.expires_at => {
                    let waited = (now - self.at).to_std().unwrap_or_default();
                    Route::Wait(self.expires_at.min(now + waited.max(Duration::from_secs(1))))
                }
                (None, Some(key), _) => dead("expired", format!("no instance got the key {} in time", quoted(key))),
                (None, None, _) => dead("not-found", "its instance does not exist".to_owned()),
            },
        }
    }

    /// Whether the message is kept, as this, after a [`Route::End`].
    pub fn state_after(&self, fate: &Fate) -> Option<PostState> {
        fate.state(self.awaited && self.state != PostState::Answered)
    }

    fn new_instance(&self) -> Option<NewInstance> {
        let Destination { instance, site, path, workflow, key } = self.to.clone();
        let service = Service { site: site?, path: path? };
        let (parent, on_parent_end) = self.parent.unzip();
        let keys = key.map(|key| vec![key]);
        Some(NewInstance { id: instance, keys, parent, on_parent_end, ..NewInstance::new(&service, &workflow?) })
    }

    /// The post that tells a parent that the child which this message was to create never will be.
    pub fn tell_parent_of_discard(&self) -> Option<NewPost> {
        self.tell_parent(Ending::Deleted, Json::null())
    }

    fn refuse_child(&self, other: InstanceId) -> Route {
        let failure = Failure::new("key-taken", &format!("the child's address names instance {other}"));
        let told = self.tell_parent(Ending::Rejected, Json::of(&failure).unwrap_or_else(|_| Json::null()));
        Route::End(Fate::Dead(failure), told.map(Box::new))
    }

    fn tell_parent(&self, status: Ending, result: Json) -> Option<NewPost> {
        let (workflow, key) = (self.to.workflow.clone()?, self.to.key.clone());
        Some(NewPost::child_end(self.parent?.0, &Child { id: self.to.instance, workflow, key, status, result }))
    }
}
