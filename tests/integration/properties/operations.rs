//! Random sequences of operations, stale ones among them, leave a store in the state of the reference model.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use wfms::provider::protocol::*;
use wfms::{
    model::*,
    provider::{Memory, Providers},
};

use super::{
    pick,
    reference::{Reference, Row},
    seeds,
};
use crate::support::Database;

const LONG: Duration = Duration::from_secs(3600);
const ALL: PageRequest = PageRequest { limit: 1000, after: None };

struct Run {
    store: Providers,
    model: Reference,
    random: Rng,
    owner: OwnerId,
    ids: Vec<InstanceId>,
    /// Grants, kept also once they are stale: each with the saves it knows of and the command found under it.
    grants: Vec<(Held, u32, Option<Command>)>,
    claims: Vec<(Claim, u64)>,
}

impl Run {
    /// One of the last few, since older things are mostly gone.
    fn recent(&mut self, count: usize) -> Option<usize> {
        (count > 0).then(|| self.random.usize(count.saturating_sub(6)..count))
    }

    fn key(&mut self) -> String {
        format!("order:{}", self.random.usize(..self.ids.len() / 2 + 3))
    }

    async fn load_or_create(&mut self) {
        let key = self.key();
        let target = Target::Key { workflow: "order".into(), key: key.clone() };
        let create = Some(Creation { service: Service::new("shop", "/orders").unwrap(), workflow: "order".into() });
        let request = LockRequest { create, ..LockRequest::new(self.owner, target, Purpose::Message { id: None }) };
        let attempt = self.store.store.lock(&request).await;
        let id = self.model.named(&key).unwrap_or_else(|| {
            let Ok(Attempt::Taken(held)) = &attempt else { panic!("not created: {attempt:?}") };
            assert!(held.created && !self.ids.contains(&held.instance.id));
            self.ids.push(held.instance.id);
            self.model.create(held.instance.id, key);
            held.instance.id
        });
        self.note_attempt(id, &request, attempt).await;
    }

    async fn lock(&mut self, id: InstanceId) {
        let purpose = pick(&mut self.random, &[Purpose::Control, Purpose::Control, Purpose::Message { id: None }]);
        let request = LockRequest::new(self.owner, Target::Id(id), purpose);
        self.note_attempt(id, &request, self.store.store.lock(&request).await).await;
    }

    async fn note_attempt(&mut self, id: InstanceId, request: &LockRequest, attempt: Result<Attempt>) {
        let granted = attempt.as_ref().map(|attempt| matches!(attempt, Attempt::Taken(_))).map_err(|error| error.code);
        assert_eq!(granted, self.model.lock(id, request.lock, request.purpose == Purpose::Control));
        if let Ok(Attempt::Taken(held)) = attempt {
            assert_eq!(held.instance.state.as_ref().unwrap().text(), self.model.rows[&id].state);
            let command = self.store.store.find(id, &request.purpose).await.unwrap().command;
            self.grants.push((*held, 0, command));
        }
    }

    async fn save(&mut self, grant: usize) {
        let (mut held, earlier, command) = self.grants[grant].clone();
        let changes = Changes {
            state: self.random.bool().then(|| Json::of(&self.random.u32(..)).unwrap()),
            status: (self.random.u8(..20) == 0).then_some(Status::Completed),
            keys: (self.random.u8(..4) == 0).then(|| vec![self.key(), self.key()]),
            ..Changes::default()
        };
        let save = command.map_or_else(|| held.prepare(changes), |command| Ok(held.prepare_command(&command)));
        let Ok(mut save) = save else { return self.release(grant).await };
        save.keep_lock = save.applies.is_none() && self.random.u8(..4) == 0;
        let saved = self.store.store.save(&save).await;
        let excused = |code| if code == Code::Unknown && self.model.may_forget(&save) { Code::LockLost } else { code };
        let outcome = saved.as_ref().map(drop).map_err(|error| excused(error.code));
        assert_eq!(outcome, self.model.save(&save, earlier), "{save:?}");
        if let Ok(saved) = saved {
            if self.random.bool() {
                self.store.store.save(&save).await.expect("the repeat of a save succeeds");
            }
            held.advance(save.clone(), saved);
            self.grants.extend(save.keep_lock.then_some((held, earlier + 1, None)));
        }
    }

    async fn release(&mut self, grant: usize) {
        let lock = self.grants[grant].0.lock;
        self.store.store.release(lock).await.unwrap();
        self.model.release(lock);
    }

    async fn operate(&mut self, id: InstanceId) {
        let action = match self.random.u8(..3) {
            0 => pick(&mut self.random, &[Action::Suspend, Action::Resume, Action::Resume]).into(),
            _ => pick(&mut self.random, &Operation::ALL.into_iter().filter(|it| !it.is_repair()).collect::<Vec<_>>()),
        };
        let force = action == Action::Terminate.into() && self.random.bool();
        let receipt = self.store.operate_on(&Request { force, ..Request::new(action, "alice") }, id).await;
        let new = if let Ok(Receipt::Queued { command, .. }) = &receipt { command.id } else { CommandId(i64::MAX) };
        assert_eq!(receipt.map(drop).map_err(|e| e.code), self.model.operate(id, action, force, new), "{action}");
    }

    async fn claim(&mut self) {
        let KnownService { service, .. } = self.store.control.services().await.unwrap().remove(0);
        let request = ClaimRequest {
            service,
            after: CommandId(0),
            retries_until: None,
            limit: self.random.usize(1..4),
            lock_for: LONG,
            max_attempts: u32::from(u8::MAX),
            machine: "daemon-01".into(),
        };
        let (claims, expected) = (self.store.control.claim(&request).await.unwrap(), self.model.claim(request.limit));
        let claimed: Vec<_> = claims.iter().map(|claim| (claim.command, claim.attempt)).collect();
        assert_eq!(claimed, expected.iter().map(|&(id, attempt, _)| (id, attempt)).collect::<Vec<_>>());
        self.claims.extend(claims.into_iter().zip(expected).map(|(claim, (.., number))| (claim, number)));
    }

    async fn report(&mut self, index: usize) {
        let (failure, delay) =
            (Failure::new("oops", ""), pick(&mut self.random, &[Duration::ZERO, Duration::ZERO, LONG]));
        let verdicts = [
            Verdict::Retry(failure.clone(), delay),
            Verdict::Defer(failure.clone(), delay),
            Verdict::GiveUp(failure),
            Verdict::GiveBack,
        ];
        let (verdict, (claim, number)) = (pick(&mut self.random, &verdicts), &self.claims[index]);
        self.model.report(claim.command, *number, &verdict);
        let copy = Claim { reason: None, service: claim.service.clone(), ..*claim };
        self.store.control.report("daemon-01", &[copy.report(verdict)]).await.unwrap();
    }

    async fn step(&mut self) {
        let id = self.recent(self.ids.len()).map(|index| self.ids[index]);
        match (self.random.u8(..16), id, self.recent(self.grants.len()), self.recent(self.claims.len())) {
            (0..2, Some(id), ..) => self.lock(id).await,
            (2..6, Some(id), ..) => self.operate(id).await,
            (6..8, Some(_), ..) => self.claim().await,
            (8..11, _, Some(grant), _) => self.save(grant).await,
            (11, _, Some(grant), _) => self.release(grant).await,
            (12..15, .., Some(claim)) => self.report(claim).await,
            _ => self.load_or_create().await,
        }
    }

    async fn compare(&self) {
        let query = &self.store.query;
        let errors = query.errors(ALL).await.unwrap().items;
        let locks: Vec<_> = self.grants.iter().map(|(held, ..)| held.lock).collect();
        let lost = self.store.store.renew(self.owner, &locks).await.unwrap().lost;
        let row = |Instance { id, status, state, keys, .. }| {
            let mut grants = self.grants.iter().map(|(held, ..)| held);
            let lock = grants.find(|held| held.instance.id == id && !lost.contains(&held.lock)).map(|held| held.lock);
            let error = errors.iter().find(|e| e.instance == id).map(|e| (e.command, e.action, e.attempts, e.gave_up));
            (id, Row { status, state: state.unwrap().text().to_owned(), keys, lock, error })
        };
        let instances = query.export(&Filter::default(), ALL).await.unwrap().items;
        assert_eq!(instances.into_iter().map(row).collect::<BTreeMap<_, _>>(), self.model.rows);
        assert_eq!(errors.len(), self.model.rows.values().filter(|row| row.error.is_some()).count());

        let queue = query.queue(ALL).await.unwrap().items;
        let queue: Vec<_> = queue.iter().map(|c| (c.id, c.instance, c.action, c.state, c.attempts)).collect();
        let expected = self.model.queue.iter().map(|(id, c)| (*id, c.instance, c.action, c.state, c.attempts));
        assert_eq!(queue, expected.collect::<Vec<_>>());
        let history = query.history(None, ALL).await.unwrap().items;
        assert_eq!(history.len(), self.model.history.len());
        assert_eq!(history.iter().map(|e| (e.id, e.outcome)).collect::<BTreeMap<_, _>>(), self.model.history);
    }
}

async fn drive(store: Providers, seed: u64) {
    // Shown only if the test fails.
    println!("seed {seed}");
    let owner = OwnerId::generate();
    store
        .store
        .register_owner(&Owner { serves: None, id: owner, machine: "web-01".into(), lease: LONG })
        .await
        .unwrap();
    let (model, random) = (Reference::default(), Rng::with_seed(seed));
    let mut run = Run { store, model, random, owner, ids: Vec::new(), grants: Vec::new(), claims: Vec::new() };
    for _ in 0..150 {
        for _ in 0..4 {
            run.step().await;
        }
        run.compare().await;
    }
    assert!(run.model.history.len() > 10, "the run did too little to mean anything");
    run.store.admin.close().await;
}

#[tokio::test]
async fn postgres_follows_the_reference_model() {
    for seed in seeds() {
        let db = Database::postgres().await;
        drive(db.open().await, seed).await;
    }
}

#[tokio::test]
async fn sqlite_follows_the_reference_model() {
    for seed in seeds() {
        let db = Database::sqlite();
        drive(db.open().await, seed).await;
    }
}

#[tokio::test]
async fn memory_follows_the_reference_model() {
    for seed in seeds() {
        drive(Memory::open().await.unwrap().providers, seed).await;
    }
}
