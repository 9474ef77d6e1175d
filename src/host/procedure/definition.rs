//! The trait that applications implement.

use serde::{Serialize, de::DeserializeOwned};

use super::context::ProcedureContext;
use crate::{
    host::{context::Context, errors::Step, finite, workflow::encode},
    model::{Error, Post, Result},
};

/// A workflow that is one async function.
///
/// After a crash or a wait the function runs again from the top, and whatever has a result under its name returns at
/// once. So effects, clocks and random numbers belong inside [steps](ProcedureContext::step).
pub trait Procedure: 'static {
    /// The name under which its instances are stored.
    const NAME: &'static str;
    /// Raise it when older code must not run the instances that this code has run.
    const VERSION: u32 = 1;
    /// Whether the journal holds its states and inputs. Without them there is nothing to rewind to.
    const JOURNAL_DATA: bool = true;
    /// The message that starts it.
    type Input: Serialize + DeserializeOwned + Send + 'static;
    /// The instance's result.
    type Output: Serialize + DeserializeOwned + Send + 'static;

    /// Any error faults the instance. A resume goes on from the step that failed.
    fn run(cx: &ProcedureContext, input: Self::Input) -> impl Future<Output = Step<Self::Output>> + Send;
}

impl Post {
    /// The message that starts an instance of `P` under `key`.
    pub fn starting<P: Procedure>(key: impl Into<String>, input: P::Input) -> Result<Self> {
        Ok(Self { start: true, ..Self::to_procedure::<P>(key, input)? })
    }

    /// A message for the instance of `P` that has `key` to [receive](ProcedureContext::receive).
    pub fn to_procedure<P: Procedure>(key: impl Into<String>, message: impl Serialize) -> Result<Self> {
        let message = finite::to_json(&message).map_err(|error| Error::invalid(format!("the message {error}")))?;
        Ok(Self::to_key(P::NAME, key, message))
    }
}

impl Context {
    /// Like [`Context::spawn`], for a child that is a procedure.
    pub fn spawn_procedure<P: Procedure>(&mut self, key: impl Into<String>, input: P::Input) -> &mut Post {
        let input = self.encode("message", &input);
        self.post_raw(Post { child: true, ..Post::to_key(P::NAME, key, input) })
    }
}

impl ProcedureContext {
    /// Starts a child, and waits for its result. One that does not complete is an error such as `child-canceled`.
    pub async fn child<P: Procedure>(&self, name: &str, input: P::Input) -> Step<P::Output> {
        let input = encode("message", &input)?;
        self.child_result(name, Post { key: None, ..Post::to_key(P::NAME, "", input) }).await
    }
}
