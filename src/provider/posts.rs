//! Posting messages to any store, and waiting for what comes of them.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, broadcast},
    time::{Instant, sleep, timeout_at},
};

use super::{inbox::Inbox, query::Query, store::Store};
use crate::model::{
    Awaited, Failure, Fate, Instance, Json, LockRequest, NewPost, Post, PostId, PostState, Result, Signal, Target,
    Topic, TraceParent, Workflows, limits::check_name,
};

/// How long the list of workflows is trusted. A post that it refuses has it read again at once.
const KNOWN_FOR: Duration = Duration::from_secs(1);
/// The longest pause between two looks at something that is awaited.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Posts, and waits for replies and results.
#[derive(Clone)]
pub struct Posts {
    inbox: Arc<dyn Inbox>,
    store: Arc<dyn Store>,
    query: Arc<dyn Query>,
    known: Arc<Mutex<Known>>,
}

/// The workflows, with when they were asked for.
type Known = Option<(Instant, Arc<Workflows>)>;

impl Posts {
    pub(super) fn new(inbox: Arc<dyn Inbox>, store: Arc<dyn Store>, query: Arc<dyn Query>) -> Self {
        Self { inbox, store, query, known: Arc::default() }
    }

    /// Posts them all in one commit, in order, or none.
    pub async fn post(&self, posts: &[Post]) -> Result<Vec<PostId>> {
        let (current, mut posts) = (TraceParent::current(), self.address(posts, None).await?);
        posts.iter_mut().for_each(|post| post.traceparent = post.traceparent.or(current));
        self.inbox.post(posts, None).await
    }

    /// Posts one, and waits for its reply for as long as its `wait` says.
    pub async fn call(&self, post: &Post) -> Result<(PostId, Awaited)> {
        self.call_until(post, std::future::pending()).await
    }

    /// The same, but the wait also ends with `end`.
    pub(crate) async fn call_until(&self, post: &Post, end: impl Future<Output = ()>) -> Result<(PostId, Awaited)> {
        let Some(wait) = post.wait else {
            return Ok((self.post(std::slice::from_ref(post)).await?[0], Awaited::Pending));
        };
        let (signals, deadline) = (self.store.signals(Topic::Locks), Instant::now() + wait.0);
        let id = self.post(std::slice::from_ref(post)).await?[0];
        tokio::select! {
            answer = self.answer(id, signals) => Ok((id, answer)),
            _ = timeout_at(deadline, end) => Ok((id, Awaited::Pending)),
        }
    }

    /// Looks once more when the time is up, and then gives `None` unless the instance has finished. One that a key does
    /// not name yet is waited for, since the message that starts it may be on its way.
    pub async fn result(&self, target: &Target, site: Option<&str>, wait: Duration) -> Result<Option<Instance>> {
        let (deadline, mut pause) = (Instant::now() + wait, Duration::from_millis(1));
        loop {
            let is_last = Instant::now() >= deadline;
            match self.find(target, site).await? {
                Some(instance) if instance.status.is_finished() => return Ok(Some(instance)),
                Some(_) if is_last => return Ok(None),
                None if is_last || matches!(target, Target::Id(_)) => return Err(target.not_found()),
                _ => {}
            }
            sleep(pause.min(deadline.saturating_duration_since(Instant::now()))).await;
            pause = pause.mul_f64(1.25).min(LOOK_AGAIN);
        }
    }

    /// The instance that a target names. A key without a site must name one in only one.
    pub(crate) async fn find(&self, target: &Target, site: Option<&str>) -> Result<Option<Instance>> {
        target.check()?;
        site.iter().try_for_each(|site| check_name("the site name", site))?;
        let mut found = self.query.named(target, site).await?;
        match target {
            Target::Key { key, .. } if found.len() > 1 => Err(LockRequest::ambiguous_site(key)),
            _ => Ok(found.pop()),
        }
    }

    /// `from` is the instance whose step posts them.
    pub(crate) async fn address(&self, posts: &[Post], from: Option<&Instance>) -> Result<Vec<NewPost>> {
        if posts.is_empty() {
            return Ok(Vec::new());
        }
        let now = Instant::now();
        match self.workflows(now.checked_sub(KNOWN_FOR).unwrap_or(now)).await?.address_all(posts, from) {
            Ok(addressed) => Ok(addressed),
            Err(_) => self.workflows(now).await?.address_all(posts, from),
        }
    }

    async fn workflows(&self, as_of: Instant) -> Result<Arc<Workflows>> {
        let mut known = self.known.lock().await;
        if let Some((_, workflows)) = known.as_ref().filter(|(asked, _)| *asked >= as_of) {
            return Ok(workflows.clone());
        }
        let asked = Instant::now();
        Ok(known.insert((asked, Arc::new(self.inbox.workflows().await?))).1.clone())
    }

    /// The post has been accepted, so an outage is waited out rather than reported.
    async fn answer(&self, id: PostId, mut signals: broadcast::Receiver<Signal>) -> Awaited {
        let mut seen = Instant::now();
        loop {
            let settled = async {
                loop {
                    match signals.recv().await {
                        Ok(Signal::Settled(settled)) if settled == id => return,
                        Ok(Signal::Missed) => return,
                        Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
                        _ => {}
                    }
                }
            };
            let _elapsed = tokio::time::timeout(LOOK_AGAIN, settled).await;
            let Ok(found) = self.inbox.posted(id).await else { continue };
            // After so long without a look, it may as well have been handled and its answer dropped.
            let may_have_expired = std::mem::replace(&mut seen, Instant::now()).elapsed() >= Fate::ANSWER_KEPT / 2;
            let Some(posted) = found else {
                if may_have_expired {
                    return Awaited::Pending;
                }
                return Awaited::Dead(Failure::new("discarded", "an operator discarded it"));
            };
            match (posted.state, posted.failure) {
                (PostState::Answered, _) => return Awaited::Reply(posted.message.unwrap_or_else(Json::null)),
                (PostState::Dead, Some(failure)) => return Awaited::Dead(failure),
                (PostState::Faulted, Some(failure)) => return Awaited::Faulted(failure),
                _ => {}
            }
        }
    }
}
