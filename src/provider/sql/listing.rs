//! Pages of instances, newest first, at a cost that does not grow with the table.

use std::collections::HashMap;

use uuid::Uuid;

use super::{
    columns::{self, any_time, instance_columns},
    db::{Database, Mode, Transaction, arguments, decode},
    filter::Selection,
};
use crate::model::{Cursor, Filter, Instance, InstanceId, Page, PageRequest, Reply, Result, Status};

/// The most index ranges that one query merges.
const MOST_RANGES: usize = 64;
/// A page of an export ends once it holds this much state.
const EXPORT_BYTES: u64 = 8 << 20;

pub(super) fn instance_at(cursor: &Cursor) -> InstanceId {
    InstanceId(Uuid::from_u128(cursor.minor))
}

/// The places of the matching instances in the order of the list.
pub(super) async fn places(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    page: PageRequest,
) -> Result<Page<Cursor>> {
    let mut selection = Selection::of(transaction, filter).await?;
    let (time, id) = selection.order;
    selection.tests.push(any_time(time));
    if let Some(after) = page.after {
        let (after_time, after_id) =
            (selection.arguments.placeholder(after.major), selection.arguments.placeholder(instance_at(&after)));
        selection.tests.push(format!("({time}, {id}) < ({after_time}, {after_id})"));
    }
    let limit = selection.arguments.placeholder(page.limit.saturating_add(1));
    let tables = selection.tables;
    let ranges = ranges(&selection).into_iter().map(|condition| {
        format!("SELECT * FROM (SELECT {time} AS at, {id} AS id FROM {tables} WHERE {condition} ORDER BY 1 DESC, 2 DESC LIMIT {limit}) part")
    });
    let statement = format!("{} ORDER BY 1 DESC, 2 DESC LIMIT {limit}", ranges.collect::<Vec<_>>().join(" UNION ALL "));
    let rows = transaction.fetch(&statement, selection.arguments).await?;
    let places = decode(rows, |row| Ok(Cursor { major: row.take()?, minor: row.take::<Uuid>()?.as_u128() }))?;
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
    let ids = || arguments().ids(page.items.iter().map(instance_at));
    let statement = concat!(
        "SELECT ",
        instance_columns!(),
        ", CASE WHEN $1 = 1 THEN state END FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch))"
    );
    let mut found: HashMap<InstanceId, Instance> =
        decode(transaction.fetch(statement, ids().bind(whole)).await?, |row| {
            let instance = columns::instance(row)?;
            Ok((instance.id, Instance { state: row.take()?, ..instance }))
        })?;
    if whole {
        let statement = "SELECT instance_id, message_id, reply FROM replies WHERE instance_id = ANY (ARRAY(SELECT id FROM batch)) ORDER BY ordinal";
        for mut row in transaction.fetch(statement, ids()).await? {
            if let Some(instance) = found.get_mut(&row.take()?) {
                instance.replies.push(Reply { message_id: row.take()?, reply: row.take()? });
            }
        }
    }
    transaction.commit().await?;
    Ok(Page {
        items: page.items.iter().filter_map(|place| found.remove(&instance_at(place))).collect(),
        next: page.next,
    })
}

/// Ends the page after the instance with which it reaches [`EXPORT_BYTES`].
async fn shorten(transaction: &mut Transaction<'_>, page: &mut Page<Cursor>) -> Result<()> {
    let statement = "SELECT id, octet_length(state) + CASE WHEN reply_count = 0 THEN 0 ELSE
                            (SELECT coalesce(sum(octet_length(reply)), 0) FROM replies WHERE instance_id = instances.id) END
                     FROM instances WHERE id = ANY (ARRAY(SELECT id FROM batch))";
    let rows = transaction.fetch(statement, arguments().ids(page.items.iter().map(instance_at))).await?;
    let sizes: HashMap<InstanceId, u64> = decode(rows, |row| Ok((row.take()?, row.take()?)))?;
    let mut bytes = 0;
    let last = page.items.iter().position(|place| {
        bytes += sizes.get(&instance_at(place)).copied().unwrap_or(0);
        bytes >= EXPORT_BYTES
    });
    if let Some(last) = last.filter(|last| last + 1 < page.items.len()) {
        page.items.truncate(last + 1);
        page.next = page.items.last().copied();
    }
    Ok(())
}
