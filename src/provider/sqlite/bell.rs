//! Wakes the processes that share a file: one touches its times, and inotify tells the others.
//!
//! The file is only ever named, never opened: closing it would drop the locks that SQLite holds in this process.

use std::{io, path::Path};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver};

/// Anybody who may write the file may set its times to now, though to nothing else.
pub(super) fn ring(file: &Path) -> io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    Ok(utimensat(CWD, file, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty())?)
}

pub(super) struct Bell(Receiver);

impl Bell {
    #[cfg(not(target_os = "linux"))]
    pub(super) fn of(_file: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    #[cfg(target_os = "linux")]
    pub(super) fn of(file: &Path) -> io::Result<Self> {
        use rustix::fs::inotify;

        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        inotify::add_watch(&events, file, inotify::WatchFlags::ATTRIB)?;
        // Not a pipe, but it is read like one.
        Receiver::from_owned_fd_unchecked(events).map(Self)
    }

    /// Returns at once if it has rung since the last call. Rings that nobody has heard yet count as one.
    pub(super) async fn rung(&mut self) -> io::Result<()> {
        self.0.read(&mut [0; 512]).await.map(drop)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_ring_is_heard_once_and_a_write_is_not_heard() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bell = Bell::of(file.path()).unwrap();
        ring(file.path()).and(ring(file.path())).unwrap();
        tokio::time::timeout(Duration::from_secs(60), bell.rung()).await.unwrap().unwrap();
        std::fs::write(file.path(), "a page").unwrap();
        tokio::task::yield_now().await;
        assert!(bell.rung().now_or_never().is_none());
    }
}
