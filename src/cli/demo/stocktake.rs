//! The demo's back office: a schedule starts a stocktake, which has a child count each shelf.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    host::{Context, Step, Workflow},
    model::Child,
};

/// The name of the schedule.
pub(super) const SCHEDULE: &str = "stocktake";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stocktake {
    shelves_left: usize,
    items: u32,
}

impl Workflow for Stocktake {
    const NAME: &str = "stocktake";
    type Message = Vec<String>;
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, shelves: Vec<String>) -> Step {
        self.shelves_left = shelves.len();
        for shelf in shelves {
            cx.spawn::<Shelf>(format!("{shelf}:{}", cx.id()), ());
        }
        Ok(())
    }

    async fn on_child(&mut self, cx: &mut Context, shelf: Child) -> Step {
        // A shelf that an operator has ended has no result.
        self.items += shelf.result::<Option<u32>>()?.unwrap_or(0);
        self.shelves_left -= 1;
        if self.shelves_left == 0 {
            cx.complete_with(self.items);
        }
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Shelf {}

impl Workflow for Shelf {
    const NAME: &str = "shelf";
    type Message = ();
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, (): ()) -> Step {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..300))).await;
        cx.complete_with(fastrand::u32(10..100));
        Ok(())
    }
}
