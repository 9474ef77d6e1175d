//! Gets the listening sockets: from the service manager, or by binding.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    time::{Duration, Instant},
};

use listenfd::ListenFd;
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    api::limits::CONNECTIONS,
    model::{Error, Result},
    settings::ApiSettings,
};

const RETRY_EVERY: Duration = Duration::from_millis(50);

/// There are none if the port is taken.
pub(super) fn open(settings: &ApiSettings) -> Result<Vec<TcpListener>> {
    let passed =
        inherit().map_err(|error| Error::invalid(format!("cannot use the socket that was passed: {error}")))?;
    if let Some((_, address)) = passed.iter().find(|(_, address)| !settings.allows(*address)) {
        return Err(Error::invalid(format!(
            "the socket that was passed listens on {address}, beyond loopback, which needs api.cert_file and \
             api.key_file, or api.plain_http = true"
        )));
    }
    if !passed.is_empty() {
        return Ok(passed.into_iter().map(|(listener, _)| listener).collect());
    }
    match bind(settings.listen) {
        Ok(listener) => Ok(vec![listener]),
        Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(Vec::new()),
        Err(error) => Err(Error::invalid(format!("api.listen: cannot listen on {}: {error}", settings.listen))),
    }
}

/// Never gives up, since the daemon is of use meanwhile. It complains once the wait is no longer explained by a drain.
pub(super) async fn wait_for_port(address: SocketAddr, drain: Duration) -> TcpListener {
    tracing::warn!(%address, "the API's port is taken; delivering commands and waiting for it");
    let mut complain_at = Some(Instant::now() + drain + Duration::from_secs(10));
    loop {
        tokio::time::sleep(if complain_at.is_some() { RETRY_EVERY } else { Duration::from_secs(1) }).await;
        match bind(address) {
            Ok(listener) => return listener,
            Err(error) if complain_at.take_if(|at| *at < Instant::now()).is_some() => {
                tracing::error!(%address, %error, "the API still has no port; stop what holds it, or change api.listen");
            }
            Err(_) => {}
        }
    }
}

/// One for each `ListenStream` of the socket unit. The callers of one that was left out would wait for ever.
fn inherit() -> io::Result<Vec<(TcpListener, SocketAddr)>> {
    let mut passed = ListenFd::from_env();
    let adopt = |listener: std::net::TcpListener| {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok((TcpListener::from_std(listener)?, address))
    };
    (0..passed.len())
        .filter_map(|index| passed.take_tcp_listener(index).transpose())
        .map(|taken| taken.and_then(adopt))
        .collect()
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // With the default backlog of 128, a burst of clients would sit out TCP's retransmissions.
    socket.listen(2 * CONNECTIONS as u32)
}
