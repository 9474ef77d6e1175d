//! The opening of the demo: a few orders, each action once, one fault, one command that fails, two
//! payments that cannot be handled, and a stocktake.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    shop::{Placed, Shop},
    stocktake::{SCHEDULE, Stocktake},
};
use crate::{
    host::Workflow,
    model::{Action, Filter, HistoryEntry, Instance, PageRequest, Status},
};

const FIRST_ORDER: usize = 1001;
pub(super) const NEXT_ORDER: usize = FIRST_ORDER + 7;
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// A command that has ended, and what the store then said of its order.
#[derive(Serialize)]
pub(super) struct Ended {
    #[serde(flatten)]
    pub entry: HistoryEntry,
    pub keys: Vec<String>,
    pub status: Status,
}

pub(super) async fn run(shop: &Shop) -> Result<Vec<Ended>> {
    let order = |index| shop.place(FIRST_ORDER + index);
    let (held, checked, unwanted, duplicate) = (order(0).await?, order(1).await?, order(2).await?, order(3).await?);
    let (shipped, unlucky, _unpaid) = (order(4).await?, order(5).await?, order(6).await?);
    shop.suppliers.fail_once(unlucky.id);
    shop.pay(shipped).await?;
    shop.pay(unlucky).await?;

    let mut ended = vec![
        carry_out(shop, Action::Suspend, held, "fraud check").await?,
        carry_out(shop, Action::Suspend, checked, "address check").await?,
        carry_out(shop, Action::Resume, checked, "address confirmed").await?,
        carry_out(shop, Action::Cancel, unwanted, "customer changed their mind").await?,
        carry_out(shop, Action::Terminate, duplicate, "duplicate order").await?,
    ];
    shop.pay(held).await?;
    shop.pay(unwanted).await?;
    for Placed { id, .. } in [shipped, unlucky] {
        until("an order to be charged", || async {
            let order = shop.providers.query.get(id, false).await?.instance;
            Ok((order.waiting_for.is_empty() && order.status != Status::Active).then_some(()))
        })
        .await?;
    }
    // The order refuses this one at every attempt, which puts it into the error log.
    ended.push(carry_out(shop, Action::Cancel, shipped, "asked too late").await?);
    Ok(ended)
}

/// Runs the schedule at once, and returns the instance when it has joined its children.
pub(super) async fn take_stock(shop: &Shop) -> Result<Instance> {
    let (query, finished) = (
        &shop.providers.query,
        Filter { workflow: Some(Stocktake::NAME.to_owned()), status: vec![Status::Completed], ..Filter::default() },
    );
    shop.providers.schedules.run(SCHEDULE).await?;
    until("the stocktake", || async { Ok(query.export(&finished, PageRequest::first(1)).await?.items.pop()) }).await
}

async fn carry_out(shop: &Shop, action: Action, order: Placed, reason: &str) -> Result<Ended> {
    let (query, command) = (&shop.providers.query, shop.command(action, order, reason).await?);
    let entry = until("a command to end", || async { Ok(query.outcomes(&[(order.id, command)]).await?.pop()) }).await?;
    let instance = query.get(order.id, false).await?.instance;
    Ok(Ended { entry, keys: instance.keys, status: instance.status })
}

async fn until<T, F: Future<Output = Result<Option<T>>>>(what: &str, look: impl Fn() -> F) -> Result<T> {
    let looking = async {
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::time::timeout(DEADLINE, looking).await.with_context(|| format!("the demo waited in vain for {what}"))?
}
