//! Settles the instances of one import that share an id or a key, as if they came one after another.

use std::collections::HashSet;

use super::db::{Sql, Transaction, column, decode, params};
use crate::{
    model::{Code, Error, Instance, InstanceId, Result, limits::quoted, site_key},
    provider::control::Imported,
};

pub(super) const EXISTING: Sql = Sql {
    postgres: "SELECT id FROM instances WHERE id = ANY (:ids)",
    sqlite: "SELECT id FROM instances WHERE id IN (SELECT value FROM json_each(:ids))",
};
const KEYS_IN_USE: Sql = Sql {
    postgres: "SELECT * FROM unnest(:key, :workflow, :site_key) AS asked (key, workflow, site_key)
               WHERE (SELECT 1 FROM keys WHERE key = asked.key AND workflow = asked.workflow AND site_key = asked.site_key) = 1",
    sqlite: "SELECT keys.* FROM jsonb_each(:rows)
             CROSS JOIN keys ON keys.key = value ->> 'key' AND workflow = value ->> 'workflow' AND site_key = value ->> 'site_key'",
};

/// A key with the workflow and the site within which it names an instance.
#[derive(PartialEq, Eq, Hash)]
struct Name {
    key: String,
    workflow: String,
    site_key: String,
}

fn names(instance: &&Instance) -> Vec<Name> {
    let name = |key: &String| Name {
        key: key.clone(),
        workflow: instance.workflow.clone(),
        site_key: site_key(&instance.site),
    };
    instance.keys.iter().map(name).collect()
}

pub(super) fn key_taken(instance: &Instance, key: &str) -> Error {
    let workflow = quoted(&instance.workflow);
    Error::new(Code::KeyTaken, format!("the key {} names another instance of {workflow}", quoted(key)))
}

/// The result of each instance that is not to be inserted. Left to the database, one that is refused would still keep
/// later ones from its id and its other keys.
pub(super) async fn settle(
    transaction: &mut Transaction<'_>,
    instances: &[&Instance],
) -> Result<Vec<Option<Result<Imported>>>> {
    let ids: HashSet<_> = instances.iter().map(|instance| instance.id).collect();
    let keys: HashSet<_> = instances.iter().flat_map(names).collect();
    if ids.len() == instances.len() && keys.len() == instances.iter().map(|instance| instance.keys.len()).sum::<usize>()
    {
        return Ok(vec![None; instances.len()]);
    }
    let mut used_ids: HashSet<InstanceId> =
        column(transaction.fetch(EXISTING, params().list("ids", ids)).await?, "id")?;
    let asked = params()
        .rows(&keys)
        .column("key", |name| &name.key)
        .column("workflow", |name| &name.workflow)
        .column("site_key", |name| &name.site_key);
    let mut used_keys: HashSet<Name> = decode(transaction.fetch(KEYS_IN_USE, asked.done()).await?, |row| {
        Ok(Name { key: row.get("key")?, workflow: row.get("workflow")?, site_key: row.get("site_key")? })
    })?;

    let settle = |instance: &&Instance| {
        if used_ids.contains(&instance.id) {
            return Some(Ok(Imported::Exists(instance.id)));
        }
        let own = names(instance);
        if let Some(Name { key, .. }) = own.iter().find(|name| used_keys.contains(name)) {
            return Some(Err(key_taken(instance, key)));
        }
        used_ids.insert(instance.id);
        used_keys.extend(own);
        None
    };
    Ok(instances.iter().map(settle).collect())
}
