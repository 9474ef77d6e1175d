//! Posted messages, children, schedules and hosts that pull, through each interface.

mod command_line;
mod http_hosts;
mod in_transaction;
mod library;
mod test_kit;

use wfms::model::{Filter, PageRequest, Post, PostFilter, Posted};
use wfms::provider::Providers;

use crate::support::{Errand, Family, eventually};

fn start(key: &str, errand: Errand) -> Post {
    Post::of::<Family>(key, errand).unwrap().start().clone()
}

fn note(text: impl ToString) -> Errand {
    Errand::Note(text.to_string())
}

async fn count(store: &Providers, pairs: &[(&str, &str)]) -> u64 {
    store.total(&Filter::parse(pairs.iter().copied(), store.query.now().await.unwrap()).unwrap()).await.unwrap()
}

async fn inbox(store: &Providers, dead: bool) -> Vec<Posted> {
    store.inbox.list(&PostFilter { dead, ..PostFilter::default() }, PageRequest::first(10), true).await.unwrap().items
}

async fn drained(store: &Providers) {
    eventually("no message waits", || async { inbox(store, false).await.is_empty() }).await;
}
