//! The life of an order: placed, paid, approved if it is large, packed and shipped.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wfms::{Context, Step, StepError, Workflow};

use crate::back_office::{BackOffice, Deed};

/// An unpaid order gets one reminder after this long.
pub const REMIND_AFTER: Duration = Duration::from_hours(3 * 24);
/// An order that nobody approves within this time is declined.
pub const APPROVE_WITHIN: Duration = Duration::from_hours(2 * 24);
/// Orders of at least this many cents need approval.
pub const APPROVAL_FROM: u64 = 100_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Order {
    pub stage: Stage,
    pub cents: u64,
    pub charged: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    New,
    AwaitingPayment,
    AwaitingApproval,
    Packing,
    Shipping,
    Shipped,
    Declined,
    Canceled,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "type")]
pub enum Message {
    Place { customer: String, cents: u64 },
    Pay,
    Approve,
    Decline,
}

impl Workflow for Order {
    const NAME: &str = "order";
    type Message = Message;
    type Reply = Stage;

    async fn on_message(&mut self, cx: &mut Context, message: Message) -> Step<Stage> {
        match (self.stage, message) {
            (Stage::New, Message::Place { customer, cents }) => {
                (self.stage, self.cents) = (Stage::AwaitingPayment, cents);
                cx.set_property("customer", customer);
                cx.set_property("cents", cents);
                cx.set_timer("remind", REMIND_AFTER);
                cx.waiting_for(["payment"]);
            }
            (Stage::AwaitingPayment, Message::Pay) => self.pay(cx).await?,
            (Stage::AwaitingApproval, Message::Approve) => self.start_packing(cx),
            (Stage::AwaitingApproval, Message::Decline) => self.decline(cx).await?,
            (stage, _) => return Err(StepError::reject("out-of-turn", format!("not possible in the stage {stage:?}"))),
        }
        Ok(self.stage)
    }

    /// Each call is saved before the next, so after a crash a packed order is not packed again.
    async fn on_run(&mut self, cx: &mut Context) -> Step {
        if self.stage == Stage::Packing {
            perform(cx, Deed::Pack).await?;
            self.stage = Stage::Shipping;
            cx.run_on();
        } else {
            perform(cx, Deed::Ship).await?;
            self.stage = Stage::Shipped;
            cx.complete();
        }
        Ok(())
    }

    async fn on_timer(&mut self, cx: &mut Context, name: &str) -> Step {
        match name {
            "remind" => perform(cx, Deed::Remind).await,
            "approval-deadline" => self.decline(cx).await,
            _ => Err(StepError::fault("unknown-timer", name)),
        }
    }

    async fn on_cancel(&mut self, cx: &mut Context) -> Step {
        self.stage = Stage::Canceled;
        self.refund(cx).await
    }
}

impl Order {
    async fn pay(&mut self, cx: &mut Context) -> Step {
        perform(cx, Deed::Charge { cents: self.cents }).await?;
        self.charged = true;
        cx.clear_timer("remind");
        if self.cents < APPROVAL_FROM {
            self.start_packing(cx);
        } else {
            self.stage = Stage::AwaitingApproval;
            cx.set_timer("approval-deadline", APPROVE_WITHIN);
            cx.waiting_for(["approval"]);
        }
        Ok(())
    }

    fn start_packing(&mut self, cx: &mut Context) {
        self.stage = Stage::Packing;
        cx.clear_timer("approval-deadline");
        cx.waiting_for([]);
        cx.run_on();
    }

    async fn decline(&mut self, cx: &mut Context) -> Step {
        self.stage = Stage::Declined;
        cx.complete();
        self.refund(cx).await
    }

    async fn refund(&mut self, cx: &Context) -> Step {
        if std::mem::take(&mut self.charged) {
            perform(cx, Deed::Refund { cents: self.cents }).await?;
        }
        Ok(())
    }
}

/// An outage is worth trying again. A bare `?` would fault the order.
async fn perform(cx: &Context, deed: Deed) -> Step {
    cx.get::<BackOffice>()?.perform(cx.id(), deed).await.map_err(|error| StepError::retry("back-office", error))
}
