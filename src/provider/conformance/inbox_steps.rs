//! The short steps from which the cases about posted messages are built.

use std::time::Duration;

use serde_json::{Value, json};

use super::steps::*;
use crate::{model::*, provider::Retention};

/// A post for an order of the shop, with `fields` on top.
pub(super) fn post(key: &str, message: impl Into<Value>, fields: Value) -> Post {
    let Service { site, path } = shop();
    let mut all = json!({"workflow": "order", "site": site, "path": path, "key": key, "message": message.into()});
    fields.as_object().into_iter().flatten().for_each(|(name, value)| all[name] = value.clone());
    serde_json::from_str(&all.to_string()).expect("it is a post")
}

pub(super) fn changes(fields: Value) -> StepOutcome {
    StepOutcome::Changes(serde_json::from_str(&fields.to_string()).expect("they are changes"))
}

impl Subject {
    /// Posts and routes.
    pub(super) async fn post(&self, key: &str, message: impl Into<Value>, fields: Value) -> Result<PostId> {
        let id = self.posts.post(&[post(key, message, fields)]).await?[0];
        self.route().await.map(|()| id)
    }

    pub(super) async fn route(&self) -> Result<()> {
        while self.inbox.route().await? == Some(Duration::ZERO) {}
        Ok(())
    }

    pub(super) async fn named(&self, key: &str) -> Result<Option<InstanceId>> {
        Ok(self.matching(&[("key", key)]).await?.pop())
    }

    /// Ends the step for the instance's first message with `outcome`, routes, and returns the message.
    pub(super) async fn handle(&self, id: InstanceId, outcome: StepOutcome) -> Result<Value> {
        let mut held = self.take_for(id, Purpose::Run).await?;
        let (post, message) = self.store.find(id, &Purpose::Run).await?.post.expect("a message is in line");
        held.trigger = Some(Trigger::Posted(post));
        self.conclude(&held, outcome).await?;
        Ok(serde_json::from_str(message.text()).expect("it is JSON"))
    }

    /// Saves a step with its posts, and routes.
    pub(super) async fn conclude(&self, held: &Held, outcome: StepOutcome) -> Result<()> {
        let posts = if let StepOutcome::Changes(changes) = &outcome { &changes.posts[..] } else { &[] };
        let posts = self.posts.address(posts, Some(&held.instance)).await?;
        let mut save = held.conclude(outcome)?.expect("there is something to save");
        save.posts.splice(..0, posts);
        self.store.save(&save).await?;
        self.route().await
    }

    /// Handles all that is in the instance's line.
    pub(super) async fn drain(&self, id: InstanceId) -> Result<Vec<Value>> {
        let mut handled = Vec::new();
        while self.detail(id).await?.waiting_messages > 0 {
            handled.push(self.handle(id, changes(json!({}))).await?);
        }
        Ok(handled)
    }

    pub(super) async fn listed(&self, dead: bool) -> Result<Vec<Posted>> {
        let filter = PostFilter { dead, ..PostFilter::default() };
        all_pages(3, async |page| self.inbox.list(&filter, page, true).await).await
    }

    /// The code of each dead letter.
    pub(super) async fn dead(&self) -> Result<Vec<String>> {
        Ok(self.listed(true).await?.into_iter().filter_map(|posted| Some(posted.failure?.code)).collect())
    }

    pub(super) async fn is_due(&self) -> Result<bool> {
        Ok(!self.control.due(Duration::ZERO).await?.is_empty())
    }

    pub(super) async fn purge_all(&self, retention: Retention) -> Result<()> {
        self.wait_out(Duration::from_millis(1)).await?;
        while self.admin.purge(retention).await? > 0 {}
        Ok(())
    }
}
