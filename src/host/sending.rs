//! Sends messages to instances, and waits for their replies.

use super::{errors::SendError, finite, handle::Host, mailbox::Envelope, workflow::Workflow};
use crate::model::{Code, Error, InstanceId, Json, Purpose, Target, TraceParent};

/// Which instance a message is for. A string converts to a key, and an [`InstanceId`] to an id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// The instance of the workflow that has this key, such as `order:1042`.
    Key(String),
    /// The instance with this id.
    Id(InstanceId),
}

impl Address {
    pub(super) fn among<W: Workflow>(self) -> Target {
        match self {
            Self::Key(key) => Target::Key { workflow: W::NAME.to_owned(), key },
            Self::Id(id) => Target::Id(id),
        }
    }
}

impl From<InstanceId> for Address {
    fn from(id: InstanceId) -> Self {
        Self::Id(id)
    }
}

impl From<String> for Address {
    fn from(key: String) -> Self {
        Self::Key(key)
    }
}

impl From<&String> for Address {
    fn from(key: &String) -> Self {
        Self::Key(key.clone())
    }
}

impl From<&str> for Address {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

impl Host {
    /// Sends a message to an instance, which is created first if it does not exist.
    pub async fn start<W: Workflow>(&self, to: impl Into<Address>, message: W::Message) -> Result<W::Reply, SendError> {
        self.deliver::<W>(to.into(), None, true, message).await
    }

    /// Sends a message to an instance that exists, and returns the reply once the step is durable.
    ///
    /// Dropping the future withdraws a message that is still in line. A step that has begun runs to its end.
    pub async fn send<W: Workflow>(&self, to: impl Into<Address>, message: W::Message) -> Result<W::Reply, SendError> {
        self.deliver::<W>(to.into(), None, false, message).await
    }

    /// Like [`Host::start`], with a message id as in [`Host::send_once`].
    pub async fn start_once<W: Workflow>(
        &self,
        to: impl Into<Address>,
        message_id: impl Into<String>,
        message: W::Message,
    ) -> Result<W::Reply, SendError> {
        self.deliver::<W>(to.into(), Some(message_id.into()), true, message).await
    }

    /// Like [`Host::send`], but safe to repeat: an instance remembers a message's id for `retention.message_ids`, and
    /// answers a repeat with the first reply, without a step.
    pub async fn send_once<W: Workflow>(
        &self,
        to: impl Into<Address>,
        message_id: impl Into<String>,
        message: W::Message,
    ) -> Result<W::Reply, SendError> {
        self.deliver::<W>(to.into(), Some(message_id.into()), false, message).await
    }

    async fn deliver<W: Workflow>(
        &self,
        to: Address,
        id: Option<String>,
        create: bool,
        message: W::Message,
    ) -> Result<W::Reply, SendError> {
        if self.runtime.definitions.get(W::NAME).is_none_or(|definition| definition.version != W::VERSION) {
            return Err(Error::invalid(format!("the workflow {:?} was not added to this host", W::NAME)).into());
        }
        let envelope = Envelope {
            workflow: Some((W::NAME, W::VERSION)),
            message: Some(finite::to_json(&message).map_err(|error| Error::invalid(format!("the message {error}")))?),
            traceparent: TraceParent::current(),
            create,
            nested: self.is_within_step(),
            ..Envelope::new(to.among::<W>(), Purpose::Message { id })
        };
        let reply = self.runtime.submit(envelope).await?;
        serde_json::from_str(reply.as_ref().map_or("null", Json::text)).map_err(|error| {
            Error::new(Code::Internal, format!("the message has been handled, but its reply cannot be read: {error}"))
                .into()
        })
    }
}
