//! The trait's methods.

use std::time::Duration;

use async_trait::async_trait;

use super::{mending, posting, reading, routing};
use crate::{
    model::{Actor, NewPost, Page, PageRequest, PostFilter, PostId, Posted, Result, Signal, Workflows},
    provider::{
        Inbox, Mend, RecordWrite,
        sql::{grouping::GROUPED_BYTES, provider::SqlStore, services},
    },
};

/// What a post adds to a statement besides its message, roughly.
const ADDRESS_BYTES: usize = 300;

#[async_trait]
impl Inbox for SqlStore {
    async fn workflows(&self) -> Result<Workflows> {
        services::workflows(&self.db).await
    }

    async fn post(&self, posts: Vec<NewPost>, record: Option<&RecordWrite>) -> Result<Vec<PostId>> {
        let bytes: usize = posts.iter().map(|post| post.message.text().len() + ADDRESS_BYTES).sum();
        let ids = match record {
            Some(record) => posting::post_with(&self.db, &posts, record).await?,
            None if bytes <= GROUPED_BYTES => self.posts.call(posts).await?,
            None => posting::post(&self.db, &[posts]).await?.remove(0),
        };
        self.db.signals.send_later(ids.first().map(|_| Signal::Posted));
        Ok(ids)
    }

    async fn route(&self) -> Result<Option<Duration>> {
        routing::route(&self.db).await
    }

    async fn list(&self, filter: &PostFilter, page: PageRequest, with_messages: bool) -> Result<Page<Posted>> {
        reading::list(&self.db, filter, page, with_messages).await
    }

    async fn posted(&self, id: PostId) -> Result<Option<Posted>> {
        self.posted.call(id).await
    }

    async fn mend(&self, mend: Mend, ids: &[PostId], by: &Actor) -> Result<Vec<Result<()>>> {
        mending::mend(&self.db, mend, ids, by).await
    }
}
