//! The clients that send messages, and send them again until they get a final answer.

use std::time::{Duration, Instant};

use fastrand::Rng;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wfms::model::Code;

use super::balancer::Caller;
use super::diary::{Message, Wish};
use super::record::Sending;
use crate::support::PATIENCE;

pub const SENDERS: usize = 16;
pub const DIARIES: usize = 24;
/// Diarys below this number are never finished or deleted, so that the load lasts.
pub const LASTING: usize = 14;

/// The messages that have had their last answer.
pub type Log = parking_lot::Mutex<Vec<Sending>>;

pub fn key(diary: usize) -> String {
    format!("diary-{diary}")
}

/// One client's messages, until `stop`.
pub async fn keep_sending(hosts: &Caller, sender: usize, mut rng: Rng, log: &Log, stop: &CancellationToken) {
    for number in (0..).take_while(|_| !stop.is_cancelled()) {
        let diary = rng.usize(..DIARIES);
        let wish = match rng.u8(..20) {
            0 if diary >= LASTING => Wish::Complete,
            0..6 => Wish::Timer(rng.u64(..800)),
            6..9 => Wish::Work(rng.usize(1..5)),
            _ => Wish::Nothing,
        };
        let has_id = rng.u8(..3) > 0;
        let message = Message { name: format!("{sender}.{number}"), wish };
        let sending = send(hosts, key(diary), &message, has_id).await;
        log.lock().push(sending);
        sleep(Duration::from_millis(rng.u64(..120))).await;
    }
}

pub async fn send(hosts: &Caller, key: String, message: &Message, has_id: bool) -> Sending {
    let name = message.name.clone();
    let path = if has_id { format!("/post/{key}?id={name}") } else { format!("/post/{key}") };
    let (mut answers, started) = (Vec::new(), Instant::now());
    for earlier in 0.. {
        let answer = hosts.call_after(earlier, Method::POST, &path, &json!(message)).await;
        let answer = answer.map(|place| serde_json::from_value(place).unwrap()).map_err(|error| error.code);
        answers.push(answer);
        if !matches!(answer, Err(Code::Unavailable | Code::Locked | Code::LockLost)) || started.elapsed() > PATIENCE {
            break;
        }
    }
    Sending { key, name, has_id, answers }
}
