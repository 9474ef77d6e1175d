//! What a host is told when it has asked for a step.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    engine::Begun,
    model::{Child, Fence, Instance, Json, PostKind, Result, TraceParent, Trigger},
};

/// What the host does next.
#[derive(Serialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case")]
pub(super) enum Granted {
    /// Handle the message, then save.
    Message {
        /// The message, if it was posted.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Json, required = false)]
        message: Option<Json>,
        /// The id that its sender gave it.
        #[serde(skip_serializing_if = "Option::is_none")]
        message_id: Option<String>,
        #[serde(flatten)]
        locked: Locked,
    },
    /// Take note that a child has ended, then save.
    Child {
        #[schema(value_type = Child)]
        child: Option<Json>,
        #[serde(flatten)]
        locked: Locked,
    },
    /// Fire a timer, then save.
    Timer {
        /// The timer's name.
        timer: String,
        #[serde(flatten)]
        locked: Locked,
    },
    /// Do one piece of unfinished work, then save.
    Run(Locked),
    /// Run the procedure from the top, and report as it goes.
    Procedure {
        /// The message that starts it, until a report has recorded that.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Json, required = false)]
        input: Option<Json>,
        #[serde(flatten)]
        locked: Locked,
    },
    /// Run the cancel handler, then save.
    Cancel {
        /// The operator's reason.
        reason: Option<String>,
        #[serde(flatten)]
        locked: Locked,
    },
    /// The message was handled before: pass on its reply. No lock is held.
    Replay { reply: Json },
    /// A command has been applied, or nothing was stored or due. No lock is held.
    Nothing,
}

/// An instance under a lock.
#[derive(Serialize, ToSchema)]
pub(super) struct Locked {
    fence: Fence,
    /// Whether a lock request or a post created the instance and no step of it has succeeded yet.
    created: bool,
    /// Present if the instance is suspected of taking down its host: run no other step beside this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    alone: bool,
    /// How many times in a row this timer, this work, this posted message or this cancel has been tried in vain.
    retries: u32,
    /// The span that brought the step about, if it is part of a trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<TraceParent>,
    instance: Instance,
}

impl Granted {
    /// `procedures` are those of the host's workflows.
    pub(super) fn new(begun: Begun, procedures: &[String]) -> Result<Self> {
        let (held, trigger) = match begun {
            Begun::Step(held, trigger) => (held, trigger),
            Begun::Replay(reply) => return Ok(Self::Replay { reply }),
            Begun::Nothing => return Ok(Self::Nothing),
            Begun::Busy(busy) => return Err(busy.into()),
        };
        let (fence, created, alone, retries) = (held.fence, held.created, held.is_suspect(), held.retries());
        let locked = Locked { fence, created, alone, retries, traceparent: held.trace(), instance: held.instance };
        Ok(match trigger {
            _ if procedures.contains(&locked.instance.workflow) => Self::Procedure { input: held.message, locked },
            Trigger::Message(_) => Self::Message { message: None, message_id: None, locked },
            Trigger::Posted(post) if post.kind == PostKind::ChildEnd => Self::Child { child: held.message, locked },
            Trigger::Posted(post) => Self::Message { message: held.message, message_id: post.message_id, locked },
            Trigger::Timer(timer) => Self::Timer { timer, locked },
            Trigger::Run => Self::Run(locked),
            Trigger::Cancel { reason, .. } => Self::Cancel { reason, locked },
        })
    }
}
