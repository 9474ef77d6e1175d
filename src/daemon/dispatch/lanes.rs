//! The lanes of all known services: whose turn it is, and which sites they lead to.

use std::{
    collections::{HashMap, HashSet},
    ops::{Index, IndexMut},
    sync::Arc,
};

use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use super::{
    breaker::Breaker,
    lane::{Lane, Turn},
};
use crate::{
    daemon::{answer::Answer, endpoint::Endpoint, sites::Sites},
    model::{KnownService, Service, ServiceId},
    settings::DispatchSettings,
};

/// What a daemon can deliver to, for its heartbeat.
#[derive(Clone)]
pub(in crate::daemon) struct Coverage {
    pub sites: Vec<String>,
    pub down: Vec<Service>,
}

/// A lane's place. Lanes are never removed, so it stays valid while a call is in flight.
#[derive(Clone, Copy)]
pub(super) struct LaneId(usize);

pub(super) struct Lanes {
    lanes: Vec<Lane>,
    by_service: HashMap<Arc<Service>, LaneId>,
    /// As of the last poll. A restored backup may number the services anew, so nothing but a signal goes by this.
    by_id: HashMap<ServiceId, LaneId>,
    /// The lane that is asked first for the next turn.
    next: usize,
    sites: Sites,
    pub coverage: watch::Sender<Coverage>,
}

impl Lanes {
    pub fn new(sites: Sites) -> Self {
        let coverage = watch::Sender::new(Coverage { sites: sites.names(), down: Vec::new() });
        Self { lanes: Vec::new(), by_service: HashMap::new(), by_id: HashMap::new(), next: 0, sites, coverage }
    }

    pub fn id_of(&self, service: &Service) -> Option<LaneId> {
        self.by_service.get(service).copied()
    }

    pub fn signaled(&mut self, service: ServiceId) -> Option<&mut Lane> {
        self.by_id.get(&service).map(|id| &mut self.lanes[id.0])
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (LaneId, &mut Lane)> {
        self.lanes.iter_mut().enumerate().map(|(index, lane)| (LaneId(index), lane))
    }

    /// Takes in a poll's list of services, and says whether any is new.
    pub fn update(&mut self, services: &[KnownService], settings: &DispatchSettings, now: Instant) -> bool {
        let before = self.lanes.len();
        self.by_id.clear();
        for known in services {
            let id = *self.by_service.entry(known.service.clone()).or_insert_with(|| {
                let mut lane = Lane::new(known.service.clone(), settings, now);
                lane.endpoint = resolve(&self.sites, &lane.service);
                self.lanes.push(lane);
                LaneId(self.lanes.len() - 1)
            });
            self.by_id.insert(known.id, id);
            self[id].cursor.note_newest(known.newest_command);
        }
        if services.len() < self.lanes.len() {
            self.forget_outages_of_the_unlisted();
        }
        self.lanes.len() > before
    }

    /// A service that a restored backup does not have would be probed, and shown as down, for ever.
    fn forget_outages_of_the_unlisted(&mut self) {
        let listed: HashSet<_> = self.by_id.values().map(|id| id.0).collect();
        let mut changed = false;
        for (_, lane) in self.lanes.iter_mut().enumerate().filter(|(index, _)| !listed.contains(index)) {
            changed |= std::mem::take(&mut lane.breaker).is_down();
        }
        if changed {
            self.publish();
        }
    }

    /// Sends later calls to reloaded sites. Calls in flight end where they are.
    pub fn set_sites(&mut self, sites: Sites) {
        for lane in &mut self.lanes {
            lane.endpoint = resolve(&sites, &lane.service);
            if lane.endpoint.is_none() {
                lane.breaker = Breaker::default();
            }
        }
        self.sites = sites;
        self.publish();
    }

    /// The next lane in the round that is ready, with what it wants.
    pub fn take_turn(&mut self, now: Instant) -> Option<(LaneId, Turn)> {
        let mut round = (self.next..self.lanes.len()).chain(0..self.next);
        let (index, turn) = round.find_map(|index| Some((index, self.lanes[index].take_turn(now)?)))?;
        self.next = index + 1;
        Some((LaneId(index), turn))
    }

    pub fn ready_at(&self, now: Instant) -> Option<Instant> {
        self.lanes.iter().filter_map(|lane| lane.ready_at(now)).min()
    }

    /// Feeds a call's answer to its lane's breaker.
    pub fn record(&mut self, id: LaneId, answer: &Answer) {
        let lane = &mut self[id];
        if lane.endpoint.is_none() || !lane.breaker.record(answer.health) {
            return;
        }
        let service = &lane.service;
        if lane.breaker.is_down() {
            warn!(%service, "the service is down, so its new commands wait: {}", answer.failure.message);
        } else {
            info!(%service, "the service is up again");
            lane.cursor.rewind();
        }
        self.publish();
    }

    fn publish(&self) {
        let down = self.lanes.iter().filter(|lane| lane.breaker.is_down()).map(|lane| Service::clone(&lane.service));
        self.coverage.send_replace(Coverage { sites: self.sites.names(), down: down.collect() });
    }
}

fn resolve(sites: &Sites, service: &Arc<Service>) -> Option<Arc<Endpoint>> {
    sites.get(&service.site).map(|site| Arc::new(Endpoint::new(site.clone(), service.clone())))
}

impl Index<LaneId> for Lanes {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id.0]
    }
}

impl IndexMut<LaneId> for Lanes {
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id.0]
    }
}
