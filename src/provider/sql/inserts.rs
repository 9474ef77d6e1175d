//! New instances, and the rows by which they are found: keys, properties and remembered replies.

use std::collections::{BTreeSet, HashMap, HashSet};

use chrono::TimeDelta;

use super::{
    columns::{content, content_declaration},
    db::{Database, Mode, Transaction, arguments, decode},
    duplicates,
};
use crate::{
    model::{
        Instance, InstanceId, LockRequest, NewInstance, PropertyValue, Reply, Result, Service, ServiceId, Target,
        Timestamp,
        limits::{REPLIES, STATE_BYTES},
        site_key,
    },
    provider::Imported,
};

pub(super) async fn import(db: &Database, instances: Vec<NewInstance>) -> Result<Vec<Result<Imported>>> {
    let now = super::query::now(db).await?;
    let instances = complete(instances, now);
    let mut transaction = db.begin(Mode::Write).await?;
    let valid: Vec<_> = instances.iter().flatten().collect();
    let settled = duplicates::settle(&mut transaction, &valid).await?;
    let open = valid.into_iter().zip(&settled).filter_map(|(instance, settled)| settled.is_none().then_some(instance));
    let mut inserted = insert(&mut transaction, open.collect(), false).await?.into_iter();
    transaction.commit().await?;
    let mut results = settled.into_iter().filter_map(|settled| settled.or_else(|| inserted.next()));
    Ok(instances
        .into_iter()
        .filter_map(|instance| instance.map_or_else(|error| Some(Err(error)), |_| results.next()))
        .collect())
}

/// Creates the instances that lock requests name and that do not exist. Says whether there were any.
pub(super) async fn create(db: &Database, requests: &[&LockRequest]) -> Result<bool> {
    let rows = requests.iter().enumerate().map(|(place, request)| match &request.target {
        Target::Id(id) => [place.into(), request.owner.into(), (*id).into(), None::<&str>.into(), None::<&str>.into()],
        Target::Key { workflow, key } => {
            [place.into(), request.owner.into(), None::<InstanceId>.into(), workflow.into(), key.into()]
        }
    });
    let statement = "SELECT place, clock() FROM batch b
                     WHERE (SELECT expires_at FROM owners WHERE owners.id = b.owner_id) > clock()
                       AND (SELECT 1 FROM instances WHERE instances.id = b.id) IS NULL
                       AND (SELECT 1 FROM keys WHERE keys.key = b.key AND keys.workflow = b.workflow) IS NULL";
    let mut transaction = db.begin(Mode::Write).await?;
    let rows = transaction
        .fetch(statement, arguments().batch("place bigint, owner_id uuid, id uuid, workflow text, key text", rows))
        .await?;
    let missing: Vec<(u64, Timestamp)> = decode(rows, |row| Ok((row.take()?, row.take()?)))?;
    let new = missing.iter().filter_map(|&(place, now)| Some(requests[place as usize].new_instance()?.complete(now)));
    let instances = new.collect::<Result<Vec<_>>>()?;
    insert(&mut transaction, instances.iter().collect(), true).await?;
    transaction.commit().await?;
    Ok(!instances.is_empty())
}

/// Gives each a microsecond of its own, so that they list in the order in which they came.
fn complete(instances: Vec<NewInstance>, now: Timestamp) -> Vec<Result<Instance>> {
    let before = (0..instances.len() as i64).rev().map(TimeDelta::microseconds);
    instances.into_iter().zip(before).map(|(instance, before)| instance.complete(now - before)).collect()
}

async fn insert(
    transaction: &mut Transaction<'_>,
    instances: Vec<&Instance>,
    unstarted: bool,
) -> Result<Vec<Result<Imported>>> {
    let services = service_ids(transaction, instances.iter().map(|instance| instance.service()).collect()).await?;
    let mut seen = HashSet::new();
    let mut new: Vec<_> = instances.iter().copied().filter(|instance| seen.insert(instance.id)).collect();
    let mut in_lock_order = new.clone();
    in_lock_order.sort_by_key(|instance| instance.id);
    let rows = in_lock_order.into_iter().map(|instance| {
        let rest = [
            services.get(&instance.service()).copied().into(),
            (&instance.workflow).into(),
            instance.machine.as_ref().into(),
            instance.created_at.into(),
            instance.updated_at.into(),
            instance.due_at(None).into(),
            instance.replies.len().into(),
        ];
        content::<7, 19>(instance, rest)
    });
    let declaration = concat!(
        content_declaration!(),
        ", service_id bigint, workflow text, machine text, created_at bigint, updated_at bigint, due_at bigint, reply_count bigint"
    );
    let statement = "INSERT INTO instances (id, version, status, resumes_as, reason, fault_code, fault, keys, properties, waiting_for,
                                            timers, state, service_id, workflow, machine, created_at, updated_at, due_at,
                                            reply_count, wake_at, unstarted, fence)
                     SELECT batch.*, due_at, $1, 0 FROM batch WHERE true
                     ON CONFLICT (id) DO NOTHING RETURNING id";
    let rows = transaction.fetch(statement, arguments().bind(unstarted).batch(declaration, rows)).await?;
    let mut created: HashSet<InstanceId> = decode(rows, |row| row.take())?;
    // Locking a row writes to the log, so that "it exists" is as durable an answer as "it was created".
    let existing = new.extract_if(.., |instance| !created.contains(&instance.id)).map(|instance| instance.id);
    let statement = "SELECT id FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch)) FOR SHARE";
    transaction.fetch(statement, arguments().ids(existing)).await?;

    let refused = keys(transaction, &new).await?;
    remove_rows(transaction, "keys", refused.keys().copied().collect()).await?;
    transaction
        .fetch(
            "DELETE FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch))",
            arguments().ids(refused.keys().copied()),
        )
        .await?;
    new.retain(|instance| !refused.contains_key(&instance.id));
    properties(transaction, &new).await?;
    let remembered: Vec<_> = new
        .iter()
        .flat_map(|instance| instance.replies.iter().zip(1..).map(|(reply, ordinal)| (instance.id, ordinal, reply)))
        .collect();
    // One statement has to finish within the deadline of a call, and its arguments are copied on their way.
    let (mut part, mut bytes) = (Vec::new(), 0);
    for entry @ (.., Reply { reply, .. }) in remembered {
        part.push(entry);
        bytes += reply.text().len();
        if bytes >= STATE_BYTES / 2 {
            replies(transaction, std::mem::take(&mut part)).await?;
            bytes = 0;
        }
    }
    replies(transaction, part).await?;

    let result = |instance: &Instance| match refused.get(&instance.id) {
        Some(key) => Err(duplicates::key_taken(instance, key)),
        None if created.remove(&instance.id) => Ok(Imported::Created(instance.id)),
        None => Ok(Imported::Exists(instance.id)),
    };
    Ok(instances.into_iter().map(result).collect())
}

async fn service_ids(
    transaction: &mut Transaction<'_>,
    services: BTreeSet<Service>,
) -> Result<HashMap<Service, ServiceId>> {
    let mut ids = HashMap::new();
    loop {
        let unknown = |ids: &HashMap<_, _>| {
            let rows = services.iter().filter(|service| !ids.contains_key(*service)).map(|Service { site, path }| {
                [site.into(), path.as_str().into(), site_key(site).into(), path.normalized().into()]
            });
            arguments().batch("site text, path text, site_key text, path_key text", rows)
        };
        let statement = "SELECT b.site, b.path, (SELECT id FROM services WHERE services.site = b.site AND services.path = b.path) FROM batch b";
        for mut row in transaction.fetch(statement, unknown(&ids)).await? {
            if let (service, Some(id)) = (Service { site: row.take()?, path: row.take()? }, row.take()?) {
                ids.insert(service, id);
            }
        }
        if ids.len() == services.len() {
            return Ok(ids);
        }
        let statement = "INSERT INTO services (site, path, site_key, path_key) SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING";
        transaction.fetch(statement, unknown(&ids)).await?;
    }
}

/// Deletes the instances' rows from one of the tables that have an `instance_id`.
pub(super) async fn remove_rows(
    transaction: &mut Transaction<'_>,
    table: &str,
    instances: Vec<InstanceId>,
) -> Result<()> {
    let statement = format!("DELETE FROM {table} WHERE instance_id = ANY (ARRAY(SELECT id FROM batch))");
    transaction.fetch(&statement, arguments().ids(instances)).await.map(drop)
}

/// Inserts the instances' keys, and returns one key for each instance that could not have them all (I11).
pub(super) async fn keys(
    transaction: &mut Transaction<'_>,
    instances: &[&Instance],
) -> Result<HashMap<InstanceId, String>> {
    let mut wanted: Vec<_> = instances
        .iter()
        .flat_map(|instance| instance.keys.iter().map(|key| (key, &instance.workflow, instance.id)))
        .collect();
    wanted.sort_by_key(|&(key, workflow, _)| (key, workflow));
    let rows = wanted.iter().map(|&(key, workflow, id)| [key.into(), workflow.into(), id.into()]);
    let statement = "INSERT INTO keys (key, workflow, instance_id) SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING RETURNING instance_id, key";
    let rows =
        transaction.fetch(statement, arguments().batch("key text, workflow text, instance_id uuid", rows)).await?;
    if rows.len() == wanted.len() {
        return Ok(HashMap::new());
    }
    let got: HashSet<(InstanceId, String)> = decode(rows, |row| Ok((row.take()?, row.take()?)))?;
    Ok(wanted.into_iter().map(|(key, _, id)| (id, key.clone())).filter(|pair| !got.contains(pair)).collect())
}

pub(super) async fn properties(transaction: &mut Transaction<'_>, instances: &[&Instance]) -> Result<()> {
    let rows = instances.iter().flat_map(|instance| {
        instance.properties.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| {
            let PropertyValue { text, number, is_string } = PropertyValue::of(value);
            [instance.id.into(), instance.created_at.into(), name.into(), text.into(), number.into(), is_string.into()]
        })
    });
    let arguments = arguments()
        .batch("instance_id uuid, created_at bigint, name text, value text, number float8, is_string bigint", rows);
    let statement =
        "INSERT INTO properties (instance_id, created_at, name, value, number, is_string) SELECT * FROM batch";
    transaction.fetch(statement, arguments).await.map(drop)
}

/// Remembers replies, each with its ordinal among those of its instance (I2).
pub(super) async fn replies(transaction: &mut Transaction<'_>, replies: Vec<(InstanceId, u64, &Reply)>) -> Result<()> {
    let rows = replies.into_iter().map(|(instance, ordinal, Reply { message_id, reply })| {
        [instance.into(), (ordinal % REPLIES as u64).into(), ordinal.into(), message_id.into(), reply.text().into()]
    });
    let statement = "INSERT INTO replies (instance_id, slot, ordinal, message_id, reply) SELECT * FROM batch WHERE true
                     ON CONFLICT (instance_id, slot)
                     DO UPDATE SET ordinal = excluded.ordinal, message_id = excluded.message_id, reply = excluded.reply";
    transaction
        .fetch(
            statement,
            arguments().batch("instance_id uuid, slot bigint, ordinal bigint, message_id text, reply text", rows),
        )
        .await
        .map(drop)
}
