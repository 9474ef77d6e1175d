//! The promises about posted messages, children and schedules.

use chrono::TimeDelta;
use wfms::model::{Ending, Timestamp};

use crate::chaos::record::{Mail, Posting};

fn notes<'a>(mail: &'a Mail, key: &str) -> &'a [String] {
    mail.families.get(key).map_or(&[], |family| &family.notes)
}

fn sorted<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<&'a String> {
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

/// Each accepted post has had its effect once, in its poster's order, or is a dead letter.
pub fn handled(mail: &Mail) -> Vec<String> {
    let place = |posting: &Posting| notes(mail, &posting.key).iter().position(|note| *note == posting.name);
    let finding = |(index, posting @ Posting { key, name, is_bad, .. }): (usize, &Posting)| {
        let times = notes(mail, key).iter().filter(|note| *note == name).count();
        let is_earlier = |other: &&Posting| (other.poster, &other.key) == (posting.poster, key);
        let overtaken = mail.postings[..index].iter().filter(is_earlier).find(|other| place(other) > place(posting));
        match (posting.answer, overtaken) {
            (Err(code), _) => Some(format!("{name} got no further than {code}")),
            _ if times != usize::from(!is_bad) => Some(format!("{name} has had its effect {times} times")),
            _ if mail.dead.contains(name) != *is_bad => Some(format!("{name} is wrongly dead, or has vanished")),
            (_, Some(earlier)) if !is_bad => Some(format!("{name} has overtaken {}", earlier.name)),
            _ => None,
        }
    };
    let stuck = (mail.waiting > 0).then(|| format!("{} messages still wait", mail.waiting));
    mail.postings.iter().enumerate().filter_map(finding).chain(stuck).collect()
}

/// The sink has one note, and the store one child, for each step that committed. These posts have no ids.
pub fn relayed(mail: &Mail) -> Vec<String> {
    let senders = || mail.families.iter().filter(|(key, _)| key.starts_with("family-"));
    let committed = sorted(senders().flat_map(|(_, family)| &family.notes));
    let mut findings = Vec::new();
    for (what, found) in [
        ("notes in the sink", sorted(notes(mail, "sink"))),
        ("children", sorted(mail.children.iter().map(|(key, _)| key))),
    ] {
        findings.extend(
            (found != committed).then(|| format!("there are {} {what} for {} steps", found.len(), committed.len())),
        );
    }
    for (key, family) in senders() {
        let arrived = notes(mail, "sink").iter().filter(|note| family.notes.contains(note));
        findings.extend(
            arrived.ne(&family.notes).then(|| format!("the sink does not have the posts of {key} in their order")),
        );
    }
    findings
}

/// Each parent has heard once of each child that has completed.
pub fn heard(mail: &Mail) -> Vec<String> {
    let finding = |(key, family): (&String, &crate::support::Family)| {
        let own = mail
            .children
            .iter()
            .filter(|(child, completed)| *completed && key != "sink" && family.notes.contains(child));
        let is_right = sorted(own.map(|(child, _)| child)) == sorted(family.heard.iter().map(|(child, _)| child))
            && family.heard.iter().all(|(_, ending)| *ending == Ending::Completed);
        (!is_right).then(|| format!("{key} has heard {:?}", family.heard))
    };
    mail.families.iter().filter_map(finding).collect()
}

/// The clock has had every second once, in order.
pub fn ticks(mail: &Mail) -> Vec<String> {
    let times: Vec<Timestamp> = notes(mail, "clock").iter().map(|id| id["clock:".len()..].parse().unwrap()).collect();
    let gaps = times.windows(2).filter(|pair| pair[1] - pair[0] != TimeDelta::seconds(1));
    let never = (times.is_empty() && !mail.postings.is_empty()).then(|| "the clock has never ticked".to_owned());
    gaps.map(|pair| format!("the tick after {} was {}", pair[0], pair[1])).chain(never).collect()
}
