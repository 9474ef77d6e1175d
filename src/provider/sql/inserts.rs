//! New instances, and the rows by which they are found: keys, properties and remembered replies.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;

use super::{
    db::{Database, Mode, Sql, Transaction, column, decode, params},
    deletes, duplicates, post_rows, replies, rows, services,
};
use crate::{
    model::{Instance, InstanceId, LockRequest, NewInstance, Result, ServiceId, Signal, Timestamp, site_key},
    provider::control::Imported,
};

/// The places of the requests whose owner is alive and whose target does not exist.
const MISSING: Sql = Sql {
    postgres: "SELECT place - 1 AS place
               FROM unnest(:owner_id, :id, :key, :workflow, :site_key) WITH ORDINALITY AS asked (owner_id, id, key, workflow, site_key, place)
               WHERE (SELECT expires_at FROM owners WHERE id = asked.owner_id) > :now
                 AND (SELECT 1 FROM instances WHERE id = asked.id) IS NULL
                 AND (SELECT 1 FROM keys WHERE key = asked.key AND workflow = asked.workflow AND site_key = asked.site_key) IS NULL",
    sqlite: "SELECT asked.key AS place FROM jsonb_each(:rows) asked
             WHERE (SELECT expires_at FROM owners WHERE owners.id = value ->> 'owner_id') > :now
               AND NOT EXISTS (SELECT 1 FROM instances WHERE instances.id = value ->> 'id')
               AND NOT EXISTS (SELECT 1 FROM keys WHERE keys.key = value ->> 'key' AND workflow = value ->> 'workflow'
                                                    AND site_key = value ->> 'site_key')",
};
const INSERT: Sql = Sql {
    postgres: "INSERT INTO instances (id, version, status, resumes_as, reason, fault_code, fault, keys, properties, waiting_for,
                                      timers, state, service_id, workflow, machine, created_at, updated_at, due_at, wake_at,
                                      reply_count, parent_id, on_parent_end, result, unstarted, fence)
               SELECT *, :unstarted, 0
               FROM unnest(:id, :version, :status, :resumes_as, :reason, :fault_code, :fault, :keys, :properties, :waiting_for,
                           :timers, :state, :service_id, :workflow, :machine, :created_at, :updated_at, :due_at, :due_at,
                           :reply_count, :parent_id, :on_parent_end, :result)
               ON CONFLICT (id) DO NOTHING RETURNING id",
    sqlite: "INSERT INTO instances (id, version, status, resumes_as, reason, fault_code, fault, keys, properties, waiting_for,
                                    timers, state, service_id, workflow, machine, created_at, updated_at, due_at, wake_at,
                                    reply_count, parent_id, on_parent_end, result, unstarted, fence)
             SELECT value ->> 'id', value ->> 'version', value ->> 'status', value ->> 'resumes_as', value ->> 'reason',
                    value ->> 'fault_code', value ->> 'fault', value ->> 'keys', value ->> 'properties',
                    value ->> 'waiting_for', value ->> 'timers',
                    CAST(substr(:state, value ->> 'state_at', value ->> 'state_bytes') AS TEXT), value ->> 'service_id',
                    value ->> 'workflow', value ->> 'machine', value ->> 'created_at', value ->> 'updated_at',
                    value ->> 'due_at', value ->> 'due_at', value ->> 'reply_count', value ->> 'parent_id',
                    value ->> 'on_parent_end', value ->> 'result', :unstarted, 0
             FROM jsonb_each(:rows) WHERE true
             ON CONFLICT (id) DO NOTHING RETURNING id",
};
/// Locking a row writes to the log, so that "it exists" is as durable an answer as "it was created".
const CONFIRM: Sql = Sql { postgres: "SELECT 1 FROM instances WHERE id = ANY (:ids) FOR SHARE", sqlite: "SELECT 1" };
const INSERT_KEYS: Sql = Sql {
    postgres: "INSERT INTO keys (key, workflow, site_key, instance_id)
               SELECT * FROM unnest(:key, :workflow, :site_key, :instance_id) ON CONFLICT DO NOTHING RETURNING instance_id, key",
    sqlite: "INSERT OR IGNORE INTO keys (key, workflow, site_key, instance_id)
             SELECT value ->> 'key', value ->> 'workflow', value ->> 'site_key', value ->> 'instance_id' FROM jsonb_each(:rows)
             RETURNING instance_id, key",
};
const INSERT_PROPERTIES: Sql = Sql {
    postgres: "INSERT INTO properties (instance_id, created_at, name, value, number, is_string)
               SELECT * FROM unnest(:instance_id, :created_at, :name, :text, :number, :is_string)",
    sqlite: "INSERT INTO properties (instance_id, created_at, name, value, number, is_string)
             SELECT value ->> 'instance_id', value ->> 'created_at', value ->> 'name', value ->> 'text',
                    value ->> 'number', value ->> 'is_string'
             FROM jsonb_each(:rows)",
};

pub(super) async fn import(db: &Database, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
    // Checked before the transaction begins, which must not stand idle.
    let now = db.now().await?;
    let instances = complete(instances, now);
    let mut transaction = db.begin(Mode::Write).await?;
    let valid: Vec<_> = instances.iter().flatten().collect();
    let settled = duplicates::settle(&mut transaction, &valid).await?;
    let open = valid.into_iter().zip(&settled).filter_map(|(instance, settled)| settled.is_none().then_some(instance));
    let Inserted { results, signals } = insert(&mut transaction, open.collect(), Origin::Import).await?;
    transaction.commit().await?;
    db.signals.send(signals).await;
    let mut inserted = results.into_iter();
    let mut results = settled.into_iter().filter_map(|settled| settled.or_else(|| inserted.next()));
    Ok(instances
        .into_iter()
        .filter_map(|instance| instance.map_or_else(|error| Some(Err(error)), |_| results.next()))
        .collect())
}

/// Creates the instances that lock requests name and that do not exist. Returns the requests whose instance is new.
pub(super) async fn create<'a>(
    transaction: &mut Transaction<'_>,
    requests: &[&'a LockRequest],
) -> Result<Vec<&'a LockRequest>> {
    let asked = params()
        .rows(requests.iter().copied())
        .column("owner_id", |request| request.owner)
        .column("id", |request| request.target.id())
        .column("key", |request| request.target.key().map(|(_, key)| key))
        .column("workflow", |request| request.create.as_ref().map(|creation| &creation.workflow))
        .column("site_key", LockRequest::site_key);
    let missing: Vec<_> =
        decode(transaction.fetch(MISSING, asked.done()).await?, |row| Ok(requests[row.get::<usize>("place")?]))?;
    let new = missing.iter().filter_map(|request| Some(request.new_instance()?.complete(transaction.now())));
    let instances = new.collect::<Result<Vec<_>>>()?;
    let Inserted { results, .. } = insert(transaction, instances.iter().collect(), Origin::Lock).await?;
    let created = missing.into_iter().zip(results).filter(|(_, result)| matches!(result, Ok(Imported::Created(_))));
    Ok(created.map(|(request, _)| request).collect())
}

/// Gives each a microsecond of its own, so that they list in the order in which they came.
pub(super) fn complete(instances: Vec<NewInstance>, now: Timestamp) -> Vec<Result<Instance>> {
    let before = (0..instances.len() as i64).rev().map(TimeDelta::microseconds);
    instances.into_iter().zip(before).map(|(instance, before)| instance.complete(now - before)).collect()
}

/// What creates an instance, as its column `unstarted` has it.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Import = 0,
    Lock = 1,
    Post = 2,
}

pub(super) struct Inserted {
    pub(super) results: Vec<Result<Imported>>,
    /// For those that are runnable, or have messages.
    pub(super) signals: Vec<Signal>,
}

pub(super) async fn insert(
    transaction: &mut Transaction<'_>,
    instances: Vec<&Instance>,
    origin: Origin,
) -> Result<Inserted> {
    let workflows = instances.iter().map(|instance| (instance.service(), &*instance.workflow));
    let services = services::register(transaction, workflows.collect()).await?;
    let service_of = |instance: &Instance| -> ServiceId { services[&instance.service()] };
    let mut seen = HashSet::new();
    let mut new: Vec<_> = instances.iter().copied().filter(|instance| seen.insert(instance.id)).collect();
    let mut in_lock_order = new.clone();
    in_lock_order.sort_by_key(|instance| instance.id);
    let rows = rows::content(params().set("unstarted", origin as i64).rows(in_lock_order), |instance| instance)
        .column("service_id", service_of)
        .column("workflow", |instance| &instance.workflow)
        .column("machine", |instance| instance.machine.as_ref())
        .column("created_at", |instance| instance.created_at)
        .column("updated_at", |instance| instance.updated_at)
        .column("due_at", |instance| instance.due_at(None))
        .column("reply_count", |instance| instance.replies.len())
        .column("parent_id", |instance| instance.parent)
        .column("on_parent_end", |instance| instance.on_parent_end);
    let mut created: HashSet<InstanceId> = column(transaction.fetch(INSERT, rows.done()).await?, "id")?;
    let existing = new.extract_if(.., |instance| !created.contains(&instance.id)).map(|instance| instance.id);
    transaction.fetch(CONFIRM, params().list("ids", existing)).await?;

    let refused = keys(transaction, &new).await?;
    deletes::remove(transaction, &refused.keys().copied().collect::<Vec<_>>()).await?;
    new.retain(|instance| !refused.contains_key(&instance.id));
    properties(transaction, &new).await?;
    replies::insert(transaction, &new).await?;
    let posts: Vec<_> = new.iter().flat_map(|instance| instance.imported_posts()).collect();
    post_rows::add(transaction, &posts).await?;

    let due = |instance: &&Instance| {
        let at = if matches!(origin, Origin::Post) { transaction.now() } else { instance.due_at(None)? };
        Signal::due(service_of(instance), (at - transaction.now()).to_std().unwrap_or_default())
    };
    let result = |instance: &Instance| match refused.get(&instance.id) {
        Some(key) => Err(duplicates::key_taken(instance, key)),
        None if created.remove(&instance.id) => Ok(Imported::Created(instance.id)),
        None => Ok(Imported::Exists(instance.id)),
    };
    Ok(Inserted {
        signals: Signal::merged(new.iter().filter_map(due).chain(posts.first().map(|_| Signal::Posted))),
        results: instances.into_iter().map(result).collect(),
    })
}

/// Inserts the instances' keys, and returns one key for each instance that could not have them all (I11).
async fn keys(transaction: &mut Transaction<'_>, instances: &[&Instance]) -> Result<HashMap<InstanceId, String>> {
    let mut wanted: Vec<_> =
        instances.iter().flat_map(|&instance| instance.keys.iter().map(move |key| (key, instance))).collect();
    wanted.sort_by_key(|&(key, instance)| (key, &instance.workflow));
    let named = params()
        .rows(wanted.iter().copied())
        .column("key", |(key, _)| key)
        .column("workflow", |(_, instance)| &instance.workflow)
        .column("site_key", |(_, instance)| site_key(&instance.site))
        .column("instance_id", |(_, instance)| instance.id);
    let rows = transaction.fetch(INSERT_KEYS, named.done()).await?;
    if rows.len() == wanted.len() {
        return Ok(HashMap::new());
    }
    let got: HashSet<(InstanceId, String)> = decode(rows, |row| Ok((row.get("instance_id")?, row.get("key")?)))?;
    Ok(wanted
        .into_iter()
        .map(|(key, instance)| (instance.id, key.clone()))
        .filter(|pair| !got.contains(pair))
        .collect())
}

async fn properties(transaction: &mut Transaction<'_>, instances: &[&Instance]) -> Result<()> {
    let all: Vec<_> = instances
        .iter()
        .flat_map(|instance| instance.searchable().map(move |(name, value)| (instance, name, value)))
        .collect();
    let rows = params()
        .rows(&all)
        .column("instance_id", |(instance, ..)| instance.id)
        .column("created_at", |(instance, ..)| instance.created_at)
        .column("name", |(_, name, _)| *name)
        .column("text", |(.., value)| &value.text)
        .column("number", |(.., value)| value.number)
        .column("is_string", |(.., value)| value.is_string);
    transaction.fetch(INSERT_PROPERTIES, rows.done()).await.map(drop)
}
