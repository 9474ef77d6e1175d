//! Posted messages as rows: how they are read from the schema's views, and how new ones are written.

use serde::Serialize;

use super::db::{Row, Sql, Transaction, Value, json, params};
use crate::model::{Destination, Fate, Found, Incoming, NewPost, PostId, PostState, Posted, Result, When, site_key};

const ADD: Sql = Sql {
    postgres: "SELECT count(*) FROM add_posts(:posts)",
    sqlite: "INSERT INTO new_posts SELECT value, :now FROM jsonb_each(:posts)",
};
/// One statement has to finish within the deadline of a call.
const ADDED_AT_ONCE: usize = 5000;

/// Reads a row of `posts`.
pub(super) fn posted(row: &Row) -> Result<Posted> {
    Ok(Posted {
        id: row.get("id")?,
        to: Destination {
            instance: row.maybe("instance_id")?,
            site: row.maybe("site")?,
            path: row.maybe("path")?,
            workflow: row.maybe("workflow")?,
            key: row.maybe("key")?,
        },
        kind: row.get("kind")?,
        state: row.get("stage")?,
        message_id: row.maybe("message_id")?,
        posted_at: row.get("posted_at")?,
        at: row.get("ready_at")?,
        expires_at: row.get("expires_at")?,
        failure: row.json("failure")?,
        instance_status: row.maybe("instance_status")?,
        parent: row.maybe("parent_id")?.zip(row.maybe("on_parent_end")?),
        awaited: row.get("awaited")?,
        traceparent: row.maybe("traceparent")?,
        message: None,
    })
}

/// Reads the columns of `first_posts`, which may be null.
pub(super) fn first(row: &Row) -> Result<Option<Found>> {
    let Some(id) = row.maybe::<PostId>("post_id")? else { return Ok(None) };
    let post = Incoming {
        id,
        kind: row.get("post_kind")?,
        message_id: row.maybe("post_message_id")?,
        awaited: row.get("awaited")?,
        at: row.get("ready_at")?,
        traceparent: row.maybe("post_trace")?,
    };
    Ok(Some(Found { command: None, post: Some((post, row.get("message")?)), reply: row.maybe("post_reply")? }))
}

/// Posts as the JSON array that the schema inserts.
pub(super) fn array<'a>(posts: impl IntoIterator<Item = &'a NewPost>) -> String {
    let fields = |post: &'a NewPost| {
        let (Destination { instance, site, path, workflow, key }, (parent, on_parent_end)) =
            (&post.to, post.parent.unzip());
        let (at, delay) = match post.at {
            When::At(time) => (Some(time), None),
            When::After(delay) => (None, Some(delay)),
        };
        Fields([
            ("instance_id", (*instance).into()),
            ("site", site.as_ref().into()),
            ("site_key", site.as_deref().map(site_key).into()),
            ("path", path.as_ref().map(|path| path.as_str()).into()),
            ("workflow", workflow.as_ref().into()),
            ("key", key.as_ref().into()),
            ("kind", post.kind.into()),
            ("message_id", post.message_id.as_ref().into()),
            ("parent_id", parent.into()),
            ("on_parent_end", on_parent_end.into()),
            ("awaited", post.awaited.into()),
            ("failure", post.dead.as_ref().map(json).into()),
            ("at", at.into()),
            ("delay", delay.into()),
            ("patience", post.expires_after.into()),
            ("traceparent", post.traceparent.into()),
            ("message", (&post.message).into()),
        ])
    };
    json(&posts.into_iter().map(fields).collect::<Vec<_>>())
}

/// What a save changes in the row of the message that it handles. `None` deletes the row.
pub(super) fn change((post, fate): &(Incoming, Fate)) -> Option<String> {
    let state = fate.state(post.awaited)?;
    Some(json(&Fields([
        ("stage", state.into()),
        ("failure", fate.failure().map(json).into()),
        ("reply", fate.reply().into()),
        ("kept_for", (state == PostState::Answered).then_some(Fate::ANSWER_KEPT).into()),
    ])))
}

/// Inserts posts that no limit applies to.
pub(super) async fn add(transaction: &mut Transaction<'_>, posts: &[NewPost]) -> Result<()> {
    for posts in super::replies::in_parts(posts, ADDED_AT_ONCE, |post| post.message.text().len()) {
        transaction.fetch(ADD, params().set("posts", array(posts))).await?;
    }
    Ok(())
}

/// An object without its nulls.
struct Fields<'a, const N: usize>([(&'static str, Value<'a>); N]);

impl<const N: usize> Serialize for Fields<'_, N> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, value)))
    }
}
