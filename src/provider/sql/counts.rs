//! Counts instances in groups.

use serde_json::Value;

use super::{
    db::{Database, Mode, Row, Sql, decode},
    filter::{ELEMENTS, Selection},
};
use crate::model::{Field, Filter, Group, Property, Result};

/// Sorts text byte by byte, whatever the database's own order is.
const BYTEWISE: Sql = Sql { postgres: "\"C\"", sqlite: "BINARY" };

/// The query counts by service id first, and only then looks up the few names.
pub(super) async fn count(db: &Database, filter: &Filter, by: &[Field], limit: Option<usize>) -> Result<Vec<Group>> {
    let mut transaction = db.begin(Mode::Scan).await?;
    let mut selection = Selection::of(&mut transaction, filter).await?;
    let tallied =
        by.iter().all(|field| matches!(field, Field::Site | Field::Path | Field::Status)) && selection.tests.is_empty();
    let condition = selection.condition_for(selection.statuses, selection.services.as_deref());
    let mut query =
        Grouping { elements: transaction.pick(ELEMENTS), bytewise: transaction.pick(BYTEWISE), ..Grouping::default() };
    for field in by {
        query.add(field, &mut selection);
    }
    let limit = selection.params.placeholder(limit.filter(|_| !by.is_empty()).unwrap_or(usize::MAX));
    let statement = match tallied && !by.is_empty() {
        true => query.statement("tallies instances", "sum(instances.n)", &condition, &limit),
        false => query.statement(selection.tables, "count(*)", &condition, &limit),
    };
    let rows = transaction.fetch(&statement, selection.params).await?;
    transaction.commit().await?;
    decode(rows, |row| {
        let mut columns = (0..).map(|index| format!("shown{index}"));
        let values = by.iter().map(|field| Ok((field.clone(), value(field, row, &mut columns)?)));
        Ok(Group { values: values.collect::<Result<_>>()?, count: row.get("total")? })
    })
}

#[derive(Default)]
struct Grouping {
    elements: &'static str,
    bytewise: &'static str,
    joins: String,
    /// What the instances are grouped by, as `g0`, `g1`, ….
    inner: Vec<String>,
    by_service: bool,
    /// What those groups are merged by, and what is shown for each.
    outer: Vec<(String, String)>,
}

impl Grouping {
    fn add<'a>(&mut self, field: &'a Field, selection: &mut Selection<'a>) {
        let joined = format!("j{}", self.inner.len());
        match field {
            Field::Site => self.name("services.site_key", "min(services.site)"),
            Field::Path => self.name("services.path_key", "services.path_key"),
            Field::Workflow => self.column("instances.workflow".into()),
            Field::WorkflowVersion => self.column("instances.version".into()),
            Field::Status => self.column("instances.status".into()),
            Field::Machine => self.column("instances.machine".into()),
            Field::Fault => self.column("instances.fault_code".into()),
            Field::Reason => self.column("instances.reason".into()),
            Field::Key | Field::WaitingFor => {
                let list = if *field == Field::Key { "keys" } else { "waiting_for" };
                self.joins += &format!(" LEFT JOIN {}(instances.{list}) {joined} ON true", self.elements);
                self.column(format!("{joined}.value COLLATE {}", self.bytewise));
            }
            Field::Property(name) => {
                let name = selection.params.placeholder(name);
                self.joins += &format!(
                    " LEFT JOIN properties {joined} ON {joined}.instance_id = instances.id AND {joined}.name = {name}"
                );
                self.column(format!("{joined}.value"));
                self.column(format!("{joined}.is_string"));
            }
        }
    }

    fn column(&mut self, expression: String) {
        let name = format!("g{}", self.inner.len());
        self.inner.push(expression);
        self.outer.push((name.clone(), name));
    }

    fn name(&mut self, key: &str, shown: &str) {
        self.by_service = true;
        self.outer.push((key.to_owned(), shown.to_owned()));
    }

    fn statement(&self, tables: &str, tally: &str, condition: &str, limit: &str) -> String {
        let joins = &self.joins;
        if self.outer.is_empty() {
            return format!("SELECT count(*) AS total FROM {tables} WHERE {condition} LIMIT {limit}");
        }
        let service = self.by_service.then(|| "instances.service_id".to_owned());
        let named = self.inner.iter().enumerate().map(|(index, expression)| format!("{expression} AS g{index}"));
        let selected = service.clone().into_iter().chain(named).collect::<Vec<_>>().join(", ");
        let grouped = service.into_iter().chain(self.inner.iter().cloned()).collect::<Vec<_>>().join(", ");
        let services = if self.by_service { "JOIN services ON services.id = counted.service_id" } else { "" };
        let (keys, shown): (Vec<_>, Vec<_>) = self.outer.iter().cloned().unzip();
        let shown: Vec<_> = shown.iter().enumerate().map(|(index, shown)| format!("{shown} AS shown{index}")).collect();
        format!(
            "SELECT CAST(sum(n) AS bigint) AS total, {}
             FROM (SELECT {selected}, {tally} AS n FROM {tables}{joins} WHERE {condition} GROUP BY {grouped}) counted {services}
             GROUP BY {} HAVING sum(n) > 0 ORDER BY 1 DESC, {} NULLS LAST LIMIT {limit}",
            shown.join(", "),
            keys.join(", "),
            keys.join(" NULLS LAST, "),
        )
    }
}

/// A property has two of the `columns`, and any other field one.
fn value(field: &Field, row: &Row, columns: &mut impl Iterator<Item = String>) -> Result<Property> {
    let mut next = || columns.next().unwrap_or_default();
    let value: Value = match field {
        Field::WorkflowVersion => row.get::<u32>(&next())?.into(),
        Field::Property(_) => match (row.maybe::<String>(&next())?, row.maybe(&next())?) {
            (Some(json), Some(false)) => return Property::from_json(&json),
            (text, _) => text.into(),
        },
        _ => row.maybe::<String>(&next())?.into(),
    };
    Ok(value.into())
}
