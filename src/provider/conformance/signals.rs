//! The hints that shorten waits, from one process to another.

use serde_json::json;
use tokio::sync::broadcast::{Receiver, error::TryRecvError};

use super::steps::*;
use crate::model::*;

/// The peer's subscription, or `None` for a store without signals.
struct Listener(Option<Receiver<Signal>>);

impl Listener {
    async fn start(s: &Subject, topic: Topic) -> Result<Self> {
        let receiver = s.peer.store.signals(topic);
        let mut listener = Self(s.sends_signals.then_some(receiver));
        listener.hears(Signal::Missed).await?;
        Ok(listener)
    }

    /// A store that cannot tell what has changed may say `Missed` instead.
    async fn hears(&mut self, expected: Signal) -> Result<()> {
        let Some(receiver) = &mut self.0 else { return Ok(()) };
        eventually(&format!("the signal {expected:?}"), async || match receiver.try_recv() {
            Ok(signal) => Ok((signal == expected || signal == Signal::Missed).then_some(())),
            Err(TryRecvError::Closed) => panic!("the signals have ended"),
            Err(_) => Ok(None),
        })
        .await
    }
}

pub(super) async fn daemons_hear_of_a_new_command(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    let mut daemon = Listener::start(s, Topic::Queue).await?;
    let command = s.enqueue(Action::Suspend, id).await?;
    daemon.hears(Signal::Queued(s.control.services().await?[0].id, command.id)).await?;
    assert_eq!(s.peer.control.claim(&s.claim_request(1)).await?.len(), 1);
    Ok(())
}

pub(super) async fn a_holder_hears_of_a_waiter_and_the_waiter_of_the_release(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    let mut held = s.take(id).await?;
    let mut hosts = Listener::start(s, Topic::Locks).await?;
    for saving in [true, false] {
        let waiter = waiting(owner, id, 0);
        s.refused(&waiter).await?;
        hosts.hears(Signal::Wanted(held.lock)).await?;
        if saving {
            s.save(&mut held, json!({})).await?;
        } else {
            s.store.release(held.lock).await?;
        }
        hosts.hears(Signal::Released(id)).await?;
        held = s.granted(&waiter).await?;
    }
    Ok(())
}

pub(super) async fn a_holder_hears_that_its_lock_is_gone(s: &Subject) -> Result<()> {
    let ids = s.orders(2).await?;
    let (seized, deleted) = (s.take(ids[0]).await?.lock, s.take(ids[1]).await?.lock);
    s.enqueue(Action::Terminate, ids[0]).await?;
    let mut holder = Listener::start(s, Topic::Locks).await?;
    s.apply(ids[0]).await?;
    holder.hears(Signal::Lost(seized)).await?;
    s.operate(Operation::Delete, ids[1]).await?;
    holder.hears(Signal::Lost(deleted)).await?;
    assert!(s.peer.store.held(seized).await?.is_none() && s.peer.store.held(deleted).await?.is_none());
    Ok(())
}

pub(super) async fn daemons_hear_of_an_instance_that_is_left_runnable(s: &Subject) -> Result<()> {
    s.order().await?;
    let due = Signal::Due(s.control.services().await?[0].id, 0);
    let mut daemon = Listener::start(s, Topic::Queue).await?;
    let id = s.add(json!({"status": "active"})).await?;
    daemon.hears(due).await?;
    s.store.release(s.take(id).await?.lock).await?;
    daemon.hears(due).await?;
    s.step(id, json!({})).await?;
    daemon.hears(due).await
}
