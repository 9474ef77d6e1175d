//! Reads.

use std::{cmp::Reverse, collections::BTreeMap, time::Instant};

use wfms::{
    model::*,
    provider::{Query, Record, Records, Which, Workload, async_trait, protocol::*},
};

use crate::{
    control::of_service,
    data::{Data, Entry, StoredRecord},
    file::JsonStore,
    filter::{is_retrying, matches, overdue_since, values},
    inbox::unhandled,
    store::as_held,
};

/// A page of whole instances ends once it holds this much state.
const EXPORT_BYTES: usize = 8 << 20;

#[async_trait]
impl Query for JsonStore {
    async fn now(&self) -> Result<Timestamp> {
        self.transaction(|data| Ok(data.now)).await
    }

    async fn instances(&self, filter: &Filter, page: PageRequest, whole: bool) -> Result<Page<Instance>> {
        self.transaction(|data| {
            let matching = data.instances.values().filter(|entry| matches(data, entry, filter));
            let shown = matching.map(|entry| if whole { exported(data, entry) } else { entry.summary() });
            let (mut page, mut bytes) = (newest_first(shown, page, Instance::cursor), 0);
            let last = page.items.iter().position(|instance| {
                bytes += instance.state.as_ref().map_or(0, |state| state.text().len());
                bytes >= EXPORT_BYTES
            });
            if let Some(last) = last {
                page.items.truncate(last + 1);
                page.next = Some(page.items[last].cursor());
            }
            Ok(page)
        })
        .await
    }

    async fn count(&self, filter: &Filter, by: &[Field], limit: Option<usize>) -> Result<Vec<Group>> {
        self.transaction(|data| {
            let mut counts = BTreeMap::<Vec<String>, u64>::from_iter(by.is_empty().then_some((Vec::new(), 0)));
            for Entry { instance, .. } in data.instances.values().filter(|entry| matches(data, entry, filter)) {
                let groups = by.iter().fold(vec![Vec::new()], |groups: Vec<Vec<String>>, field| {
                    let longer =
                        |value: String| groups.iter().map(move |group| [group.clone(), vec![value.clone()]].concat());
                    values(instance, field).into_iter().flat_map(longer).collect()
                });
                groups.into_iter().for_each(|group| *counts.entry(group).or_default() += 1);
            }
            let mut counts = Vec::from_iter(counts);
            counts.sort_by_key(|(_, count)| Reverse(*count));
            let group = |(texts, count): (Vec<String>, u64)| {
                let values = by.iter().zip(texts).map(|(field, text)| Ok((field.clone(), Property::from_json(&text)?)));
                Ok(Group { values: values.collect::<Result<_>>()?, count })
            };
            counts.into_iter().take(limit.filter(|_| !by.is_empty()).unwrap_or(usize::MAX)).map(group).collect()
        })
        .await
    }

    async fn get(&self, id: InstanceId, with_state: bool) -> Result<Detail> {
        self.transaction(|data| {
            let (now, entry) = (data.now, data.instances.get(&id).ok_or_else(|| Error::no_instance(id))?);
            let lock = entry.lock.as_ref().and_then(|lock| {
                let owner = data.owners.get(&lock.owner)?;
                let (machine, expires_at) = (owner.machine.clone(), owner.expires_at);
                Some(LockInfo { owner: lock.owner, machine, since: lock.taken_at, expires_at, live: expires_at > now })
            });
            let wake = |(due_at, next_at)| WakeInfo {
                due_at,
                next_at,
                attempts: entry.wakes,
                failure: entry.wake_failure.clone(),
            };
            Ok(Detail {
                instance: Instance {
                    state: entry.instance.state.clone().filter(|_| with_state),
                    result: entry.instance.result.clone(),
                    ..entry.summary()
                },
                lock,
                command: entry.command(now),
                error: entry.error.clone().map(|(error, _)| error),
                wake: entry.due_at().zip(entry.wake_at).map(wake),
                waiting_messages: entry.line.len() as u64,
                running_children: data
                    .instances
                    .values()
                    .filter(|it| it.instance.parent == Some(id) && !it.instance.status.is_finished())
                    .count() as u64,
                retries: entry.progress.retrying.worst().map_or(0, |(count, _)| count),
                pulled: data.pulling(&entry.instance.service()).contains(&true),
                now,
            })
        })
        .await
    }

    async fn queue(&self, page: PageRequest) -> Result<Page<Command>> {
        self.transaction(|data| {
            let cursor = |command: &Command| Cursor { major: command.id.0, minor: 0 };
            let mut commands: Vec<_> = data.instances.values().filter_map(|entry| entry.command(data.now)).collect();
            commands.retain(|command| Some(cursor(command)) > page.after);
            commands.sort_by_key(cursor);
            Ok(Page::cut(commands, page.limit, cursor))
        })
        .await
    }

    async fn errors(&self, page: PageRequest) -> Result<Page<ErrorEntry>> {
        self.transaction(|data| {
            let errors = data.instances.values().filter_map(|entry| Some(entry.error.clone()?.0));
            Ok(newest_first(errors, page, |error| Cursor::of(error.last_attempt_at, error.instance)))
        })
        .await
    }

    async fn history(&self, instance: Option<InstanceId>, page: PageRequest) -> Result<Page<HistoryEntry>> {
        self.transaction(|data| {
            let entries = data.history.iter().filter(|entry| instance.is_none_or(|id| id == entry.instance)).cloned();
            Ok(newest_first(entries, page, HistoryEntry::cursor))
        })
        .await
    }

    async fn audit(&self, filter: &AuditFilter, page: PageRequest) -> Result<Page<AuditEntry>> {
        self.transaction(|data| {
            let acts = data.acts.iter().zip(0..).map(|(act, serial)| AuditEntry { serial, ..act.clone() });
            let passing = data.history.iter().cloned().map(AuditEntry::from).chain(acts).filter_map(|entry| {
                let keys_of = |id| data.instances.get(&id).map(|it| &it.instance.keys).or(data.former_keys.get(&id));
                let keys = entry.instance.and_then(keys_of).cloned().unwrap_or_default();
                let texts =
                    [(&filter.actor, &entry.actor), (&filter.action, &entry.action), (&filter.outcome, &entry.outcome)];
                let passes = texts.into_iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == own))
                    && filter.key.iter().all(|key| keys.contains(key))
                    && filter.instance.is_none_or(|id| entry.instance == Some(id))
                    && filter.bulk.is_none_or(|id| entry.bulk == Some(id))
                    && filter.since.is_none_or(|since| entry.at >= since)
                    && filter.until.is_none_or(|until| entry.at < until);
                passes.then(|| AuditEntry { key: keys.into_iter().min(), ..entry })
            });
            Ok(newest_first(passing, page, AuditEntry::cursor))
        })
        .await
    }

    async fn journal(&self, id: InstanceId, page: PageRequest, with_data: bool) -> Result<Page<StoredEntry>> {
        self.transaction(|data| {
            let all = data.instances.get(&id).into_iter().flat_map(|entry| &entry.journal.entries);
            let mut entries: Vec<_> = all.filter(|entry| Some(entry.cursor()) > page.after).cloned().collect();
            for entry in entries.iter_mut().filter(|_| !with_data) {
                (entry.input, entry.instance.state, entry.instance.result) = (None, None, None);
            }
            Ok(Page::cut(entries, page.limit, StoredEntry::cursor))
        })
        .await
    }

    async fn snapshots(&self, ids: &[InstanceId]) -> Result<Vec<Option<Snapshot>>> {
        let asked = Instant::now();
        self.transaction(|data| {
            let snapshot = |entry: &Entry| Snapshot {
                held: Held {
                    instance: Instance { replies: Vec::new(), ..entry.instance.clone() },
                    ..as_held(entry, Clock::new(data.now, asked))
                },
                is_locked: entry.lock.is_some(),
                last_entry: entry.journal.entries.back().map(|last| (last.number, last.instance.state.is_some())),
            };
            Ok(ids.iter().map(|id| data.instances.get(id).map(snapshot)).collect())
        })
        .await
    }

    async fn workload(&self) -> Result<Workload> {
        self.transaction(|data| {
            let hosts = data.owners.iter().map(|(&id, owner)| HostInfo {
                id,
                machine: owner.machine.clone(),
                started_at: owner.started_at,
                expires_at: owner.expires_at,
                live: owner.expires_at > data.now,
                pulls: owner.serves.clone().filter(|_| owner.pulls),
                locks: data.instances.values().filter(|entry| entry.lock.iter().any(|lock| lock.owner == id)).count()
                    as u64,
            });
            Ok(Workload {
                now: data.now,
                hosts: hosts.filter(|host| host.live || host.locks > 0).collect(),
                services: data.services.iter().filter_map(|service| load(data, service)).collect(),
                errors: data.instances.values().filter(|entry| entry.error.is_some()).count() as u64,
                inbox: inbox_load(data),
                takeovers: data.takeovers,
            })
        })
        .await
    }

    async fn records(&self, kind: &str, which: Which<'_>) -> Result<Records> {
        self.transaction(|data| {
            let is_wanted = |(name, record): &(&String, &StoredRecord)| match which {
                _ if record.expires_at.is_some_and(|end| end <= data.now) => false,
                Which::Named(wanted) => *name == wanted,
                Which::Page { below, .. } => below.is_none_or(|below| name.as_str() < below),
                Which::Scheduled(_) => record.due_at.is_some(),
            };
            let record = |(name, stored): (&String, &StoredRecord)| {
                let StoredRecord { version, created_at, updated_at, due_at, .. } = *stored;
                Record { name: name.clone(), value: stored.value.clone(), version, created_at, updated_at, due_at }
            };
            let limit = if let Which::Page { limit, .. } = which { limit } else { usize::MAX };
            let all = data.records.get(kind).into_iter().flatten().rev();
            let mut items: Vec<_> = all.filter(is_wanted).take(limit).map(record).collect();
            if let Which::Scheduled(limit) = which {
                items.sort_by_key(|record| record.due_at);
                items.truncate(limit);
                items.sort_by(|a, b| b.name.cmp(&a.name));
            }
            Ok(Records { now: data.now, items })
        })
        .await
    }
}

fn newest_first<T>(items: impl Iterator<Item = T>, page: PageRequest, cursor: impl Fn(&T) -> Cursor) -> Page<T> {
    let mut items: Vec<_> = items.filter(|item| page.after.is_none_or(|after| cursor(item) < after)).collect();
    items.sort_by_key(|item| Reverse(cursor(item)));
    Page::cut(items, page.limit, cursor)
}

/// `None` for a service with neither a command nor an unfinished instance.
fn load(data: &Data, service: &Service) -> Option<ServiceLoad> {
    of_service(data, service).find(|entry| entry.queued.is_some() || !entry.instance.status.is_finished())?;
    let commands: Vec<_> = of_service(data, service).filter_map(|entry| entry.command(data.now)).collect();
    let overdue: Vec<_> = of_service(data, service).filter_map(|entry| overdue_since(data, entry)).collect();
    let count = |state| commands.iter().filter(|command| command.state == state).count() as u64;
    Some(ServiceLoad {
        service: service.clone(),
        queued: count(CommandState::Queued),
        locked: count(CommandState::Locked),
        pending: count(CommandState::Pending),
        oldest_queued_at: commands.iter().map(|command| command.queued_at).min(),
        overdue: overdue.len() as u64,
        faulted: of_service(data, service).filter(|entry| entry.instance.status == Status::Faulted).count() as u64,
        retrying: of_service(data, service).filter(|entry| is_retrying(entry)).count() as u64,
        oldest_due_at: overdue.into_iter().min(),
    })
}

fn exported(data: &Data, entry: &Entry) -> Instance {
    let mut posts: Vec<_> =
        unhandled(data, Some(entry.instance.id)).filter(|posted| posted.kind != PostKind::Spawn).collect();
    posts.sort_by_key(|posted| Some(posted.id) != entry.pinned);
    Instance { inbox: posts.into_iter().map(Into::into).collect(), ..entry.instance.clone() }
}

fn inbox_load(data: &Data) -> InboxLoad {
    let mut load = InboxLoad::default();
    for posted in unhandled(data, None) {
        match posted.state {
            PostState::Dead => load.dead += 1,
            PostState::Delayed => load.delayed += 1,
            _ => load.waiting += 1,
        }
        let may_run = posted.state.is_in_line() && posted.instance_status.is_some_and(Status::is_running);
        if may_run || posted.state == PostState::Accepted {
            load.oldest_at = load.oldest_at.into_iter().chain([posted.at.max(posted.posted_at)]).min();
        }
    }
    load
}
