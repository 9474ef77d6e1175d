//! The demo's workflow: an order is placed, paid, charged, shipped and delivered.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    host::{Context, Step, StepError, Workflow},
    model::InstanceId,
};

const PAYMENT_TERM: Duration = Duration::from_secs(3 * 86_400);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Order {
    stage: Stage,
    customer: String,
    items: Vec<Item>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    Placed,
    Paid,
    Shipped,
    Delivered,
    Expired,
    Withdrawn,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub name: String,
    pub quantity: u32,
    pub price: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Place { customer: String, items: Vec<Item> },
    Pay,
}

/// Stands in for the services that an order calls. Each failure happens once, so resuming the order cures it.
#[derive(Clone, Default)]
pub(super) struct Suppliers(Arc<Mutex<HashMap<InstanceId, StepError>>>);

impl Suppliers {
    pub(super) fn fail_once(&self, order: InstanceId) {
        let (code, message) = match fastrand::u8(..10) {
            0..5 => ("gateway-timeout", "The payment gateway did not answer in time"),
            5..8 => ("out-of-stock", "The warehouse could not reserve every item"),
            _ => ("label-refused", "The carrier refused to print a label"),
        };
        self.0.lock().insert(order, StepError::fault(code, message));
    }

    async fn charge_and_ship(&self, order: InstanceId) -> Step {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(500..2000))).await;
        self.0.lock().remove(&order).map_or(Ok(()), Err)
    }
}

impl Workflow for Order {
    const NAME: &str = "order";
    type Message = Message;
    type Reply = InstanceId;

    async fn on_message(&mut self, cx: &mut Context, message: Message) -> Step<InstanceId> {
        match message {
            Message::Place { customer, items } => {
                cx.set_property("customer", customer.as_str());
                cx.set_property("total", items.iter().map(|item| item.quantity * item.price).sum::<u32>());
                cx.waiting_for(["payment"]);
                cx.set_timer("expire", PAYMENT_TERM);
                *self = Self { stage: Stage::Placed, customer, items };
            }
            Message::Pay => {
                self.stage = Stage::Paid;
                cx.clear_timer("expire");
                cx.waiting_for([]);
                cx.run_on();
            }
        }
        Ok(cx.id())
    }

    async fn on_run(&mut self, cx: &mut Context) -> Step {
        cx.get::<Suppliers>()?.charge_and_ship(cx.id()).await?;
        self.stage = Stage::Shipped;
        cx.set_timer("deliver", Duration::from_secs(fastrand::u64(60..120)));
        Ok(())
    }

    async fn on_timer(&mut self, cx: &mut Context, name: &str) -> Step {
        self.stage = if name == "deliver" { Stage::Delivered } else { Stage::Expired };
        cx.waiting_for([]);
        cx.complete();
        Ok(())
    }

    async fn on_cancel(&mut self, cx: &mut Context) -> Step {
        if self.stage == Stage::Shipped {
            return Err(StepError::reject("already-shipped", "The parcel has left the warehouse"));
        }
        self.stage = Stage::Withdrawn;
        cx.waiting_for([]);
        Ok(())
    }
}
