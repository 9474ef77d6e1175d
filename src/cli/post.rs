//! `post`: one message, or JSON Lines.

use std::{io, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::{
    exit::exit_status,
    input::{Line, Lines},
    output::{complain, note, text::tally},
    session::Session,
};
use crate::{
    model::{self, Awaited, Code, Error, Json, Post, Span, VirtualPath, When, limits},
    suggest::unknown_field,
};

const POSTS_AT_ONCE: usize = 1000;
const BYTES_AT_ONCE: usize = 4 << 20;
/// Without a limit, `--wait` lasts until the user gives up.
pub(super) const NO_LIMIT: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Args)]
pub(super) struct PostArgs {
    /// The workflow, or - to read JSON Lines in the API's shape from standard input
    workflow: String,
    /// A key of the instance
    #[arg(requires = "message")]
    key: Option<String>,
    /// The message
    #[arg(value_name = "JSON", allow_negative_numbers = true, value_parser = parse_message)]
    message: Option<Json>,
    /// Create the instance if it does not exist
    #[arg(long, requires = "key")]
    start: bool,
    /// An id, so that posting it again has no effect
    #[arg(long, requires = "key")]
    id: Option<String>,
    /// Not before this time, or this long from now
    #[arg(long, value_name = "WHEN", requires = "key")]
    at: Option<When>,
    /// How long it waits for an instance that does not exist [default: 1d]
    #[arg(long, value_name = "DURATION", requires = "key")]
    expires_after: Option<Span>,
    /// The site, if several have the workflow
    #[arg(long, requires = "key")]
    site: Option<String>,
    /// The path of a new instance, if the site has the workflow at several
    #[arg(long, requires = "key")]
    path: Option<VirtualPath>,
    /// Wait until it has been handled, and print the reply
    #[arg(long, requires = "key")]
    wait: bool,
    /// Stop waiting after this long
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
}

pub(super) fn parse_message(text: &str) -> model::Result<Json> {
    Json::from_text(text.trim())
        .map_err(|error| Error::invalid(format!("{error}; a string needs its quotes, as in '\"pay\"'")))
}

pub(super) async fn run(args: PostArgs, session: &Session) -> Result<ExitCode> {
    let PostArgs { workflow, key, message, start, id, at, expires_after, site, path, wait, timeout } = args;
    let (key, message) = match (workflow.as_str(), key, message) {
        ("-", None, _) => return from_lines(session).await,
        (_, Some(key), Some(message)) => (key, message),
        _ => return Err(Error::invalid("give WORKFLOW KEY JSON, or - to read JSON Lines").into()),
    };
    let wait = wait.then(|| timeout.unwrap_or(Span(NO_LIMIT)));
    let post = Post {
        start,
        id,
        at,
        expires_after,
        site,
        path,
        wait,
        traceparent: session.traceparent,
        ..Post::to_key(&workflow, key, message)
    };
    let (number, awaited) = session.providers.posts.call(&post).await?;
    let (out, is_done) = (&session.out, wait.is_none() || matches!(awaited, Awaited::Reply(_)));
    match awaited {
        Awaited::Reply(reply) if out.json => out.object(&Awaited::Reply(reply))?,
        Awaited::Reply(reply) => out.object(&reply)?,
        Awaited::Dead(it) => complain(format_args!("message {number} is a dead letter: {}: {}", it.code, it.message)),
        Awaited::Faulted(it) => {
            complain(format_args!("message {number} faulted its instance: {}: {}", it.code, it.message))
        }
        Awaited::Pending if wait.is_some() => {
            complain(format_args!("message {number} got no reply in time; `wfms inbox` says whether it still waits"))
        }
        Awaited::Pending => {
            route(session).await;
            out.result(&json!({"posted": number}), || {
                note(format_args!("Posted as message {number}."));
                Ok(())
            })?;
        }
    }
    Ok(exit_status(is_done))
}

/// So that the instances exist when this command ends, even if no daemon runs. Whatever is left is a daemon's to do.
async fn route(session: &Session) {
    for _ in 0..4 {
        if session.providers.inbox.route().await != Ok(Some(Duration::ZERO)) {
            break;
        }
    }
}

#[derive(Default)]
struct Batch {
    lines: Vec<u64>,
    posts: Vec<Post>,
    bytes: usize,
    posted: u64,
    refused: u64,
}

async fn from_lines(session: &Session) -> Result<ExitCode> {
    let (mut lines, mut batch) = (Lines::new(io::stdin()), Batch::default());
    while let Some(line) = lines.read().context("cannot read standard input")? {
        match parse(&line) {
            Ok(post) => {
                batch.bytes += line.bytes.len();
                batch.lines.push(line.number);
                batch.posts.push(Post { traceparent: post.traceparent.or(session.traceparent), ..post });
            }
            Err(error) => batch.refuse(line.number, &error),
        }
        // A producer that pauses must not have its last lines held back.
        if batch.posts.len() == POSTS_AT_ONCE || batch.bytes >= BYTES_AT_ONCE || !lines.has_more_at_hand() {
            batch.flush(session).await?;
        }
    }
    batch.flush(session).await?;
    let Batch { posted, refused, .. } = batch;
    session.out.result(&json!({"posted": posted, "refused": refused}), || {
        session.out.line(tally(&[(posted, "posted"), (refused, "refused")]))
    })?;
    Ok(exit_status(refused == 0))
}

fn parse(line: &Line<'_>) -> model::Result<Post> {
    let text = line.text()?;
    limits::check_size("the line", text.len(), 2 * limits::MESSAGE_BYTES)?;
    if !text.starts_with('{') {
        return Err(Error::invalid("it is not a JSON object; each line must be one message"));
    }
    let post: Post = serde_json::from_str(text).map_err(|error| {
        let hint = unknown_field(&error.to_string()).map(|(_, hint)| hint).unwrap_or_default();
        let cause = limits::storable(&error.to_string(), 1000).replace(" at line 1 column ", " at column ");
        Error::invalid(format!("{cause}{hint}"))
    })?;
    post.wait.map_or(Ok(post), |_| Err(Error::invalid("wait goes only with a single message")))
}

impl Batch {
    fn refuse(&mut self, line: u64, error: &Error) {
        self.refused += 1;
        complain(format_args!("line {line}: {error}"));
    }

    /// A part that is refused is halved until the lines at fault stand alone. The order is kept.
    async fn flush(&mut self, session: &Session) -> Result<()> {
        let (lines, posts) = (std::mem::take(&mut self.lines), std::mem::take(&mut self.posts));
        let mut parts = Vec::from_iter((!posts.is_empty()).then_some(0..posts.len()));
        self.bytes = 0;
        while let Some(part) = parts.pop() {
            match session.providers.posts.post(&posts[part.clone()]).await {
                Ok(numbers) => self.posted += numbers.len() as u64,
                Err(error) if !matches!(error.code, Code::Invalid | Code::TooLarge | Code::NotFound) => {
                    let (first, last) = (lines[part.start], lines[part.end - 1]);
                    return Err(error)
                        .context(format!("lines {first} to {last} may or may not be posted, and later ones are not"));
                }
                Err(error) if part.len() == 1 => self.refuse(lines[part.start], &error),
                Err(_) => {
                    let middle = part.start + part.len() / 2;
                    parts.extend([middle..part.end, part.start..middle]);
                }
            }
        }
        route(session).await;
        Ok(())
    }
}
