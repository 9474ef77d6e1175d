//! Sets a host up and connects it to its store.

use std::{borrow::Borrow, collections::HashMap, sync::Arc};

use axum::http::Extensions;
use backon::Retryable;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    handle::Host,
    lease::Lease,
    pull,
    room::Room,
    runtime::{Definition, Runtime},
    workflow::Workflow,
};
use crate::{
    engine::outage_backoff,
    model::{Error, Owner, OwnerId, Result, Schedule, Serves, Service, limits::check_name},
    provider::{Open, Providers, Registry},
    settings::Settings,
};

/// A host that has yet to start. See [`Host::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    settings: Settings,
    service: Result<Service>,
    definitions: Vec<Definition>,
    provided: Extensions,
    registry: Registry,
    providers: Option<Providers>,
    schedules: Vec<Schedule>,
    pub(super) pulls: bool,
}

impl Host {
    /// Begins a host for the service at the virtual path `path` of the site `site`, which a daemon's settings map to
    /// this application's URL.
    pub fn builder(settings: impl Borrow<Settings>, site: &str, path: &str) -> Builder {
        Builder::new(settings.borrow().clone(), site, path)
    }
}

impl Builder {
    fn new(settings: Settings, site: &str, path: &str) -> Self {
        Self {
            settings,
            service: Service::new(site, path),
            definitions: Vec::new(),
            provided: Extensions::new(),
            registry: Registry::default(),
            providers: None,
            schedules: Vec::new(),
            pulls: false,
        }
    }

    /// Adds a workflow. A host can have any number.
    pub fn workflow<W: Workflow>(self) -> Self {
        self.define(Definition::of::<W>())
    }

    pub(super) fn define(mut self, definition: Definition) -> Self {
        self.definitions.push(definition);
        self
    }

    /// Has the host take its timers, posted messages and commands from the store, and fire schedules. It then needs
    /// neither an inbound port nor a daemon.
    pub fn pull(mut self) -> Self {
        self.pulls = true;
        self
    }

    /// Puts a schedule in the store when the host starts, in place of any with its name. One that an operator has
    /// paused stays paused. Taking it out of the code does not delete it.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedules.push(schedule);
        self
    }

    /// Gives steps something of the application's, such as a client or a pool, through
    /// [`Context::get`](super::Context::get). There is one value for each type.
    pub fn provide<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.provided.insert(value);
        self
    }

    /// Opens the store through this registry, which may know more kinds of store than the default one.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = registry;
        self
    }

    /// Uses a store that is open already, in place of the one in the settings. A shutdown leaves it open.
    pub fn providers(mut self, providers: Providers) -> Self {
        self.providers = Some(providers);
        self
    }

    /// Opens the store, creating it if need be, and registers the host in it.
    ///
    /// A store that cannot be reached is waited for without limit; drop the future to give up. A wrong password or a
    /// missing database is an error.
    pub async fn start(self) -> Result<Host> {
        let Self { settings, service, definitions: listed, provided, registry, providers, schedules, pulls } = self;
        let service = service?;
        let mut definitions = HashMap::new();
        for definition in listed {
            check_name("the workflow name", definition.name)?;
            if definitions.insert(definition.name, definition).is_some() {
                return Err(Error::invalid(format!("two of the host's workflows are named {:?}", definition.name)));
            }
        }
        schedules.iter().try_for_each(|schedule| schedule.ticks().map(drop))?;
        let owns_store = providers.is_none();
        let providers = match providers {
            Some(providers) => providers,
            None => once_reachable(|| registry.open(&settings.store, Open::Create)).await?,
        };
        let workflows = definitions.keys().map(|&name| name.to_owned()).collect();
        let serves = Serves { service: service.clone(), workflows, pulls };
        let owner = Owner {
            id: OwnerId::generate(),
            machine: settings.machine,
            lease: settings.host.lease,
            serves: Some(serves.clone()),
        };
        let lease = Arc::new(once_reachable(|| Lease::register(providers.store.clone(), owner.clone())).await?);
        let declaring = providers.clone().acting_as(owner.actor()).schedules;
        for schedule in schedules.into_iter().map(|schedule| serves.declare(schedule)) {
            once_reachable(|| declaring.replace(schedule.clone())).await?;
        }

        let (stopped, work) = (CancellationToken::new(), TaskTracker::new());
        work.close();
        let kept = lease.clone();
        tokio::spawn(stopped.clone().run_until_cancelled_owned(async move { kept.keep().await }));
        tracing::info!(%service, store = %providers.name, owner = %owner.id, "host started");
        let host = Host::new(Runtime {
            room: Room::new(settings.host.max_steps),
            settings: settings.host,
            journal: settings.journal,
            shutdown_timeout: settings.shutdown.timeout,
            service,
            definitions,
            provided,
            providers,
            owns_store,
            lease,
            mailboxes: Default::default(),
            exclusion: Arc::default(),
            work,
            closing: stopped.child_token(),
            stopped,
            left: Default::default(),
        });
        if pulls {
            pull::start(&host.runtime, settings.dispatch, &owner.machine);
        }
        Ok(host)
    }
}

async fn once_reachable<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let mut told = false;
    let tell = move |error: &Error, _| {
        if !std::mem::replace(&mut told, true) {
            tracing::warn!(%error, "waiting for the store");
        }
    };
    attempt.retry(outage_backoff()).when(Error::is_transient).notify(tell).await
}
