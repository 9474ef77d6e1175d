//! The names of instances, for the lists whose rows hold only an id.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use moka::future::Cache;

use super::view::words;
use crate::{model::InstanceId, provider::Query};

/// Keys seldom change, and a link leads to the right instance whatever it says.
const LIFE: Duration = Duration::from_secs(60);
const ENTRIES: u64 = 5000;
const LOOKUPS_AT_ONCE: usize = 2;

/// Remembers names, so that a refresh looks up only its new rows.
pub(super) struct Directory(Cache<InstanceId, String>);

impl Default for Directory {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(ENTRIES).time_to_live(LIFE).build())
    }
}

impl Directory {
    /// An instance that is gone, or that is not read in time, goes by its id.
    pub(super) async fn look_up(&self, query: &dyn Query, ids: Vec<InstanceId>) -> Names {
        let name = |id| async move {
            let read = async { query.get(id, false).await.ok().map(|detail| words::name_of(&detail.instance)) };
            Some((id, self.0.optionally_get_with(id, read).await?))
        };
        let lookups = stream::iter(ids).map(name).buffer_unordered(LOOKUPS_AT_ONCE);
        let found: Vec<_> = lookups.take_until(tokio::time::sleep(super::cache::PATIENCE)).collect().await;
        Names(found.into_iter().flatten().collect())
    }
}

/// The names of one page's instances.
pub(super) struct Names(HashMap<InstanceId, String>);

impl Names {
    pub(super) fn of(&self, id: InstanceId) -> String {
        self.0.get(&id).cloned().unwrap_or_else(|| words::short_id(id))
    }

    pub(super) fn link(&self, id: InstanceId) -> Markup {
        html! { a href=(words::instance_url(id)) title=(id) { (self.of(id)) } }
    }
}
