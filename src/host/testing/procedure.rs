//! One instance of a procedure in a test.

use std::marker::PhantomData;

use serde::Serialize;

use super::{Result, TestHost};
use crate::{
    host::{Procedure, SendError},
    model::{Action, Error, Failure, Instance, InstanceId, Post, Status},
};

/// The instance of `P` that has a key. See [`TestHost::procedure`].
pub struct TestProcedure<'a, P> {
    test: &'a TestHost,
    key: String,
    procedure: PhantomData<P>,
}

impl TestHost {
    /// The instance of the procedure `P` that has, or is to have, `key`.
    pub fn procedure<P: Procedure>(&self, key: impl Into<String>) -> TestProcedure<'_, P> {
        TestProcedure { test: self, key: key.into(), procedure: PhantomData }
    }
}

impl<P: Procedure> TestProcedure<'_, P> {
    /// Starts it, and runs it until it waits.
    pub async fn start(&self, input: P::Input) -> Result<()> {
        self.test.post(&Post::starting::<P>(&self.key, input)?).await
    }

    /// Posts a message for it to receive.
    pub async fn post(&self, message: impl Serialize) -> Result<()> {
        self.test.post(&Post::to_procedure::<P>(&self.key, message)?).await
    }

    /// Suspends, resumes, cancels or terminates it, as an operator would.
    pub async fn command(&self, action: Action) -> Result<()> {
        self.test.command_of(self.id().await?, action, None).await
    }

    /// The instance as it is saved.
    pub async fn instance(&self) -> Result<Instance> {
        Ok(self.test.memory.providers.query.get(self.id().await?, true).await?.instance)
    }

    /// What it has returned, or `None` if it has not completed. A fault is an error.
    pub async fn result(&self) -> Result<Option<P::Output>> {
        let Instance { status, fault, result, .. } = self.instance().await?;
        if let Some(fault) = fault {
            return Err(SendError::Faulted(Failure::new(&fault.code, &fault.message)));
        }
        let read = || serde_json::from_str(result.as_ref().map_or("null", |json| json.text()));
        Ok((status == Status::Completed).then(read).transpose().map_err(|error| Error::invalid(error.to_string()))?)
    }

    async fn id(&self) -> Result<InstanceId> {
        Ok(self.test.host.client().find(P::NAME, &self.key).await?)
    }
}
