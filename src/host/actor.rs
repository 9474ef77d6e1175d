//! The task that looks after one instance while this host has business with it: it handles the instance's requests, fires
//! its timers, carries on its unfinished work, and lets go of the lock when it is idle or wanted.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::SemaphorePermit,
    time::{Instant, sleep, timeout},
};

use super::{
    mailbox::{Envelope, Mailbox},
    runtime::Runtime,
    step::HeldLock,
    taking::{Reason, begin},
};
use crate::{
    engine::Begun,
    model::{Busy, Error, InstanceId, Purpose, Result, Target},
};

/// The longest pause before asking again for a lock that another part of this host holds.
const LOCAL_PAUSE: Duration = Duration::from_millis(100);
/// How long a suspect waits for running steps to end. No step starts meanwhile, so a long one must not be waited out.
const SUSPECT_WAIT: Duration = Duration::from_secs(5);

/// How long an instance that is due waits for room in a full host, before it is left to be woken again.
const ROOM_WAIT: Duration = Duration::from_secs(1);

pub(super) struct InstanceActor {
    runtime: Arc<Runtime>,
    mailbox: Arc<Mailbox>,
    holding: Option<HeldLock>,
    last_step: Instant,
    gave_way: bool,
    /// An instance that was let go of with work due, to be taken up again if it is free.
    unfinished: Option<InstanceId>,
}

impl InstanceActor {
    pub(super) fn new(runtime: Arc<Runtime>, mailbox: Arc<Mailbox>) -> Self {
        Self { runtime, mailbox, holding: None, last_step: Instant::now(), gave_way: false, unfinished: None }
    }

    /// Works until there is neither a request nor a lock.
    pub(super) async fn run(mut self) {
        let mut works_turn = false;
        loop {
            self.holding.take_if(|holding| holding.handle.is_lost());
            if self.holding.as_ref().is_some_and(|holding| holding.handle.is_wanted()) {
                Box::pin(self.give_way()).await;
            }
            // Requests and the instance's own work take turns, so that neither starves the other.
            let next = if works_turn {
                self.own_work().or_else(|| self.mailbox.pop())
            } else {
                self.mailbox.pop().or_else(|| self.own_work())
            };
            if let Some(envelope) = next {
                works_turn = envelope.sender.is_some();
                self.handle(envelope).await;
            } else if self.holding.is_some() {
                self.linger().await;
            } else if self.runtime.mailboxes.close_if_empty(&self.mailbox) {
                return;
            }
        }
    }

    /// A holder fires the timers of what it holds, does its unfinished work and handles its posted messages (I7).
    fn own_work(&mut self) -> Option<Envelope> {
        let instance = match &self.holding {
            Some(holding) => holding.held.has_work().then_some(holding.held.instance.id),
            None => self.unfinished.take(),
        };
        instance.filter(|_| !self.runtime.closing.is_cancelled()).map(|id| Envelope::new(Target::Id(id), Purpose::Run))
    }

    /// Answers one request, or passes it on to the actor that holds its instance.
    pub(super) async fn handle(&mut self, mut envelope: Envelope) {
        loop {
            let busy = match self.serve(&mut envelope).await {
                Ok(None) => return,
                Ok(Some(busy)) => busy,
                Err(error) => return envelope.answer(Err(error.into())),
            };
            let waited = envelope.posted.elapsed();
            if waited > self.runtime.local_wait() || envelope.sender.is_none() {
                return envelope.answer(Err(Error::from(busy).into()));
            }
            let Some(back) = self.runtime.mailboxes.forward(&self.mailbox, envelope, busy.instance) else { return };
            envelope = back;
            sleep((waited / 2).min(LOCAL_PAUSE)).await;
        }
    }

    /// Gets the lock if need be, and does what it is for. Returns the refusal if another part of this host has it.
    async fn serve(&mut self, envelope: &mut Envelope) -> Result<Option<Busy>> {
        let runtime = self.runtime.clone();
        let (_place, mut alone) = (self.find_room(&runtime, envelope).await?, None);
        loop {
            let kept = self.kept_for(envelope).await?;
            let reason = if kept.is_some() { Reason::Ordinary } else { self.reason(envelope, alone.is_some()) };
            let (handle, begun) = begin(&self.runtime, envelope, kept, reason).await?;
            match begun {
                Begun::Busy(busy)
                    if busy.owner == Some(self.runtime.lease.owner()) && envelope.purpose != Purpose::Control =>
                {
                    return Ok(Some(busy));
                }
                Begun::Busy(busy) => return Err(busy.into()),
                Begun::Replay(reply) => envelope.answer(Ok(Some(reply))),
                Begun::Nothing => envelope.answer(Ok(None)),
                // The store must know that the run is a lone one, to blame the instance if the host dies (I8).
                // A step that sent the message would never make room, and takes the blame itself.
                Begun::Step(held, _) if held.is_suspect() && alone.is_none() && !envelope.nested => {
                    HeldLock::new(self.runtime.clone(), handle, held).release().await;
                    let exclusion = timeout(SUSPECT_WAIT, self.runtime.exclusion.clone().write_owned()).await;
                    alone = Some(exclusion.map_err(|_| {
                        Error::unavailable("the instance must run alone, and this host's other steps have not ended")
                    })?);
                    continue;
                }
                Begun::Step(held, trigger) => {
                    if envelope.purpose != Purpose::Control {
                        self.runtime.mailboxes.adopt(&self.mailbox, held.instance.id);
                    }
                    let mut holding = HeldLock::new(self.runtime.clone(), handle, held);
                    (holding.alone, self.unfinished) = (alone, None);
                    self.holding = holding.step(&trigger, envelope, &self.mailbox).await;
                    self.last_step = Instant::now();
                }
            }
            return Ok(None);
        }
    }

    /// A command needs no room, and nor does a message that a running step waits for.
    async fn find_room<'a>(
        &mut self,
        runtime: &'a Runtime,
        envelope: &Envelope,
    ) -> Result<Option<SemaphorePermit<'a>>> {
        if envelope.purpose == Purpose::Control || envelope.nested {
            return Ok(None);
        }
        if let Some(place) = runtime.room.try_enter() {
            return Ok(Some(place));
        }
        // Another host may have room, and a command must not wait for this one's.
        if let Some(holding) = self.take_holding() {
            holding.release().await;
        }
        self.unfinished = None;
        let is_run = envelope.purpose == Purpose::Run;
        let patience = if is_run { ROOM_WAIT } else { runtime.local_wait().saturating_sub(envelope.posted.elapsed()) };
        runtime.room.enter(patience, is_run && envelope.sender.is_some()).await.map(Some)
    }

    /// The lock kept from the last step, if it is still good and on the instance that `envelope` is for.
    async fn kept_for(&mut self, envelope: &Envelope) -> Result<Option<HeldLock>> {
        if self.holding.is_some() {
            // After a lapse, the renewal tells whether somebody has taken the lock meanwhile.
            self.runtime.lease.valid().await?;
        }
        let Some(holding) = self.take_holding() else { return Ok(None) };
        if envelope.is_for(&holding.held.instance) {
            return Ok(Some(holding));
        }
        holding.release().await;
        Ok(None)
    }

    fn take_holding(&mut self) -> Option<HeldLock> {
        let holding = self.holding.take().filter(|holding| !holding.handle.is_lost())?;
        self.unfinished = holding.held.has_work().then_some(holding.held.instance.id);
        Some(holding)
    }

    fn reason(&mut self, envelope: &Envelope, alone: bool) -> Reason {
        match envelope.purpose {
            _ if alone => Reason::Alone,
            Purpose::Message { .. } if std::mem::take(&mut self.gave_way) => Reason::AfterGivingWay,
            _ => Reason::Ordinary,
        }
    }

    /// Lets a waiter have the lock. A command is applied on the way, since the control request that asked for it waits
    /// only a second and might miss every boundary between long steps (I5).
    async fn give_way(&mut self) {
        let Some(holding) = &self.holding else { return };
        self.handle(Envelope::new(Target::Id(holding.held.instance.id), Purpose::Control)).await;
        if let Some(holding) = self.take_holding() {
            holding.release().await;
        }
        self.gave_way = true;
    }

    /// Keeps an idle instance until something happens to it, or releases it after `unload_after`.
    async fn linger(&mut self) {
        let Some(HeldLock { held, handle, step_clock, .. }) = &self.holding else { return };
        let left = self.runtime.settings.unload_after.saturating_sub(self.last_step.elapsed());
        let due = held.due_at();
        // What is due within the clock's uncertainty is waited for rather than left to a daemon.
        let imminent = due.is_some_and(|due| due <= held.clock.latest().max(step_clock.latest()));
        if (left.is_zero() && !imminent) || self.runtime.closing.is_cancelled() {
            if let Some(holding) = self.take_holding() {
                holding.release().await;
            }
            return;
        }
        let until_due = due.map(|due| (due - held.clock.earliest()).to_std().unwrap_or_default());
        tokio::select! {
            () = self.mailbox.arrived() => {}
            () = handle.wanted() => {}
            () = handle.lost() => {}
            () = self.runtime.closing.cancelled() => {}
            () = sleep(until_due.filter(|&until| imminent || until < left).unwrap_or(left)) => {}
        }
    }
}

impl Drop for InstanceActor {
    fn drop(&mut self) {
        self.runtime.mailboxes.abandon(&self.mailbox);
    }
}
