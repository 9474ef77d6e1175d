//! The demo's application: order hosts behind one HTTP server, and what customers and operators do to them.

use anyhow::{Result, bail};
use axum::Router;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{
    order::{Item, Message, Order, Suppliers},
    stocktake::{SCHEDULE, Shelf, Stocktake},
};
use crate::{
    host::Host,
    model::{Action, CommandId, InstanceId, Post, Receipt, Request, Schedule},
    provider::Providers,
    settings::Settings,
};

/// The demo's name as a machine, an operator and a token.
pub(super) const NAME: &str = "demo";
pub(super) const SITE: &str = "shop";
const PATHS: [&str; 3] = ["/orders", "/eu/orders", "/wholesale"];
/// Which of the paths takes each order in turn, so that the services differ in size.
const ROTATION: [usize; 6] = [0, 1, 0, 2, 0, 1];
const CUSTOMERS: [&str; 6] = ["acme", "globex", "initech", "northwind", "contoso", "fabrikam"];
const CATALOG: [(&str, u32); 5] = [("kettle", 39), ("lamp", 64), ("notebook", 7), ("chair", 180), ("mug", 12)];

pub(super) struct Shop {
    pub providers: Providers,
    pub suppliers: Suppliers,
    hosts: Vec<Host>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

/// An order that has been placed.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub id: InstanceId,
    host: usize,
}

impl Shop {
    pub(super) async fn open(settings: &Settings, providers: &Providers, listener: TcpListener) -> Result<Self> {
        let (suppliers, mut hosts) = (Suppliers::default(), Vec::new());
        for path in PATHS {
            let host = Host::builder(settings, SITE, path).workflow::<Order>();
            hosts.push(host.provide(suppliers.clone()).providers(providers.clone()).start().await?);
        }
        let shelves = CATALOG.map(|(name, _)| name.to_owned()).into();
        let schedule = Schedule::of::<Stocktake>(SCHEDULE, "*/5 * * * *", shelves)?.skip_while_running();
        let office = Host::builder(settings, "back-office", "/").workflow::<Stocktake>().workflow::<Shelf>();
        hosts.push(office.schedule(schedule).pull().providers(providers.clone()).start().await?);
        let app = hosts.iter().map(Host::control_router).fold(Router::new(), Router::merge);
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future()));
        Ok(Self { providers: providers.clone(), suppliers, hosts, _server: server })
    }

    pub(super) async fn place(&self, number: usize) -> Result<Placed> {
        let item = |(name, price): (&str, u32)| Item { name: name.to_owned(), quantity: fastrand::u32(1..4), price };
        let items = fastrand::choose_multiple(CATALOG, fastrand::usize(1..3)).into_iter().map(item).collect();
        let place = Message::Place { customer: CUSTOMERS[fastrand::usize(..CUSTOMERS.len())].to_owned(), items };
        let host = ROTATION[number % ROTATION.len()];
        Ok(Placed { id: self.hosts[host].start::<Order>(format!("order:{number}"), place).await?, host })
    }

    /// As a payment's webhook would: the message is kept even if the order is suspended.
    pub(super) async fn pay(&self, order: Placed) -> Result<()> {
        self.hosts[order.host].client().post(&Post::of::<Order>(order.id, Message::Pay)?).await?;
        Ok(())
    }

    /// Queues a command, as the command line would. The daemon delivers it over HTTP.
    pub(super) async fn command(&self, action: Action, order: Placed, reason: &str) -> Result<CommandId> {
        let request = Request { reason: Some(reason.to_owned()), ..Request::new(action, NAME) };
        match self.providers.operate_on(&request, order.id).await? {
            Receipt::Queued { command, .. } => Ok(command.id),
            other => bail!("the store answered a {action} with {other:?}"),
        }
    }

    pub(super) async fn close(self) {
        futures_util::future::join_all(self.hosts.iter().map(Host::shutdown)).await;
    }
}
