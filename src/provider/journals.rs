//! Reads an instance's journal on any store.

use super::query::Query;
use crate::model::{Cursor, Error, InstanceId, JournalEntry, Page, PageRequest, Result, StoredEntry};

const AT_ONCE: usize = 1000;

impl dyn Query + '_ {
    /// A page of an instance's journal, oldest first, or `not-found`.
    ///
    /// Inputs, states, results and stacks come only `with_data`. With `diff`, each entry says what it changed.
    pub async fn steps(
        &self,
        id: InstanceId,
        page: PageRequest,
        with_data: bool,
        diff: bool,
    ) -> Result<Page<JournalEntry>> {
        let Page { items, next } = self.journal(id, page, with_data).await?;
        let mut before = match items.first() {
            None if self.existing(&[id]).await?.is_empty() => return Err(Error::no_instance(id)),
            Some(first) if diff && first.number > 1 => self.entry(id, first.number - 1, with_data).await?,
            _ => None,
        };
        let show = |entry: StoredEntry| {
            let changes = before.take().map(|before| entry.instance.differences_from(&before.instance));
            before = diff.then(|| entry.clone());
            entry.show(with_data, changes)
        };
        Ok(Page { items: items.into_iter().map(show).collect(), next })
    }

    pub(super) async fn entry(&self, id: InstanceId, number: u64, with_data: bool) -> Result<Option<StoredEntry>> {
        let after = Some(Cursor { major: number.cast_signed() - 1, minor: 0 });
        Ok(self
            .journal(id, PageRequest { limit: 1, after }, with_data)
            .await?
            .items
            .pop()
            .filter(|it| it.number == number))
    }

    /// The whole journal, without data.
    pub(super) async fn outline(&self, id: InstanceId) -> Result<Vec<JournalEntry>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let Page { items, next } = self.journal(id, PageRequest { limit: AT_ONCE, after }, false).await?;
            all.extend(items.into_iter().map(|entry| entry.show(false, None)));
            after = next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }
}
