//! What an application needs of a store when it runs no workflows itself.

use std::{borrow::Borrow, time::Duration};

use crate::{
    model::{
        Action, Actor, Awaited, Code, Command, Error, Explained, Filter, Instance, InstanceId, JournalEntry, Operation,
        Page, PageRequest, Post, PostId, Receipt, Repair, Repaired, Request, Result, Span, Target,
    },
    provider::{Open, Providers, Registry},
    settings::Settings,
};

/// Posts messages, and finds and controls instances, as the command line does. Cloning is cheap.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> wfms::model::Result<()> {
/// use wfms::{Client, Settings, model::{Filter, Status}};
///
/// let client = Client::connect(Settings::for_store("memory:")).await?.acting_as("billing");
/// let faulted = Filter { status: vec![Status::Faulted], ..Filter::default() };
/// assert_eq!(client.count(&faulted).await?, 0);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) providers: Providers,
    pub(crate) site: Option<String>,
    actor: String,
}

impl Client {
    /// Opens the store that the settings name, creating it if need be.
    pub async fn connect(settings: impl Borrow<Settings>) -> Result<Self> {
        Ok(Self::of(Registry::default().open(&settings.borrow().store, Open::Create).await?))
    }

    /// Uses a store that is open already.
    pub fn of(providers: Providers) -> Self {
        Self { providers, site: None, actor: "application".to_owned() }
    }

    /// Looks keys up in this site. Without it, a key must name an instance in only one.
    #[must_use]
    pub fn in_site(self, site: &str) -> Self {
        Self { site: Some(site.to_owned()), ..self }
    }

    /// Sets the name under which its acts are on record, in place of `application`.
    #[must_use]
    pub fn acting_as(self, actor: &str) -> Self {
        let providers = self.providers.acting_as(Actor { name: actor.to_owned(), reason: None });
        Self { actor: actor.to_owned(), providers, ..self }
    }

    /// The id of the instance of `workflow` that has `key`, or `not-found`.
    pub async fn find(&self, workflow: &str, key: &str) -> Result<InstanceId> {
        let target = Target::Key { workflow: workflow.to_owned(), key: key.to_owned() };
        self.providers
            .posts
            .find(&target, self.site.as_deref())
            .await?
            .map(|instance| instance.id)
            .ok_or_else(|| target.not_found())
    }

    /// Hands a message to the store. It is durable when this returns, whether or not any host runs.
    ///
    /// After `unavailable` it may or may not have been accepted, so post it again only if it has an [id](Post::id).
    pub async fn post(&self, post: &Post) -> Result<PostId> {
        Ok(self.providers.posts.post(&[self.in_own_site(post)]).await?[0])
    }

    /// Posts several messages in one commit: all of them, in order, or none.
    pub async fn post_all(&self, posts: &[Post]) -> Result<Vec<PostId>> {
        self.providers.posts.post(&posts.iter().map(|post| self.in_own_site(post)).collect::<Vec<_>>()).await
    }

    /// Posts a message, and waits for its reply for at most `wait`.
    pub async fn post_and_wait(&self, post: &Post, wait: Duration) -> Result<Awaited> {
        let mut post = self.in_own_site(post);
        post.wait = Some(Span(wait));
        Ok(self.providers.posts.call(&post).await?.1)
    }

    /// Waits for the instance of `workflow` that has `key` to finish, and gives it with its status and its
    /// [`result`](Instance::result). `None` if it is still running after `wait`.
    pub async fn result(&self, workflow: &str, key: &str, wait: Duration) -> Result<Option<Instance>> {
        let target = Target::Key { workflow: workflow.to_owned(), key: key.to_owned() };
        self.providers.posts.result(&target, self.site.as_deref(), wait).await
    }

    /// The same by id.
    pub async fn result_of(&self, id: InstanceId, wait: Duration) -> Result<Option<Instance>> {
        self.providers.posts.result(&Target::Id(id), None, wait).await
    }

    fn in_own_site(&self, post: &Post) -> Post {
        Post { site: post.site.clone().or_else(|| self.site.clone()), ..post.clone() }
    }

    /// An instance with its state, its lock, its command and what it waits for.
    pub async fn show(&self, id: InstanceId) -> Result<Explained> {
        self.providers.show(id, true).await
    }

    /// Instances without their state, newest first.
    pub async fn list(&self, filter: &Filter, page: PageRequest) -> Result<Page<Instance>> {
        self.providers.query.list(filter, page).await
    }

    /// How many instances match.
    pub async fn count(&self, filter: &Filter) -> Result<u64> {
        self.providers.total(filter).await
    }

    /// Queues a suspend, resume, cancel or terminate.
    pub async fn command(&self, id: InstanceId, action: Action, reason: Option<&str>) -> Result<Command> {
        let request = Request { reason: reason.map(str::to_owned), ..Request::new(action, &self.actor) };
        match self.providers.operate_on(&request, id).await? {
            Receipt::Queued { command, .. } => Ok(command),
            other => Err(Error::new(Code::Internal, format!("the store answered a command with {other:?}"))),
        }
    }

    /// An instance's journal, oldest first, with inputs, states and what each entry changed.
    pub async fn steps(&self, id: InstanceId, page: PageRequest) -> Result<Page<JournalEntry>> {
        self.providers.query.steps(id, page, true, true).await
    }

    /// Patches, rewinds or moves an instance, between two of its steps. Only the `wfms` program runs jq.
    pub async fn repair(&self, id: InstanceId, repair: Repair, reason: Option<&str>) -> Result<Repaired> {
        let request = Request { reason: reason.map(str::to_owned), ..Request::repair(repair, &self.actor)? };
        self.providers.repairs.apply(&request, &[id]).await?.remove(0)
    }

    /// Deletes an instance at once.
    pub async fn delete(&self, id: InstanceId) -> Result<()> {
        self.providers.operate_on(&Request::new(Operation::Delete, &self.actor), id).await.map(drop)
    }

    /// The open store, for all that has no method here.
    pub fn providers(&self) -> &Providers {
        &self.providers
    }

    /// Closes the store's connections, for every clone.
    pub async fn close(&self) {
        self.providers.admin.close().await;
    }
}
