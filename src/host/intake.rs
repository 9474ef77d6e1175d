//! The way into a host for messages, wakes and commands.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use tokio::{sync::oneshot, time::timeout};

use super::{
    actor::InstanceActor,
    mailbox::{Answer, Envelope, Placed},
    runtime::Runtime,
};
use crate::model::{Code, Error, InstanceId, Purpose, Result, Target};

impl Runtime {
    /// Lines a message or a `run` up behind the others for its instance, and waits for the answer.
    pub(super) async fn submit(self: &Arc<Self>, mut envelope: Envelope) -> Answer {
        let mut answer = self.admit(&mut envelope)?;
        match self.mailboxes.place(envelope)? {
            Placed::First(mailbox) => self.spawn(InstanceActor::new(self.clone(), mailbox).run()),
            Placed::Queued(claim) => match timeout(self.local_wait(), &mut answer).await {
                Ok(answer) => return answer.unwrap_or_else(cut_off),
                Err(_) if claim.swap(true, SeqCst) => {}
                Err(_) => return Err(Error::new(Code::Locked, "the instance is still busy with earlier steps").into()),
            },
        }
        answer.await.unwrap_or_else(cut_off)
    }

    /// Fires a due timer or starts unfinished work, and answers when that first step is durable (I7).
    pub(super) async fn wake(self: &Arc<Self>, instance: InstanceId) -> Answer {
        self.submit(Envelope::new(Target::Id(instance), Purpose::Run)).await
    }

    /// Applies the instance's command, if it has one (I4). It does not line up: a terminate must not wait for a step.
    pub(super) async fn control(self: &Arc<Self>, instance: InstanceId) -> Answer {
        let mut envelope = Envelope::new(Target::Id(instance), Purpose::Control);
        let answer = self.admit(&mut envelope)?;
        let mut actor = InstanceActor::new(self.clone(), Arc::default());
        self.spawn(async move { actor.handle(envelope).await });
        answer.await.unwrap_or_else(cut_off)
    }

    fn admit(&self, envelope: &mut Envelope) -> Result<oneshot::Receiver<Answer>> {
        if !envelope.nested {
            self.check_open()?;
        }
        let (sender, answer) = oneshot::channel();
        envelope.sender = Some(sender);
        Ok(answer)
    }
}

fn cut_off(_: oneshot::error::RecvError) -> Answer {
    Err(Error::unavailable("the host stopped before it could answer; the step may or may not have been saved").into())
}
