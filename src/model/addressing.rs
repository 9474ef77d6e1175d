//! Completes a post's address from the workflows that the store knows, and makes the posts that wfms sends itself.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Child, Code, Destination, Ending, Error, Failure, Instance, InstanceId, Json, OnParentEnd, Post, PostKind, Result,
    Service, Timestamp, TraceParent, When,
    blank::trimmed,
    limits::{self, quoted},
    site_key,
};
use crate::suggest::did_you_mean;

/// A post that has been checked and addressed, and that a store can insert as it is.
#[derive(Debug, Clone, PartialEq)]
pub struct NewPost {
    /// Whom it is for. With a key, it has the site and the workflow; if it may create, also the path.
    pub to: Destination,
    /// What it is for.
    pub kind: PostKind,
    /// The message.
    pub message: Json,
    /// The sender's id for it.
    pub message_id: Option<String>,
    /// From when it may be handled.
    pub at: When,
    /// How long from then it waits for an instance that does not exist.
    pub expires_after: Duration,
    /// Whether its sender waits for the reply.
    pub awaited: bool,
    /// For a child: its parent, and what happens when that ends.
    pub parent: Option<(InstanceId, OnParentEnd)>,
    /// For a dead letter: why it is one.
    pub dead: Option<Failure>,
    /// The span that its step carries on.
    pub traceparent: Option<TraceParent>,
}

impl NewPost {
    /// How long a message waits for its instance unless it says otherwise.
    pub const PATIENCE: Duration = Duration::from_hours(24);

    fn new(to: Destination, kind: PostKind, message: Json) -> Self {
        let (at, expires_after) = (When::After(Duration::ZERO), Self::PATIENCE);
        Self {
            to,
            kind,
            message,
            message_id: None,
            at,
            expires_after,
            awaited: false,
            parent: None,
            dead: None,
            traceparent: None,
        }
    }

    pub(super) fn child_end(parent: InstanceId, child: &Child) -> Self {
        let to = Destination { instance: Some(parent), ..Destination::default() };
        Self::new(to, PostKind::ChildEnd, Json::of(child).expect("a child has no maps"))
    }

    /// For a message that a procedure has taken in and not used.
    pub(super) fn dead_letter(of: &Instance, message: Json, failure: Failure) -> Self {
        Self { dead: Some(failure), ..Self::new(of.destination(), PostKind::Message, message) }
    }

    /// The refusal of a post for an instance at which [`limits::WAITING_POSTS`] messages wait.
    pub fn inbox_full(instance: InstanceId) -> Error {
        let most = limits::WAITING_POSTS;
        Error::new(Code::TooLarge, format!("instance {instance} has its limit of {most} waiting messages"))
    }
}

impl Instance {
    /// The post that tells its parent, if it has one, that it has ended in this way.
    pub fn tell_parent(&self, status: Ending, result: Option<Json>) -> Option<NewPost> {
        let (parent, result) = (self.parent?, result.unwrap_or_else(Json::null));
        let (workflow, key) = (self.workflow.clone(), self.keys.first().cloned());
        Some(NewPost::child_end(parent, &Child { id: Some(self.id), workflow, key, status, result }))
    }

    /// The post for an instance that is deleted: see [`Instance::tell_parent`]. A finished one has told already.
    pub fn tell_parent_of_deletion(&self, rejection: Option<&Failure>) -> Option<NewPost> {
        match rejection {
            _ if self.status.is_finished() => None,
            Some(failure) => self.tell_parent(Ending::Rejected, Json::of(failure).ok()),
            None => self.tell_parent(Ending::Deleted, None),
        }
    }

    fn destination(&self) -> Destination {
        Destination { instance: Some(self.id), workflow: Some(self.workflow.clone()), ..Destination::default() }
    }

    /// The inbox of an imported instance, in order.
    pub fn imported_posts(&self) -> impl Iterator<Item = NewPost> {
        let to = self.destination();
        self.inbox.iter().map(move |post| {
            let kind = if post.child { PostKind::ChildEnd } else { PostKind::Message };
            let new = NewPost::new(to.clone(), kind, post.message.clone());
            let dead = post.dead.as_ref().map(|failure| Failure::new(&failure.code, &failure.message));
            NewPost { message_id: post.id.clone(), at: post.at.map_or(new.at, When::At), dead, ..new }
        })
    }
}

/// The services that have, or once had, each workflow.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workflows(BTreeMap<String, Vec<Service>>);

impl FromIterator<(String, Service)> for Workflows {
    fn from_iter<I: IntoIterator<Item = (String, Service)>>(pairs: I) -> Self {
        let mut known = Self::default();
        for (workflow, service) in pairs {
            known.0.entry(workflow).or_default().push(service);
        }
        known
    }
}

impl Workflows {
    /// Checks and addresses posts that are to share a commit. `from` is the instance whose step posts them.
    pub(crate) fn address_all(&self, posts: &[Post], from: Option<&Instance>) -> Result<Vec<NewPost>> {
        Post::check_together(posts)?;
        let address = |(post, number): (&Post, usize)| {
            let placed = |error: Error| if posts.len() > 1 { error.at(format_args!("post {number}")) } else { error };
            self.address(post, from).map_err(placed)
        };
        posts.iter().zip(1..).map(address).collect()
    }

    fn address(&self, post: &Post, from: Option<&Instance>) -> Result<NewPost> {
        post.check(from.is_some())?;
        let at = post.at.unwrap_or(When::After(Duration::ZERO));
        // No store's clock is later than this, so the time stays within range whenever it is resolved.
        at.resolve(Timestamp::UNIX_EPOCH + Duration::from_hours(500 * 366 * 24))?;
        let kind = match post {
            Post { child: true, .. } => PostKind::Spawn,
            Post { start: true, .. } => PostKind::Start,
            _ => PostKind::Message,
        };
        let workflow = post.workflow.as_deref().map(trimmed);
        let (site, path) = match workflow {
            Some(workflow) if post.key.is_some() || kind != PostKind::Message => {
                let Service { site, path } = self.service(workflow, post, from.map(Instance::service))?;
                (Some(site), Some(path).filter(|_| kind != PostKind::Message))
            }
            _ => (post.site.as_ref().map(|site| Service::new(site, "/")).transpose()?.map(|it| it.site), None),
        };
        let instance = post.instance.or_else(|| post.key.is_none().then(InstanceId::generate));
        let to = Destination { instance, site, path, workflow: workflow.map(str::to_owned), key: post.key.clone() };
        Ok(NewPost {
            message_id: post.id.clone(),
            at,
            expires_after: post.expires_after.map_or(NewPost::PATIENCE, |span| span.0),
            awaited: post.wait.is_some(),
            traceparent: post.traceparent,
            parent: from.filter(|_| post.child).map(|parent| (parent.id, post.on_parent_end.unwrap_or_default())),
            ..NewPost::new(to, kind, post.message.clone())
        })
    }

    /// Where there is a choice, a step's post stays in its `own` site and at its own path.
    fn service(&self, workflow: &str, post: &Post, own: Option<Service>) -> Result<Service> {
        if let (Some(site), Some(path)) = (&post.site, &post.path) {
            return Service::new(site, path.as_str());
        }
        let mut found: Vec<_> = self.0.get(workflow).into_iter().flatten().collect();
        if found.is_empty() {
            let hint = did_you_mean(workflow, self.0.keys().map(String::as_str));
            let hint = if hint.is_empty() { "; start its host once, or give site and path".to_owned() } else { hint };
            return Err(Error::invalid(format!("no host has declared the workflow {}{hint}", quoted(workflow))));
        }
        let ambiguous = |problem: &str, names: Vec<String>, advice: &str| {
            let names: std::collections::BTreeSet<_> = names.iter().map(|name| quoted(name)).take(10).collect();
            let names = Vec::from_iter(names).join(", ");
            Err(Error::invalid(format!("the workflow {} is {problem} {names}; {advice}", quoted(workflow))))
        };
        let sites = found.iter().map(|service| service.site.clone()).collect();
        let is_in = |service: &Service, site: &str| site_key(&service.site) == site_key(site);
        let own_site = own.as_ref().map(|own| &own.site).filter(|own| found.iter().any(|it| is_in(it, own)));
        if let Some(site) = post.site.as_ref().or(own_site) {
            found.retain(|service| is_in(service, site));
        }
        let Some(&first) = found.first() else {
            return ambiguous("only in", sites, "correct the site, or give a path too");
        };
        if !found.iter().all(|service| is_in(service, &first.site)) {
            return ambiguous("in the sites", sites, "say which with site");
        }
        match (&post.path, own.filter(|own| found.contains(&own))) {
            (Some(path), _) => Ok(Service { site: first.site.clone(), path: path.clone() }),
            (None, Some(own)) => Ok(own),
            _ if !(post.start || post.child) || found.iter().all(|service| service.is_same(first)) => Ok(first.clone()),
            _ => {
                ambiguous("at the paths", found.iter().map(|it| it.path.normalized()).collect(), "say which with path")
            }
        }
    }
}
