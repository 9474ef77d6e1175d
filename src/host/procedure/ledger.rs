//! What one run of a procedure has asked for, and which of its results it gets next.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    task::Waker,
    time::Duration,
};

use futures_util::future::BoxFuture;
use indexmap::IndexMap;

use crate::{
    host::errors::{Step, StepError},
    model::{
        Changes, Failure, Json, Post,
        procedure::{Checkpoint, NamedPost, Pending, Recorded, Rejection, Wait},
    },
};

/// Makes one attempt at a step or, given the step's value, at its undo.
pub(super) type Attempt = Arc<dyn Fn(Option<Json>) -> BoxFuture<'static, Step<Json>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Work {
    pub(super) attempt: Attempt,
    pub(super) argument: Option<Json>,
    pub(super) policy: Policy,
    pub(super) has_undo: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Policy {
    pub(super) timeout: Option<Duration>,
    pub(super) attempts: Option<u32>,
    pub(super) after: Option<Duration>,
}

/// What has to happen for a name to get its result.
pub(super) enum Ask {
    Step(Work),
    Wait(Wait),
    Post(Box<Post>),
    Reject(Rejection),
    /// It comes by itself.
    Nothing,
}

struct Open {
    ask: Ask,
    waker: Waker,
    is_answered: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    results: IndexMap<String, Json>,
    waiting: BTreeMap<String, Pending>,
    uses: HashMap<String, u32>,
    named: HashSet<String>,
    open: HashMap<String, Open>,
    /// The places of the results that are waited for.
    ready: BTreeSet<usize>,
    /// Each of these three may hold names that have been answered or given up since.
    unstarted: VecDeque<String>,
    unsent: Vec<String>,
    waits: BTreeSet<String>,
    undos: HashMap<String, Option<Work>>,
    /// Whether a race is dropping its loser, and the steps that are to be stopped for that.
    pub(super) is_ending_race: bool,
    pub(super) lost_steps: Vec<String>,
    /// The errors that the procedure has got, each with the name of its step.
    pub(super) errors: Vec<(String, Failure)>,
    pub(super) changes: Changes,
    pub(super) mistake: Option<StepError>,
}

impl Ledger {
    pub(super) fn name(&mut self, base: String) -> String {
        let uses = self.uses.entry(base.clone()).or_default();
        loop {
            *uses += 1;
            let name = if *uses == 1 { base.clone() } else { format!("{base}#{uses}") };
            if self.named.insert(name.clone()) {
                return name;
            }
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.results.contains_key(name)
    }

    pub(super) fn result(&self, name: &str) -> Step<Recorded> {
        let recorded = self.results.get(name).map_or(Ok(Recorded::default()), |json| Recorded::read(name, json));
        recorded.map_err(|error| StepError::fault("bad-state", error))
    }

    pub(super) fn ask(&mut self, name: &str, ask: Ask, waker: Waker) {
        match (self.results.get_index_of(name), &ask) {
            (Some(place), _) => _ = self.ready.insert(place),
            (None, Ask::Step(_)) => self.unstarted.push_back(name.to_owned()),
            (None, Ask::Wait(_)) => _ = self.waits.insert(name.to_owned()),
            (None, Ask::Post(_) | Ask::Reject(_)) => self.unsent.push(name.to_owned()),
            (None, Ask::Nothing) => {}
        }
        self.open.insert(name.to_owned(), Open { ask, waker, is_answered: false });
    }

    /// Whether it is the name's turn to have its result.
    pub(super) fn is_answered(&mut self, name: &str, waker: &Waker) -> bool {
        self.open.get_mut(name).is_some_and(|open| {
            open.waker.clone_from(waker);
            open.is_answered
        })
    }

    pub(super) fn close(&mut self, name: &str) {
        let (open, place) = (self.open.remove(name), self.results.get_index_of(name));
        place.iter().for_each(|place| _ = self.ready.remove(place));
        self.waits.remove(name);
        if self.is_ending_race && matches!(open, Some(Open { ask: Ask::Step(_), .. })) {
            self.lost_steps.push(name.to_owned());
        }
    }

    /// Answers the one whose result was recorded first, so that every run sees things happen in the same order.
    pub(super) fn answer_next(&mut self) -> Option<Waker> {
        let open = self.open.get_mut(&self.results.keys()[self.ready.pop_first()?])?;
        open.is_answered = true;
        Some(open.waker.clone())
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn learn(&mut self, results: IndexMap<String, Json>, waiting: BTreeMap<String, Pending>) {
        for (name, result) in results {
            let is_open = self.open.contains_key(&name);
            let (place, _) = self.results.insert_full(name, result);
            self.ready.extend(is_open.then_some(place));
        }
        let is_held =
            |all: &BTreeMap<String, Pending>, name| all.get(name).is_some_and(|it: &Pending| it.until.is_some());
        let released = waiting.keys().filter(|name| !is_held(&waiting, *name) && waiting[*name].attempts > 0);
        self.unstarted.extend(released.cloned());
        self.waiting = waiting;
    }

    /// The next step that may start, unless it runs already.
    pub(super) fn next_step(&mut self) -> Option<(String, Work)> {
        while let Some(name) = self.unstarted.pop_front() {
            let is_held = self.waiting.get(&name).is_some_and(|pending| pending.until.is_some());
            if let Some(Open { ask: Ask::Step(work), .. }) = self.open.get(&name)
                && !is_held
                && !self.results.contains_key(&name)
            {
                return Some((name, work.clone()));
            }
        }
        None
    }

    /// Adds the posts and waits to a report, and says whether any of them is news.
    pub(super) fn fill(&mut self, report: &mut Checkpoint) -> bool {
        for name in std::mem::take(&mut self.unsent) {
            match self.open.get(&name).map(|open| &open.ask) {
                Some(Ask::Post(post)) => report.posts.push(NamedPost { name, post: (**post).clone() }),
                Some(Ask::Reject(rejection)) => report.rejects.push(rejection.clone()),
                _ => {}
            }
        }
        let asked = self.waits.iter().filter_map(|name| self.open.get(name));
        report
            .waits
            .extend(asked.filter_map(|open| if let Ask::Wait(wait) = &open.ask { Some(wait.clone()) } else { None }));
        let has_new_wait = report.waits.iter().any(|wait| !self.waiting.contains_key(&wait.name));
        for name in self.waiting.keys().filter(|name| !self.waits.contains(*name)) {
            match self.open.contains_key(name) {
                true => report.waits.push(Wait { name: name.clone(), message: None, until: None }),
                false => report.dropped.extend(self.named.get(name).cloned()),
            }
        }
        has_new_wait || !report.posts.is_empty() || !report.rejects.is_empty()
    }

    pub(super) fn note_undo(&mut self, step: &str, undo: Option<Work>) {
        self.undos.insert(step.to_owned(), undo);
    }

    /// The undos of the steps that have finished, last first, each with its name.
    pub(super) fn undos(&mut self) -> Step<Vec<(String, Work)>> {
        let mut undos = Vec::new();
        for name in self.results.keys().rev() {
            let Some(step) = name.strip_prefix("step:") else { continue };
            let (recorded, undo) = (self.result(name)?, format!("undo:{step}"));
            match self.undos.remove(name) {
                Some(Some(work)) if recorded.error.is_none() => {
                    undos.push((undo, Work { argument: recorded.value, ..work }))
                }
                None if recorded.undo && !self.results.contains_key(&undo) => {
                    let message = format!("step {step:?} has to be undone, but the code does not reach it");
                    return Err(StepError::fault("undo-unreachable", message));
                }
                _ => {}
            }
        }
        Ok(undos)
    }
}
