//! What goes with an instance to another path or workflow name.

use super::db::{Params, Sql, Transaction, decode, params};
use crate::model::{Result, ServiceId};

const LEAVING: Sql = Sql {
    postgres: "SELECT DISTINCT service_id, workflow FROM instances WHERE id = ANY (:id)",
    sqlite: "SELECT DISTINCT service_id, workflow FROM instances WHERE id IN (SELECT value FROM json_each(:id))",
};
const COMMANDS: Sql = Sql {
    postgres:
        "UPDATE commands SET service_id = named.service_id FROM unnest(:id, :service_id) AS named (id, service_id)
               WHERE instance_id = ANY (ARRAY[named.id])",
    sqlite: "UPDATE commands SET service_id = value ->> 'service_id' FROM jsonb_each(:rows) WHERE instance_id = value ->> 'id'",
};
const MESSAGES_BY_ID: Sql = Sql {
    postgres: "UPDATE inbox SET workflow = named.workflow FROM unnest(:id, :workflow) AS named (id, workflow)
               WHERE instance_id = ANY (ARRAY[named.id]) AND (inbox.workflow <> named.workflow) IS TRUE",
    sqlite: "UPDATE inbox SET workflow = value ->> 'workflow' FROM jsonb_each(:rows)
             WHERE instance_id = value ->> 'id' AND workflow <> value ->> 'workflow'",
};
/// A child that has yet to be created is another instance, whatever its key.
const MESSAGES_BY_KEY: Sql = Sql {
    postgres: "UPDATE inbox SET workflow = named.workflow
               FROM unnest(:id, :workflow) AS named (id, workflow) JOIN keys ON keys.instance_id = ANY (ARRAY[named.id])
               WHERE inbox.instance_id IS NULL AND inbox.key = ANY (ARRAY[keys.key]) AND inbox.workflow = ANY (ARRAY[keys.workflow])
                 AND inbox.site_key = ANY (ARRAY[keys.site_key]) AND kind <> 'spawn'",
    sqlite: "UPDATE inbox SET workflow = value ->> 'workflow'
             FROM jsonb_each(:rows) CROSS JOIN keys ON keys.instance_id = value ->> 'id'
             WHERE inbox.instance_id IS NULL AND inbox.key = keys.key AND inbox.workflow = keys.workflow
               AND inbox.site_key = keys.site_key AND kind <> 'spawn'",
};
/// Otherwise a post that starts an instance would have to name the path for ever.
const FORGET: &str = "
    DELETE FROM workflows WHERE name = :workflow AND service_id = :service
      AND (SELECT 1 FROM owners WHERE serves = :service AND expires_at > :now LIMIT 1) IS NULL
      AND (SELECT 1 FROM instances WHERE service_id = :service AND status IN ('active', 'idle', 'suspended', 'faulted')
                                     AND workflow = :workflow LIMIT 1) IS NULL";

/// For instances that have not been moved yet, each with its new `service_id` and `workflow`. Returns what they leave.
pub(super) async fn take_along<'a>(
    transaction: &mut Transaction<'_>,
    named: impl Fn() -> Params<'a>,
) -> Result<Vec<(ServiceId, String)>> {
    for statement in [COMMANDS, MESSAGES_BY_ID, MESSAGES_BY_KEY] {
        transaction.fetch(statement, named()).await?;
    }
    decode(transaction.fetch(LEAVING, named()).await?, |row| Ok((row.get("service_id")?, row.get("workflow")?)))
}

pub(super) async fn forget_workflows(transaction: &mut Transaction<'_>, left: Vec<(ServiceId, String)>) -> Result<()> {
    for (service, workflow) in &left {
        transaction.fetch(FORGET, params().set("service", *service).set("workflow", workflow)).await?;
    }
    Ok(())
}
