//! Writes a group of saves in one round trip and one commit.

use std::{collections::BTreeMap, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::{
    db::{Database, Mode, Params, Row, Sql, Transaction, json, params},
    journal, post_rows, rows,
};
use crate::model::{
    Clock, Code, Error, Fence, Instance, InstanceId, LockId, PropertyValue, RecentSaves, Result, Save, SaveId, Saved,
    Signal, Timestamp, site_key,
};

const SAVE: Sql = Sql {
    postgres: "SELECT *, wfms.fresh_clock() AS now FROM wfms.save(
                   _id => :id, _lock_id => :lock_id, _fence => :fence, _save_id => :save_id, _keep_lock => :keep_lock,
                   _version => :version, _status => :status, _resumes_as => :resumes_as, _reason => :reason,
                   _fault_code => :fault_code, _fault => :fault, _keys => :keys, _properties => :properties,
                   _waiting_for => :waiting_for, _timers => :timers, _state => :state, _due_at => :due_at,
                   _run_at => :run_at, _retries => :retries, _failure => :failure, _retrying => :retrying,
                   _unstarted => :unstarted, _keys_changed => :keys_changed, _property_rows => :property_rows,
                   _message_id => :message_id, _reply => :reply, _applies => :applies, _result => :result,
                   _posts_from => :posts_from, _post_id => :post_id, _consumes => :consumes,
                   _post_change => :post_change, _posts => :posts, _traces => :traces, _event => :event,
                   _input => :input, _fingerprint => :fingerprint, _keep => :keep, _max_state => :max_state,
                   _inherits => :inherits, _at => :at, _part => :part, _anew => :anew, _part_bytes => :appended_bytes,
                   _crashes => :crashes)",
    sqlite: include_str!("../sqlite/save.sql"),
};
/// Locking the row writes to the log, so the commit waits until the standbys have this and all that came before it.
const RECENT: Sql = Sql {
    postgres: "SELECT fence, saves FROM instances WHERE id = :id FOR NO KEY UPDATE",
    sqlite: "SELECT fence, saves FROM instances WHERE id = :id",
};

/// `None` for each save whose lock or fence is not current.
pub(super) async fn save(db: &Database, saves: &[Save]) -> Result<Vec<Option<Saved>>> {
    // By id, which is the order in which rows are locked. A second save of one instance waits for the next round.
    let mut open: Vec<usize> = (0..saves.len()).collect();
    let mut results = vec![None; saves.len()];
    while !open.is_empty() {
        let mut round = BTreeMap::new();
        open.retain(|&place| *round.entry(saves[place].instance.id).or_insert(place) != place);
        let asked = Instant::now();
        let rows = match db.call(Mode::Write, SAVE, columns(round.values().map(|&place| &saves[place]))).await {
            Err(error) if error.code == Code::KeyTaken => return Err(key_taken(db, &saves[0].instance).await),
            rows => rows?,
        };
        let mut signals = Vec::new();
        for row in rows {
            let (place, now) = (round[&row.get("id")?], row.get::<Timestamp>("now")?);
            let (save, clock) = (&saves[place], Clock::new(now, asked));
            let (fence, waiting_posts) = (Fence(save.fence.0 + 1), row.get("waiting_posts")?);
            results[place] = Some(Saved { fence, wanted: row.get("wanted")?, waiting_posts, clock });
            signals.extend(signals_of(save, &row)?);
        }
        db.signals.send_later(signals);
    }
    Ok(results)
}

/// Saves that are known to be current, sorted by id. Returns the signals to send after the commit.
pub(super) async fn save_in(transaction: &mut Transaction<'_>, saves: &[&Save]) -> Result<Vec<Signal>> {
    let mut signals = Vec::new();
    for row in transaction.fetch(SAVE, columns(saves.iter().copied())).await? {
        let id = row.get("id")?;
        signals.extend(signals_of(saves[saves.partition_point(|save| save.instance.id < id)], &row)?);
        signals.extend(row.get::<bool>("wanted")?.then_some(Signal::Released(id)));
    }
    Ok(Signal::merged(signals))
}

fn signals_of(save: &Save, row: &Row) -> Result<impl Iterator<Item = Signal> + use<>> {
    let (now, service) = (row.get::<Timestamp>("now")?, row.get("service_id")?);
    let wake_at = row.maybe::<Timestamp>("wake_at")?.filter(|_| !save.keep_lock);
    let signals = [
        wake_at.and_then(|at| Signal::due(service, (at - now).to_std().unwrap_or_default())),
        (row.get("has_ended")? || !save.posts.is_empty()).then_some(Signal::Posted),
        save.handles.as_ref().filter(|(post, _)| post.awaited).map(|(post, _)| Signal::Settled(post.id)),
    ];
    Ok(signals.into_iter().flatten())
}

fn columns<'a>(saves: impl Iterator<Item = &'a Save>) -> Params<'a> {
    let worst = |save: &'a Save| save.progress.retrying.worst();
    journal::columns(rows::content(params().rows(saves), |save| &save.instance), |save| save.entry.as_ref())
        .column("traces", |save| Some(&save.progress.traces).filter(|traces| !traces.is_empty()).map(json))
        .document("part", |save| save.appends.as_ref().map(|it| &it.results).filter(|results| results.text() != "{}"))
        .column("anew", |save| save.appends.as_ref().is_some_and(|it| it.anew))
        .column("appended_bytes", |save| save.appends.as_ref().map(|it| it.bytes))
        .column("crashes", |save| save.crashes)
        .column("lock_id", |save| save.lock)
        .column("fence", |save| save.fence)
        .column("save_id", |save| BASE64_STANDARD.encode(save.id.0))
        .column("keep_lock", |save| save.keep_lock)
        .column("due_at", Save::due_at)
        .column("run_at", |save| save.progress.run_at)
        .column("retries", |save| worst(save).map_or(0, |(count, _)| count))
        .column("failure", |save| worst(save).map(|(_, failure)| json(failure)))
        .column("retrying", |save| worst(save).map(|_| json(&save.progress.retrying)))
        .column("unstarted", |save| save.unstarted)
        .column("keys_changed", |save| save.keys_changed)
        .column("property_rows", |save| save.properties_changed.then(|| property_rows(&save.instance)))
        .column("message_id", |save| save.reply.as_ref().map(|reply| &reply.message_id))
        .document("reply", |save| save.reply.as_ref().map(|reply| &reply.reply))
        .column("applies", |save| save.applies)
        .column("posts_from", Save::posts_from)
        .column("post_id", |save| save.handles.as_ref().map(|(post, _)| post.id))
        .column("consumes", Save::consumes)
        .column("post_change", |save| save.handles.as_ref().and_then(post_rows::change))
        .column("posts", |save| (!save.posts.is_empty()).then(|| post_rows::array(&save.posts)))
        .done()
}

fn property_rows(instance: &Instance) -> String {
    #[derive(Serialize)]
    struct PropertyRow<'a> {
        name: &'a str,
        #[serde(flatten)]
        value: PropertyValue,
    }
    json(&instance.searchable().map(|(name, value)| PropertyRow { name, value }).collect::<Vec<_>>())
}

/// A group that fails is tried again one by one, so only the error for a lone save is ever seen.
async fn key_taken(db: &Database, instance: &Instance) -> Error {
    let statement =
        "SELECT 1 FROM keys WHERE key = :key AND workflow = :workflow AND site_key = :site AND instance_id <> :id";
    for key in &instance.keys {
        let named = params().set("key", key).set("workflow", &instance.workflow).set("site", site_key(&instance.site));
        if db.fetch(Mode::Read, statement, named.set("id", instance.id)).await.is_ok_and(|rows| !rows.is_empty()) {
            return instance.key_taken(key);
        }
    }
    Error::new(Code::KeyTaken, format!("instance {} cannot have one of its keys: it names another", instance.id))
}

pub(super) async fn recent(db: &Database, instance: InstanceId, lock: LockId) -> Result<RecentSaves> {
    let mut transaction = db.begin(Mode::Write).await?;
    let mut recent = RecentSaves { now: transaction.now(), ..RecentSaves::default() };
    if let Some(row) = transaction.fetch_one(RECENT, params().set("id", instance)).await? {
        let ids = BASE64_STANDARD.decode(row.get::<String>("saves")?).unwrap_or_default();
        (recent.fence, recent.ids) = (row.maybe("fence")?, ids.as_chunks().0.iter().copied().map(SaveId).collect());
    }
    if let Some(row) =
        transaction.fetch_one("SELECT fence FROM lost_locks WHERE id = :id", params().set("id", lock)).await?
    {
        recent.lost_at = row.maybe("fence")?;
    }
    transaction.commit().await?;
    Ok(recent)
}
