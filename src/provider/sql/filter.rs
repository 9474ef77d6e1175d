//! Turns a filter into SQL. Users' text is always bound, never written into the statement.

use std::time::Duration;

use super::{
    db::{Params, Sql, Transaction, Value, column, params},
    numbers::number_order,
};
use crate::model::{Comparison, Condition, Filter, Result, ServiceId, Status, doubling_backoff, site_key};

/// PostgreSQL makes a join of each bare `EXISTS`, and takes seconds to plan a hundred.
const MOST_JOINS: usize = 4;

/// The function that gives the strings in a JSON array, as the column `value`.
pub(super) const ELEMENTS: Sql = Sql { postgres: "elements", sqlite: "json_each" };
/// The list `:ids` as the table `named`, with the column `value`.
pub(super) const NAMED: Sql = Sql { postgres: "unnest(:ids) AS named (value)", sqlite: "json_each(:ids) AS named" };

pub(super) const RETRYING: &str = "instances.retries > 0 AND (instances.status IN ('active', 'idle')) IS TRUE";

/// Whether the row in `instances` has been runnable for longer than [`Filter::OVERDUE_AFTER`].
///
/// A wake is never put off by more than its longest backoff, so the index on `wake_at` finds them all.
pub(super) fn overdue() -> String {
    let latest = (doubling_backoff(u32::MAX) + Duration::from_secs(1)).as_micros();
    let after = Filter::OVERDUE_AFTER.as_micros();
    format!(
        "instances.wake_at <= :now + {latest} AND instances.due_at < :now - {after} AND (instances.owner_id IS NULL
             OR (SELECT expires_at > :now FROM owners WHERE owners.id = instances.owner_id) IS NOT TRUE)"
    )
}

fn status_list(statuses: &[Status]) -> String {
    statuses.iter().map(|status| format!("'{status}'")).collect::<Vec<_>>().join(", ")
}

/// A filter as the parts of a query.
pub(super) struct Selection<'a> {
    /// `instances`, after the table by which they are found, if any.
    pub(super) tables: &'static str,
    /// The columns of the list's order, from the table whose index has them.
    pub(super) order: (&'static str, &'static str),
    /// The tests other than status and service.
    pub(super) tests: Vec<String>,
    /// The statuses asked for; empty for any.
    pub(super) statuses: &'a [Status],
    /// The services asked for; `None` for any.
    pub(super) services: Option<Vec<ServiceId>>,
    pub(super) params: Params<'a>,
}

impl<'a> Selection<'a> {
    pub(super) const PLAIN: &'static str = "instances";

    pub(super) async fn of(transaction: &mut Transaction<'_>, filter: &'a Filter) -> Result<Self> {
        let mut selection = Self {
            tables: Self::PLAIN,
            order: ("instances.created_at", "instances.id"),
            tests: Vec::new(),
            statuses: &filter.status,
            services: services(transaction, filter).await?,
            params: params(),
        };
        // CROSS JOIN tells SQLite which table to begin with.
        if let Some(key) = &filter.key {
            selection.tables = "keys found CROSS JOIN instances";
            selection.test("instances.id = found.instance_id AND found.key = {}", Some(key));
        }
        filter.conditions.iter().for_each(|condition| selection.condition(condition));
        selection.test("instances.workflow = {}", filter.workflow.as_ref());
        selection.test("instances.version = {}", filter.workflow_version);
        selection.test("instances.machine = {}", filter.machine.as_ref());
        selection.test("instances.fault_code = {}", filter.fault.as_ref());
        selection.test("replace(instances.reason, {}, '') <> instances.reason", filter.reason_contains.as_ref());
        selection.test("instances.created_at < {}", filter.created_before);
        selection.test("instances.created_at >= {}", filter.created_after);
        selection.test("instances.updated_at < {}", filter.updated_before);
        selection.test("instances.updated_at >= {}", filter.updated_after);
        selection.test("instances.parent_id = {}", filter.parent);
        let elements = transaction.pick(ELEMENTS);
        let awaited = format!(
            "instances.waiting_for <> '[]' AND EXISTS (SELECT 1 FROM {elements}(instances.waiting_for) w WHERE w.value = {{}})"
        );
        selection.test(&awaited, filter.waiting_for.as_ref());
        selection.tests.extend(filter.overdue.then(overdue));
        let flags = [
            (filter.failed, "instances.id IN (SELECT instance_id FROM errors WHERE gave_up = 1)"),
            (filter.retrying, RETRYING),
            (filter.queued, "instances.id IN (SELECT instance_id FROM commands)"),
        ];
        selection.tests.extend(flags.into_iter().filter(|(set, _)| *set).map(|(_, test)| test.to_owned()));
        Ok(selection)
    }

    /// The whole condition, for these statuses and services.
    pub(super) fn condition_for(&self, statuses: &[Status], services: Option<&[ServiceId]>) -> String {
        let status = (!statuses.is_empty()).then(|| format!("instances.status IN ({})", status_list(statuses)));
        let service = services.map(|services| match services {
            [] => "1 = 0".to_owned(),
            _ => format!(
                "instances.service_id IN ({})",
                services.iter().map(ServiceId::to_string).collect::<Vec<_>>().join(", ")
            ),
        });
        let tests: Vec<_> = self.tests.iter().cloned().chain(status).chain(service).collect();
        if tests.is_empty() { "true".to_owned() } else { tests.join(" AND ") }
    }

    fn test(&mut self, test: &str, value: Option<impl Into<Value<'a>>>) {
        if let Some(value) = value {
            self.tests.push(test.replace("{}", &self.params.placeholder(value)));
        }
    }

    fn condition(&mut self, condition: &'a Condition) {
        let number = condition.number();
        let name = self.params.placeholder(&condition.name);
        let test = match (condition.comparison, number) {
            (Comparison::Equal, Some(number)) if number.text != condition.value => {
                self.either_spelling(condition, number.text)
            }
            (Comparison::NotEqual, Some(number)) if number.text != condition.value => {
                format!("NOT {}", self.either_spelling(condition, number.text))
            }
            (Comparison::Equal, _) if self.tables == Self::PLAIN => {
                self.tables = "properties found CROSS JOIN instances";
                self.order = ("found.created_at", "found.instance_id");
                let value = self.params.placeholder(&condition.value);
                return self.tests.push(format!(
                    "instances.id = found.instance_id AND found.name = {name} AND found.value = {value}"
                ));
            }
            (sign @ (Comparison::Equal | Comparison::NotEqual), _) => {
                format!("p.value {sign} {}", self.params.placeholder(&condition.value))
            }
            (sign, Some(number)) => number_order(sign, number, &mut self.params),
            (sign, None) => {
                format!("p.number IS NULL AND p.value {sign} {}", self.params.placeholder(&condition.value))
            }
        };
        let exists = format!(
            "EXISTS (SELECT 1 FROM properties p WHERE p.instance_id = instances.id AND p.name = {name} AND {test})"
        );
        self.tests.push(if self.tests.len() < MOST_JOINS { exists } else { format!("({exists}) IS TRUE") });
    }

    /// `1.50` is the number 1.5, and also the string "1.50".
    fn either_spelling(&mut self, condition: &'a Condition, number: String) -> String {
        let (typed, number) = (self.params.placeholder(&condition.value), self.params.placeholder(number));
        format!(
            "(p.value IN ({typed}, {number}) AND p.value = CASE WHEN p.number IS NULL THEN {typed} ELSE {number} END)"
        )
    }
}

async fn services(transaction: &mut Transaction<'_>, filter: &Filter) -> Result<Option<Vec<ServiceId>>> {
    if filter.site.is_none() && filter.path.is_none() {
        return Ok(None);
    }
    let wanted = params()
        .set("site", filter.site.as_deref().map(site_key))
        .set("path", filter.path.as_ref().map(|path| path.normalized()));
    let statement = "SELECT id FROM services
                     WHERE site_key = coalesce(:site, site_key) AND path_key = coalesce(:path, path_key) ORDER BY id";
    column(transaction.fetch(statement, wanted).await?, "id").map(Some)
}
