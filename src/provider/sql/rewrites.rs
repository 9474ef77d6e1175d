//! Writes repairs: each is a save, under a lock that this transaction takes unless the repair holds one.

use std::collections::{HashMap, HashSet};

use super::{
    acts,
    db::{Database, Mode, Sql, Transaction, column, decode, params},
    enqueue, inbox, journal, moves, operate, saves, services,
};
use crate::{
    model::{Act, Code, Error, InstanceId, Operation, Request, Result, Rewrite, Signal, site_key},
    provider::control::{BulkStep, Rewritten},
};

const CURRENT: Sql = Sql {
    postgres: "SELECT instances.id FROM unnest(:id, :fence, :seen_at, :lock_id) AS named (id, fence, seen_at, lock_id)
               JOIN instances ON instances.id = ANY (ARRAY[named.id])
               WHERE (instances.fence = named.fence AND updated_at = seen_at AND canceling IS NULL
                      AND (owner_id IS NULL OR instances.lock_id = named.lock_id)) IS TRUE",
    sqlite: "SELECT instances.id FROM jsonb_each(:rows) CROSS JOIN instances ON instances.id = value ->> 'id'
             WHERE fence = value ->> 'fence' AND updated_at = value ->> 'seen_at' AND canceling IS NULL
               AND (owner_id IS NULL OR lock_id = value ->> 'lock_id')",
};
/// The places of the keys that other instances have.
const TAKEN: Sql = Sql {
    postgres: "SELECT place - 1 AS place
               FROM unnest(:id, :key, :workflow, :site_key) WITH ORDINALITY AS named (id, key, workflow, site_key, place)
               WHERE (SELECT instance_id FROM keys WHERE key = named.key AND workflow = named.workflow AND site_key = named.site_key) <> id",
    sqlite: "SELECT named.key AS place FROM jsonb_each(:rows) named
             WHERE (SELECT instance_id FROM keys WHERE keys.key = value ->> 'key' AND workflow = value ->> 'workflow'
                                                   AND site_key = value ->> 'site_key') <> value ->> 'id'",
};
/// Takes the lock, and writes what a save does not. The line of a finished instance may have been cleared in part.
const SEIZE: Sql = Sql {
    postgres: "UPDATE instances
               SET lock_id = named.lock_id, owner_id = named.lock_id, service_id = named.service_id, workflow = named.workflow,
                   result = NULL, waiting_posts = CASE WHEN status IN ('active', 'idle', 'suspended', 'faulted') THEN waiting_posts ELSE
                       (SELECT count(*) FROM inbox WHERE instance_id = instances.id AND place >= 0) END
               FROM unnest(:id, :lock_id, :service_id, :workflow) AS named (id, lock_id, service_id, workflow)
               WHERE instances.id = ANY (ARRAY[named.id])",
    sqlite: "UPDATE instances
             SET lock_id = value ->> 'lock_id', owner_id = value ->> 'lock_id', service_id = value ->> 'service_id',
                 workflow = value ->> 'workflow', result = NULL,
                 waiting_posts = CASE WHEN status IN ('active', 'idle', 'suspended', 'faulted') THEN waiting_posts ELSE
                     (SELECT count(*) FROM inbox WHERE instance_id = instances.id AND place >= 0) END
             FROM jsonb_each(:rows) WHERE instances.id = value ->> 'id'",
};

type Results = Vec<(InstanceId, Rewritten)>;

pub(super) async fn rewrite(
    db: &Database,
    request: &Request,
    repairs: &[(InstanceId, Result<Rewrite>)],
    step: Option<BulkStep<'_, [(InstanceId, Rewritten)]>>,
) -> Result<Results> {
    loop {
        match attempt(db, request, repairs, step).await {
            // Somebody took a key after it was found free. The next try sees that.
            Err(error) if error.code == Code::KeyTaken => {}
            results => return results,
        }
    }
}

async fn attempt(
    db: &Database,
    request: &Request,
    repairs: &[(InstanceId, Result<Rewrite>)],
    step: Option<BulkStep<'_, [(InstanceId, Rewritten)]>>,
) -> Result<Results> {
    let (mut transaction, is_move) = (db.begin(Mode::Write).await?, request.action == Operation::Move);
    if is_move {
        // The router must not hold messages that it has matched by the old name.
        inbox::turn::wait(&mut transaction).await?;
    }
    let mut ids: Vec<_> = repairs.iter().map(|(id, _)| *id).collect();
    let locked = enqueue::lock_instances(&mut transaction, &ids).await?;
    if let Some(step) = step {
        ids = operate::still_matching(&mut transaction, step.filter, &ids, &locked).await?;
    }
    let matching: HashSet<_> = ids.into_iter().collect();
    let drafts = repairs.iter().filter(|(id, _)| matching.contains(id)).filter_map(|(_, draft)| draft.as_ref().ok());
    let mut rewrites = current(&mut transaction, drafts.collect()).await?;
    let mut taken = taken_keys(&mut transaction, &rewrites).await?;
    rewrites.retain(|it| !taken.contains_key(&it.save.instance.id));
    rewrites.sort_by_key(|it| it.save.instance.id);

    let done: HashSet<_> = rewrites.iter().map(|it| it.save.instance.id).collect();
    let result = |(id, draft): &(InstanceId, Result<Rewrite>)| match draft.as_ref().err().cloned().or(taken.remove(id))
    {
        _ if !matching.contains(id) => (*id, Rewritten::Unmatched),
        Some(refusal) => (*id, Rewritten::Refused(refusal)),
        None => (*id, if done.contains(id) { Rewritten::Done } else { Rewritten::Stale }),
    };
    let results: Results = repairs.iter().map(result).collect();
    let act = |(id, result): &(InstanceId, Rewritten)| match result {
        Rewritten::Done => Some(request.act(*id, step.map(|step| step.id))),
        Rewritten::Refused(error) => {
            Some(Act { refusal: Some(error.clone()), ..request.act(*id, step.map(|step| step.id)) })
        }
        Rewritten::Stale | Rewritten::Unmatched => None,
    };
    let signals = write(&mut transaction, &rewrites, is_move).await?;
    acts::record(&mut transaction, &results.iter().filter_map(act).collect::<Vec<_>>()).await?;
    if let Some(step) = step {
        operate::record_progress(&mut transaction, step, &results).await?;
    }
    transaction.commit().await?;
    db.signals.send(signals).await;
    Ok(results)
}

async fn current<'a>(transaction: &mut Transaction<'_>, mut rewrites: Vec<&'a Rewrite>) -> Result<Vec<&'a Rewrite>> {
    let named = params()
        .rows(rewrites.iter().copied())
        .column("id", |it| it.save.instance.id)
        .column("fence", |it| it.save.fence)
        .column("seen_at", |it| it.seen_at)
        .column("lock_id", |it| it.save.lock);
    let current: HashSet<InstanceId> = column(transaction.fetch(CURRENT, named.done()).await?, "id")?;
    rewrites.retain(|it| current.contains(&it.save.instance.id));
    Ok(rewrites)
}

/// The refusals of those that want a key which another has, or which an earlier one of them wants too.
async fn taken_keys(transaction: &mut Transaction<'_>, rewrites: &[&Rewrite]) -> Result<HashMap<InstanceId, Error>> {
    let changing = rewrites.iter().filter(|it| it.save.keys_changed).map(|it| &it.save.instance);
    let wanted: Vec<_> = changing.flat_map(|instance| instance.keys.iter().map(move |key| (instance, key))).collect();
    let named = params()
        .rows(wanted.iter().copied())
        .column("id", |(instance, _)| instance.id)
        .column("key", |(_, key)| key)
        .column("workflow", |(instance, _)| &instance.workflow)
        .column("site_key", |(instance, _)| site_key(&instance.site));
    let mut taken: Vec<_> =
        decode(transaction.fetch(TAKEN, named.done()).await?, |row| Ok(wanted[row.get::<usize>("place")?]))?;
    let mut seen = HashSet::new();
    taken.extend(
        wanted.iter().filter(|(instance, key)| !seen.insert((site_key(&instance.site), &instance.workflow, *key))),
    );
    Ok(taken.into_iter().map(|(instance, key)| (instance.id, instance.key_taken(key))).collect())
}

async fn write(transaction: &mut Transaction<'_>, rewrites: &[&Rewrite], is_move: bool) -> Result<Vec<Signal>> {
    let baselines = rewrites.iter().filter_map(|it| Some((it.save.instance.id, it.baseline.clone()?)));
    journal::append(transaction, &baselines.collect::<Vec<_>>()).await?;
    let saves: Vec<_> = rewrites.iter().map(|it| &it.save).collect();
    let workflows = saves.iter().map(|save| (save.instance.service(), &*save.instance.workflow));
    let services = services::register(transaction, workflows.collect()).await?;
    let named = || {
        params()
            .rows(saves.iter().copied())
            .column("id", |save| save.instance.id)
            .column("lock_id", |save| save.lock)
            .column("service_id", |save| services[&save.instance.service()])
            .column("workflow", |save| &save.instance.workflow)
            .done()
    };
    let left = if is_move { moves::take_along(transaction, named).await? } else { Vec::new() };
    transaction.fetch(SEIZE, named()).await?;
    let signals = saves::save_in(transaction, &saves).await?;
    moves::forget_workflows(transaction, left).await?;
    Ok(signals)
}
