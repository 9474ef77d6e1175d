//! What a store does with posted messages until their instances handle them.

use std::time::Duration;

use async_trait::async_trait;

use super::record::RecordWrite;
use crate::model::{
    Act, Actor, Code, Error, NewPost, Page, PageRequest, PostFilter, PostId, PostState, Posted, Result, Workflows,
};

/// What an operator does to posted messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mend {
    /// Has a dead letter routed anew, with another day to wait for its instance.
    Retry,
    /// Deletes a dead letter or a waiting message.
    Discard,
}

impl Mend {
    /// The record of doing this to a message.
    pub fn act(self, posted: &Posted, by: &Actor) -> Act {
        let action = if self == Self::Retry { "retry-message" } else { "discard-message" };
        let to = posted.to.key.as_ref().map(|key| format!(" to {key}")).unwrap_or_default();
        Act { instance: posted.to.instance, ..by.act(action, format!("message {}{to}", posted.id)) }
    }

    /// Whether this may be done to the message, if there is one. `locked` says whether a host holds its instance.
    pub fn admit(self, id: PostId, posted: Option<&Posted>, locked: bool) -> Result<()> {
        match (self, posted.map(|posted| posted.state)) {
            (_, None | Some(PostState::Answered)) => {
                Err(Error::new(Code::NotFound, format!("message {id} is not in the inbox")))
            }
            (Self::Retry, Some(PostState::Dead)) => Ok(()),
            (Self::Retry, _) => Err(Error::invalid(format!("message {id} is not a dead letter"))),
            (Self::Discard, Some(state)) if state.is_in_line() && locked => Err(Error::new(
                Code::Locked,
                format!("a host may be handling message {id}; suspend its instance first"),
            )),
            (Self::Discard, _) => Ok(()),
        }
    }
}

/// Posted messages. A post only records its address; [`Inbox::route`] puts it in line at its instance, where
/// [`Store::find`](super::Store::find) and [`Store::write`](super::Store::write) take over.
#[async_trait]
pub trait Inbox: Send + Sync {
    /// Every workflow that a host has declared or an instance has had.
    async fn workflows(&self) -> Result<Workflows>;

    /// Inserts all the posts durably, with ascending numbers, or none.
    ///
    /// It fails with `not-found` if one that creates nothing names an instance by an id that does not exist, with
    /// [`NewPost::inbox_full`], and with `busy` if the version of `record` is not current.
    async fn post(&self, posts: Vec<NewPost>, record: Option<&RecordWrite>) -> Result<Vec<PostId>>;

    /// Does some of the work that posts and endings leave, and says how long until there is more, if ever.
    ///
    /// Messages that are due go, lowest number first, where [`Posted::route`] says. So does the line of an instance that
    /// has finished or been deleted, and its running children get the command of their
    /// [`OnParentEnd`](crate::model::OnParentEnd). Any number of processes may call it at once.
    async fn route(&self) -> Result<Option<Duration>>;

    /// Messages by ascending number. A page with the messages themselves ends early rather than grow past a few megabytes.
    async fn list(&self, filter: &PostFilter, page: PageRequest, with_messages: bool) -> Result<Page<Posted>>;

    /// One message in any state, with its text.
    async fn posted(&self, id: PostId) -> Result<Option<Posted>>;

    /// Does what [`Mend::admit`] allows, with one result for each message. Pass a few thousand at most.
    ///
    /// Each is recorded as an [act](Mend::act), and one that leaves a line also [in the journal](Posted::discarded_by).
    /// An instance that has not started goes with the message that was to start it.
    async fn mend(&self, mend: Mend, ids: &[PostId], by: &Actor) -> Result<Vec<Result<()>>>;
}
