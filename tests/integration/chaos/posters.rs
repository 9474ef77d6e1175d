//! The clients that post through the daemons, and what has come of their posts at the end of a run.

use std::time::{Duration, Instant};

use fastrand::Rng;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wfms::Schedule;
use wfms::model::{Code, Filter, Missed, PageRequest, PostFilter, Status};
use wfms::provider::Providers;

use super::balancer::Caller;
use super::record::{Mail, Posting};
use crate::support::{Errand, Family, PATIENCE};

pub const POSTERS: usize = 4;
const FAMILIES: usize = 3;
const EVERYTHING: PageRequest = PageRequest { limit: 100_000, after: None };

pub async fn start_clock(store: &Providers) {
    let mut clock =
        Schedule::of::<Family>("clock", "* * * * * *", Errand::Tick).unwrap().key("clock").missed(Missed::All);
    (clock.site, clock.path) = (Some(Family::SITE.to_owned()), Family::PATH.parse().ok());
    store.schedules.create(clock).await.unwrap();
}

/// One client's posts until `stop`, each repeated until it is accepted.
pub async fn keep_posting(daemons: &Caller, poster: usize, mut rng: Rng, stop: &CancellationToken) -> Vec<Posting> {
    let mut postings = Vec::new();
    for number in (0..).take_while(|_| !stop.is_cancelled()) {
        let (name, key) = (format!("post-{poster}.{number}"), format!("family-{}", rng.usize(..FAMILIES)));
        let is_bad = rng.u8(..10) == 0;
        let errand = if is_bad { Errand::Reject(name.clone()) } else { Errand::Relay(name.clone()) };
        let post = json!({"workflow": "family", "site": Family::SITE, "path": Family::PATH, "key": key, "start": true, "id": name, "message": errand});
        let (started, mut answer) = (Instant::now(), Err(Code::Unavailable));
        for earlier in (0..).take_while(|_| started.elapsed() < PATIENCE) {
            answer = daemons
                .call_after(earlier, Method::POST, "/v1/messages", &post)
                .await
                .map(drop)
                .map_err(|error| error.code);
            if answer != Err(Code::Unavailable) {
                break;
            }
        }
        postings.push(Posting { poster, key, name, is_bad, answer });
        sleep(Duration::from_millis(rng.u64(..200))).await;
    }
    postings
}

/// Stops the clock, and reads the families once no message waits, or when patience ends.
pub async fn read(store: &Providers, postings: Vec<Posting>) -> Mail {
    store.schedules.set_paused("clock", true).await.unwrap();
    let listed = async |dead| {
        store.inbox.list(&PostFilter { dead, ..PostFilter::default() }, EVERYTHING, true).await.unwrap().items
    };
    let started = Instant::now();
    while !listed(false).await.is_empty() && started.elapsed() < PATIENCE {
        sleep(Duration::from_millis(200)).await;
    }
    let mut mail = Mail { postings, waiting: listed(false).await.len(), ..Mail::default() };
    let dead = listed(true).await.into_iter().filter(|posted| posted.to.workflow.as_deref() != Some("saga"));
    mail.dead = dead.map(|posted| posted.message_id.unwrap_or_default()).collect();
    let families = Filter { workflow: Some("family".to_owned()), ..Filter::default() };
    for instance in store.query.export(&families, EVERYTHING).await.unwrap().items {
        let family =
            serde_json::from_str::<Option<Family>>(instance.state.unwrap().text()).unwrap().unwrap_or_default();
        match instance.parent {
            Some(_) => mail.children.push((instance.keys[0].clone(), instance.status == Status::Completed)),
            None => _ = mail.families.insert(instance.keys[0].clone(), family),
        }
    }
    mail
}
