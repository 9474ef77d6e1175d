//! Reads and writes JSON bodies within the limits on size, nesting, time and memory.

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{FromRequest, Request, State},
    http::header,
    response::IntoResponse,
};
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use super::{
    Shared,
    limits::{BODY_BYTES, BODY_NESTING, BODY_TIME, BUFFERED_BYTES, FIELD_BYTES, SILENCE, SMALL_BYTES},
    refusal::{Answer, Limit, Refusal},
};
use crate::{
    model::{
        Code, Error, Fingerprint, NewInstance, Verbatim,
        limits::{self, IMPORT_BYTES, IMPORT_FIELD_BYTES},
    },
    suggest::unknown_field,
};

/// A request's JSON, whatever its `Content-Type` says.
pub(super) struct Sent<T>(pub(super) T, pub(super) Buffer);

/// A body in memory. A large one holds its share of [`BUFFERED_BYTES`] until it is dropped.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Buffer {
    async fn read(shared: &Shared, mut body: Body, most: usize) -> Answer<Self> {
        let (mut buffer, started) = (Self::default(), Instant::now());
        // Only an import is ever longer than `BODY_BYTES`, and it gets as much time again for each such length.
        let deadline = |read: usize| {
            let lengths = read.div_ceil(BODY_BYTES).max(1) as u32;
            (started + BODY_TIME * lengths).min(Instant::now() + SILENCE)
        };
        buffer.expect(shared, usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX), most)?;
        while let Some(frame) = timeout_at(deadline(buffer.bytes.len()), body.frame()).await.map_err(slow)? {
            let frame = frame.map_err(|error| {
                Limit::BrokenBody.refuse(Code::Invalid, format!("the body cannot be read: {error}"))
            })?;
            if let Some(data) = frame.data_ref() {
                buffer.expect(shared, buffer.bytes.len() + data.len(), most)?;
                buffer.bytes.extend_from_slice(data);
            }
        }
        Ok(buffer)
    }

    fn expect(&mut self, shared: &Shared, size: usize, most: usize) -> Answer<()> {
        if size > most {
            return Err(Limit::BodySize.refuse(Code::TooLarge, format!("the body is over {most} bytes")));
        }
        self.claim(shared, size)?;
        self.bytes.reserve(size.saturating_sub(self.bytes.len()));
        Ok(())
    }

    fn claim(&mut self, shared: &Shared, size: usize) -> Answer<()> {
        let held = self.share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if size <= SMALL_BYTES.max(held) {
            return Ok(());
        }
        let more = u32::try_from(size.min(BUFFERED_BYTES) - held).unwrap_or(u32::MAX);
        let more = shared.memory().clone().try_acquire_many_owned(more).map_err(|_| {
            let message = format!("the daemon holds its limit of {BUFFERED_BYTES} bytes of large bodies; try again");
            Limit::Memory.refuse(Code::Unavailable, message)
        })?;
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
        Ok(())
    }
}

fn slow(_: tokio::time::error::Elapsed) -> Refusal {
    let message = format!("the body paused for {SILENCE:?}, or took over {BODY_TIME:?}");
    Limit::SlowClient.refuse(Code::Invalid, message)
}

impl<T: DeserializeOwned> FromRequest<Shared> for Sent<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, shared: &Shared) -> Answer<Self> {
        let buffer = Buffer::read(shared, request.into_body(), BODY_BYTES).await?;
        Ok(Self(parse_item(&buffer.bytes)?, buffer))
    }
}

/// A request that is one JSON object, or an array of them.
pub(super) struct SentList {
    buffer: Buffer,
}

impl FromRequest<Shared> for SentList {
    type Rejection = Refusal;

    async fn from_request(request: Request, shared: &Shared) -> Answer<Self> {
        Ok(Self { buffer: Buffer::read(shared, request.into_body(), BODY_BYTES).await? })
    }
}

impl SentList {
    pub(super) fn is_array(&self) -> bool {
        without_mark(&self.buffer.bytes).trim_ascii_start().starts_with(b"[")
    }

    /// The text of each object, for [`parse_item`].
    pub(super) fn items(&self) -> Answer<Vec<&[u8]>> {
        #[derive(Deserialize)]
        struct Items<'a>(#[serde(borrow, deserialize_with = "limits::few_enough")] Vec<&'a RawValue>);

        if !self.is_array() {
            return Ok(vec![&self.buffer.bytes]);
        }
        let Items(items) = read(without_mark(&self.buffer.bytes))?;
        Ok(items.into_iter().map(|item| item.get().as_bytes()).collect())
    }
}

pub(super) fn parse_item<T: DeserializeOwned>(item: &[u8]) -> Answer<T> {
    parse(json_in(item)?, FIELD_BYTES)
}

/// An instance to import, which may be as large as any export.
pub(super) struct SentInstance {
    pub(super) instance: NewInstance,
    /// Set if it has no id.
    pub(super) fingerprint: Option<Fingerprint>,
    /// The body's share of the memory, which now stands for the instance.
    pub(super) _share: Option<OwnedSemaphorePermit>,
}

impl FromRequest<Shared> for SentInstance {
    type Rejection = Refusal;

    async fn from_request(request: Request, shared: &Shared) -> Answer<Self> {
        let Buffer { bytes, share } = Buffer::read(shared, request.into_body(), IMPORT_BYTES).await?;
        let json = json_in(&bytes)?;
        let instance: NewInstance = parse(json, IMPORT_FIELD_BYTES)?;
        let fingerprint = instance.id.is_none().then(|| Fingerprint::of(&String::from_utf8_lossy(json.trim_ascii())));
        Ok(Self { instance, fingerprint, _share: share })
    }
}

/// Puts the dashboard's forms under the same deadlines. Anybody may send one, so it gets no share of the memory.
pub(super) async fn small_and_prompt(State(shared): State<Shared>, request: Request) -> Answer<Request> {
    let (parts, body) = request.into_parts();
    Ok(Request::from_parts(parts, Buffer::read(&shared, body, SMALL_BYTES).await?.bytes.into()))
}

/// A response that may be large. It counts against the memory limit until the client has read it.
pub(super) fn reply(shared: &Shared, value: &impl Serialize) -> Answer {
    let bytes = serde_json::to_vec(value).map_err(|error| Error::new(Code::Internal, error.to_string()))?;
    let mut buffer = Buffer { bytes, share: None };
    buffer.claim(shared, buffer.bytes.len())?;
    Ok(([(header::CONTENT_TYPE, "application/json")], Bytes::from_owner(buffer)).into_response())
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

fn json_in(bytes: &[u8]) -> Answer<&[u8]> {
    let json = without_mark(bytes);
    // serde would also fill a struct from an array.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("the body must be a JSON object, in UTF-8").into());
    }
    limits::check_nesting("the body", json, BODY_NESTING)
        .map_err(|error| Limit::Nesting.refuse(error.code, error.message))?;
    Ok(json)
}

fn parse<T: DeserializeOwned>(json: &[u8], field_bytes: usize) -> Answer<T> {
    if json.len() > field_bytes && json.len() - read::<Verbatim>(json)?.len() > field_bytes {
        let message = format!("apart from state and replies, the body is over {field_bytes} bytes");
        return Err(Limit::BodySize.refuse(Code::TooLarge, message));
    }
    Ok(read(json)?)
}

fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the place costs time, so only a body that has failed is read that way.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let message = tracked.err().map_or_else(|| error.to_string(), |error| error.to_string());
        let hint = unknown_field(&error.to_string()).map(|(_, hint)| hint).unwrap_or_default();
        Error::invalid(format!("the body is not valid: {}{hint}", limits::storable(&message, 1000)))
    })
}
