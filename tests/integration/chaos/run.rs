//! One run: load and faults, then a wait for the farm to drain. It records and leaves the judging to the checker.

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::{OptionFuture, join_all};
use reqwest::Method;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use wfms::api::tokens;
use wfms::model::{Action, Role, Status};
use wfms::provider::Providers;

use super::balancer::Caller;
use super::diary::{Message, Wish};
use super::farm::Farm;
use super::lab::Lab;
use super::operator::{OPERATORS, Operator};
use super::plan::Plan;
use super::record::{Record, Sending, Standing};
use super::sabotage::Sabotage;
use super::senders::{Log, SENDERS, keep_sending, send};
use super::{audit, checker, posters, repairers, sagas};
use crate::support::{PATIENCE, eventually};

const MESSAGES_BEFORE_A_WAVE: usize = 40;

/// Gives the record, and the logs of all the processes.
pub async fn run(lab: &Lab, plan: &Plan, sabotage: Option<&Sabotage>) -> (Record, String) {
    lab.empty_the_store().await;
    let store = lab.db.open().await;
    let host_token = tokens::create(&store, "hosts", Role::Host).await.unwrap();
    let operator_token = tokens::create(&store, "operator", Role::Operator).await.unwrap();
    posters::start_clock(&store).await;
    // The test keeps no connection meanwhile, which would spare SQLite its recovery after a crash.
    store.admin.close().await;
    audit::install(&lab.db).await;
    if let Some(sabotage) = sabotage {
        sabotage.commit(&lab.db).await;
    }

    let farm = Farm::start(lab, plan, host_token).await;
    let (mut rng, log, stop) = (Rng::with_seed(plan.seed), Log::default(), CancellationToken::new());
    let hosts = Caller::new(lab.to_hosts.url.clone());
    let daemons = Caller::new(lab.to_daemons.url.clone()).with_token(operator_token.clone());
    let posters =
        join_all((0..posters::POSTERS).map(|poster| posters::keep_posting(&daemons, poster, rng.fork(), &stop)));
    let repairers = join_all([(); 2].map(|()| repairers::keep_repairing(&daemons, rng.fork(), &stop)));
    let starter = OptionFuture::from(plan.has_sagas.then(|| sagas::keep_starting(&daemons, rng.fork(), &stop)));
    let operator = Operator::new(Caller::new(lab.to_daemons.url.clone()).with_token(operator_token));
    let senders = join_all((0..SENDERS).map(|sender| keep_sending(&hosts, sender, rng.fork(), &log, &stop)));
    let operators = join_all((0..OPERATORS).map(|_| operator.keep_ordering(rng.fork(), &stop)));
    let faults = async {
        for wave in &plan.waves {
            // Paced by answers and not by the clock, so that a slow machine does not make for an empty run.
            let enough = log.lock().len() + MESSAGES_BEFORE_A_WAVE;
            eventually("messages flow between the faults", || async { log.lock().len() >= enough }).await;
            farm.suffer(wave).await;
        }
        lab.mend_the_network();
        stop.cancel();
    };
    let (postings, repairs, started, ..) = tokio::join!(posters, repairers, starter, senders, operators, faults);
    let mut sendings = log.into_inner();
    sendings.extend(try_every_process(lab).await);

    let store = lab.db.open().await;
    let journeys = sagas::read(&store, started.unwrap_or_default()).await;
    let mail = posters::read(&store, postings.into_iter().flatten().collect()).await;
    let mut standing = drained(&store).await;
    // Only once the farm has drained by itself are the suspended resumed, so that the timers they held must fire too.
    if checker::leftovers(&standing).is_empty() {
        for position in standing.instances.iter().filter(|position| position.status == Status::Suspended) {
            operator.order(position.id, Action::Resume).await;
        }
        standing = drained(&store).await;
    }
    // In a farm that has not drained, steps still run, and would change the state between one read and the next.
    if !checker::leftovers(&standing).is_empty() {
        farm.kill_all().await;
    }
    // A request that sat in a frozen process may still arrive, so the reading counts only if nothing has moved.
    let instances = loop {
        let lives = audit::lives(&lab.db, &store).await;
        if !checker::leftovers(&standing).is_empty() || audit::standing(&store).await == standing {
            break lives;
        }
        standing = drained(&store).await;
    };
    let logs = farm.end().await;
    let journals = audit::journals(&lab.db, &store, &repairs.into_iter().flatten().collect()).await;
    store.admin.close().await;
    let (orders, deletions) = operator.into_requests();
    (Record { sendings, orders, deletions, instances, standing, mail, journals, journeys }, logs)
}

/// Each daemon must be ready again and each host must take a message, and not just one of the three.
async fn try_every_process(lab: &Lab) -> Vec<Sending> {
    let tries = lab.servers.iter().enumerate().map(async |(number, server)| {
        let daemon = Caller::new(server.wfms.api_url());
        let is_ready = || async { daemon.call(Method::GET, "/readyz", &Value::Null).await.is_ok() };
        eventually(&format!("daemon {number} is ready after the faults"), is_ready).await;
        let host = Caller::new(format!("http://127.0.0.1:{}", server.host_port));
        let name = format!("afterwards-{number}");
        send(&host, name.clone(), &Message { name, wish: Wish::Timer(10) }, true).await
    });
    join_all(tries).await
}

/// The store once nothing is left to do in it, or when patience ends.
async fn drained(store: &Providers) -> Standing {
    let started = Instant::now();
    loop {
        let standing = audit::standing(store).await;
        if checker::leftovers(&standing).is_empty() || started.elapsed() > PATIENCE {
            return standing;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
