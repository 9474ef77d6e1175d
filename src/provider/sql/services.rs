//! Gives each service a number, and notes which workflows it has.

use std::collections::{BTreeSet, HashMap};

use super::{
    db::{Database, Mode, Sql, Transaction, decode, params},
    rows,
};
use crate::model::{KnownService, Result, Service, ServiceId, Workflows, site_key};

const FIND: Sql = Sql {
    postgres: "SELECT services.* FROM unnest(:site, :path) AS asked (site, path)
               JOIN services ON services.site = ANY (ARRAY[asked.site]) AND services.path = ANY (ARRAY[asked.path])",
    sqlite: "SELECT services.* FROM jsonb_each(:rows)
             CROSS JOIN services ON services.site = value ->> 'site' AND services.path = value ->> 'path'",
};
const ADD: Sql = Sql {
    postgres: "INSERT INTO services (site, path, site_key, path_key)
               SELECT * FROM unnest(:site, :path, :site_key, :path_key) ON CONFLICT DO NOTHING",
    sqlite: "INSERT OR IGNORE INTO services (site, path, site_key, path_key)
             SELECT value ->> 'site', value ->> 'path', value ->> 'site_key', value ->> 'path_key' FROM jsonb_each(:rows)",
};
const ADD_WORKFLOWS: Sql = Sql {
    postgres: "INSERT INTO workflows (name, site_key, service_id)
               SELECT * FROM unnest(:name, :site_key, :service_id) ON CONFLICT DO NOTHING",
    sqlite: "INSERT OR IGNORE INTO workflows (name, site_key, service_id)
             SELECT value ->> 'name', value ->> 'site_key', value ->> 'service_id' FROM jsonb_each(:rows)",
};

pub(super) async fn list(db: &Database) -> Result<Vec<KnownService>> {
    let statement = "
        SELECT id, site, path, (SELECT id FROM commands WHERE service_id = services.id ORDER BY id DESC LIMIT 1) AS newest_command,
               (site_key, path_key) IN (SELECT site_key, path_key FROM owners JOIN services served ON served.id = serves
                                        WHERE expires_at > :now GROUP BY site_key, path_key HAVING min(pulls) = 1) AS only_pulled
        FROM services";
    decode(db.fetch(Mode::Read, statement, params()).await?, |row| {
        Ok(KnownService {
            id: row.get("id")?,
            service: rows::service(row)?.into(),
            newest_command: row.maybe("newest_command")?,
            only_pulled: row.get("only_pulled")?,
        })
    })
}

pub(super) async fn workflows(db: &Database) -> Result<Workflows> {
    let statement = "SELECT name, site, path FROM workflows JOIN services ON services.id = service_id";
    decode(db.fetch(Mode::Read, statement, params()).await?, |row| Ok((row.get("name")?, rows::service(row)?)))
}

/// Notes that each service has a workflow, and returns the services' numbers.
pub(super) async fn register(
    transaction: &mut Transaction<'_>,
    workflows: BTreeSet<(Service, &str)>,
) -> Result<HashMap<Service, ServiceId>> {
    let ids = ids(transaction, workflows.iter().map(|(service, _)| service.clone()).collect()).await?;
    let rows = params()
        .rows(&workflows)
        .column("name", |(_, workflow)| *workflow)
        .column("site_key", |(service, _)| site_key(&service.site))
        .column("service_id", |(service, _)| ids[service]);
    transaction.fetch(ADD_WORKFLOWS, rows.done()).await?;
    Ok(ids)
}

/// Adds the services that are new.
pub(super) async fn ids(
    transaction: &mut Transaction<'_>,
    mut unknown: BTreeSet<Service>,
) -> Result<HashMap<Service, ServiceId>> {
    let mut ids = HashMap::new();
    for statement in [FIND, ADD, FIND] {
        let rows = params()
            .rows(&unknown)
            .column("site", |service| &service.site)
            .column("path", |service| service.path.as_str())
            .column("site_key", |service| site_key(&service.site))
            .column("path_key", |service| service.path.normalized());
        for row in transaction.fetch(statement, rows.done()).await? {
            ids.insert(rows::service(&row)?, row.get("id")?);
        }
        unknown.retain(|service| !ids.contains_key(service));
    }
    Ok(ids)
}
