//! A procedure's results are recorded once and never change, and a cancel undoes each finished step.

use serde_json::json;
use wfms::model::Status;

use crate::chaos::record::Journey;
use crate::chaos::sagas::DRAWS;

pub fn check(journeys: &[Journey]) -> Vec<String> {
    journeys.iter().filter_map(|journey| Some(format!("{} {}: {journey:?}", journey.key, flaw(journey)?))).collect()
}

fn flaw(journey: &Journey) -> Option<&'static str> {
    let draws = journey.results.iter().filter(|(name, _)| name.starts_with("step:"));
    let drawn: Vec<_> = draws.map(|(_, result)| result["value"].clone()).collect();
    let (posts, undos) = (journey.count("post:"), journey.count("undo:"));
    Some(match journey.status {
        _ if drawn.get(..posts) != Some(&journey.tally) => "has not posted each of its results once",
        Some(Status::Completed) if posts != DRAWS || undos > 0 || journey.count("message:") != 1 => {
            "has the wrong results"
        }
        Some(Status::Completed) if journey.result != json!([&drawn[..], &drawn[..1]].concat()) => {
            "has the wrong result"
        }
        Some(Status::Completed) => return None,
        Some(Status::Canceled) if !journey.may_be_canceled => "was canceled unasked",
        Some(Status::Canceled) if undos != drawn.len() => "has not undone each step",
        Some(Status::Canceled) => return None,
        _ => "has not ended",
    })
}
