//! Posts and children for workflows whose types are known.

use super::{context::Context, finite, sending::Address, workflow::Workflow};
use crate::model::{Error, Json, Post, Result, Schedule};

fn addressed<W: Workflow>(to: Address, message: Json) -> Post {
    match to {
        Address::Key(key) => Post::to_key(W::NAME, key, message),
        Address::Id(id) => Post { workflow: Some(W::NAME.to_owned()), ..Post::to_instance(id, message) },
    }
}

fn encode<W: Workflow>(message: &W::Message) -> Result<Json> {
    finite::to_json(message).map_err(|error| Error::invalid(format!("the message {error}")))
}

impl Post {
    /// A message for an instance of `W`, to give to a [`Client`](crate::Client).
    pub fn of<W: Workflow>(to: impl Into<Address>, message: W::Message) -> Result<Self> {
        Ok(addressed::<W>(to.into(), encode::<W>(&message)?))
    }
}

impl Schedule {
    /// A schedule in UTC, each of whose ticks starts an instance of `W` with `message`.
    pub fn of<W: Workflow>(name: &str, cron: &str, message: W::Message) -> Result<Self> {
        Ok(Self::new(name, cron, W::NAME, encode::<W>(&message)?))
    }
}

impl Context {
    /// Posts a message in this step's own commit: it exists if and only if the step is saved.
    ///
    /// The [`Post`] that it returns takes options, such as [`Post::start`] and [`Post::at`].
    pub fn post<W: Workflow>(&mut self, to: impl Into<Address>, message: W::Message) -> &mut Post {
        let message = self.encode("message", &message);
        self.post_raw(addressed::<W>(to.into(), message))
    }

    /// Starts a child with its first message, in this step's own commit. Its key must be free.
    ///
    /// [`Workflow::on_child`] hears of its end. It is canceled if this instance ends first, unless
    /// [`Post::on_parent_end`] says otherwise.
    pub fn spawn<W: Workflow>(&mut self, key: impl Into<Address>, message: W::Message) -> &mut Post {
        let post = self.post::<W>(key, message);
        post.child = true;
        post
    }
}
