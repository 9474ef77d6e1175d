//! Finds instances by id or key, many in one round trip.

use super::{
    db::{Database, Mode, Sql, params},
    rows,
};
use crate::model::{Instance, Result, Target};

const FIND: Sql = Sql {
    postgres: "SELECT * FROM wfms.find_named(_instance_id => :instance_id, _site_key => :site_key, _workflow => :workflow, _key => :key)",
    sqlite: "SELECT asked.key AS n, summaries.*, (SELECT result FROM instances WHERE instances.id = summaries.id) AS result
             FROM jsonb_each(:rows) asked CROSS JOIN summaries ON summaries.id IN (
                 SELECT asked.value ->> 'instance_id' UNION ALL
                 SELECT instance_id FROM keys WHERE keys.key = asked.value ->> 'key' AND workflow = asked.value ->> 'workflow'
                                                AND site_key = coalesce(asked.value ->> 'site_key', site_key))",
};

/// Each target comes with the key of its site, if it has one.
pub(super) async fn find(db: &Database, asked: &[(Target, Option<String>)]) -> Result<Vec<Vec<Instance>>> {
    let columns = params()
        .rows(asked)
        .column("instance_id", |(target, _)| target.id())
        .column("site_key", |(_, site)| site.as_ref())
        .column("workflow", |(target, _)| target.key().map(|(workflow, _)| workflow))
        .column("key", |(target, _)| target.key().map(|(_, key)| key));
    let mut found = vec![Vec::new(); asked.len()];
    for row in db.call(Mode::Read, FIND, columns.done()).await? {
        found[row.get::<usize>("n")?].push(Instance { result: row.maybe("result")?, ..rows::instance(&row)? });
    }
    Ok(found)
}
