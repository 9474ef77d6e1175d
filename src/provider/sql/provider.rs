//! One SQL database as all four providers. Calls that arrive together share a statement and a commit.

use std::sync::{Arc, atomic::AtomicBool};

use super::{
    db::Database,
    enqueue::{self, Enqueued, Order},
    grouping::Grouped,
    inbox::{posting, reading},
    journal, locks, named, replies, saves,
};
use crate::model::{
    Found, Held, Instance, InstanceId, Json, LockId, LockRequest, NewEntry, NewPost, PostId, Posted, Result, Save,
    Saved, Target,
};

pub(super) struct SqlStore {
    pub(super) db: Arc<Database>,
    /// Set while no caller of `migrate` has heard that opening the store migrated it.
    pub(super) migrated: AtomicBool,
    pub(super) takes: Grouped<LockRequest, Option<Box<Held>>>,
    pub(super) releases: Grouped<LockId, Option<InstanceId>>,
    pub(super) holdings: Grouped<LockId, Option<Held>>,
    pub(super) replies: Grouped<(InstanceId, String), Option<Json>>,
    pub(super) first_posts: Grouped<InstanceId, Found>,
    pub(super) posts: Grouped<Vec<NewPost>, Vec<PostId>>,
    pub(super) posted: Grouped<PostId, Option<Posted>>,
    pub(super) named: Grouped<(Target, Option<String>), Vec<Instance>>,
    pub(super) saves: Grouped<Save, Option<Saved>>,
    pub(super) notes: Grouped<(InstanceId, LockId, NewEntry), ()>,
    pub(super) enqueues: Grouped<Order, Result<Enqueued>>,
}

impl SqlStore {
    pub(super) fn start(db: Arc<Database>, migrated: bool) -> Self {
        Self {
            migrated: migrated.into(),
            takes: Grouped::start(&db, |db, requests| Box::pin(locks::take(db, requests))),
            releases: Grouped::start(&db, |db, locks| Box::pin(locks::release(db, locks))),
            holdings: Grouped::start(&db, |db, locks| Box::pin(locks::held(db, locks))),
            replies: Grouped::start(&db, |db, messages| Box::pin(replies::find(db, messages))),
            first_posts: Grouped::start(&db, |db, instances| Box::pin(locks::find_posts(db, instances))),
            posts: Grouped::start(&db, |db, batches| Box::pin(posting::post(db, batches))),
            posted: Grouped::start(&db, |db, ids| Box::pin(reading::posted(db, ids))),
            named: Grouped::start(&db, |db, asked| Box::pin(named::find(db, asked))),
            saves: Grouped::start(&db, |db, saves| Box::pin(saves::save(db, saves))),
            notes: Grouped::start(&db, |db, notes| Box::pin(journal::note(db, notes))),
            enqueues: Grouped::start(&db, |db, orders| Box::pin(enqueue::enqueue(db, orders))),
            db,
        }
    }
}
