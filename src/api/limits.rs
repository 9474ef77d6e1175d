//! What one daemon's API takes on. Past each limit a client is refused at once, and the others are served.

use std::time::Duration;

use crate::model::limits::{NESTING, STATE_BYTES};

/// Open connections.
pub const CONNECTIONS: usize = 1024;
/// Requests that may wait: for a lock, for work, for a reply or for a result. Half the connections stay free for the saves that they wait for.
pub const WAITERS: usize = CONNECTIONS / 2;
/// A request's line and headers.
pub const HEADER_BYTES: usize = 64 << 10;
/// A request's body, not counting state and replies.
pub const FIELD_BYTES: usize = 1 << 20;
/// The whole body of a request that carries a state and a reply.
pub const BODY_BYTES: usize = 2 * STATE_BYTES + FIELD_BYTES;
/// All the large bodies, of requests and responses, that are in memory together.
pub const BUFFERED_BYTES: usize = 256 << 20;
/// A body up to this size is never refused for want of memory: the number of connections bounds those.
pub const SMALL_BYTES: usize = 64 << 10;
/// Levels of arrays and objects in a body. The deepest place for a value is in an import: `{"replies": [{"reply": …}]}`.
pub const BODY_NESTING: usize = NESTING + 3;
/// How long a client may take over a TLS handshake or its headers, stay idle, or pause in sending or reading.
pub const SILENCE: Duration = Duration::from_secs(10);
/// How long a whole body may take to arrive.
pub const BODY_TIME: Duration = Duration::from_secs(60);
/// The longest `lock_wait` or `wait` that a request may ask for.
pub const LOCK_WAIT: Duration = Duration::from_secs(600);
/// Items in a page.
pub const PAGE_ITEMS: usize = 1000;
/// Groups in a count.
pub const GROUPS: usize = 10_000;
/// Steps that one pull may ask for.
pub const PULLED_STEPS: usize = 1000;
