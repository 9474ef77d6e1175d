//! Pages of instances, newest first, at a cost that does not grow with the table.

use std::collections::HashMap;

use super::{
    db::{Database, Mode, Sql, Transaction, decode, params},
    filter::Selection,
    inbox::reading,
    rows,
};
use crate::model::{Cursor, Filter, Instance, InstanceId, Page, PageRequest, Reply, Result, Status};

/// The most index ranges that one query merges.
const MOST_RANGES: usize = 64;

const INSTANCES: Sql = Sql {
    postgres: "SELECT *, CASE WHEN :whole = 1 THEN (SELECT state FROM states WHERE id = summaries.id) END AS state,
                      CASE WHEN :whole = 1 THEN (SELECT result FROM instances WHERE id = summaries.id) END AS result
               FROM summaries WHERE id = ANY (:ids)",
    sqlite: "SELECT *, CASE WHEN :whole THEN (SELECT state FROM states WHERE id = summaries.id) END AS state,
                    CASE WHEN :whole THEN (SELECT result FROM instances WHERE id = summaries.id) END AS result
             FROM summaries WHERE id IN (SELECT value FROM json_each(:ids))",
};
const REPLIES: Sql = Sql {
    postgres: "SELECT instance_id, message_id, reply FROM replies WHERE instance_id = ANY (:ids) ORDER BY ordinal",
    sqlite: "SELECT instance_id, message_id, reply FROM replies
             WHERE instance_id IN (SELECT value FROM json_each(:ids)) ORDER BY ordinal",
};
const SIZES: Sql = Sql {
    postgres: "SELECT id, octet_length(state) + coalesce(part_bytes, 0) + coalesce(octet_length(result), 0)
                      + CASE WHEN reply_count = 0 THEN 0 ELSE
                            (SELECT coalesce(sum(octet_length(reply) + 100), 0) FROM replies WHERE instance_id = instances.id) END
                      + (SELECT coalesce(sum(octet_length(message) + 100), 0) FROM inbox WHERE instance_id = instances.id) AS bytes
               FROM instances WHERE id = ANY (:ids)",
    sqlite: "SELECT id, octet_length(state) + coalesce(part_bytes, 0) + coalesce(octet_length(result), 0)
                    + CASE WHEN reply_count = 0 THEN 0 ELSE
                          (SELECT coalesce(sum(octet_length(reply) + 100), 0) FROM replies WHERE instance_id = instances.id) END
                    + (SELECT coalesce(sum(octet_length(message) + 100), 0) FROM inbox WHERE instance_id = instances.id) AS bytes
             FROM instances WHERE id IN (SELECT value FROM json_each(:ids))",
};

pub(super) async fn cursors(db: &Database, filter: &Filter, page: PageRequest) -> Result<Page<Cursor>> {
    let mut transaction = db.begin(Mode::Scan).await?;
    let places = places(&mut transaction, filter, page).await?;
    transaction.commit().await?;
    Ok(places)
}

/// The places of the matching instances in the order of the list.
async fn places(transaction: &mut Transaction<'_>, filter: &Filter, page: PageRequest) -> Result<Page<Cursor>> {
    let mut selection = Selection::of(transaction, filter).await?;
    let (time, id) = selection.order;
    // PostgreSQL may use an index by age only if the query tests that time on its own.
    selection.tests.push(format!("{time} >= -{}", i64::MAX));
    if let Some(after) = page.after {
        let (after_time, after_id) =
            (selection.params.placeholder(after.major), selection.params.placeholder(after.instance()));
        selection.tests.push(format!("({time}, {id}) < ({after_time}, {after_id})"));
    }
    let limit = selection.params.placeholder(page.limit.saturating_add(1));
    let tables = selection.tables;
    let ranges = ranges(&selection).into_iter().map(|condition| {
        format!("SELECT * FROM (SELECT {time} AS at, {id} AS id FROM {tables} WHERE {condition} ORDER BY 1 DESC, 2 DESC LIMIT {limit}) part")
    });
    let statement = format!("{} ORDER BY 1 DESC, 2 DESC LIMIT {limit}", ranges.collect::<Vec<_>>().join(" UNION ALL "));
    let rows = transaction.fetch(&statement, selection.params).await?;
    let places = decode(rows, |row| Ok(Cursor::of(row.get("at")?, row.get("id")?)))?;
    Ok(Page::cut(places, page.limit, |place| *place))
}

/// An index is in the list's order only within one status and service, so each pair is read as a range of its own.
fn ranges(selection: &Selection<'_>) -> Vec<String> {
    let (statuses, services) = (selection.statuses, selection.services.as_deref());
    let every_status = if statuses.is_empty() { Status::ALL } else { statuses };
    match services {
        _ if selection.tables != Selection::PLAIN => vec![selection.condition_for(statuses, services)],
        Some(services) if (1..=MOST_RANGES).contains(&(services.len() * every_status.len())) => {
            let pairs =
                services.chunks(1).flat_map(|service| every_status.chunks(1).map(move |status| (status, service)));
            pairs.map(|(status, service)| selection.condition_for(status, Some(service))).collect()
        }
        _ if statuses.is_empty() => vec![selection.condition_for(statuses, services)],
        _ => statuses.chunks(1).map(|status| selection.condition_for(status, services)).collect(),
    }
}

pub(super) async fn list(db: &Database, filter: &Filter, page: PageRequest, whole: bool) -> Result<Page<Instance>> {
    let mut transaction = db.begin(Mode::Scan).await?;
    let mut page = places(&mut transaction, filter, page).await?;
    if whole {
        shorten(&mut transaction, &mut page).await?;
    }
    let ids = || params().list("ids", page.items.iter().map(|place| place.instance()));
    let mut found: HashMap<InstanceId, Instance> =
        decode(transaction.fetch(INSTANCES, ids().set("whole", whole)).await?, |row| {
            Ok((
                row.get("id")?,
                Instance { state: row.maybe("state")?, result: row.maybe("result")?, ..rows::instance(row)? },
            ))
        })?;
    if whole {
        for row in transaction.fetch(REPLIES, ids()).await? {
            if let Some(instance) = found.get_mut(&row.get("instance_id")?) {
                instance.replies.push(Reply { message_id: row.get("message_id")?, reply: row.get("reply")? });
            }
        }
        for (id, post) in reading::export(&mut transaction, ids()).await? {
            found.entry(id).and_modify(|instance| instance.inbox.push(post));
        }
    }
    transaction.commit().await?;
    Ok(Page { items: page.items.iter().filter_map(|place| found.remove(&place.instance())).collect(), next: page.next })
}

/// Ends the page early if its states are large.
async fn shorten(transaction: &mut Transaction<'_>, page: &mut Page<Cursor>) -> Result<()> {
    let rows = transaction.fetch(SIZES, params().list("ids", page.items.iter().map(|place| place.instance()))).await?;
    let sizes: HashMap<InstanceId, u64> = decode(rows, |row| Ok((row.get("id")?, row.get("bytes")?)))?;
    let fitting =
        super::pages::fitting_count(page.items.iter().map(|place| sizes.get(&place.instance()).copied().unwrap_or(0)));
    if fitting < page.items.len() {
        page.items.truncate(fitting);
        page.next = page.items.last().copied();
    }
    Ok(())
}
