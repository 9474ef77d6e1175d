//! A message to post, as its sender writes it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Code, Error, InstanceId, Json, OnParentEnd, Result, Span, TraceParent, VirtualPath, When,
    limits::{self, check_name},
};

/// A message for the store to keep until its instance has handled it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Post {
    /// The workflow's name.
    pub workflow: Option<String>,
    /// A key of the instance. Only a child may have neither this nor `instance`.
    pub key: Option<String>,
    /// The instance's id, in place of a key.
    pub instance: Option<InstanceId>,
    /// Any JSON value.
    pub message: Json,
    /// The site, if several have the workflow.
    pub site: Option<String>,
    /// Where a new instance's host is mounted, if the site has the workflow at several paths.
    pub path: Option<VirtualPath>,
    /// Creates the instance if it does not exist.
    #[serde(default)]
    pub start: bool,
    /// The sender's id for the message. A repeat has no effect.
    pub id: Option<String>,
    /// A time, or a duration such as `10m`, before which it is not handled.
    #[cfg_attr(feature = "cli", schema(value_type = Option<String>))]
    pub at: Option<When>,
    /// How long it waits for an instance that does not exist. The default is a day.
    #[cfg_attr(feature = "cli", schema(value_type = Option<String>))]
    pub expires_after: Option<Span>,
    /// How long the sender waits for the reply.
    #[cfg_attr(feature = "cli", schema(value_type = Option<String>))]
    pub wait: Option<Span>,
    /// In a step's posts: starts a child of the step's instance.
    #[serde(default)]
    pub child: bool,
    /// For a child: what happens to it when its parent ends.
    pub on_parent_end: Option<OnParentEnd>,
    /// The span that its step carries on. The default is that of the request or the step that posts it.
    pub traceparent: Option<TraceParent>,
}

impl Post {
    /// A message for the instance of `workflow` that has `key`.
    pub fn to_key(workflow: &str, key: impl Into<String>, message: Json) -> Self {
        Self { workflow: Some(workflow.to_owned()), key: Some(key.into()), ..Self::unaddressed(message) }
    }

    /// A message for the instance with this id.
    pub fn to_instance(instance: InstanceId, message: Json) -> Self {
        Self { instance: Some(instance), ..Self::unaddressed(message) }
    }

    fn unaddressed(message: Json) -> Self {
        Self {
            workflow: None,
            key: None,
            instance: None,
            message,
            site: None,
            path: None,
            start: false,
            id: None,
            at: None,
            expires_after: None,
            wait: None,
            child: false,
            on_parent_end: None,
            traceparent: None,
        }
    }

    /// Has the instance created if it does not exist.
    pub fn start(&mut self) -> &mut Self {
        self.start = true;
        self
    }

    /// Gives the message an id, so that posting it again has no effect.
    pub fn id(&mut self, id: impl Into<String>) -> &mut Self {
        self.id = Some(id.into());
        self
    }

    /// Holds the message back for a [`Duration`], or until a [`Timestamp`](super::Timestamp).
    pub fn at(&mut self, when: impl Into<When>) -> &mut Self {
        self.at = Some(when.into());
        self
    }

    /// Names the site, where several have the workflow.
    pub fn site(&mut self, site: &str) -> &mut Self {
        self.site = Some(site.to_owned());
        self
    }

    /// Names the path of a new instance, where the site has the workflow at several.
    pub fn path(&mut self, path: VirtualPath) -> &mut Self {
        self.path = Some(path);
        self
    }

    /// Says how long the message waits for an instance that does not exist, in place of a day.
    pub fn expires_after(&mut self, time: Duration) -> &mut Self {
        self.expires_after = Some(Span(time));
        self
    }

    /// Says what happens to a child when its parent ends, in place of a cancel.
    pub fn on_parent_end(&mut self, what: OnParentEnd) -> &mut Self {
        self.on_parent_end = Some(what);
        self
    }

    pub(super) fn check(&self, from_step: bool) -> Result<()> {
        let names = [("the workflow name", &self.workflow), ("the key", &self.key), ("the message id", &self.id)];
        for (what, name) in names {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        limits::check_message("the message", &self.message)?;
        let mistake = match self {
            Self { key: Some(_), instance: Some(_), .. } | Self { key: None, instance: None, child: false, .. } => {
                "give either instance, or workflow and key"
            }
            Self { workflow: None, .. } if self.key.is_some() || self.start || self.child => {
                "key, start and child need workflow"
            }
            Self { child: true, .. } if !from_step => "only a step can start a child",
            Self { child: false, on_parent_end: Some(_), .. } => "on_parent_end goes only with child",
            Self { wait: Some(_), .. } if from_step => "a step cannot wait for a reply; start a child instead",
            _ => return Ok(()),
        };
        Err(Error::invalid(mistake))
    }

    /// Refuses more than one commit can take.
    pub(crate) fn check_together(posts: &[Self]) -> Result<()> {
        if posts.len() > limits::POSTS {
            let message = format!("there are {} posts; the limit is {}", posts.len(), limits::POSTS);
            return Err(Error::new(Code::TooLarge, message));
        }
        let bytes = posts.iter().map(|post| post.message.text().len()).sum();
        limits::check_size("the list of messages", bytes, limits::STATE_BYTES)
    }
}

/// What a sender that waited has learnt of its post.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Awaited {
    /// It was handled, with this reply.
    Reply(Json),
    /// It is a dead letter.
    Dead(super::Failure),
    /// Its step faulted the instance. It runs again when that is resumed.
    Faulted(super::Failure),
    /// The time ran out, or an outage outlasted its answer. It has been accepted, and may have been handled.
    Pending,
}
