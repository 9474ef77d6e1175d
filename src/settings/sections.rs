//! The plain sections of the settings: their keys, defaults and limits.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};

use super::UnknownChoice;
use super::reader::Reader;
use super::values::{address, boolean, choice, duration, log_level, number, size};
use crate::model::{JournalLimits, limits::STATE_BYTES};

const DAY: Duration = Duration::from_hours(24);
/// A hundred years of 365.25 days, as durations are written.
const CENTURY: Duration = Duration::from_hours(24 * 36_525);
const ABOVE_ZERO: RangeInclusive<Duration> = Duration::from_millis(1)..=DAY;
const ZERO_OR_MORE: RangeInclusive<Duration> = Duration::ZERO..=DAY;

/// `[dispatch]`: how a daemon claims and delivers commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DispatchSettings {
    /// The most commands taken in one claim.
    pub batch_size: usize,
    /// The most calls in flight to one service.
    pub concurrency: usize,
    /// How often the store is checked when no notification arrives.
    pub poll_interval: Duration,
    /// How long a claim keeps a command from other daemons.
    pub lock_timeout: Duration,
    /// How long a host has to answer. It is below `lock_timeout`.
    pub request_timeout: Duration,
    /// How often a command is tried before it fails.
    pub max_attempts: u32,
    /// The wait after the first failed attempt. Each later wait is four times the one before.
    pub retry_delay: Duration,
}

impl Default for DispatchSettings {
    fn default() -> Self {
        Self {
            batch_size: 10,
            concurrency: 64,
            poll_interval: Duration::from_secs(1),
            lock_timeout: Duration::from_secs(65),
            request_timeout: Duration::from_secs(60),
            max_attempts: 5,
            retry_delay: Duration::from_secs(1),
        }
    }
}

impl DispatchSettings {
    pub(super) fn read(reader: &mut Reader) -> Self {
        const LOCK_TIMEOUT: &str = "dispatch.lock_timeout";
        const REQUEST_TIMEOUT: &str = "dispatch.request_timeout";
        let default = Self::default();
        let read = Self {
            batch_size: reader.get("dispatch.batch_size", number(1..=10_000)).unwrap_or(default.batch_size),
            concurrency: reader.get("dispatch.concurrency", number(1..=10_000)).unwrap_or(default.concurrency),
            poll_interval: reader.get("dispatch.poll_interval", duration(ABOVE_ZERO)).unwrap_or(default.poll_interval),
            lock_timeout: reader.get(LOCK_TIMEOUT, duration(ABOVE_ZERO)).unwrap_or(default.lock_timeout),
            request_timeout: reader.get(REQUEST_TIMEOUT, duration(ABOVE_ZERO)).unwrap_or(default.request_timeout),
            max_attempts: reader.get("dispatch.max_attempts", number(1..=1_000)).unwrap_or(default.max_attempts),
            retry_delay: reader.get("dispatch.retry_delay", duration(ABOVE_ZERO)).unwrap_or(default.retry_delay),
        };
        if read.request_timeout >= read.lock_timeout {
            let (request, lock) = (format_duration(read.request_timeout), format_duration(read.lock_timeout));
            reader.refuse_together(
                &[REQUEST_TIMEOUT, LOCK_TIMEOUT],
                format!(
                    "request_timeout ({request}) must be below lock_timeout ({lock}), or a call outlasts its claim"
                ),
            );
        }
        read
    }
}

/// `[shutdown]`: how a process stops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShutdownSettings {
    /// How long work in flight may take to finish before it is given back.
    pub timeout: Duration,
}

impl Default for ShutdownSettings {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30) }
    }
}

impl ShutdownSettings {
    pub(super) fn read(reader: &mut Reader) -> Self {
        Self { timeout: reader.get("shutdown.timeout", duration(ZERO_OR_MORE)).unwrap_or(Self::default().timeout) }
    }
}

/// `[api]`: where a daemon serves its HTTP API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiSettings {
    /// The address to listen on.
    pub listen: SocketAddr,
    /// The certificate chain for TLS, in PEM. It is set exactly when `key_file` is.
    pub cert_file: Option<PathBuf>,
    /// The certificate's private key, in PEM.
    pub key_file: Option<PathBuf>,
    /// Allows listening beyond loopback without TLS.
    pub plain_http: bool,
}

impl Default for ApiSettings {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 7420).into(), cert_file: None, key_file: None, plain_http: false }
    }
}

impl ApiSettings {
    /// Whether the API may listen there: beyond loopback it needs TLS or `plain_http`.
    pub fn allows(&self, address: SocketAddr) -> bool {
        address.ip().to_canonical().is_loopback() || self.cert_file.is_some() || self.plain_http
    }

    pub(super) fn read(reader: &mut Reader) -> Self {
        const LISTEN: &str = "api.listen";
        const CERT_FILE: &str = "api.cert_file";
        const KEY_FILE: &str = "api.key_file";
        const PLAIN_HTTP: &str = "api.plain_http";
        let default = Self::default();
        let read = Self {
            listen: reader.get(LISTEN, address).unwrap_or(default.listen),
            cert_file: reader.get_path(CERT_FILE),
            key_file: reader.get_path(KEY_FILE),
            plain_http: reader.get(PLAIN_HTTP, boolean).unwrap_or(default.plain_http),
        };
        match (reader.is_given(CERT_FILE), reader.is_given(KEY_FILE)) {
            (true, false) => reader.refuse(CERT_FILE, "needs api.key_file too"),
            (false, true) => reader.refuse(KEY_FILE, "needs api.cert_file too"),
            (false, false) if !read.allows(read.listen) => reader.refuse_together(
                &[LISTEN, PLAIN_HTTP],
                format!(
                    "listening on {}, beyond loopback, needs cert_file and key_file, or plain_http = true",
                    read.listen
                ),
            ),
            _ => {}
        }
        read
    }
}

/// `[host]`: how hosts hold and wait for locks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostSettings {
    /// What a host does when another holds the instance.
    pub on_locked: OnLocked,
    /// How long a host keeps trying for a lock, if `on_locked` retries.
    pub lock_wait: Duration,
    /// How long a host's locks outlive its last sign of life.
    pub lease: Duration,
    /// How long an idle instance stays locked in memory.
    pub unload_after: Duration,
    /// The most steps that a host runs at once.
    pub max_steps: usize,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self {
            on_locked: OnLocked::default(),
            lock_wait: Duration::from_secs(30),
            lease: Duration::from_secs(10),
            unload_after: Duration::ZERO,
            max_steps: 256,
        }
    }
}

impl HostSettings {
    /// The leases that a host may have.
    pub const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY;

    pub(super) fn read(reader: &mut Reader) -> Self {
        let default = Self::default();
        Self {
            on_locked: reader.get("host.on_locked", choice).unwrap_or(default.on_locked),
            lock_wait: reader.get("host.lock_wait", duration(ZERO_OR_MORE)).unwrap_or(default.lock_wait),
            lease: reader.get("host.lease", duration(Self::LEASES)).unwrap_or(default.lease),
            unload_after: reader.get("host.unload_after", duration(ZERO_OR_MORE)).unwrap_or(default.unload_after),
            max_steps: reader.get("host.max_steps", number(1..=100_000)).unwrap_or(default.max_steps),
        }
    }
}

/// What a host does when another host holds the instance's lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub enum OnLocked {
    /// Answers `locked` at once.
    #[default]
    #[serde(alias = "NoRetry")]
    NoRetry,
    /// Tries again at a fixed interval until `lock_wait` ends.
    #[serde(alias = "BasicRetry")]
    BasicRetry,
    /// Tries again quickly at first, then less often, until `lock_wait` ends.
    #[serde(alias = "AggressiveRetry")]
    AggressiveRetry,
}

impl FromStr for OnLocked {
    type Err = UnknownChoice;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        choice(text).map_err(UnknownChoice)
    }
}

pub(super) fn read_journal(reader: &mut Reader) -> JournalLimits {
    let default = JournalLimits::default();
    JournalLimits {
        keep: reader.get("journal.keep", number(0..=10_000)).unwrap_or(default.keep),
        max_state: reader.get("journal.max_state", size(STATE_BYTES)).unwrap_or(default.max_state),
    }
}

/// `[retention]`: what is deleted once it is old. `None` keeps it for ever.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetentionSettings {
    /// How long finished instances are kept.
    pub finished: Option<Duration>,
    /// How long ended commands and other acts stay on record.
    pub history: Option<Duration>,
    /// How long message ids are remembered. An instance keeps its last 32 for as long as it exists.
    pub message_ids: Duration,
    /// How long dead letters are kept.
    pub dead_letters: Option<Duration>,
}

impl Default for RetentionSettings {
    fn default() -> Self {
        Self { finished: None, history: None, message_ids: 7 * DAY, dead_letters: None }
    }
}

impl RetentionSettings {
    pub(super) fn read(reader: &mut Reader) -> Self {
        // Zero is refused: written to mean "off", it would delete everything.
        let mut age = |key| reader.get(key, duration(Duration::from_millis(1)..=CENTURY));
        Self {
            finished: age("retention.finished"),
            history: age("retention.history"),
            message_ids: age("retention.message_ids").unwrap_or(Self::default().message_ids),
            dead_letters: age("retention.dead_letters"),
        }
    }
}

/// `[log]`: what is logged, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSettings {
    /// A level such as `info`, or a list with levels for modules, such as `info,wfms=debug`.
    pub level: String,
    /// The form of each line.
    pub format: LogFormat,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::default() }
    }
}

impl LogSettings {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let default = Self::default();
        Self {
            level: reader.get("log.level", log_level).unwrap_or(default.level),
            format: reader.get("log.format", choice).unwrap_or(default.format),
        }
    }
}

/// The form of the log's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum LogFormat {
    /// For people.
    #[default]
    Text,
    /// One JSON object a line.
    Json,
}
