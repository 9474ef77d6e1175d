//! Tests an application's workflows in memory, with a clock that the test moves and a host that it can crash.
//!
//! ```
//! use std::time::Duration;
//! use wfms::{Context, Step, Workflow, host::testing::TestHost};
//!
//! #[derive(Default, serde::Serialize, serde::Deserialize)]
//! struct Trial {
//!     reminded: bool,
//! }
//!
//! impl Workflow for Trial {
//!     const NAME: &str = "trial";
//!     type Message = ();
//!     type Reply = ();
//!
//!     async fn on_message(&mut self, cx: &mut Context, _signed_up: ()) -> Step {
//!         cx.set_timer("remind", Duration::from_hours(72));
//!         Ok(())
//!     }
//!
//!     async fn on_timer(&mut self, _cx: &mut Context, _name: &str) -> Step {
//!         self.reminded = true;
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), wfms::SendError> {
//! let mut test = TestHost::of::<Trial>().await?;
//! test.start::<Trial>("ada", ()).await?;
//! test.crash().await?;
//! test.advance(Duration::from_hours(72)).await?;
//! assert!(test.state::<Trial>("ada").await?.reminded);
//! # Ok(())
//! # }
//! ```

mod procedure;

use std::time::Duration;

pub use self::procedure::TestProcedure;
use super::{Address, Builder, Host, SendError, Workflow, workflow::load};
use crate::{
    model::{
        Action, Code, Instance, InstanceId, OnParentEnd, Operation, PageRequest, Post, PostFilter, Posted, Request,
        Status, Target,
    },
    provider::{Memory, Providers},
    settings::Settings,
};

type Result<T> = std::result::Result<T, SendError>;

/// A real host on a store in memory, which also plays the daemon and the operator.
///
/// Each method that causes steps returns when no instance has anything left to do at the present time.
pub struct TestHost {
    memory: Memory,
    recipe: Builder,
    host: Host,
}

impl TestHost {
    /// A host with one workflow.
    pub async fn of<W: Workflow>() -> Result<Self> {
        Self::new(Builder::workflow::<W>).await
    }

    /// A host with the workflows and values that `set_up` adds.
    pub async fn new(set_up: impl FnOnce(Builder) -> Builder) -> Result<Self> {
        let memory = Memory::open().await?;
        let recipe = recipe(&memory, set_up);
        Ok(Self { host: recipe.clone().start().await?, memory, recipe })
    }

    /// The host itself, to build the application's router on, or to send without waiting for the work that follows.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// [`Host::start`], and the work that follows from it.
    pub async fn start<W: Workflow>(&self, to: impl Into<Address>, message: W::Message) -> Result<W::Reply> {
        self.and_settle(self.host.start::<W>(to, message).await).await
    }

    /// [`Host::send`], and the work that follows from it.
    pub async fn send<W: Workflow>(&self, to: impl Into<Address>, message: W::Message) -> Result<W::Reply> {
        self.and_settle(self.host.send::<W>(to, message).await).await
    }

    /// Posts a message, and does the work that follows from it.
    pub async fn post(&self, post: &Post) -> Result<()> {
        self.host.client().post(post).await?;
        self.settle().await
    }

    /// The first thousand dead letters, oldest first.
    pub async fn dead_letters(&self) -> Result<Vec<Posted>> {
        let dead = PostFilter { dead: true, ..PostFilter::default() };
        Ok(self.memory.providers.inbox.list(&dead, PageRequest::first(1000), true).await?.items)
    }

    /// Moves the clock on. Timers and schedules fire, delayed messages arrive and steps are retried in the order, and at the times, that they fall due.
    pub async fn advance(&self, duration: Duration) -> Result<()> {
        let passed = self.run_for(duration.saturating_add(Memory::SLACK)).await?;
        self.memory.advance(duration.saturating_sub(passed));
        Ok(())
    }

    /// Runs all that is due now, until no instance has anything left to do.
    pub async fn settle(&self) -> Result<()> {
        self.run_for(Duration::ZERO).await.map(drop)
    }

    async fn and_settle<T>(&self, outcome: Result<T>) -> Result<T> {
        self.settle().await?;
        outcome
    }

    /// Jumps from one due time to the next for at most `limit`, and says how far it has jumped.
    async fn run_for(&self, limit: Duration) -> Result<Duration> {
        let (runtime, Providers { control, inbox, schedules, .. }) = (&self.host.runtime, &self.memory.providers);
        let mut passed = Duration::ZERO;
        loop {
            runtime.work.wait().await;
            let (left, until_tick) = (limit.saturating_sub(passed), schedules.fire().await?);
            let until_post = inbox.route().await?;
            if until_post == Some(Duration::ZERO) || self.end_children().await? {
                continue;
            }
            let wake = control.due(left).await?.into_iter().min_by_key(|&(_, wait)| wait);
            let waits = wake.iter().map(|&(_, wait)| wait).chain(until_tick).chain(until_post);
            let Some(wait) = waits.min().filter(|wait| *wait <= left) else { return Ok(passed) };
            self.memory.advance(wait);
            passed += wait;
            if let Some((service, _)) = wake.filter(|&(_, own)| own == wait) {
                for wake in control.claim_wakes(&service, 1).await? {
                    runtime.wake(wake.instance).await?;
                }
            }
        }
    }

    /// Applies the commands that children get when their parents end, and says whether there were any.
    async fn end_children(&self) -> Result<bool> {
        let mut commands = self.memory.providers.query.queue(PageRequest::first(1000)).await?.items;
        commands.retain(|command| command.actor == OnParentEnd::ACTOR);
        let mut any = false;
        for command in &commands {
            any |= self.apply(command.instance).await?;
        }
        Ok(any)
    }

    /// A command gets one attempt. False if it is a procedure's cancel, which ends with the last undo.
    async fn apply(&self, id: InstanceId) -> Result<bool> {
        match self.host.runtime.control(id).await {
            Ok(_) => Ok(true),
            Err(SendError::Failed(error)) if error.code == Code::Locked => Ok(false),
            Err(error) => {
                self.memory.providers.operate_on(&Request::new(Operation::Withdraw, "test"), id).await?;
                Err(error)
            }
        }
    }

    /// Kills the host in the middle of whatever it does, and starts another, as after the end of its lease.
    ///
    /// Only what was saved survives. Unfinished work carries on with the next call that waits for steps.
    pub async fn crash(&mut self) -> Result<()> {
        let runtime = &self.host.runtime;
        runtime.stopped.cancel();
        runtime.work.wait().await;
        runtime.providers.store.remove_owner(runtime.lease.owner()).await?;
        self.host = self.recipe.clone().start().await?;
        Ok(())
    }

    /// Replaces the host with one that has other workflows, such as a newer version, on the same store.
    pub async fn deploy(&mut self, set_up: impl FnOnce(Builder) -> Builder) -> Result<()> {
        self.host.shutdown().await;
        self.recipe = recipe(&self.memory, set_up);
        self.host = self.recipe.clone().start().await?;
        Ok(())
    }

    /// Suspends an instance, as an operator would.
    pub async fn suspend<W: Workflow>(&self, at: impl Into<Address>) -> Result<()> {
        self.command::<W>(at, Action::Suspend, None).await
    }

    /// Resumes a suspended or faulted instance.
    pub async fn resume<W: Workflow>(&self, at: impl Into<Address>) -> Result<()> {
        self.command::<W>(at, Action::Resume, None).await
    }

    /// Cancels an instance. If its handler fails, so does this, and that was the command's last attempt.
    pub async fn cancel<W: Workflow>(&self, at: impl Into<Address>) -> Result<()> {
        self.command::<W>(at, Action::Cancel, None).await
    }

    /// Terminates an instance.
    pub async fn terminate<W: Workflow>(&self, at: impl Into<Address>) -> Result<()> {
        self.command::<W>(at, Action::Terminate, None).await
    }

    /// Any of the four actions, with a reason.
    pub async fn command<W: Workflow>(
        &self,
        at: impl Into<Address>,
        action: Action,
        reason: Option<&str>,
    ) -> Result<()> {
        self.command_of(self.find::<W>(at.into()).await?, action, reason).await
    }

    async fn command_of(&self, id: InstanceId, action: Action, reason: Option<&str>) -> Result<()> {
        let request = Request { reason: reason.map(str::to_owned), ..Request::new(action, "test") };
        self.memory.providers.operate_on(&request, id).await?;
        self.and_settle(self.apply(id).await.map(drop)).await
    }

    /// An instance as it is saved, with its timers, properties and fault.
    pub async fn instance<W: Workflow>(&self, at: impl Into<Address>) -> Result<Instance> {
        let id = self.find::<W>(at.into()).await?;
        Ok(self.memory.providers.query.get(id, true).await?.instance)
    }

    /// An instance's status.
    pub async fn status<W: Workflow>(&self, at: impl Into<Address>) -> Result<Status> {
        Ok(self.instance::<W>(at).await?.status)
    }

    /// An instance's state, as its next step would find it.
    pub async fn state<W: Workflow>(&self, at: impl Into<Address>) -> Result<W> {
        load(&self.instance::<W>(at).await?).map_err(|error| SendError::Faulted(error.failure().clone()))
    }

    async fn find<W: Workflow>(&self, at: Address) -> Result<InstanceId> {
        match at.among::<W>() {
            Target::Id(id) => Ok(id),
            Target::Key { workflow, key } => Ok(self.host.client().find(&workflow, &key).await?),
        }
    }
}

/// The test decides when work is done, so the host does not pull.
fn recipe(memory: &Memory, set_up: impl FnOnce(Builder) -> Builder) -> Builder {
    let mut recipe =
        set_up(Host::builder(Settings::for_store("memory:"), "test", "/").providers(memory.providers.clone()));
    recipe.pulls = false;
    recipe
}
